"""Sweeps of each kind of model: their data, their pinned files, and what the winner serves."""

import shutil
import time

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from support.exports import orders, trees_spec
from support.gpus import simulated
from support.harness import endless_spec, patched, until
from support.pretrained import tuning_spec
from support.production import ask_model, scored_rows, scoring_spec
from support.sweeps import RATE, UNITS, leaderboard, outcome, sweep_spec, trials_of

ROWS = orders(5, 3).to_csv(index=False)
TREES = {"model.depth": {"min": 1, "max": 6}, "model.learning_rate": {"min": 0.01, "max": 1}}


def trees_sweep(path, **more):
    trainer = {"eval_every_steps": 5, "best": {"metric": "val/auc"}}
    sweep = {"parameters": TREES, "trials": 12, "prune": True}
    return patched(trees_spec(path, rounds=45), {"trainer": trainer, "sweep": sweep} | more)


def test_the_winner_answers_for_its_sweep(daemon):
    orders(600).to_csv(daemon.data_root / "t.csv", index=False)
    sweep = daemon.run(trees_sweep("t.csv", name="churn", labels={"team": "a"}))
    trials = trials_of(daemon, sweep)
    winner = max(trials, key=lambda job: job["best"]["value"])
    own = {"job": winner["id"], "trial": winner["trial"], "parameters": winner["parameters"]}
    assert sweep["best"] == winner["best"] | own and "pruned" in {job["reason"] for job in trials}
    assert (winner["name"], winner["labels"]) == (f"churn/{winner['trial']}", {"team": "a"})
    assert len(list((daemon.state_dir / "cache").iterdir())) == 1  # the one converted table

    assert daemon.predict(sweep, ROWS) == daemon.predict(winner, ROWS)
    for route in "export", "report", "checkpoints", "checkpoints/best":
        ours, its = (daemon.get(daemon.path(job, route)) for job in (sweep, winner))
        assert (ours.status, ours.body) == (200, its.body)
    scored = [
        scored_rows(daemon, daemon.run(scoring_spec(job, "t.csv"))) for job in (sweep, winner)
    ]
    assert scored[0] == scored[1]
    loser = next(job for job in trials if job != winner)
    assert "submit its spec" in daemon.get(daemon.path(loser, "export")).error(410)["hint"]
    assert daemon.metrics(loser, split="val")


def test_only_the_winner_is_published(daemon):
    path = daemon.upload("t.csv", orders(600).to_csv(index=False))
    spec = trees_sweep(path, publish={"model": "churn", "if_better": True})
    first, second = daemon.run(spec), daemon.run(spec)
    assert first["published"]["version"] == 1 and "not better" in second["published"]["reason"]
    assert len(daemon.get("/v1/models/churn").json["versions"]) == 1
    assert ask_model(daemon, "churn", ROWS)["predictions"] == daemon.predict(first, ROWS)


@pytest.mark.parametrize(
    "patch",
    [
        {"model": {"folds": 3}},
        {"trainer": {"early_stopping": {"patience": 1}}},
    ],
    ids=["folds", "early_stopping"],
)
def test_other_kinds_of_run_repeat_too(start_daemon, patch):
    outcomes = []
    for threads in 1, 4:
        daemon = start_daemon(threads=threads)
        orders(400).to_csv(daemon.data_root / "t.csv", index=False)
        outcomes.append(outcome(daemon, daemon.run(patched(trees_sweep("t.csv"), patch))))
    assert outcomes[0] == outcomes[1]


def test_presets_are_compared_on_the_same_rows(daemon):
    orders(300).to_csv(daemon.data_root / "t.csv", index=False)
    presets = {"model.preset": {"values": ["mlp", "trees"]}}
    spec = {"data": trees_spec("t.csv")["data"], "trainer": {"train_steps": 5}}
    sweep = daemon.run(spec | {"sweep": {"parameters": presets}})
    assert [job["metrics"]["val"]["examples"] for job in trials_of(daemon, sweep)] == [300, 300]
    assert 'all are given {"folds":5}' in sweep["warnings"][0]
    assert not any("may not mean the same" in warning for warning in sweep["warnings"])


def behind_another(daemon, spec, meanwhile):
    """Runs a sweep whose first trial waits in the queue until `meanwhile` has been called."""
    ahead = daemon.submit(endless_spec())
    sweep = daemon.submit(spec)
    meanwhile()
    daemon.cancel(ahead)
    return daemon.wait(sweep)


def test_uploads_stay_as_they_were_for_the_whole_sweep(start_daemon):
    daemon = start_daemon(threads=1)
    spec = trees_sweep(daemon.upload("t.csv", orders(400).to_csv(index=False)))
    expected = outcome(daemon, daemon.run(spec))
    sweep = behind_another(daemon, spec, lambda: daemon.upload("t.csv", "a,b\n1,2\n"))
    assert outcome(daemon, sweep) == expected


def test_each_file_to_start_from_is_kept(start_daemon):
    daemon = start_daemon(threads=1)
    biases = {"right.safetensors": [0, 0, 0], "wrong.safetensors": [90, 0, 0]}
    for name, bias in biases.items():
        save_file({"head/bias": np.float32(bias)}, daemon.data_root / name)
    spec = sweep_spec({"trainer.init_from.path": {"values": list(biases)}}, search="grid", steps=9)
    spec["model"]["layers"][1]["name"] = "head"
    spec["trainer"]["init_from"] = {"only": "head/bias"}
    sweep = behind_another(daemon, spec, lambda: [(daemon.data_root / n).unlink() for n in biases])
    right, wrong = (job["best"]["value"] for job in trials_of(daemon, sweep))
    assert right < 2 and wrong > 20


def test_a_choice_of_pretrained_models_needs_their_folders_only_once(start_daemon):
    daemon = start_daemon(threads=1)
    specs = [tuning_spec(daemon, name, model={"tune": "lora"}) for name in ("bert", "distilbert")]
    folders = [spec["model"]["pretrained"] for spec in specs]
    expected = [daemon.run(spec)["best"]["value"] for spec in specs]
    spec = specs[0] | {
        "sweep": {"parameters": {"model.pretrained": {"values": folders}}, "search": "grid"}
    }
    sweep = behind_another(daemon, spec, lambda: shutil.rmtree(daemon.data_root / "models"))
    assert [job["best"]["value"] for job in trials_of(daemon, sweep)] == expected
    assert daemon.predict(sweep, {"rows": [{"text": "the cat"}]})


@pytest.mark.slow
@pytest.mark.parametrize("place", [{"workers": 2}, {"device": "cuda"}], ids=["workers", "gpu"])
def test_trials_in_other_processes_are_pruned_alike_and_read_the_sweeps_upload(start_daemon, place):
    daemon = start_daemon(env=simulated())
    data = {"train": {"path": daemon.upload("t.csv", orders(200).to_csv(index=False))}}
    spec = sweep_spec(
        {RATE: {"values": [0.003, 1e-5, 0.03, 1e-4]}}, search="grid", prune=True, steps=18
    )
    spec |= {"data": trees_spec("")["data"] | data, "model": {"hidden": [8]}}
    expected = outcome(daemon, daemon.run(spec))[0]
    sweep = behind_another(daemon, spec | place, lambda: daemon.upload("t.csv", "a,b\n1,2\n"))
    found = outcome(daemon, sweep)[0]
    assert [trial[:5] for trial in found] == [trial[:5] for trial in expected]
    assert [trial[5] for trial in found] == pytest.approx(
        [trial[5] for trial in expected], abs=1e-4
    )
    assert "pruned" in {trial[3] for trial in found}


def test_a_file_that_changes_between_trials_fails_the_sweep(daemon):
    orders(400).to_csv(daemon.data_root / "t.csv", index=False)
    sweep = daemon.submit(patched(trees_sweep("t.csv"), {"sweep": {"trials": 5000}}))
    daemon.wait_for_step(sweep, 3)
    daemon.post(daemon.path(sweep, "pause")).expect(200)
    begun = {job["id"] for job in trials_of(daemon, sweep) if job["started_at"]}
    for each in begun:  # one that resumed would notice by itself
        daemon.post(daemon.path(each, "cancel"))
    orders(400, 1).to_csv(daemon.data_root / "t.csv", index=False)
    daemon.restart().post(daemon.path(sweep, "resume")).expect(200)
    sweep = daemon.wait(sweep, "failed")
    assert (sweep["reason"], sweep["error"]["param"]) == ("data_changed", "data")
    assert {job["id"] for job in trials_of(daemon, sweep) if job["state"] == "succeeded"} <= begun


def test_a_file_that_is_away_for_a_moment_costs_no_trial(start_daemon):
    daemon = start_daemon(threads=1)
    table = daemon.data_root / "t.csv"
    orders(400).to_csv(table, index=False)
    lengths = {"trainer.train_steps": {"values": [5, 10**6, 10, 15]}}
    spec = patched(
        trees_spec("t.csv", rounds=None), {"sweep": {"parameters": lengths, "search": "grid"}}
    )
    sweep = daemon.submit(spec)
    until(lambda: len(trials_of(daemon, sweep)) == 3, "a trial behind the long one")
    _, long, waiting = trials_of(daemon, sweep)
    daemon.wait_for_step(long, 1)
    away = table.rename(daemon.data_root / "away")
    daemon.cancel(waiting)  # which makes room for the last trial
    time.sleep(0.3)
    assert len(trials_of(daemon, sweep)) == 3
    away.rename(table)
    daemon.cancel(long)
    assert trials_of(daemon, daemon.wait(sweep))[3]["state"] == "succeeded"


@pytest.mark.slow
def test_the_leaderboard(daemon):
    parameters = {
        RATE: {"min": 1e-3, "max": 30, "scale": "log"},
        UNITS: {"min": 1, "max": 16, "scale": "log"},
        "trainer.keep_last": {"min": 1, "max": 50},
        "data.batch_size": {"values": [8]},
    }
    sweep = daemon.run(sweep_spec(parameters, search="random", trials=150, steps=45))
    trials, board = trials_of(daemon, sweep), leaderboard(daemon, sweep, limit=1000)
    losses = [job["best"]["value"] if job["state"] == "succeeded" else np.inf for job in trials]
    assert [row["trial"] for row in board["data"]] == list(np.argsort(losses, kind="stable"))
    assert daemon.rows(daemon.path(sweep, "trials"), limit=40) == board["data"]
    assert (board["metric"], board["goal"]) == ("val/loss", "min")
    assert sorted(board["keys"]) == sorted(list(parameters)[:3])
    rows = daemon.metrics(board["data"][0]["job"], split="val")
    assert board["data"][0]["curve"] == [[row["step"], row["values"]["loss"]] for row in rows]

    points = np.array([[job["parameters"][path] for path in parameters] for job in trials])
    points[:, :2] = np.log(points[:, :2])
    forest = ExtraTreesRegressor(300, max_depth=8, min_samples_split=4, random_state=0)
    expected = forest.fit(points, stats.rankdata(losses)).feature_importances_
    assert [board["importance"][path] for path in parameters] == pytest.approx(expected, abs=0.03)
    assert expected[0] > expected[1] > expected[2]
    assert sweep["id"] in daemon.get(daemon.path(trials[0], "trials")).error(404)["hint"]
