"""A category is found by its value, however that is spelled, and unknown ones are told of."""

import unicodedata

import numpy as np
import pytest

from support.onnx_export import Export
from support.tables import (
    answer_for,
    briefly,
    csv_text,
    labels_for,
    save_csv,
    table_spec,
    values_for,
    warnings_with,
)

# Each category that training has, and other spellings of it.
SPELLINGS = {
    "1.0": ["1", 1, 1.0, "1e0", "+1", "01", "1.", "1,0", "1.000000000000000000e+00"],
    "7": ["7.0", 7, 7.0, "7e0", "0.7E1", "70e-1", "007"],
    "02134": ["2134", 2134, "2134.0"],
    "-0.1": ["-.1", "-0.10", -0.1, "-1e-1", "-0.10000000000000001", "-0,1"],
    "0": ["0.0", "-0.0", 0, "0e9"],
    "9007199254740992": ["9007199254740992.0", 9007199254740992],
    "9007199254740993": ["9007199254740993.00", 9007199254740993],
    "True": ["true", "TRUE", True, "yes"],
    "False": ["false", "FALSE", False, "No"],
    "Bern": [" Bern "],
}
STRANGERS = ["2", "1.01", "0.1", "1e-30", "1e999", "0x7", "7 7", "1,000", "BERN", "truer", "1" * 60]


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


def train_on_categories(daemon, name, categories, column="categorical"):
    rows = [{"category": category, "y": n / 4} for n, category in enumerate(categories)] * 4
    return daemon.run(briefly(table_spec(daemon, name, rows, "y", columns={"category": column})))


def ask(daemon, job, cells):
    return values_for(daemon, job, [{"category": cell} for cell in cells])


@pytest.mark.parametrize(
    "options",
    [{}, {"separator": "|"}, {"hash_buckets": 4099}, {"hash_buckets": 4099, "separator": "|"}],
    ids=["categories", "items", "hashed categories", "hashed items"],
)
def test_each_spelling_of_a_value_finds_its_category(daemon, options):
    categories = [*SPELLINGS, "Bern|7"]
    job = train_on_categories(
        daemon, "spellings.csv", categories, {"type": "categorical"} | options
    )
    known = dict(zip(categories, ask(daemon, job, categories), strict=True))
    assert len({*known.values()}) == len(categories)

    pairs = [(category, other) for category, others in SPELLINGS.items() for other in others]
    pairs += [("Bern|7", " Bern | 7e0|")] if "separator" in options else []
    answer = answer_for(daemon, job, [{"category": other} for _, other in pairs])
    assert [each["value"] for each in answer["predictions"]] == [
        known[category] for category, _ in pairs
    ]
    assert answer["warnings"] == []
    assert not {*ask(daemon, job, STRANGERS)} & {*known.values()}

    texts = categories + [str(other) for _, other in pairs] + STRANGERS
    exported = Export(daemon, job).run_rows([{"category": text} for text in texts])
    np.testing.assert_allclose(exported[:, 0], ask(daemon, job, texts), atol=1e-5)


def test_an_exact_spelling_wins_and_an_ambiguous_one_is_unknown(daemon):
    categories = ["1.1", "1.10", "7", "07"]
    job = train_on_categories(daemon, "versions.csv", categories)
    assert warnings_with(job, "are read as two categories")
    cells = [*categories, "unseen", "1.100", "007", "7.0", "07.0"]
    values = ask(daemon, job, cells).tolist()
    assert len({*values[:5]}) == 5
    assert values[5:] == [values[4], values[4], values[2], values[3]]
    exported = Export(daemon, job).run_rows([{"category": cell} for cell in cells])
    np.testing.assert_allclose(exported[:, 0], values, atol=1e-5)


def test_a_file_that_a_spreadsheet_saved_again_scores_the_same(daemon):
    def rows(zips, consents, labels):
        return [
            {"zip": code, "consent": consent, "label": labels[(i + j) % 3]}
            for i, code in enumerate(zips)
            for j, consent in enumerate(consents)
        ]

    original = rows(["02134", "10001", "00501"], ["True", "False", "?!"], ["1.0", "2.0", "03"])
    again = rows(["2134", "10001", "501"], ["TRUE", "FALSE", "?!"], ["1", "2", "3"])
    spec = table_spec(
        daemon,
        "original.csv",
        original * 20,
        "label",
        columns={"label": "categorical"},
        eval=save_csv(daemon, "again.csv", again),
    )
    job = daemon.run(briefly(spec, 100) | {"mode": "train_and_eval"})
    assert job["metrics"]["val"]["accuracy"] == 1
    assert not warnings_with(job, "unknown")
    assert labels_for(daemon, job, csv_text(again)) == [row["label"] for row in original]


@pytest.mark.parametrize(
    ("labels", "name"),
    [(["1.0", "x"], 1), (["07", "x"], "7"), (["7", "x"], 7.0), (["Yes", "x"], True)],
)
def test_a_spec_names_a_class_by_its_value(daemon, labels, name):
    rows = [{"x": n % 5, "y": labels[n % 4 == 0]} for n in range(40)]
    data = {
        "positive_label": name,
        "class_weights": {str(name): 2},
        "columns": {"y": "categorical"},
    }
    plan = daemon.dry_run(table_spec(daemon, "named.csv", rows, "y", **data))["plan"]
    assert plan["data"]["train"]["target"]["positive_label"] == labels[0]


def test_unknown_categories_are_counted_with_their_near_misses(daemon):
    cities = ["Bern", "Zürich", "Chur"]
    rows = [{"city": cities[n % 3], "tags": "ab"[n % 2] + "|c", "y": n / 8} for n in range(60)]
    rows[7]["city"] = "Rare"
    decomposed = unicodedata.normalize("NFD", "Zürich")
    cells = ["Bern", "Sion", "BERN", None, decomposed, "BERN"]
    others = [{"city": city, "tags": "c|a", "y": n / 8} for n, city in enumerate(cells)]
    others[4]["tags"] = "c|d"
    columns = {"tags": {"type": "categorical", "separator": "|"}}
    evaluation = save_csv(daemon, "others.csv", others)
    spec = table_spec(daemon, "cities.csv", rows, "y", columns=columns, eval=evaluation)
    job = daemon.run(briefly(spec) | {"mode": "train_and_eval"})

    for holder, first in (
        (job, "others.csv, line 3"),
        (answer_for(daemon, job, csv_text(others)), "line 3"),
        (answer_for(daemon, job, others), "rows[1]"),
    ):
        city, tags = warnings_with(holder, "unknown to the model")
        assert 'in 4 of 6 rows "city"' in city
        assert f'"BERN" (the model has "Bern"), "{decomposed}" (the model has "Zürich")' in city
        assert '"Sion"' in city
        assert first in city
        assert 'in 1 of 6 rows "tags" has an item' in tags
        assert '"d"' in tags
    assert answer_for(daemon, job, rows[:6])["warnings"] == []


def test_many_columns_of_unknown_categories_are_summed_up(daemon):
    names = [f"c{n}" for n in range(30)]
    rows = [dict.fromkeys(names, "ab"[n % 2]) | {"y": n / 8} for n in range(20)]
    job = daemon.run(briefly(table_spec(daemon, "many.csv", rows, "y")))
    warnings = answer_for(daemon, job, [dict.fromkeys(names, "é" * 100)])["warnings"]
    assert len(warnings) == 11
    assert "30 columns in all" in warnings[-1]
