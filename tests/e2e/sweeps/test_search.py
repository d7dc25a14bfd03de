"""The searches by themselves, on functions that cost nothing."""

import itertools
import random

import numpy as np
import pytest
from scipy import stats

from support.searches import PROBLEMS, Problem, optunas_best, our_best, our_trials

SEEDS = range(20)


def log_bests(best, **options):
    """By problem and seed."""
    return np.log([[best(each, seed, **options) for seed in SEEDS] for each in PROBLEMS.values()])


@pytest.mark.slow
@pytest.mark.parametrize("trials", [30, pytest.param(100, marks=pytest.mark.full)])
def test_tpe_beats_random_search_and_is_level_with_optunas(trials):
    """Ours has several trials under way, as in the daemon, and Optuna's sees every result. With -s
    this prints the geometric means of the distances from the minimum."""
    ours = log_bests(our_best, trials=trials)
    chance = log_bests(our_best, trials=trials, search="random")
    optunas = log_bests(optunas_best, trials=trials)
    for name, *rows in zip(PROBLEMS, chance, optunas, ours, strict=True):
        print(f"{name:16}", *(f"{np.exp(row.mean()):8.3g}" for row in rows))
    print(f"{'of Optuna':16}", *(f"{np.exp((x - optunas).mean()):8.2f}" for x in (chance, ours)))
    assert (ours.mean(axis=1) < chance.mean(axis=1)).all()
    assert np.exp((ours - optunas).mean()) < 1.1


def drawn(parameters, seed=0, **sweep):
    trials = our_trials(Problem(parameters, lambda *values: 0), seed, **sweep)
    return [tuple(values) for values, _ in trials]


def test_random_values_have_the_distribution_of_their_scale():
    parameters = {
        "linear": {"min": -2, "max": 6},
        "log": {"min": 1e-5, "max": 0.1, "scale": "log"},
        "whole": {"min": 1, "max": 4, "integer": True},
        "whole_log": {"min": 1, "max": 8, "integer": True, "scale": "log"},
        "choice": {"values": [10, 20, 30]},
    }
    points = drawn(parameters, search="random", trials=2000)
    linear, log, whole, whole_log, choice = map(np.array, zip(*points, strict=True))
    assert stats.kstest(linear, stats.uniform(-2, 8).cdf).pvalue > 0.001
    assert stats.kstest(log, stats.loguniform(1e-5, 0.1).cdf).pvalue > 0.001
    assert all(value == float(f"{value:.3e}") for value in log)
    assert stats.chisquare(np.bincount(whole, minlength=5)[1:]).pvalue > 0.001
    shares = np.diff(stats.loguniform(0.5, 8.5).cdf(np.arange(0.5, 9)))
    assert stats.chisquare(np.bincount(whole_log)[1:], shares * 2000).pvalue > 0.001
    assert stats.chisquare(np.bincount(choice // 10)[1:]).pvalue > 0.001
    assert abs(stats.spearmanr(linear, log).statistic) < 0.08


def test_a_grid_is_the_product_of_its_values():
    parameters = {
        "a": {"values": ["x", None, [1, 2]]},
        "b": {"min": 1e-4, "max": 0.1, "scale": "log", "points": 4},
        "c": {"min": 1, "max": 3, "integer": True},
    }
    whole = list(itertools.product(["x", None, [1, 2]], [1e-4, 1e-3, 0.01, 0.1], [1, 2, 3]))
    assert drawn(parameters, search="grid") == whole
    shuffled = drawn(parameters, search="grid", prune=True)
    assert shuffled != whole and sorted(map(repr, shuffled)) == sorted(map(repr, whole))
    part = drawn(parameters, search="grid", trials=12)
    assert len({repr(a) for a, _, _ in part}) == 3 and len(set(map(repr, part))) == 12


def random_parameter(rng):
    low = rng.choice([-3, 0, 1, 1000])
    return rng.choice(
        [
            {"values": rng.sample(range(9), rng.randint(1, 4))},
            {"min": low, "max": low + rng.randint(1, 5), "integer": True},
            {"min": 1, "max": rng.choice([3, 10**15]), "integer": True, "scale": "log"},
            {"min": low, "max": low + rng.choice([1e-6, 1, 1e9])},
            {"min": rng.choice([1e-300, 0.999]), "max": 0.9999, "scale": "log"},
        ]
    )


def count_values(each):
    if "values" in each:
        return len(each["values"])
    return each["max"] - each["min"] + 1 if each.get("integer") else np.inf


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_trials_stay_in_their_ranges_and_never_repeat(search):
    rng = random.Random(search)
    for seed in range(60):
        parameters = {name: random_parameter(rng) for name in "abc"[: rng.randint(1, 3)]}
        problem = Problem(parameters, lambda *values: rng.choice([np.inf, 1, values[0]]))
        points = [tuple(each) for each, _ in our_trials(problem, seed, search=search, trials=40)]
        size = np.prod([float(count_values(each)) for each in parameters.values()])
        assert len(set(points)) == len(points) == min(size, 40), parameters
        for values, each in zip(zip(*points, strict=True), parameters.values(), strict=True):
            if "values" in each:
                assert set(values) <= set(each["values"])
            else:
                assert each["min"] <= min(values) and max(values) <= each["max"]
                assert {type(value) for value in values} == {int if "integer" in each else float}


def test_the_order_of_the_keys_and_the_number_of_trials_change_no_trial():
    problem = PROBLEMS["branin"]
    swapped = Problem(
        dict(reversed(problem.parameters.items())), lambda y, x: problem.function(x, y)
    )
    losses = [
        [loss for _, loss in our_trials(each, 3, trials=trials)]
        for each, trials in [(problem, 40), (swapped, 80)]
    ]
    assert losses[0] == losses[1][:40]
