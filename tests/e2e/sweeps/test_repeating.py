"""A sweep gives the same trials, pruning and weights, however it is scheduled or interrupted."""

import random
import time

import optuna
import pytest

from support.faults import kill_amid
from support.harness import SANITIZED
from support.sweeps import RATE, UNITS, outcome, sweep_spec, trials_of, weights_digest

# Trials differ much in length, so they end out of order. Some diverge, and some cannot be planned.
PARAMETERS = {
    RATE: {"min": 1e-4, "max": 1, "scale": "log"},
    UNITS: {"min": 2, "max": 256, "scale": "log"},
    "optimizer.momentum": {"values": [0, 0.9]},
    "model.layers[1].units": {"values": [3, 4, 5, 6, 2]},
    "optimizer.weight_decay": {"values": [0, 0.001, 0.01, 0.1, 1e9]},
}
STEPS = 90 if SANITIZED else 2700


def uneven_sweep(search, trials=24):
    return sweep_spec(PARAMETERS, steps=STEPS, search=search, trials=trials, prune=True)


def check_each_trial_once(daemon, sweep):
    numbers = list(range(sweep["total_steps"]))
    assert [job["trial"] for job in trials_of(daemon, sweep)] == numbers
    ends = daemon.events(sweep, "trial_end")
    assert sorted(event["trial"] for event in ends) == numbers
    assert [event["step"] - 1 for event in ends] == numbers
    assert sweep["step"] == len(numbers)
    kept = {path.parts[-3] for path in daemon.model_dir(sweep).rglob("*.safetensors")}
    assert kept == {f"trial-{sweep['best']['trial']}"}


@pytest.mark.parametrize("search", ["tpe", "random"])
def test_the_thread_count_changes_nothing(start_daemon, search):
    outcomes = []
    for threads in (1, 2, 4):
        daemon = start_daemon(threads=threads)
        sweep = daemon.run(uneven_sweep(search))
        check_each_trial_once(daemon, sweep)
        outcomes.append(outcome(daemon, sweep))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert {None, "pruned", "diverged"} < {trial[3] for trial in outcomes[0][0]}

    winner = daemon.job(sweep["best"]["job"])
    again = daemon.run(winner["spec"])
    assert (again["parent"], again["best"]["value"]) == (None, sweep["best"]["value"])
    assert weights_digest(daemon, again) == outcomes[0][2]


def test_pruning_is_that_of_optuna_when_it_runs_one_trial_after_another(start_daemon):
    """Optuna's pruner is shown the curves of the same trials, run to their end."""
    daemon = start_daemon(threads=4)
    spec = sweep_spec(steps=STEPS // 3 * 3, search="random", trials=30)
    whole = trials_of(daemon, daemon.run(spec))
    spec["sweep"]["prune"] = True
    pruned = trials_of(daemon, daemon.run(spec))

    study = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(1, 3))
    expected = []
    for job in whole:
        losses = [row["values"]["loss"] for row in daemon.metrics(job, split="val")]
        trial, taken = study.ask(), 9
        for ninths in (1, 3):
            trial.report(min(losses[:ninths]), ninths)
            if trial.should_prune():
                taken = ninths
                break
        study.tell(trial, min(losses[:taken]))
        expected.append((job["parameters"], taken * STEPS // 9, min(losses[:taken])))
    assert [(job["parameters"], job["step"], job["best"]["value"]) for job in pruned] == expected
    assert all((job["reason"] == "pruned") == (job["step"] < STEPS) for job in pruned)
    assert {job["step"] * 9 // STEPS for job in pruned} == {1, 3, 9}


@pytest.mark.parametrize("sweeps", [1, pytest.param(12, marks=pytest.mark.full)])
def test_kills_and_pauses_change_nothing(start_daemon, sweeps):
    calm, daemon = start_daemon(), start_daemon(threads=4)
    for seed in range(sweeps):
        spec = uneven_sweep("tpe", 40) | {"seed": seed, "publish": {"model": f"model-{seed}"}}
        started = time.monotonic()
        expected = outcome(calm, calm.run(spec))
        seconds = time.monotonic() - started
        rng, sweep, kills = random.Random(seed), daemon.submit(spec), 0

        def act(sweep=sweep, rng=rng):
            live = daemon.rows("/v1/jobs", state="running")
            job = rng.choice([sweep, *live])
            if rng.random() < 0.1 and daemon.post(daemon.path(job, "pause")).status == 200:
                daemon.post(daemon.path(job, "resume"))
            time.sleep(0.005)

        while not daemon.job(sweep)["done"]:
            for job in daemon.rows("/v1/jobs", limit=1000):
                if not job["done"]:
                    daemon.post(daemon.path(job, "resume"))
            daemon.threads = rng.choice([1, 2, 4])
            kill_amid(daemon, act, rng.uniform(0, seconds / 5))
            kills += 1
        sweep = daemon.wait(sweep)
        assert kills >= 3 and outcome(daemon, sweep) == expected
        check_each_trial_once(daemon, sweep)
        (version,) = daemon.get(f"/v1/models/model-{seed}").json["versions"]
        assert (version["job"], sweep["published"]["version"]) == (sweep["id"], 1)
