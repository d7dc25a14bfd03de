"""The run as a sequence: events, artifacts, stages, the best checkpoint and early stopping."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.files import bits, final_weights, names_in, save_npy, scalars, step_file, weights
from support.harness import patched, tiny_spec


def dense(name, units, **options):
    return {"type": "dense", "name": name, "units": units, **options}


@pytest.fixture
def two_epochs(shared_daemon):
    """Two epochs of 20 steps, on uniform inputs whose labels are independent bits."""
    random = np.random.default_rng(0)
    inputs, labels = random.random((64, 128), np.float32), random.integers(2, size=(64, 3))
    source = save_npy(shared_daemon, "bits", inputs, labels)
    return {
        "data": {"batch_size": 8, "train": source, "eval": source},
        "model": {"layers": [dense("body", 3, activation="relu"), dense("head", 3)]},
        "metrics": ["accuracy", "mean_input"],
        "optimizer": {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9},
        "trainer": {
            "steps_per_epoch": 20,
            "train_epochs": 2,
            "steps_per_loop": 10,
            "eval_batches": 10,
            "exports": {"encoder": "body/.*"},
        },
    }


def test_the_event_sequence(shared_daemon, two_epochs):
    job = shared_daemon.run(patched(two_epochs, {"trainer": {"evals_per_epoch": 4}}))
    events = [event for event in shared_daemon.events(job) if event["type"] != "state"]

    expected = [("train_begin", 0), ("warning", 0)]  # it evaluates on its training file
    for step in range(0, 40, 5):
        expected += [("epoch_begin", step)] * (step % 20 == 0) + [("loop_begin", step)]
        expected += [(kind, step + 5) for kind in ("loop_end", "eval", "checkpoint")]
        expected += [("epoch_end", step + 5)] * (step % 20 == 15)
    expected += [("epoch_end", 40), ("train_end", 40)]
    assert [(event["type"], event["step"]) for event in events] == expected

    def of(kind):
        return [event for event in events if event["type"] == kind]

    assert [event["epoch"] for event in of("epoch_begin")] == [1, 2]
    assert [(e["epoch"], e.get("final")) for e in of("epoch_end")] == [
        (1, None),
        (2, None),
        (2, True),
    ]
    assert all({"accuracy", "val/accuracy"} <= set(event["metrics"]) for event in of("epoch_end"))
    assert all("loss" in event["metrics"] for event in of("loop_end"))
    assert not any("metrics" in event for event in of("loop_begin") + of("epoch_begin"))


@pytest.mark.parametrize("precision", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("steps_per_loop", [1, 10])
def test_what_two_epochs_leave_behind(shared_daemon, two_epochs, steps_per_loop, precision):
    trainer = {"steps_per_loop": steps_per_loop, "precision": precision}
    job = shared_daemon.run(patched(two_epochs, {"trainer": trainer}))
    folder = shared_daemon.model_dir(job)
    assert names_in(folder / "checkpoints") == [step_file(20), step_file(40)]
    parts = [name for name in names_in(folder / "exports") if name.startswith("encoder")]
    assert parts == [step_file(20, "encoder-"), step_file(40, "encoder-"), "encoder.safetensors"]
    body = {k: v for k, v in final_weights(shared_daemon, job).items() if k.startswith("body/")}
    assert bits(weights(folder / "exports" / "encoder.safetensors")) == bits(body)

    for split in "train", "val":
        assert {"loss", "accuracy", "mean_input"} <= set(scalars(folder / "logs" / split))
    assert len(shared_daemon.metrics(job, split="train")) == 40 // steps_per_loop
    summary = json.loads((folder / "logs" / "training_summary.json").read_text())
    assert (summary["step"], summary["metrics"], summary["best"]) == (
        40,
        job["metrics"],
        job["best"],
    )


def test_multi_hot_labels_are_scored_by_argmax(shared_daemon, two_epochs):
    job = shared_daemon.run(two_epochs)
    source = two_epochs["data"]["eval"]
    inputs, labels = (np.load(shared_daemon.data_root / path) for path in source.values())
    w = final_weights(shared_daemon, job)
    hidden = np.maximum(inputs @ w["body/kernel"] + w["body/bias"], 0)
    guesses = (hidden @ w["head/kernel"] + w["head/bias"]).argmax(axis=1)
    assert job["metrics"]["val"]["accuracy"] == (guesses == labels.argmax(axis=1)).mean()
    assert job["metrics"]["val"]["mean_input"] == pytest.approx(inputs.mean(), abs=1e-6)


def test_saves_at_100_200_kept_and_300_leave_200_and_300(shared_daemon):
    trainer = {
        "train_steps": 300,
        "eval_every_steps": 100,
        "keep_last": 1,
        "keep_every_steps": 200,
        "exports": {"part": ".*/bias"},
    }
    job = shared_daemon.run(tiny_spec(trainer=trainer))
    folder = shared_daemon.model_dir(job)
    assert names_in(folder / "checkpoints") == [step_file(200), step_file(300)]
    parts = [name for name in names_in(folder / "exports") if name.startswith("part-")]
    assert parts == [step_file(200, "part-"), step_file(300, "part-")]
    assert shared_daemon.download(job) == (folder / "checkpoints" / step_file(300)).read_bytes()
    assert shared_daemon.get(shared_daemon.path(job, "checkpoints", 100)).status == 410
    shorter = shared_daemon.run(tiny_spec(trainer={"train_steps": 200}))
    kept = weights(folder / "checkpoints" / step_file(200))
    assert bits(kept) == bits(final_weights(shared_daemon, shorter))


def test_a_job_with_only_training_data(shared_daemon):
    job = shared_daemon.run(tiny_spec(data={"eval": None}))
    assert (set(job["metrics"]), job["best"]) == ({"train"}, None)


def test_durations_in_every_unit(shared_daemon):
    trainer = {
        "train_steps": None,
        "train_epochs": 2.5,
        "eval_every_steps": None,
        "eval_every_percent": 0.5,
        "checkpoint_every_examples": 48,
    }
    job = shared_daemon.run(tiny_spec(trainer=trainer))
    assert [row["step"] for row in shared_daemon.metrics(job, split="val")] == [10, 20]
    assert [row["step"] for row in shared_daemon.checkpoints(job)] == [6, 12, 18, 20]
    train_steps = [row["step"] for row in shared_daemon.metrics(job, split="train")]
    assert train_steps == [6, 8, 10, 12, 16, 18, 20]


WARM_UP = {"type": "polynomial", "decay_steps": 10, "warmup_steps": 2, "warmup_type": "polynomial"}

TWO_STAGES = tiny_spec(
    optimizer={"type": "adamw", "learning_rate": 0.01, "schedule": WARM_UP},
    trainer={"train_steps": 10, "eval_every_steps": 10, "eval_batches": 5, "steps_per_loop": 1},
    stages=[{"train_steps": 2}, {"train_steps": 4}],
)


@pytest.mark.parametrize("run_post_eval", [True, False])
@pytest.mark.parametrize("mode", ["train", "eval", "train_and_eval"])
def test_two_stages_in_each_mode(shared_daemon, mode, run_post_eval):
    daemon = shared_daemon
    settings = {"run_post_eval": run_post_eval, "continuous_eval_timeout": 1}
    spec = patched(TWO_STAGES, {"model_dir": f"{mode}-{run_post_eval}", "trainer": settings})
    job = daemon.run(spec | {"mode": mode})
    assert set(job["post_eval"]) == ({"val"} if run_post_eval else set())
    if mode == "eval":
        return
    assert (job["step"], job["stage"]) == (10, 1)
    assert [row["step"] for row in daemon.checkpoints(job)] == [2, 10]
    rates = [1000 * row["values"]["learning_rate"] for row in daemon.metrics(job, split="train")]
    assert rates == pytest.approx([4, 4, 4, 4, 8, 7, 6, 5, 4, 3])

    evaluator = daemon.run(spec | {"mode": "continuous_eval"})
    assert [row["step"] for row in daemon.metrics(evaluator)] == [2, 10]
    assert evaluator["post_eval"] == job["post_eval"]


GROWING = tiny_spec(
    model={"layers": [dense("a", 5), dense("head", 3)]},
    optimizer={"momentum": 0.9},
    trainer={"train_steps": None, "eval_every_steps": 10, "keep_last": 10},
    stages=[
        {"train_steps": 15},
        {
            "train_epochs": 1,
            "model": {"layers": [dense("first", 5), dense("b", 4), dense("head", 3)]},
            "rename": [["a/(.*)", "first/\\1"]],
            "optimizer": {"type": "adam", "momentum": None, "learning_rate": 0},
            "data": {"batch_size": 4, "eval": {"examples": 20}},
        },
    ],
)


def test_a_stage_has_its_own_model_optimizer_and_data(shared_daemon):
    daemon = shared_daemon
    planned = daemon.dry_run(GROWING)
    second = planned["plan"]["stages"][1]
    assert second["loaded"] == ["first/kernel", "first/bias", "head/bias"]
    assert second["fresh"] == ["b/kernel", "b/bias", "head/kernel"]
    assert daemon.dry_run(planned["spec"]) == planned

    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "growing"})
    job = daemon.run(GROWING | {"model_dir": "growing"})
    assert [(e["step"], e["stage"]) for e in daemon.events(job, "stage")] == [(15, 1)]
    scores = [(row["step"], row["values"]) for row in daemon.metrics(job, split="val")]
    assert [(step, values["examples"]) for step, values in scores] == [
        (10, 32),
        (15, 32),
        (20, 20),
        (30, 20),
        (31, 20),
    ]
    assert [
        (row["step"], row["values"]) for row in daemon.metrics(daemon.wait(evaluator))
    ] == scores

    checkpoints = daemon.model_dir(job) / "checkpoints"
    before, after = load_file(checkpoints / step_file(15)), load_file(checkpoints / step_file(31))
    assert after["params/first/kernel"].tobytes() == before["params/a/kernel"].tobytes()
    assert (before["optimizer/updates"], after["optimizer/updates"]) == (15, 16)


def test_a_stage_patches_a_named_schedule_and_swaps_the_eval_sets(shared_daemon):
    other = {"evals": {"late": {"examples": 8, "shape": [16], "classes": 3}}, "eval": None}
    second = {"train_steps": 4, "optimizer": {"schedule": {"end": 0.1}}, "data": other}
    spec = tiny_spec(
        optimizer={"learning_rate": 0.5, "schedule": "linear"},
        trainer={"train_steps": 8, "steps_per_loop": 1},
        stages=[{"train_steps": 4}, second],
    )
    job = shared_daemon.run(spec)
    assert job["spec"]["optimizer"]["schedule"]["power"] == 1
    rates = [row["values"]["learning_rate"] for row in shared_daemon.metrics(job, split="train")]
    assert rates == pytest.approx([0.5, 0.375, 0.25, 0.125, 0.5, 0.4, 0.3, 0.2])
    last = shared_daemon.events(job, "train_end")[0]["metrics"]
    assert ("val_late/loss" in last, "val/loss" in last) == (True, False)


@pytest.mark.parametrize("without", [0, 1])
def test_an_evaluator_skips_a_stage_without_eval_data(shared_daemon, without):
    stages = [{"train_steps": 50, "data": {"eval": tiny_spec()["data"]["eval"]}} for _ in range(2)]
    stages[without]["data"]["eval"] = None
    job = shared_daemon.run(tiny_spec(stages=stages))
    evaluator = shared_daemon.run({"mode": "continuous_eval", "model_dir": job["model_dir"]})
    skipped = shared_daemon.events(evaluator, "checkpoint_skipped")
    assert [(e["step"], e["reason"]) for e in skipped] == [(50 + 50 * without, "no_eval_data")]
    assert [row["step"] for row in shared_daemon.metrics(evaluator)] == [100 - 50 * without]


def scripted(daemon, name, **trainer):
    """A bias that moves by 1 a step from 0, towards far labels, and is scored against 3.2."""
    zeros = np.zeros((4, 1), np.float32)
    return {
        "model_dir": name,
        "data": {
            "batch_size": 4,
            "train": save_npy(daemon, "far", zeros, np.full(4, 1000.0)),
            "eval": save_npy(daemon, "near", zeros, np.full(4, 3.2)),
        },
        "model": {"layers": [dense("out", 1)]},
        "loss": "mae",
        "optimizer": {"type": "sgd", "learning_rate": 1},
        "trainer": {"train_steps": 20, "checkpoint_every_steps": 2, **trainer},
    }


def best_bias(daemon, job):
    return weights(daemon.model_dir(job) / "exports" / "best.safetensors")["out/bias"][0]


@pytest.mark.parametrize(("min_delta", "last_step"), [(0, 6), (2.5, 4)])
def test_early_stopping_keeps_the_best(shared_daemon, min_delta, last_step):
    stopping = {"patience": 3, "min_delta": min_delta}
    job = shared_daemon.run(scripted(shared_daemon, f"s{last_step}", early_stopping=stopping))
    assert (job["reason"], job["step"]) == ("early_stopped", last_step)
    loss = pytest.approx(0.2, abs=1e-6)
    scores = {"val": {"loss": loss, "examples": 4}}
    assert job["best"] == {"step": 3, "metric": "val/loss", "value": loss, "metrics": scores}
    assert best_bias(shared_daemon, job) == 3
    assert shared_daemon.checkpoints(job)[-1]["step"] == last_step


def test_an_extended_run_keeps_its_best_and_gets_new_patience(shared_daemon):
    spec = scripted(shared_daemon, "extended", early_stopping={"patience": 3})
    shared_daemon.run(spec)
    job = shared_daemon.run(spec | {"if_exists": "resume"})
    assert (job["step"], job["best"]["step"], best_bias(shared_daemon, job)) == (9, 3, 3)


def test_resuming_under_another_loss_forgets_the_best(shared_daemon):
    spec = scripted(shared_daemon, "other-loss", train_steps=4)
    assert shared_daemon.run(spec)["best"]["step"] == 3
    longer = patched(spec, {"if_exists": "resume", "loss": "huber", "trainer": {"train_steps": 6}})
    job = shared_daemon.run(longer)
    assert (job["best"]["step"], best_bias(shared_daemon, job)) == (5, 5)
    assert "another loss" in json.dumps(job["warnings"])


def test_resuming_cannot_redraw_the_held_out_fraction(shared_daemon):
    spec = tiny_spec(model_dir="held-out")
    spec["data"]["eval"] = {"fraction": 0.25}
    shared_daemon.run(spec)
    longer = patched(spec, {"if_exists": "resume", "seed": 1, "trainer": {"train_steps": 200}})
    assert shared_daemon.refuse(longer, 409)["param"] == "seed"


def test_best_and_patience_survive_a_restart(daemon):
    spec = scripted(daemon, "run", train_steps=10**9, early_stopping={"patience": 600})
    job = daemon.submit(patched(spec, {"trainer": {"checkpoint_every_steps": 1}}))
    daemon.wait_for_step(job, 10)
    daemon.kill()
    job = daemon.start().wait(job)
    assert (job["attempt"], job["reason"], job["step"]) == (2, "early_stopped", 603)
    assert (job["best"]["step"], best_bias(daemon, job)) == (3, 3)


def test_nan_is_never_best(shared_daemon):
    inputs = np.random.default_rng(0).random((8, 16), np.float32)
    one_class = save_npy(shared_daemon, "one-class", inputs, np.zeros(8, np.int64))
    spec = tiny_spec(metrics=["auc"], trainer={"best": {"metric": "val/auc"}})
    spec["data"]["eval"] = one_class
    job = shared_daemon.run(spec)
    assert job["spec"]["trainer"]["best"]["goal"] == "max"
    assert (job["metrics"]["val"]["auc"], job["best"]) == (None, None)
    assert not (shared_daemon.model_dir(job) / "exports" / "best.safetensors").exists()


def test_extending_a_decayed_run_warns_of_the_jump(shared_daemon):
    spec = tiny_spec(model_dir="jump", optimizer={"schedule": "cosine"})
    assert shared_daemon.run(spec)["warnings"] == []
    longer = patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 200}})
    assert "learning rate jumps" in json.dumps(shared_daemon.run(longer)["warnings"])


def test_the_loss_scale_backs_off_skips_and_is_saved(shared_daemon):
    """The output's gradient is scale * 2 * 1000 / 4, which float16 holds for a scale up to 128."""
    spec = scripted(shared_daemon, "scaled", precision="mixed_float16", train_steps=6)
    spec |= {"loss": "mse", "optimizer": {"type": "sgd", "learning_rate": 1e-4}}
    first = shared_daemon.run(spec)
    assert final_weights(shared_daemon, first)["out/bias"][0] == 0
    longer = patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 10}})
    second = shared_daemon.run(longer)
    rows = shared_daemon.metrics(first, split="train") + shared_daemon.metrics(
        second, split="train"
    )
    assert [row["values"]["loss_scale"] for row in rows] == [2**n for n in range(14, 6, -1)] + [
        128
    ] * 2
    assert final_weights(shared_daemon, second)["out/bias"][0] == pytest.approx(0.4, abs=1e-3)
