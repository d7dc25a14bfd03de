"""A run's weights and metrics do not depend on its threads, or on being stopped and resumed."""

import shutil

import pytest

from support.files import bits, final_weights, history, names_in, step_file
from support.harness import patched, tiny_spec

SOURCE = {"format": "synthetic", "examples": 500, "shape": [12, 12, 2], "classes": 4}

CNN = {
    "data": {"batch_size": 24, "train": SOURCE, "eval": SOURCE | {"examples": 50}},
    "model": {
        "layers": [
            {"type": "conv2d", "filters": 16, "kernel": 3, "activation": "relu"},
            {"type": "max_pool"},
            {"type": "conv2d", "filters": 20, "kernel": 3, "activation": "relu"},
            {"type": "flatten"},
            {"type": "dense", "units": 70, "activation": "relu"},
            {"type": "dense", "units": 4},
        ]
    },
    "optimizer": {"type": "sgd", "learning_rate": 0.02, "momentum": 0.9},
    "trainer": {"train_steps": 60, "steps_per_loop": 7, "eval_every_steps": 25},
}


RESIDUAL = [
    {
        "type": "conv2d",
        "name": "stem",
        "filters": 16,
        "kernel": 3,
        "stride": 2,
        "activation": "gelu",
    },
    {"type": "conv2d", "filters": 16, "kernel": 3},
    {"type": "batch_norm", "name": "norm"},
    {"type": "add", "inputs": ["norm", "stem"], "activation": "relu"},
    {"type": "flatten"},
    {"type": "dropout", "rate": 0.2},
    {"type": "dense", "units": 70, "activation": "silu"},
    {"type": "layer_norm"},
    {"type": "dense", "name": "head", "units": 4},
]

EVERYTHING = CNN | {
    "model": {"layers": RESIDUAL},
    "metrics": ["accuracy", "auc", "f1"],
    "optimizer": {"type": "adamw", "schedule": {"type": "rsqrt", "warmup_steps": 5}},
}

STAGES = [
    {"train_steps": 22, "model": {"layers": [RESIDUAL[0], {"type": "flatten"}, RESIDUAL[-1]]}},
    {
        "train_steps": 20,
        "model": {"layers": RESIDUAL},
        "optimizer": {"clip_norm": 1},
        "data": {"batch_size": 17},
    },
]

SPECS = {"cnn": CNN} | {
    precision: patched(EVERYTHING, {"trainer": {"precision": precision}})
    for precision in ("float32", "mixed_float16", "mixed_bfloat16")
}


@pytest.mark.parametrize("name", SPECS)
def test_any_number_of_threads(start_daemon, name):
    daemon = start_daemon(threads=3)
    spec = SPECS[name] | ({} if name == "cnn" else {"stages": STAGES})
    jobs = [daemon.run(spec | {"threads": threads}) for threads in (1, 2, 3)]
    for job in jobs[1:]:
        assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, jobs[0]))
        assert history(daemon, job) == history(daemon, jobs[0])


@pytest.mark.parametrize("name", list(SPECS)[1:])
def test_resumed_in_each_stage_and_on_their_boundary(daemon, name):
    spec = patched(
        SPECS[name], {"stages": STAGES, "trainer": {"checkpoint_every_steps": 13, "keep_last": 9}}
    )
    unbroken = daemon.run(spec)
    for step in 13, 22, 39:
        folder = daemon.runs_root / f"from-{step}" / "checkpoints"
        folder.mkdir(parents=True)
        shutil.copy(daemon.model_dir(unbroken) / "checkpoints" / step_file(step), folder)
        job = daemon.run(spec | {"model_dir": f"from-{step}", "if_exists": "resume"})
        assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, unbroken))
        assert history(daemon, job) == [row for row in history(daemon, unbroken) if row[0] > step]
        assert job["best"] == unbroken["best"]
        assert all("best weights" in text for text in job["warnings"])  # they were not copied


@pytest.mark.parametrize("name", SPECS)
def test_cancelled_in_mid_epoch_and_resumed(daemon, name):
    never = 10**9
    trainer = {"train_steps": never, "steps_per_epoch": never, "eval_every_steps": never}
    spec = patched(
        SPECS[name], {"model_dir": "broken", "trainer": trainer | {"steps_per_loop": 10_000}}
    )
    first = daemon.submit(spec)
    daemon.wait_for_step(first, 30)
    stopped_at = daemon.cancel(first)["step"]
    assert len(names_in(daemon.model_dir(first) / "backup")) == 1

    spec = patched(spec, {"trainer": {"train_steps": stopped_at + 15}})
    resumed = daemon.run(spec | {"if_exists": "resume", "threads": 1})
    unbroken = daemon.run(spec | {"model_dir": "unbroken"})
    assert daemon.events(resumed, "train_begin")[0]["step"] == stopped_at
    assert bits(final_weights(daemon, resumed)) == bits(final_weights(daemon, unbroken))
    assert history(daemon, resumed) == history(daemon, unbroken)
    assert names_in(daemon.model_dir(first) / "backup") == []


def test_a_finished_run_is_extended_replaced_or_left_alone(daemon):
    spec = tiny_spec(model_dir="run", optimizer={"momentum": 0.9})
    longer = patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 150}})
    first = daemon.run(spec)
    original = bits(final_weights(daemon, first))

    assert "if_exists" in daemon.refuse(spec, 409)["hint"]
    assert daemon.refuse(spec | {"if_exists": "resume"}, 409)["param"] == "trainer.train_steps"
    wider = patched(longer, {"model": {"layers": [{"type": "dense", "units": 4}]}})
    assert "dense_0/" in daemon.refuse(wider, 409)["message"]
    bent = {"model": {"layers": [{"type": "dense", "units": 3, "activation": "relu"}]}}
    assert daemon.refuse(patched(longer, bent), 409)["param"] == "model.layers[0]"

    extended, unbroken = daemon.run(longer), daemon.run(longer | {"model_dir": "unbroken"})
    assert bits(final_weights(daemon, extended)) == bits(final_weights(daemon, unbroken))
    assert [row["step"] for row in daemon.metrics(extended, split="val")] == [150]

    replaced = daemon.run(spec | {"if_exists": "replace"})
    assert bits(final_weights(daemon, replaced)) == original
    assert len(names_in(daemon.model_dir(replaced) / "checkpoints")) == 2
