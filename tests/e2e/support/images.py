"""Makes image files and jobs on them, and says with Pillow what their pixels should become."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import save

from support.files import final_weights
from support.harness import patched

ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def noise(seed, height=20, width=30):
    pixels = np.random.default_rng(seed).integers(256, size=(height, width, 4), dtype=np.uint8)
    return Image.fromarray(pixels)


def encode(image, kind="PNG", mode="RGB", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    file = io.BytesIO()
    image.convert(mode).save(file, kind, **options)
    return file.getvalue()


def png_of(width, height, depth, colour_type, interlaced, lines):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND"]
    framed = [struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def interlaced_png(pixels):
    """Of RGB in 8 or 16 bits; Pillow reads these and cannot write them."""
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    passes = [stored[y::down, x::across] for y, x, down, across in ADAM7]
    lines = b"".join(b"\0" + line.tobytes() for each in passes if each.size for line in each)
    return png_of(pixels.shape[1], pixels.shape[0], 8 * pixels.itemsize, 2, 1, lines)


def expected(file, height, width, channels=3, background="white"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L")
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return pixels.reshape(height, width, channels).astype(np.float32)


def write_tree(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def bmp_of(width, height, bits, pixels, compression=0, table=b"", header_bytes=40):
    """`table` is a palette or the masks, which lie in a longer header and behind the usual one."""
    if header_bytes == 12:
        header = struct.pack("<I4H", 12, width, height, 1, bits)
    else:
        colours = len(table) // 4 if bits <= 8 else 0
        header = struct.pack(
            "<IiiHHI12xI4x", header_bytes, width, height, 1, bits, compression, colours
        )
    start = (header + table).ljust(header_bytes, b"\0")
    return b"BM" + struct.pack("<I4xI", 14 + len(start + pixels), 14 + len(start)) + start + pixels


def spec_for(path, classes=2, **patch):
    layers = [{"type": "flatten"}, {"name": "head", "type": "dense", "units": classes}]
    spec = {
        "data": {"batch_size": 8, "train": {"path": path}},
        "model": {"layers": layers},
        "optimizer": {"type": "adam", "learning_rate": 0.01},
        "trainer": {"train_steps": 4},
    }
    return patched(spec, patch)


def folder(daemon, name, files=None, counts=(3, 3)):
    usual = {
        f"{label}/{i}.png": encode(noise(100 * index + i))
        for index, (label, count) in enumerate(zip(("cat", "dog"), counts, strict=True))
        for i in range(count)
    }
    write_tree(daemon.data_root / name, usual | (files or {}))
    return name


def listed(*files):
    return {"images": [base64.b64encode(file).decode() for file in files]}


def pixels_seen(daemon, path, files, height, width, channels, **source):
    """{name: the pixels that a model gets}. Each file is a class. One step of SGD adds
    x'(labels - softmax) to the kernel, and so the pixels x follow from the weights."""
    names, count = sorted(files), len(files) + 1
    tree = {f"{name}/a.JPG": files[name] for name in names} | {"~last/a.png": encode(noise(0))}
    write_tree(daemon.data_root / path, tree)
    source |= {"size": [height, width], "channels": channels}
    spec = spec_for(path, count, data={"batch_size": count, "train": source, "evals": {}})
    # The last logit takes all of the softmax, which leaves the other columns their own pixels.
    zeros = {
        "head/kernel": np.zeros((height * width * channels, count), "f"),
        "head/bias": np.zeros(count, "f"),
    }
    zeros["head/bias"][-1] = 100
    start = daemon.upload(f"{path}-zeros", save(zeros))
    spec["optimizer"] = {"type": "sgd", "learning_rate": 255 * count}
    spec["trainer"] = {"train_steps": 1, "init_from": {"path": start}}
    seen = final_weights(daemon, daemon.run(spec))["head/kernel"].T
    return dict(zip(names, seen.reshape(count, height, width, channels), strict=False))
