"""Starts and finds the processes of jobs with several workers."""

import contextlib
import json
import os
import shlex
import subprocess
from pathlib import Path

from support.harness import BIN_DIR, DEADLINE_SECONDS, SANITIZER_REPORT, until

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
SHARED_MEMORY = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]


def mpirun_command(folder, *ranks):
    """Each of `ranks` is a spec and more arguments, for a worker with its own runs root.

    Each gets a script, since the mpirun of Open MPI 5.0.7 crashes on commands parted by colons.
    """
    for rank, (spec, *options) in enumerate(ranks):
        root = folder / f"rank{rank}"
        (root / "run").mkdir(parents=True, exist_ok=True)
        (root / "job.json").write_text(json.dumps(spec | {"model_dir": "run"}))
        launcher = [word for word in options if "=" in str(word)]
        worker = [word for word in options if word not in launcher]
        words = ["exec", "env", *launcher, BIN_DIR / "traind-worker", "--runs-root", root]
        (root / "start").write_text(shlex.join(map(str, [*words, *worker, root / "job.json"])))
    start = folder / "start"
    start.write_text(f". {shlex.quote(str(folder))}/rank$OMPI_COMM_WORLD_RANK/start")
    return [*MPIRUN, *SHARED_MEMORY, "-n", str(len(ranks)), "sh", str(start)]


def mpirun(folder, *ranks):
    done = subprocess.run(
        mpirun_command(folder, *ranks), capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )
    assert not SANITIZER_REPORT.search(done.stderr), done.stderr
    return done


def marked(daemon):
    """The environment by which all that `daemon` starts is known, whatever becomes of it."""
    daemon.env["TRAIND_TEST_MARK"] = str(daemon.state_dir)
    return daemon


def processes(daemon):
    """{rank: process id} for a marked daemon's workers, and None for anything else that it has."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            pairs = (entry / "environ").read_text(errors="replace").split("\0")
            variables = dict(pair.partition("=")[::2] for pair in pairs)
            is_daemon = daemon.process and daemon.process.pid == int(entry.name)
            if variables.get("TRAIND_TEST_MARK") == str(daemon.state_dir) and not is_daemon:
                rank = variables.get("OMPI_COMM_WORLD_RANK")
                found[rank and int(rank)] = int(entry.name)
    return found


def signal_rank(daemon, rank, number):
    os.kill(until(lambda: processes(daemon), "the workers")[rank], number)
