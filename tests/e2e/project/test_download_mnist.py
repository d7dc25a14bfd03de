"""scripts/download-mnist, against a mirror on loopback."""

import gzip
import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from support.harness import REPOSITORY


@pytest.fixture
def mirror(tmp_path):
    """The folder that is served, and its URL."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


def download(url, folder):
    command = [REPOSITORY / "scripts" / "download-mnist", "--mirror", url, "root"]
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_keeps_no_file_with_the_wrong_hash(mirror, tmp_path):
    folder, url = mirror
    for split in ("train", "t10k"):
        for kind in ("images-idx3", "labels-idx1"):
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(b"not MNIST"))
    result = download(url, tmp_path)
    assert result.returncode == 1
    assert "has the wrong hash" in result.stderr
    assert list((tmp_path / "root" / "mnist").iterdir()) == []


@pytest.mark.slow
def test_fetches_only_what_is_missing_or_damaged(mirror, tmp_path):
    folder, url = mirror
    originals = sorted(Path(os.environ.get("TRAIND_TEST_DATA", folder), "mnist").glob("*.gz"))
    if not originals:
        pytest.skip("needs mnist/ in $TRAIND_TEST_DATA")
    for original in originals:
        shutil.copy(original, folder)
    assert download(url, tmp_path).returncode == 0

    fetched = tmp_path / "root" / "mnist"
    damaged, *sound = originals
    (fetched / damaged.name).write_bytes(damaged.read_bytes()[:-1])
    for original in sound:
        (folder / original.name).unlink()
    assert download(url, tmp_path).returncode == 0
    assert sorted(path.name for path in fetched.iterdir()) == [path.name for path in originals]
    for original in originals:
        assert (fetched / original.name).read_bytes() == original.read_bytes()
