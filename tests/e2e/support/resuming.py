"""Breaks a job off, and tells what it came to."""

from safetensors.numpy import load

from support.files import bits, history, step_file
from support.harness import until


def weights_in(file):
    return {k.removeprefix("params/"): v for k, v in load(file).items() if k.startswith("params/")}


def outcome(daemon, job):
    return bits(weights_in(daemon.export(job, checkpoint="latest"))), history(daemon, job)


def starts(daemon, job):
    return [event["step"] for event in daemon.events(job, "train_begin")]


def kill_midway(daemon, spec, after_step=0):
    """Kills the daemon once a job has saved, and tries again if that job was too quick."""
    while True:
        job = daemon.submit(spec)
        saves = daemon.model_dir(job) / "checkpoints"
        until(
            lambda job=job: any(row["step"] > after_step for row in daemon.checkpoints(job)),
            "a save",
        )
        daemon.kill()
        if not (saves / step_file(job["total_steps"])).exists():
            return job
        daemon.start().wait(job)
