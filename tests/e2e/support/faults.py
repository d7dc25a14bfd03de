"""Makes a daemon's writes fail, and leaves its store as a crash would have left it."""

import http.client
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from support.harness import BIN_DIR, REPOSITORY, Daemon

SHIM = BIN_DIR / "libfaults.so"
UNSHARE = ["unshare", "--map-root-user", "--mount"]

# A sanitizer's runtime must be the first library in a process.
preloads = pytest.mark.slow


def faulty(folder, **settings):
    if not SHIM.exists():
        pytest.skip("the library that injects faults is built with -DTRAIND_TESTS=ON")
    env = {"LD_PRELOAD": SHIM, "FAULT_ROOT": folder / "state", "FAULT_LOG": folder / "calls"}
    return Daemon(folder, env={name: str(value) for name, value in (env | settings).items()})


def unfinish(daemon, *statements):
    """Stops the daemon and leaves its one job as running in the store."""
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store, store:
        store.execute("UPDATE jobs SET state = 'running', finished_at = NULL")
        for statement in statements:
            store.execute(statement)


def run_with_own_mounts(script, *arguments):
    """Runs a test file as a program in a mount namespace of its own, where it may mount a tmpfs."""
    env = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests" / "e2e")}
    subprocess.run([*UNSHARE, sys.executable, script, *arguments], env=env, check=True)


def kill_amid(daemon, act, seconds):
    """Calls `act` over and over until the daemon is killed under it, and restarts it."""
    killer = threading.Timer(seconds, daemon.process.kill)
    killer.start()
    with pytest.raises((OSError, http.client.HTTPException)):
        while True:
            act()
    killer.join()
    daemon.kill()
    daemon.start()
