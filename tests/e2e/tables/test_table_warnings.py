"""What a table's owner is told: a target's outliers, lists that are cut, and a careless split."""

from datetime import date, timedelta

import numpy as np
import pytest

from support.tables import answer_for, briefly, save_csv, table_spec, warnings_with


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


def plan_of(daemon, rows, **data):
    return daemon.dry_run(table_spec(daemon, "told.csv", rows, "y", **data))["plan"]


def prices(count=1000):
    random = np.random.default_rng(0)
    xs = random.random(count).round(3)
    return [
        {"n": n // 2, "x": x, "y": round(100 * x + random.normal(0, 9), 2)}
        for n, x in enumerate(xs)
    ]


@pytest.mark.parametrize(
    ("outliers", "value", "words"),
    [
        ([3], 99999999, "99999999 at told.csv, line 5"),
        ([995], 99999999, "99999999 at told.csv, line 997"),
        (range(10, 1000, 20), -9999, "-9999 at told.csv, line 52; and 47 more"),
    ],
    ids=["trained on", "held out", "many"],
)
def test_outliers_of_the_target_are_named_by_their_lines(daemon, outliers, value, words):
    rows = prices()
    for at in outliers:
        rows[at]["y"] = value
    (warning,) = warnings_with(plan_of(daemon, rows, time_column="n"), "variance")
    assert f"{len(outliers)} of 1000 rows" in warning
    assert words in warning
    assert '"missing"' in warning

    mended = {"path": "told.csv", "missing": [str(value)]}
    assert not warnings_with(plan_of(daemon, rows, train=mended), "variance")


def test_an_outlier_in_an_evaluation_file_is_named(daemon):
    others = prices(50)
    others[8]["y"] = 1e6
    plan = plan_of(daemon, prices(), eval=save_csv(daemon, "outlier.csv", others))
    assert warnings_with(plan, "1000000 at outlier.csv, line 10")


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(10, 1.5, 2000),
        lambda random: random.exponential(900, 2000) * (random.random(2000) < 0.03),
    ],
    ids=["a long tail", "mostly zeros"],
)
def test_a_skewed_target_has_no_outliers(daemon, draw):
    rows = [{"x": n % 13, "y": y} for n, y in enumerate(draw(np.random.default_rng(0)).round(2))]
    assert plan_of(daemon, rows)["warnings"] == []


def lists(lengths):
    return [
        {"n": n // 2, "tags": "|".join(f"t{i}" for i in range(length)), "y": n % 7 / 4}
        for n, length in enumerate(lengths)
    ]


def test_lists_that_are_cut_are_counted(daemon):
    columns = {"tags": {"type": "categorical", "separator": "|"}}
    plan = plan_of(daemon, lists([2, 64, 65, 3, 200] * 8), columns=columns)
    assert warnings_with(plan, 'in 16 of 40 rows "tags" has more than 64 items')

    last_is_longest = lists([1, 2] * 20 + [3])
    spec = table_spec(daemon, "lists.csv", last_is_longest, "y", columns=columns, time_column="n")
    job = daemon.run(briefly(spec) | {"mode": "train_and_eval"})
    assert not warnings_with(job, "more than")
    answer = answer_for(daemon, job, lists([3, 4, 1, 9]))
    assert warnings_with(answer, 'in 2 of 4 rows "tags" has more than 3 items')


def test_a_random_split_of_dated_rows_gets_a_hint(daemon):
    rows = [row | {"day": date(2024, 1, 1) + timedelta(row["n"])} for row in prices(200)]
    (hint,) = warnings_with(plan_of(daemon, rows), "time_column")
    assert '"day"' in hint
    own_file = save_csv(daemon, "later.csv", rows)
    for data in ({"time_column": "day"}, {"eval": own_file}, {"evals": {}}):
        assert not warnings_with(plan_of(daemon, rows, **data), "at random")
    times_of_day = [row | {"day": f"{row['n'] % 24:02}:30"} for row in rows]
    assert not warnings_with(plan_of(daemon, times_of_day), "at random")
