"""WebP, GIF and BMP files against Pillow, and the files of a folder that cannot be read."""

import struct

import numpy as np
from PIL import Image

from support.files import bits, final_weights
from support.images import (
    bmp_of,
    encode,
    expected,
    folder,
    listed,
    noise,
    pixels_seen,
    spec_for,
    write_tree,
)
from support.older_models import with_fitted

HEIGHT, WIDTH = 18, 21
RNG = np.random.default_rng(2)
PICTURE = noise(1, HEIGHT, WIDTH)
INDEXED = PICTURE.convert("RGB").quantize(200)
FRAMES = {"save_all": True, "append_images": [noise(2, HEIGHT, WIDTH)]}


def random_bmp(depth, table=b"", height=HEIGHT, **options):
    pixels = RNG.bytes((WIDTH * depth + 31) // 32 * 4 * HEIGHT)
    return bmp_of(WIDTH, height, depth, pixels, table=table, **options)


def bmp_with_masks(depth, *masks, **options):
    return random_bmp(depth, struct.pack(f"<{len(masks)}I", *masks), compression=3, **options)


def bmp_in_runs(depth):
    """Each row is a run, six indices as they are, and a run; one row ends early."""
    literal = 6 * depth // 8
    rows = [
        bytes([5, 9 * y, 0, 6]) + RNG.bytes(literal) + bytes(literal % 2) + bytes([10 - y // 17, y])
        for y in range(HEIGHT)
    ]
    pixels = b"\0\0".join(reversed(rows)) + b"\0\0\0\1"
    return bmp_of(WIDTH, HEIGHT, depth, pixels, 1 if depth == 8 else 2, RNG.bytes(4 << depth))


def gif_with_a_small_frame(**options):
    file = bytearray(encode(INDEXED.crop((0, 0, 9, 7)), "GIF", "P", **options))
    struct.pack_into("<2H", file, 6, WIDTH, HEIGHT)
    struct.pack_into("<2H", file, file.index(b"," + struct.pack("<4H", 0, 0, 9, 7)) + 1, 4, 5)
    return bytes(file)


def webp_with_a_small_frame():
    first = Image.new("RGBA", (WIDTH, HEIGHT))
    first.paste(noise(3, 7, 9), (4, 6))
    return encode(first, "WEBP", "RGBA", lossless=True, **FRAMES)


KINDS = {
    **{f"bmp {mode}": encode(PICTURE, "BMP", mode) for mode in ("1", "L", "P", "RGB", "RGBA")},
    "bmp of 4 bits": random_bmp(4, RNG.bytes(64)),
    "bmp of 16 bits": random_bmp(16),
    "bmp 565": bmp_with_masks(16, 0xF800, 0x7E0, 0x1F),
    "bmp with alpha": bmp_with_masks(32, 0xFF0000, 0xFF00, 0xFF, 0xFF000000, header_bytes=124),
    "bmp from the top": random_bmp(24, height=-HEIGHT),
    "bmp of OS2": random_bmp(8, RNG.bytes(768), header_bytes=12),
    "bmp in runs of 8": bmp_in_runs(8),
    "bmp in runs of 4": bmp_in_runs(4),
    "gif": encode(INDEXED, "GIF", "P", interlace=False, comment="a" * 300),
    "gif interlaced": encode(INDEXED, "GIF", "P", interlace=True),
    "gif grey": encode(PICTURE, "GIF", "L"),
    "gif transparent": encode(INDEXED, "GIF", "P", transparency=3),
    "gif animated": encode(PICTURE, "GIF", loop=0, **FRAMES),
    "gif small frame": gif_with_a_small_frame(),
    "gif small transparent frame": gif_with_a_small_frame(transparency=3, optimize=False),
    **{
        f"webp {mode} {lossless}": encode(PICTURE, "WEBP", mode, lossless=lossless)
        for mode in ("RGB", "RGBA")
        for lossless in (False, True)
    },
    "webp turned": encode(noise(4, WIDTH, HEIGHT), "WEBP", orientation=6),
    "webp animated": encode(PICTURE, "WEBP", **FRAMES),
    "webp small frame": webp_with_a_small_frame(),
}


def test_webp_gif_and_bmp_give_pillows_very_pixels(shared_daemon):
    for name, pixels in pixels_seen(shared_daemon, "kinds", KINDS, HEIGHT, WIDTH, 3).items():
        assert abs(pixels - expected(KINDS[name], HEIGHT, WIDTH)).max() < 0.01, name


def test_predictions_take_them_as_their_pixels(shared_daemon):
    path = folder(shared_daemon, "pets")
    job = shared_daemon.run(spec_for(path, data={"train": {"size": [HEIGHT, WIDTH]}}))
    pixels = [expected(file, HEIGHT, WIDTH).tolist() for file in KINDS.values()]
    wanted = shared_daemon.predict(job, {"inputs": pixels})
    assert shared_daemon.predict(job, listed(*KINDS.values())) == wanted
    assert [shared_daemon.predict(job, file)[0] for file in KINDS.values()] == wanted

    # Both are decoded in several steps.
    large = [encode(noise(5, 400, 500), "WEBP", "RGBA", lossless=each) for each in (False, True)]
    as_png = [encode(Image.fromarray(expected(f, 400, 500).astype(np.uint8))) for f in large]
    assert shared_daemon.predict(job, listed(*large)) == shared_daemon.predict(job, listed(*as_png))


UNREADABLE = {
    "cat/a.jpg": (encode(PICTURE, "TIFF"), "is a TIFF file"),
    "cat/b.heic": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "is a HEIC file"),
    "cat/c.avif": (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf", "is an AVIF file"),
    "dog/d.jpg": (b"<!DOCTYPE html><title>404</title>", "is an HTML page"),
    "dog/e.png": (b"", "is empty"),
    "dog/f.jpg": (encode(PICTURE, "JPEG")[:-99], "is a JPEG file that cannot be read: it is cut"),
}


def test_unreadable_files_are_listed_together_or_left_out(shared_daemon):
    daemon = shared_daemon
    path = folder(daemon, "mixed", {name: file for name, (file, _) in UNREADABLE.items()})
    error = daemon.refuse(spec_for(path))
    assert (error["param"], "skip_unreadable" in error["hint"]) == ("data.train.path", True)

    spec = spec_for(path, data={"train": {"skip_unreadable": True}})
    job = daemon.run(spec)
    assert job["warnings"] == daemon.dry_run(spec)["plan"]["warnings"]
    for message in error["message"], *job["warnings"]:
        assert "6 of the 12 image files cannot be read" in message
        assert all(f"mixed/{name} {words}" in message for name, (_, words) in UNREADABLE.items())
    clean = daemon.run(spec_for(folder(daemon, "clean"), data={"train": {"skip_unreadable": True}}))
    assert (len(job["warnings"]), clean["warnings"]) == (1, [])
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, clean))

    write_tree(daemon.data_root / path, {"cow/a.png": b""})
    assert 'no image of the class "cow"' in daemon.refuse(spec)["message"]


def test_many_files_that_fail_only_when_decoded_are_all_counted(shared_daemon):
    files = {f"cat/{i}.gif": KINDS["gif"][:-50] for i in range(30)}
    files |= {f"dog/{i}.bmp": KINDS["bmp RGB"][:-50] for i in range(7)}
    job = shared_daemon.run(spec_for(folder(shared_daemon, "cut", files)), "failed")
    message = job["error"]["message"]
    assert "37 of the 43 image files" in message
    assert message.endswith("a GIF file with a fault: 30, a BMP file with a fault: 7)")


def test_what_is_passed_over_is_reported(shared_daemon):
    quiet = {"cat/notes.txt": b"BMW cars", "cat/Thumbs.db": bytes(9), "README": b"Pets"}
    quiet |= {"dog/no-ending": KINDS["webp animated"], "dog/a.dib": KINDS["bmp L"]}
    spec = spec_for(folder(shared_daemon, "strays", quiet), data={"evals": {}})
    plan = shared_daemon.dry_run(spec)["plan"]
    assert plan["data"]["train"]["classes"] == {"cat": 3, "dog": 5}
    assert not any("passed over" in warning for warning in plan["warnings"])

    others = {"cat/a.dcm": bytes(128) + b"DICM", "dog/b.svg": b"<svg/>", "0.gif": KINDS["gif"]}
    write_tree(shared_daemon.data_root / "strays", others)
    beside, unread, *_ = shared_daemon.dry_run(spec)["plan"]["warnings"]
    assert all(words in beside for words in ("1 in all", "no class", "strays/0.gif"))
    assert all(words in unread for words in ("2 in all", "a.dcm is a DICOM", "b.svg is an SVG"))


def test_a_model_of_version_1_goes_on_with_the_files_that_it_had(shared_daemon):
    daemon = shared_daemon
    spec = spec_for(folder(daemon, "old"), trainer={"eval_every_steps": 2})
    first = daemon.run(spec)
    with_fitted(daemon, first, 2, "version1", version=None, background=None, range=None)
    write_tree(daemon.data_root / "old", {"dog/a.dat": KINDS["gif"]})
    resumed = daemon.run(spec | {"model_dir": "version1", "if_exists": "resume"})
    assert bits(final_weights(daemon, resumed)) == bits(final_weights(daemon, first))
    assert any("old/dog/a.dat is a GIF file" in warning for warning in resumed["warnings"])


def test_a_huge_file_among_thumbnails_counts_in_the_plan(shared_daemon):
    root = shared_daemon.data_root / folder(shared_daemon, "thumbnails")
    for i in range(2000):
        (root / "cat" / f"copy{i}.png").hardlink_to(root / "cat" / "0.png")
    spec = spec_for("thumbnails", data={"train": {"size": 8}})
    before = shared_daemon.dry_run(spec)["plan"]["memory_bytes"]
    write_tree(
        root, {"dog/z.jpg": encode(Image.new("L", (4000, 3000)), "JPEG", "L", progressive=True)}
    )
    # A progressive JPEG is held whole, at two bytes a coefficient.
    assert shared_daemon.dry_run(spec)["plan"]["memory_bytes"] - before > 4000 * 3000 * 2 - (
        4 << 20
    )
