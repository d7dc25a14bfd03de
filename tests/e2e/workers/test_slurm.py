"""The manual's batch script, with stand-ins for srun and scontrol."""

import json
import os
import re
import signal
import subprocess

import pytest

from support.harness import BIN_DIR, DEADLINE_SECONDS, REPOSITORY, endless_spec, tiny_spec, until

SCRIPT = re.search(
    r"```sh\n(#!/bin/sh\n.*?)```", (REPOSITORY / "docs/guides/workers.md").read_text(), re.S
)[1]
COMMANDS = {
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; echo $$ >pid; exec "$@" --events >events',
    "scontrol": 'echo "$@" >>scontrol.log',
}


def run_script(folder, spec, signal_number=None):
    """Its exit status, the step that it began at, and what it asked of scontrol."""
    for name, text in COMMANDS.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    for name in "events", "scontrol.log":
        (folder / name).write_text("")
    (folder / "job.json").write_text(json.dumps(spec))
    env = os.environ | {"PATH": f"{folder}:{BIN_DIR}:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    with subprocess.Popen(["sh", "-c", SCRIPT], cwd=folder, env=env) as script:
        if signal_number:
            until(lambda: "loop_end" in (folder / "events").read_text(), "a loop to end")
            os.kill(int((folder / "pid").read_text()), signal_number)
        status = script.wait(DEADLINE_SECONDS)
    events = (folder / "events").read_text().splitlines()
    return status, events and json.loads(events[0])["step"], (folder / "scontrol.log").read_text()


def test_a_job_that_is_out_of_time_is_requeued_and_goes_on(tmp_path):
    assert run_script(tmp_path, endless_spec(), signal.SIGUSR1) == (138, 0, "requeue 42\n")
    status, first_step, asked = run_script(tmp_path, endless_spec(), signal.SIGTERM)
    assert (status, asked) == (143, "")
    assert first_step >= 2000


@pytest.mark.parametrize(("spec", "status"), [(tiny_spec(), 0), (tiny_spec(seed="x"), 2)])
def test_a_job_that_ends_by_itself_is_not_requeued(tmp_path, spec, status):
    assert run_script(tmp_path, spec)[::2] == (status, "")
