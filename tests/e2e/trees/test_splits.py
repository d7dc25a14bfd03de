"""The splits and the leaves of trees, against a search of every split that is written out in NumPy.

The tables have few distinct values, so that each has a bin. Trees are compared by what they predict
for every training row, which is the same for two splits that part the rows alike.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special

from support.files import final_weights
from support.tables import save_csv

ROWS, ROUNDS, RATE, L2 = 160, 3, 0.7, 1.5
COLOURS = ["red", "green", "blue"]


@dataclass
class Table:
    numbers: np.ndarray  # [rows, 3], with NaN in the last
    colours: np.ndarray
    weights: np.ndarray
    signal: np.ndarray

    def rows(self):
        return [
            {"a": a, "b": b, "c": None if np.isnan(c) else c, "colour": colour}
            for (a, b, c), colour in zip(self.numbers.tolist(), self.colours, strict=True)
        ]

    def tests(self):
        """For every possible split, the rows that pass it."""
        for column in self.numbers.T:
            for value in np.unique(column[~np.isnan(column)]):
                yield column <= value
                yield column > value
        for colour in COLOURS:
            yield self.colours == colour


def make_table(seed):
    random = np.random.default_rng(seed)
    numbers = random.integers(-6, 7, (ROWS, 3)) / 2
    colours = random.choice(COLOURS, ROWS)
    missing = random.random(ROWS) < 0.2
    signal = np.sin(numbers[:, 0]) + (numbers[:, 1] > 1) * numbers[:, 2] / 2 + (colours == "red")
    signal += random.choice([-1, 1]) * missing + random.normal(0, 0.5, ROWS)
    numbers[missing, 2] = np.nan
    weights = random.uniform(0.5, 2, ROWS)
    return Table(numbers, colours, weights / weights.mean(), signal)


def gain(rows, passes, g, h):
    sides = [rows & passes, rows & ~passes]
    if not all(side.any() for side in sides):
        return 0

    def score(side):
        return (g[side].sum(0) ** 2 / (h[side].sum(0) + L2)).sum()

    return sum(map(score, sides)) - score(rows)


def grow_symmetric(tests, g, h):
    leaves = [np.ones(ROWS, bool)]
    for _ in range(3):
        best = max(tests, key=lambda passes: sum(gain(leaf, passes, g, h) for leaf in leaves))
        leaves = [leaf & side for leaf in leaves for side in (best, ~best)]
    return leaves


def grow_by_leaf(tests, g, h):
    leaves = [np.ones(ROWS, bool)]
    for _ in range(5):
        choices = [(gain(leaf, t, g, h), i, t) for i, leaf in enumerate(leaves) for t in tests]
        _, index, best = max(choices, key=lambda choice: choice[0])
        leaf = leaves.pop(index)
        leaves += [leaf & best, leaf & ~best]
    return leaves


GROWTHS = {
    "symmetric": (grow_symmetric, {"depth": 3}),
    "leaf": (grow_by_leaf, {"leaves": 6, "min_leaf_rows": 1}),
}


def boost(table, grow, scores, derive, fit_leaf=None):
    """`derive` gives the gradients and hessians of scores[rows, outputs]."""
    tests = list(table.tests())
    for _ in range(ROUNDS):
        g, h = (part * table.weights[:, None] for part in derive(scores))
        before = scores.copy()
        for leaf in filter(np.any, grow(tests, g, h)):
            step = fit_leaf(leaf, before) if fit_leaf else -g[leaf].sum(0) / (h[leaf].sum(0) + L2)
            scores[leaf] += RATE * step
    return scores


def train(daemon, table, labels, growth, **spec):
    rows = [
        row | {"weight": weight, "y": label}
        for row, weight, label in zip(table.rows(), table.weights, labels, strict=True)
    ]
    source = save_csv(daemon, f"{abs(hash(str(rows)))}.csv", rows)
    model = {"preset": "trees", "rounds": ROUNDS, "learning_rate": RATE, "l2": L2}
    model |= {"row_fraction": 1, "column_fraction": 1, "split_noise": 0, **GROWTHS[growth][1]}
    data = {"train": source, "target": "y", "weight_column": "weight", "evals": {}}
    job = daemon.run({"data": data, "model": model, **spec})
    return daemon.predict(job, {"rows": table.rows()})


every_case = pytest.mark.parametrize(
    ("growth", "seed"), [(growth, seed) for growth in GROWTHS for seed in range(2)]
)


@every_case
def test_squared_error(shared_daemon, growth, seed):
    table = make_table(seed)
    y = 1000 + 50 * table.signal[:, None]
    start = np.full_like(y, np.average(y[:, 0], weights=table.weights))
    expected = boost(table, GROWTHS[growth][0], start, lambda s: (s - y, np.ones_like(s)))
    answers = train(shared_daemon, table, y[:, 0], growth)
    np.testing.assert_allclose([each["value"] for each in answers], expected[:, 0], rtol=1e-6)


@every_case
def test_two_classes(shared_daemon, growth, seed):
    table = make_table(seed + 10)
    y = table.signal[:, None] > 0.8
    start = np.full(y.shape, special.logit(np.average(y[:, 0], weights=table.weights)))

    def derive(scores):
        p = special.expit(scores)
        return p - y, p * (1 - p)

    expected = special.expit(boost(table, GROWTHS[growth][0], start, derive))
    answers = train(shared_daemon, table, np.where(y[:, 0], "yes", "no"), growth)
    chances = [each["probabilities"]["yes"] for each in answers]
    np.testing.assert_allclose(chances, expected[:, 0], atol=1e-5)


@every_case
def test_three_classes_share_their_splits(shared_daemon, growth, seed):
    table, names = make_table(seed + 20), np.array(["low", "middle", "top"])
    classes = np.digitize(table.signal, [0, 1])
    y = np.eye(3)[classes]
    start = np.tile(np.log(table.weights @ y), (ROWS, 1))

    def derive(scores):
        p = special.softmax(scores, axis=1)
        return p - y, p * (1 - p)

    expected = special.softmax(boost(table, GROWTHS[growth][0], start, derive), axis=1)
    answers = train(shared_daemon, table, names[classes], growth)
    chances = [[each["probabilities"][name] for name in names] for each in answers]
    np.testing.assert_allclose(chances, expected, atol=1e-5)


def huber_center(values, weights, delta):
    def slope(center):
        return weights @ np.clip(center - values, -delta, delta)

    return optimize.brentq(slope, values.min() - 1, values.max() + 1)


def quantile_center(share):
    return lambda values, weights: np.quantile(
        values, share, weights=weights, method="inverted_cdf"
    )


ROBUST_LOSSES = {
    "mae": ("mae", lambda miss: np.sign(miss) / 2, quantile_center(0.5)),
    "quantile": (
        {"type": "quantile", "quantile": 0.8},
        lambda miss: (miss != 0) * ((miss > 0) - 0.8),
        quantile_center(0.8),
    ),
    "huber": (
        {"type": "huber", "delta": 0.9},
        lambda miss: np.clip(miss, -0.9, 0.9),
        lambda values, weights: huber_center(values, weights, 0.9),
    ),
}


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("name", ROBUST_LOSSES)
def test_a_leaf_of_a_robust_loss_is_its_shrunk_minimum(shared_daemon, growth, name):
    loss, slope, center = ROBUST_LOSSES[name]
    table = make_table(30)
    y = table.signal[:, None]

    def fit_leaf(leaf, scores):
        weights = table.weights[leaf]
        return center((y - scores)[leaf, 0], weights) * weights.sum() / (weights.sum() + L2)

    start = np.full_like(y, center(y[:, 0], table.weights))
    expected = boost(
        table, GROWTHS[growth][0], start, lambda s: (slope(s - y), np.ones_like(s)), fit_leaf
    )
    answers = train(shared_daemon, table, y[:, 0], growth, loss=loss)
    np.testing.assert_allclose([each["value"] for each in answers], expected[:, 0], atol=2e-4)


def test_a_leaf_has_its_least_rows_and_a_tree_its_greatest_depth(shared_daemon):
    random = np.random.default_rng(0)
    rows = [{"x": x, "y": float(np.exp(2 * x))} for x in random.normal(size=200).tolist()]
    data = {"train": save_csv(shared_daemon, "steep.csv", rows), "target": "y", "evals": {}}
    model = {"preset": "trees", "rounds": 1, "leaves": 100, "row_fraction": 1, "split_noise": 0}

    def leaf_sizes(**settings):
        job = shared_daemon.run({"data": data, "model": model | {"l2": 0} | settings})
        assert final_weights(shared_daemon, job)["values"].shape == (1, 100, 1)
        values = [each["value"] for each in shared_daemon.predict(job, {"rows": rows})]
        return np.unique(values, return_counts=True)[1]

    assert leaf_sizes(min_leaf_rows=1).min() == 1
    assert leaf_sizes(min_leaf_rows=17).min() == 17
    assert 4 < len(leaf_sizes(min_leaf_rows=1, depth=3)) <= 8
