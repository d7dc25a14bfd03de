"""Standard test functions for optimisers, and running traind's search or Optuna's on one."""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
import optuna

from support.harness import BIN_DIR

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class Problem:
    parameters: dict  # as in a spec, without "model." before each name
    function: object  # of the values, in that order; its lowest value is about 0


def cube(dimensions, low, high):
    return {f"x{i}": {"min": low, "max": high} for i in range(dimensions)}


def branin(x, y):
    bowl = (y - 5.1 / (4 * np.pi**2) * x**2 + 5 / np.pi * x - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10 - 0.397887


def hartmann(*x):
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    distances = (np.array(widths) * (np.array(x) - np.array(centres) / 1e4) ** 2).sum(axis=1)
    return 3.32237 - np.dot([1, 1.2, 3, 3.2], np.exp(-distances))


def rosenbrock(*x):
    x = np.array(x)
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def ackley(*x):
    x = np.array(x)
    spread, ripple = np.sqrt((x**2).mean()), np.cos(2 * np.pi * x).mean()
    return 20 + np.e - 20 * np.exp(-0.2 * spread) - np.exp(ripple)


def styblinski_tang(*x):
    x = np.array(x)
    return (x**4 - 16 * x**2 + 5 * x).sum() / 2 + 39.16617 * len(x)


def levy(*x):
    w = 1 + (np.array(x) - 1) / 4
    middle = ((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)).sum()
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + last


def rastrigin(*x):
    x = np.array(x)
    return (10 + x**2 - 10 * np.cos(2 * np.pi * x)).sum()


def mixed(rate, width, depth, kind):
    """Every kind of parameter, where the best rate depends on the choice."""
    best_rate, handicap = {"a": (-1.5, 0.5), "b": (-3, 0), "c": (-4, 0.3), "d": (-2, 1)}[kind]
    shape = (np.log2(width / 96) / 2) ** 2 + (depth - 3) ** 2 / 8
    return (np.log10(rate) - best_rate) ** 2 + shape + handicap


PROBLEMS = {
    "branin": Problem({"x": {"min": -5, "max": 10}, "y": {"min": 0, "max": 15}}, branin),
    "hartmann": Problem(cube(6, 0, 1), hartmann),
    "rosenbrock": Problem(cube(4, -5, 10), rosenbrock),
    "ackley": Problem(cube(5, -15, 30), ackley),
    "styblinski_tang": Problem(cube(4, -5, 5), styblinski_tang),
    "levy": Problem(cube(8, -10, 10), levy),
    "rastrigin": Problem(cube(3, -4, 6), rastrigin),
    "mixed": Problem(
        {
            "rate": {"min": 1e-5, "max": 1, "scale": "log"},
            "width": {"min": 8, "max": 1024, "scale": "log", "integer": True},
            "depth": {"min": 1, "max": 8, "integer": True},
            "kind": {"values": ["a", "b", "c", "d"]},
        },
        mixed,
    ),
}


def our_trials(problem, seed, **sweep):
    """The values and the loss of each trial."""
    parameters = {f"model.{name}": each for name, each in problem.parameters.items()}
    spec = {"seed": seed, "sweep": {"parameters": parameters} | sweep}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    trials = []
    with subprocess.Popen([BIN_DIR / "ask-tell", json.dumps(spec)], **pipes) as search:
        for line in search.stdout:
            values = [json.loads(line)[path] for path in parameters]
            trials.append((values, float(problem.function(*values))))
            print(trials[-1][1], file=search.stdin, flush=True)
    assert search.returncode == 0
    return trials


def our_best(problem, seed, **sweep):
    return min(loss for _, loss in our_trials(problem, seed, **sweep))


def optunas_best(problem, seed, trials):
    """With its default sampler, one trial after another."""

    def suggest(trial, name, each):
        if "values" in each:
            return trial.suggest_categorical(name, each["values"])
        number = trial.suggest_int if each.get("integer") else trial.suggest_float
        return number(name, each["min"], each["max"], log=each.get("scale") == "log")

    def objective(trial):
        return problem.function(*(suggest(trial, *each) for each in problem.parameters.items()))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=trials)
    return study.best_value
