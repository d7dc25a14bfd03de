"""Stops in the middle of steps, evaluations and predictions that would take minutes."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.files import bits, final_weights, history
from support.harness import SLOWDOWN, patched, tiny_spec, until

# Far more than the two seconds that a stop takes, for a busy machine, and far less than the work.
PATIENCE_SECONDS = 10 * SLOWDOWN
full = pytest.mark.full


def gpt_spec(daemon, length=65_536, **patch):
    text = np.random.default_rng(0).integers(97, 123, 200_000, dtype=np.uint8)
    (daemon.data_root / "input.txt").write_bytes(text.tobytes())
    spec = {
        "data": {"batch_size": 2, "train": {"path": "input.txt", "length": length}},
        "model": {"preset": "gpt", "width": 32, "depth": 2, "heads": 8},
        "trainer": {"train_steps": 3},
    }
    return patched(spec, patch)


def layers_spec(shape, batch_size, *layers, **patch):
    source = {"examples": batch_size, "shape": shape}
    spec = tiny_spec(
        data={"batch_size": batch_size, "train": source, "eval": source},
        model={"layers": [*layers, {"type": "flatten"}, {"type": "dense", "units": 3}]},
        optimizer={"learning_rate": 1e-6},
    )
    return patched(spec, patch)


def conv(filters, kernel):
    return {"type": "conv2d", "filters": filters, "kernel": kernel}


def dense(units):
    return {"type": "dense", "units": units}


def start_working(daemon, spec):
    job = daemon.submit(spec)
    until(lambda: daemon.events(job, "loop_begin"), "the first step to begin")
    return job


def cancel(daemon, job):
    daemon.post(daemon.path(job, "cancel")).expect(200)
    return daemon.wait(job, "cancelled", PATIENCE_SECONDS)


def pause(daemon, job):
    daemon.post(daemon.path(job, "pause")).expect(200)
    return daemon.wait_until(job, lambda now: now["state"] == "paused", PATIENCE_SECONDS)


def terminate(daemon):
    daemon.process.terminate()
    daemon.process.wait(PATIENCE_SECONDS)
    daemon.stop()


def test_long_attention_heeds_preemption_sigterm_and_cancel(start_daemon):
    daemon = start_daemon(threads=1, args=["--min-run", "1"])
    job = start_working(daemon, gpt_spec(daemon))
    daemon.run(tiny_spec(priority=1), timeout=PATIENCE_SECONDS)
    until(lambda: len(daemon.events(job, "loop_begin")) == 2, "the step to begin again")
    terminate(daemon)
    daemon.start()
    until(lambda: len(daemon.events(job, "loop_begin")) == 3, "the third attempt")
    assert cancel(daemon, job)["step"] == 0


def test_long_attention_heeds_a_timeout(daemon):
    job = daemon.run(gpt_spec(daemon, timeout_seconds=0.5), "failed", PATIENCE_SECONDS)
    assert job["reason"] == "timeout"


def test_all_workers_abandon_a_long_step(daemon):
    job = start_working(daemon, gpt_spec(daemon, workers=2))
    assert pause(daemon, job)["attempt"] == 1
    assert "mpirun" not in daemon.log


POOL = {"type": "max_pool", "size": 2}
WIDE_POOL = {"type": "avg_pool", "size": 1024, "stride": 1, "padding": "same"}
ONE_BY_ONE = {"micro_batches": 20_000}
LONG_STEPS = {
    "direct convolution": layers_spec([1024, 1024, 4], 1, conv(4, 201)),
    "convolution with a pool": layers_spec([1024, 1024, 4], 1, conv(4, 201), POOL),
    "convolution in tiles": layers_spec([256, 256, 256], 1, conv(256, 21)),
    "pool": layers_spec([1024, 1024, 1], 1, WIDE_POOL),
    "dense at each position": layers_spec([8192, 1], 1, dense(8192), dense(8192), dense(1)),
    "large batch": layers_spec([4], 16_384, dense(4096), dense(4096), dense(4096)),
    "micro-batches": layers_spec([4], 20_000, dense(2048), dense(2048), trainer=ONE_BY_ONE),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[full] * (kind != "micro-batches")) for kind in LONG_STEPS]
)
def test_a_long_step_is_abandoned(daemon, kind):
    assert cancel(daemon, start_working(daemon, LONG_STEPS[kind]))["step"] == 0


@full
def test_ranking_an_evaluation_set_is_abandoned(daemon):
    """The pause comes after the set's 60 batches, or among them, and before its 1,000 sorts end."""
    source = {"examples": 60_000, "shape": [2], "classes": 1000}
    spec = tiny_spec(
        data={"batch_size": 1000, "train": source, "eval": source},
        model={"layers": [dense(1000)]},
        metrics=["auc"],
        trainer={"train_steps": 1},
    )
    job = daemon.submit(spec)
    until(lambda: daemon.events(job, "loop_end"), "the evaluation to begin")
    time.sleep(2)
    assert pause(daemon, job)["step"] == 1
    assert daemon.events(job, "eval") == []


@pytest.fixture
def slow_model(daemon):
    """A job whose weights, taken from a model of small images, make a batch take minutes."""
    layers = [conv(4, 201), {"type": "global_avg_pool"}]
    return daemon.run(layers_spec([1, 1, 4], 1, *layers, trainer={"train_steps": 1}))


def test_a_long_evaluation_batch_is_abandoned(daemon, slow_model):
    source = {"format": "synthetic", "examples": 2, "shape": [1024, 1024, 4], "classes": 3}
    spec = {"mode": "eval", "model_dir": slow_model["model_dir"], "timeout_seconds": 1}
    job = daemon.run(spec | {"data": {"eval": source}}, "failed", PATIENCE_SECONDS)
    assert (job["reason"], job["metrics"]) == ("timeout", {})


@full
def test_a_long_prediction_is_abandoned(daemon):
    """Each row takes about 100 GFLOP."""
    shape = [96, 96, 1]
    layers = [conv(16, 1), conv(32, 101), {"type": "global_avg_pool"}]
    job = daemon.run(layers_spec(shape, 1, *layers, mode="train", trainer={"train_steps": 1}))
    with ThreadPoolExecutor() as pool:
        body = {"inputs": np.zeros([16, *shape]).tolist()}
        answer = pool.submit(daemon.post, daemon.path(job, "predict"), body)
        time.sleep(2)
        assert not answer.done()
        daemon.process.terminate()
        daemon.process.wait(PATIENCE_SECONDS / 3)
        assert answer.exception() or answer.result().status != 200


@full
@pytest.mark.parametrize("workers", [1, 2])
def test_abandoned_steps_change_no_bit_and_lose_no_other(daemon, workers):
    layers = [
        {"type": "batch_norm"},
        conv(8, 41),
        {"type": "batch_norm"},
        {"type": "global_avg_pool"},
    ]
    trainer = {"train_steps": 3, "micro_batches": 2}
    spec = layers_spec([96, 96, 8], 8, *layers, workers=workers, trainer=trainer)
    unbroken, job = daemon.run(spec), daemon.submit(spec)
    for step in 1, 2:
        daemon.wait_for_step(job, step)
        time.sleep(0.1)
        assert pause(daemon, job)["step"] >= step
        daemon.post(daemon.path(job, "resume")).expect(200)
    job = daemon.wait(job)
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, unbroken))
    assert history(daemon, job) == history(daemon, unbroken)


@full
def test_a_job_that_is_preempted_again_and_again_finishes_its_step(start_daemon):
    daemon = start_daemon(threads=1, args=["--min-run", "1"])
    job = daemon.submit(gpt_spec(daemon, 8192, trainer={"train_steps": 1}))

    def preempt():
        state = daemon.wait_until(job, lambda now: now["state"] != "queued")["state"]
        daemon.run(tiny_spec(priority=1))
        return state == "succeeded"

    until(preempt, "the job to get through its step")
    assert daemon.wait(job)["step"] == 1
