"""Zip archives that stand for folders of images."""

import zipfile

import pytest

from support.archives import declaring, zip_of
from support.files import bits, final_weights
from support.harness import endless_spec
from support.images import encode, noise, spec_for, write_tree

KINDS = {"a.png": "PNG", "a-b.jpg": "JPEG", "a/b.bmp": "BMP", "b.webp": "WEBP", "plain": "GIF"}
PETS = {
    f"{label}/{name}": encode(noise(10 * i + j, 6, 6), kind)
    for i, label in enumerate(["cat", "cat-like", "chèvre"])
    for j, (name, kind) in enumerate(KINDS.items())
} | {"cat/notes.txt": b"text"}
PNG = PETS["cat/a.png"]


def under(prefix, files=PETS):
    return {prefix + name: contents for name, contents in files.items()}


def from_windows():
    """Python writes only ASCII and UTF-8 names, so a letter of code page 437 is put in later."""
    files = {name.replace("/", "\\").replace("è", "~"): data for name, data in PETS.items()}
    return zip_of(under("pets\\", files) | {"Thumbs.db": b"\0"}).replace(b"ch~vre", b"ch\x8avre")


FINDER = {"__MACOSX/pets/cat/._a.png": b"\0", "pets/cat/._a.png": b"\0", ".DS_Store": b"\0"}
SPLITS = under("set/train/") | under("set/val/")
ARCHIVES = {
    "contents": ("", zip_of(dict(reversed(PETS.items())), zipfile.ZIP_STORED)),
    "finder": ("", zip_of({"pets/": b"", "pets/cat/": b""} | under("pets/") | FINDER)),
    "windows": ("", from_windows()),
    "dots and zip64": ("/", zip_of({"./": b""} | under("./"), zip64=True)),
    "two wrappers": ("", zip_of(under("data/pets/"))),
    "inner": ("/train", zip_of(SPLITS)),
    "wrapper and inner": ("/set/train/", zip_of(SPLITS)),
}


def outcome(daemon, path):
    job = daemon.run(spec_for(path, 3))
    splits = daemon.dry_run(spec_for(path, 3))["plan"]["data"]
    return bits(final_weights(daemon, job)), [splits[name]["classes"] for name in ("train", "val")]


@pytest.fixture(scope="module")
def plain(shared_daemon):
    write_tree(shared_daemon.data_root / "unpacked", PETS)
    return outcome(shared_daemon, "unpacked")


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_trains_as_its_folder_does(shared_daemon, plain, kind):
    inner, archive = ARCHIVES[kind]
    assert outcome(shared_daemon, shared_daemon.upload("pets.zip", archive) + inner) == plain


def test_archives_in_a_root_and_a_folder_that_is_named_like_one(shared_daemon, plain):
    write_tree(shared_daemon.data_root, under("real.zip/") | {"real.zip/.in.ZIP": zip_of(PETS)})
    assert outcome(shared_daemon, "real.zip") == outcome(shared_daemon, "real.zip/.in.ZIP") == plain


def test_what_a_path_to_an_archive_means(shared_daemon):
    path = shared_daemon.upload("splits.zip", zip_of(SPLITS))
    cats = shared_daemon.upload("cats.zip", zip_of({"cat/1.png": PNG}))
    plan = shared_daemon.dry_run(spec_for(f"{path}/train", 3, data={"eval": {"path": cats}}))[
        "plan"
    ]
    assert plan["data"]["val"]["classes"] == {"cat": 1, "cat-like": 0, "chèvre": 0}
    assert f'"{path}/train" as the path' in shared_daemon.refuse(spec_for(path, 3))["hint"]
    missing = shared_daemon.refuse(spec_for(f"{path}/test"))
    assert (missing["param"], missing["hint"]) == ("data.train.path", "its folders are train, val")
    assert "there is no upload:no.zip" in shared_daemon.refuse(spec_for("upload:no.zip"))["message"]


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o120777 << 16
    return entry


def with_entry(name, contents=PNG, **declared):
    return declaring(zip_of([*PETS.items(), (name, contents)]), **declared)


REFUSALS = [
    (with_entry("cat/../../x.png"), '"cat/../../x.png" of upload:bad.zip leads outside'),
    (with_entry("..\\x.png"), "leads outside"),
    (with_entry("/x.png"), "leads outside"),
    (with_entry("C:\\x.png"), "leads outside"),
    (with_entry(link("cat/x.png"), b"a.png"), '"cat/x.png" of upload:bad.zip is a symbolic link'),
    (with_entry("./cat//a.png"), '"cat/a.png" of upload:bad.zip is there twice'),
    (with_entry("cat"), "both a file and a folder"),
    (with_entry("x" * 1025), "too long a name"),
    (with_entry("cat/x.png", flags=1), "is encrypted"),
    (with_entry("cat/x.png", method=9), "other than deflate"),
    (with_entry("x", size=65 << 20), '"x" of upload:bad.zip makes it unpack past the limit of 200'),
    (with_entry("cat/x.png", size=len(PNG) - 1), "cat/x.png is damaged: it unpacks to more than"),
    (with_entry("cat/x.png", size=len(PNG) + 1), "cat/x.png is damaged"),
    (with_entry("cat/x.png", crc=1), "cat/x.png is damaged: it does not match its checksum"),
    (zip_of(PETS)[:-30], "it is cut short"),
    (b"a,b\n1,2\n", "is not a zip archive"),
    (zip_of({}), "has no folder in it"),
]


@pytest.mark.parametrize(("archive", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_a_bad_archive_is_refused(shared_daemon, archive, words):
    error = shared_daemon.refuse(spec_for(shared_daemon.upload("bad.zip", archive), 3))
    assert (error["code"], error["param"]) == ("bad_data", "data.train.path")
    assert words in error["message"]


def test_the_plan_counts_a_long_list_of_entries(shared_daemon):
    def memory(files):
        path = shared_daemon.upload("long.zip", zip_of(under("train/") | files, zipfile.ZIP_STORED))
        return shared_daemon.dry_run(spec_for(f"{path}/train", 3))["plan"]["memory_bytes"]

    assert memory({f"other/{i:0100}": b"" for i in range(5000)}) > memory({}) + 5000 * 500


def test_a_queued_job_keeps_its_archive_and_finds_its_pixels_in_the_cache(start_daemon):
    daemon = start_daemon(threads=1)
    spec = spec_for(daemon.upload("pets.zip", zip_of(SPLITS)) + "/train", 3)

    def cached():
        return {each.stat().st_ino for each in (daemon.state_dir / "cache").iterdir()}

    first = bits(final_weights(daemon, daemon.run(spec))), cached()
    blocker = daemon.submit(endless_spec())
    daemon.wait_for_step(blocker, 1)
    queued = daemon.submit(spec)
    daemon.upload("pets.zip", b"replaced")
    assert daemon.job(queued)["state"] == "queued"
    daemon.cancel(blocker)
    assert (bits(final_weights(daemon, daemon.wait(queued))), cached()) == first
