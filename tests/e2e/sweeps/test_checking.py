"""What a dry run says of a sweep, and which sweeps are refused."""

import json
import subprocess

import pytest

from support.harness import BIN_DIR, patched
from support.sweeps import RATE, UNITS, sweep_spec, trials_of

RANGE = {"min": 0.01, "max": 0.1}
MANY = {"values": list(range(1, 31))}


@pytest.mark.parametrize(
    ("parameters", "place", "words"),
    [
        ({}, "", "expected 1 to 32"),
        ({"optimizer.lerning_rate": RANGE}, ".optimizer.lerning_rate", '"learning_rate"'),
        ({"learning_rate": RANGE}, ".learning_rate", "not in a part of the spec"),
        ({"priority": MANY}, ".priority", "not in a part of the spec"),
        ({"trainer.best.goal": {"values": ["min"]}}, ".trainer.best.goal", "judges all"),
        ({"model..units": MANY}, ".model..units", "is not a path"),
        ({"model.layers[5].units": MANY}, ".model.layers[5].units", "an index up to 2"),
        ({f"{RATE}.x": RANGE}, f".{RATE}.x", "is not an object"),
        ({UNITS: MANY, "model.layers.0.units": MANY}, ".model.layers", "the same key"),
        ({RATE: [0.1, 0.2]}, f".{RATE}", "with min and max, or with values"),
        ({RATE: {"min": 0.1}}, f".{RATE}.max", "is required"),
        ({RATE: {"min": 0.1, "max": 0.1}}, f".{RATE}.max", "above min"),
        ({RATE: {"min": -4, "max": -1, "scale": "log"}}, f".{RATE}.min", "above 0"),
        ({RATE: RANGE | {"integer": True}}, f".{RATE}.integer", "whole numbers"),
        ({RATE: RANGE | {"points": 3}}, f".{RATE}.points", '"grid"'),
        ({RATE: RANGE | {"values": [1]}}, f".{RATE}.m", "unknown key"),
        ({RATE: {"values": []}}, f".{RATE}.values", "1 to 100"),
        ({RATE: {"values": [1, 0.5, 1.0]}}, f".{RATE}.values[2]", "twice"),
        ({RATE: {"values": [0.1, "0.2"]}}, f".{RATE}", 'got "0.2"'),
        ({RATE: {"min": -1e-9, "max": 1}, UNITS: MANY}, f".{RATE}", "got -1e-"),
        ({"optimizer.momentum": {"min": 0.5, "max": 1.01}}, ".optimizer.momentum", "got 1.01"),
        ({UNITS: {"min": 1.5, "max": 8}}, f".{UNITS}", "a whole number"),
        ({"optimizer.type": {"values": ["sgd", "adamm"]}}, ".optimizer.type", 'got "adamm"'),
    ],
)
def test_a_bad_parameter_is_named(shared_daemon, parameters, place, words):
    spec = sweep_spec()
    spec["sweep"]["parameters"] = parameters
    for dry_run in "true", "false":
        error = shared_daemon.post("/v1/jobs", spec, dry_run=dry_run).error(422)
        assert error["param"].startswith(f"sweep.parameters{place}") and words in error["message"]


@pytest.mark.parametrize(
    ("patch", "param", "words"),
    [
        ({"sweep": {"trials": 10001}}, "sweep.trials", "to 10000"),
        ({"sweep": {"search": "bayes"}}, "sweep.search", '"tpe"'),
        ({"sweep": {"search": "grid", "concurrency": 2}}, "sweep.concurrency", '"tpe"'),
        (
            {"sweep": {"search": "grid", "parameters": {"seed": MANY, "data.batch_size": MANY}}},
            "sweep.parameters",
            "more than 10000 trials",
        ),
        ({"mode": "train"}, "sweep", "train_and_eval"),
        ({"if_exists": "resume"}, "if_exists", "for a sweep"),
        ({"data": {"eval": None}}, "sweep", "needs evaluations"),
        ({"trainer": {"keep_lost": 1}}, "trainer.keep_lost", "unknown key"),
    ],
)
def test_a_bad_sweep_is_refused(shared_daemon, patch, param, words):
    error = shared_daemon.refuse(patched(sweep_spec(), patch))
    assert error["param"] == param and words in error["message"]


def test_a_range_is_whole_only_if_its_key_takes_nothing_else(shared_daemon):
    parameters = {
        UNITS: {"min": 2, "max": 5},
        "optimizer.weight_decay": {"min": 0, "max": 1},
        RATE: {"min": 1, "max": 2, "integer": True},
    }
    sweep = shared_daemon.run(sweep_spec(parameters, search="random", trials=6), None)
    resolved = sweep["spec"]["sweep"]["parameters"]
    assert [resolved[path]["integer"] for path in parameters] == [True, False, True]
    for job in trials_of(shared_daemon, sweep):
        units, decay, rate = (job["parameters"][path] for path in parameters)
        assert (type(units), type(rate)) == (int, int) and 0 < decay < 1
        assert job["spec"]["model"]["layers"][0]["units"] == units
        assert job["spec"]["optimizer"]["weight_decay"] == decay
    assert shared_daemon.dry_run(sweep["spec"])["spec"] == sweep["spec"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (sweep_spec({"model.layers[1].units": {"values": [3, 2]}}), "trials with 2 are likely to"),
        (sweep_spec({"seed": {"values": [1, 2]}}), "They differ in: seed"),
        (
            patched(
                sweep_spec({"data.batch_size": {"values": [1, 8]}}),
                {"trainer": {"eval_batches": 2}},
            ),
            "They differ in: data.batch_size",
        ),
        (sweep_spec({UNITS: {"min": 1, "max": 4}}, trials=9), "only 4 different trials"),
        (
            sweep_spec({"loss.label_smoothing": RANGE}, trials=2)
            | {"loss": {"type": "softmax_cross_entropy"}},
            "val/loss may not mean the same",
        ),
        (
            patched(sweep_spec(prune=True, trials=2), {"trainer": {"eval_every_steps": 90}}),
            "cannot be pruned",
        ),
    ],
)
def test_what_is_doubtful_is_a_warning_of_the_plan_and_of_the_job(shared_daemon, spec, words):
    (warning,) = shared_daemon.dry_run(spec)["plan"]["warnings"]
    assert words in warning and shared_daemon.run(spec)["warnings"][0] == warning


def test_a_key_without_effect_is_reported(shared_daemon):
    spec = sweep_spec({RATE: {"values": [0.1, 0.01]}, UNITS: {"values": [4, 8]}}, search="grid")
    assert shared_daemon.run(spec)["warnings"] == []
    spec["stages"] = [{"train_steps": 90, "optimizer": {"learning_rate": 0.05}}]
    (warning,) = shared_daemon.run(spec)["warnings"]
    assert warning.startswith(f"sweep.parameters.{RATE}: has made no difference")


def test_the_estimate_of_the_steps(shared_daemon):
    spec = sweep_spec(search="random", trials=90, prune=True)
    answer = shared_daemon.dry_run(spec)
    plan = answer["plan"]["sweep"]
    assert (plan["trials"], plan["rungs"], plan["total_steps"]) == (90, [10, 30], 90 * 90)
    assert answer["spec"]["trainer"]["best"] == {"metric": "val/loss", "goal": "min"}
    assert answer["plan"]["warnings"] == []
    taken = sum(job["step"] for job in trials_of(shared_daemon, shared_daemon.run(spec)))
    assert plan["estimated_steps"] == pytest.approx(taken, rel=0.3)


@pytest.mark.parametrize(
    ("trials", "interval", "rungs"),
    [(100, 1, [10, 30, 90]), (99, 1, [30, 90]), (100, 40, [40, 120]), (100, 100, [100])],
)
def test_rungs_move_to_the_next_evaluation(shared_daemon, trials, interval, rungs):
    spec = sweep_spec(steps=270, trials=trials, prune=True)
    spec["trainer"]["eval_every_steps"] = interval
    assert shared_daemon.dry_run(spec)["plan"]["sweep"]["rungs"] == rungs


def test_the_worker_says_that_a_sweep_needs_the_daemon(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(sweep_spec() | {"model_dir": "run"}))
    command = [BIN_DIR / "traind-worker", "job.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "sweep: needs the daemon" in done.stderr
