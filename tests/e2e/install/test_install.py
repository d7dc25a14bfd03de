"""Installed outside the checkout, and run by a user who is not root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.files import DATASETS
from support.harness import BIN_DIR, REPOSITORY, Daemon

NOBODY = 65534
UNPRIVILEGED = (
    ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    if os.geteuid() == 0
    else []
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (DATASETS / "fashion-mnist").exists(), reason="needs dataset-fashion-mnist"
    ),
]

FOLLOW = """
import json, sys, traind
client = traind.Client()
kinds = [event["type"] for event in client.stream(sys.argv[1])]
print(json.dumps([kinds, client.wait(sys.argv[1])["metrics"]["val"], traind.__file__]))
"""


class Installed(Daemon):
    def command(self):
        return [*UNPRIVILEGED, str(self.program), *super().command()[1:]]


@pytest.fixture
def home():
    """Outside pytest's folders, which only their owner may enter."""
    with tempfile.TemporaryDirectory() as folder:
        if UNPRIVILEGED:
            os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def run(home, *command, as_user=True):
    words = [*UNPRIVILEGED * as_user, *map(str, command)]
    env = (
        {"PATH": "/usr/bin:/bin", "HOME": str(home), "PYTHONPATH": str(home / "python")}
        if as_user
        else None
    )
    result = subprocess.run(words, cwd=home, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def train_the_example(home, prefix, client_source):
    shutil.copytree(client_source, home / "client")
    run(
        home,
        sys.executable,
        "-m",
        "pip",
        "install",
        "--target",
        "python",
        "./client",
        as_user=False,
    )
    daemon = Installed(home, data_roots=[DATASETS])
    daemon.program = prefix / "bin" / "traind"
    try:
        daemon.start()
        assert Path(f"/proc/{daemon.process.pid}").stat().st_uid != 0
        trainctl = prefix / "bin" / "trainctl"
        run(home, trainctl, "submit", prefix / "share/doc/traind/examples/fashion-mnist.json")
        (job,) = daemon.rows("/v1/jobs")
        run(home, trainctl, "watch", job["id"])
        kinds, val, origin = json.loads(run(home, "python3", "-c", FOLLOW, job["id"]))
        assert daemon.get("/", token=None).status == 200
    finally:
        daemon.stop()
    assert "train_end" in kinds
    assert val["accuracy"] > 0.84
    assert origin.startswith(str(home))


def test_from_the_debian_package(home):
    run(home, "cpack", "--config", BIN_DIR.parent / "CPackConfig.cmake", "-B", home, as_user=False)
    (package,) = home.glob("traind_*.deb")
    run(home, "dpkg-deb", "--extract", package, "root")
    train_the_example(home, home / "root" / "usr", REPOSITORY / "clients" / "python")


@pytest.mark.full
@pytest.mark.timeout(900)
def test_from_a_clone(home):
    run(home, "git", "clone", "--bare", f"file://{REPOSITORY}", "origin.git", as_user=False)
    if UNPRIVILEGED:
        run(home, "chown", "-R", f"{NOBODY}:{NOBODY}", "origin.git", as_user=False)
    run(home, "git", "clone", f"file://{home}/origin.git", "source")
    run(home, "cmake", "-S", "source", "-B", "source/build", "-G", "Ninja")
    run(home, "cmake", "--build", "source/build")
    run(home, "cmake", "--install", "source/build", "--prefix", home / "local")
    shutil.move(home / "source" / "clients" / "python", home / "kept")
    shutil.rmtree(home / "source")
    train_the_example(home, home / "local", home / "kept")
