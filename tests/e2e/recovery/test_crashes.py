"""Recovery from particular crashes and damage. A test makes the state that a kill would leave."""

import ctypes
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from support.faults import unfinish
from support.files import bits, final_weights, history, names_in, save_npy, step_file, weights
from support.harness import DEADLINE_SECONDS, endless_spec, tiny_spec, until

TRAINER = {"train_steps": 150, "steps_per_epoch": 50, "eval_every_steps": 50}


def steps_of(daemon, job, kind):
    return [event["step"] for event in daemon.events(job, kind) if not event.get("final")]


def test_a_kill_after_the_marker_or_before_a_checkpoint_is_announced(daemon):
    job = daemon.run(tiny_spec(trainer=TRAINER))
    before = history(daemon, job), bits(final_weights(daemon, job))
    unannounced = "DELETE FROM events WHERE step = 150 AND type IN ('checkpoint', 'epoch_end')"
    for statements in [], [unannounced]:
        unfinish(daemon, *statements)
        assert daemon.start().wait(job)["best"] == job["best"]
        assert (history(daemon, job), bits(final_weights(daemon, job))) == before
        for kind in "eval", "checkpoint", "epoch_end":
            assert steps_of(daemon, job, kind) == [50, 100, 150]


def test_a_damaged_checkpoint_takes_its_exports_along(daemon):
    data = {"eval": {"examples": 64}}
    job = daemon.run(tiny_spec(data=data, trainer=TRAINER | {"best": {"metric": "train/loss"}}))
    assert job["best"]["step"] == 150
    folder = daemon.model_dir(job)
    before = history(daemon, job), bits(weights(folder / "exports/best.safetensors"))
    unfinish(daemon)
    (folder / "checkpoints" / step_file(150)).write_text("damaged")
    job = daemon.start().wait(job)
    assert "damaged" in job["warnings"][0]
    assert names_in(folder / "damaged") == [
        step_file(150, name) for name in ("best-", "model-", "")
    ]
    assert (history(daemon, job), bits(weights(folder / "exports/best.safetensors"))) == before
    assert steps_of(daemon, job, "rollback") == [100]


def test_a_lost_best_is_exported_again(daemon):
    worst = {"best": {"metric": "train/loss", "goal": "max"}}
    job = daemon.run(tiny_spec(trainer=TRAINER | worst))
    assert job["best"]["step"] == 50
    best = daemon.model_dir(job) / "exports/best.safetensors"
    before = best.read_bytes(), bits(final_weights(daemon, job))
    unfinish(daemon)
    best.unlink()
    daemon.start().wait(job)
    assert (best.read_bytes(), bits(final_weights(daemon, job))) == before


def test_a_job_whose_recovery_save_is_gone_does_not_start_over(daemon):
    job = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    daemon.stop()
    shutil.rmtree(daemon.model_dir(job) / "backup")
    assert "are gone" in daemon.start().wait(job, "failed")["error"]["message"]


def test_changed_data_fails_a_job(daemon):
    inputs, labels = np.eye(16, dtype=np.float32), np.arange(16) % 3
    source = save_npy(daemon, "rows", inputs, labels)
    spec = endless_spec()
    spec["data"] |= {"train": source, "eval": source}
    job = daemon.wait_for_step(daemon.submit(spec), 1)
    daemon.stop()
    save_npy(daemon, "rows", 2 * inputs, labels)
    assert daemon.start().wait(job, "failed")["reason"] == "data_changed"


def test_a_kill_while_a_directory_is_being_replaced(daemon):
    old = daemon.run(tiny_spec(model_dir="reused", seed=1, trainer={"train_steps": 200}))
    folder = daemon.model_dir(old)
    shutil.copytree(folder, daemon.data_root / "old")
    daemon.request("DELETE", daemon.path(old)).expect(200)
    job = daemon.run(tiny_spec(model_dir="reused", if_exists="replace"))
    before = history(daemon, job), bits(final_weights(daemon, job))

    unfinish(daemon, "UPDATE jobs SET has_saved = 0, step = 0", "DELETE FROM events")
    shutil.rmtree(folder)
    shutil.copytree(daemon.data_root / "old", folder)
    (folder / "marker.txt").unlink()
    (folder / "checkpoints" / step_file(100)).unlink()
    daemon.start().wait(job)
    assert (history(daemon, job), bits(final_weights(daemon, job))) == before
    assert names_in(folder / "checkpoints") == [step_file(50), step_file(100)]


def test_an_interrupted_evaluation_is_shown_once(daemon):
    # Nearly all of its time goes into evaluating, and no later evaluation is a best or is saved.
    trainer = {"eval_every_steps": 1, "checkpoint_every_steps": 10**12}
    layers = [{"type": "dense", "units": 256}, {"type": "dense", "units": 3}]
    spec = endless_spec(
        data={"eval": {"examples": 20_000}},
        model={"layers": layers},
        optimizer={"learning_rate": 1e-30},
        trainer=trainer,
    )
    job = daemon.wait_for_step(daemon.submit(spec), 3)
    daemon.stop()
    (saved,) = names_in(daemon.model_dir(job) / "backup")
    step = int(saved.removeprefix("step-").removesuffix(".safetensors"))
    for attempt in 2, 3:
        daemon.kill()
        daemon.start()
        until(lambda n=attempt: len(daemon.events(job, "train_begin")) == n, "the job to go on")
        until(lambda: daemon.metrics(job, split="val")[-1]["step"] > step, "an evaluation")
    steps = [row["step"] for row in daemon.metrics(daemon.cancel(job), split="val")]
    assert steps == list(range(1, len(steps) + 1))
    assert steps_of(daemon, job, "eval").count(step) == 1


def die(daemon, number, job=None):
    """Sends a fatal signal to one of the job's threads, or to the daemon as a whole."""
    process, daemon.process = daemon.process, None
    if job:
        names = Path(f"/proc/{process.pid}/task").glob("*/comm")
        thread = next(name for name in names if job["id"] in name.read_text()).parent.name
        assert ctypes.CDLL(None).tgkill(process.pid, int(thread), number) == 0
    else:
        process.send_signal(number)
    assert process.wait(DEADLINE_SECONDS) == -number


def wait_for_attempt(daemon, job, attempt):
    until(lambda: len(daemon.events(job, "train_begin")) == attempt, "the job to go on")


@pytest.mark.slow  # a sanitizer reports the signals
def test_only_signals_on_its_own_threads_fail_a_job(daemon):
    culprit, bystander = daemon.submit(endless_spec()), daemon.submit(endless_spec())
    blows = [(signal.SIGSEGV, culprit), (signal.SIGABRT, None), (signal.SIGKILL, None)]
    blows += [(signal.SIGABRT, culprit), (signal.SIGBUS, culprit)]
    for attempt, (number, job) in enumerate(blows, 1):
        wait_for_attempt(daemon, culprit, attempt)
        wait_for_attempt(daemon, bystander, attempt)
        die(daemon, number, job)
        daemon.start()
    failed = daemon.wait(culprit, "failed")
    assert failed["reason"] == "crashed"
    assert "Bus error" in failed["error"]["message"]
    wait_for_attempt(daemon, bystander, len(blows) + 1)


def test_after_unexplained_crashes_jobs_restart_one_at_a_time(start_daemon):
    daemon = start_daemon(args=["--min-run", "1"])
    jobs = [daemon.submit(endless_spec()) for _ in range(2)]
    for attempt in 1, 2, 3:
        for job in jobs:
            wait_for_attempt(daemon, job, attempt)
        assert "one at a time" not in daemon.log
        daemon.kill()
        daemon.start()
    for job in jobs:
        wait_for_attempt(daemon, job, 4)
    first, second = (daemon.events(job, "state")[-1]["time"] for job in jobs)
    assert second - first > 0.5
    assert "one at a time" in daemon.log
