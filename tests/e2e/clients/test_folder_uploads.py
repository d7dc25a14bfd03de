"""Both clients send a folder as a zip archive."""

import os

import pytest

import traind
from support.archives import uploaded_files
from support.images import write_tree
from support.trainctl import REFUSED, USAGE, Trainctl

SENT = {"a/é.txt": b"1", "a/empty": b"", "b": b"2" * 100_000, "linked/blob": b"3", "model": b"3"}
LEFT_OUT = "left out .git, a/Thumbs.db, a/loop, pipe"


@pytest.fixture
def folder(tmp_path):
    files = {name: SENT[name] for name in ("a/é.txt", "a/empty", "b")}
    write_tree(tmp_path / "things", files | {".git/HEAD": b"", "a/Thumbs.db": b""})
    write_tree(tmp_path, {"blobs/blob": b"3"})
    for name, target in {"linked": "../blobs", "model": "../blobs/blob", "a/loop": ".."}.items():
        (tmp_path / "things" / name).symlink_to(target)
    os.mkfifo(tmp_path / "things/pipe")
    return tmp_path / "things"


def test_trainctl_sends_a_folder(shared_daemon, folder):
    ctl = Trainctl(folder, shared_daemon.state_dir)
    done = ctl("upload", ".")
    assert (done.stdout, done.stderr) == ("upload:things.zip\n", f"trainctl: {LEFT_OUT}\n")
    assert uploaded_files(shared_daemon, "things.zip") == SENT
    assert ctl.json("upload", "a/")["path"] == "upload:a.zip"
    assert ctl("upload", "a", "other").stdout == ctl("upload", "a", "other.zip").stdout
    (folder / "none").mkdir()
    assert "has no files" in ctl("upload", "none", status=USAGE).stderr
    (folder / "broken").symlink_to("nowhere")
    assert "cannot read ./broken" in ctl("upload", ".", status=USAGE).stderr


def test_too_large_an_upload_names_the_option(start_daemon, folder):
    ctl = Trainctl(folder, start_daemon(args=["--upload-limit", "64K"]).state_dir)
    assert "--upload-limit" in ctl("upload", ".", status=REFUSED).stderr


def test_python_sends_a_folder(shared_daemon, folder):
    client = traind.Client(state_dir=shared_daemon.state_dir)
    with pytest.warns(traind.DataWarning, match=f"^{LEFT_OUT}$"):
        assert client.upload(folder, "python") == "upload:python.zip"
    assert uploaded_files(shared_daemon, "python.zip") == SENT
    assert client.upload(folder / "linked") == "upload:linked.zip"
