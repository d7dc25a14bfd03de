"""A table's cells may be respelled in any way that keeps their value, and no prediction changes."""

import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from support.onnx_export import Export
from support.tables import answer_for, briefly, values_for

CITIES = ["Bern", "Zürich", "São Paulo", 'the "Hague", NL', "東京"]
MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "<NA>", "\\N", "?"]
COLUMNS = {
    "store": "categorical",
    "device": {"type": "categorical", "hash_buckets": 101},
    "tags": {"type": "categorical", "separator": "|"},
}


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


def draw_row(draw):
    """Values, as Python has them."""
    start = datetime(1969, 6, 1, tzinfo=UTC)
    row = {
        "amount": Decimal(draw.randrange(-500_000, 500_000)) / 100,
        "serial": Decimal(1_700_000_000_000 + draw.randrange(40)),
        "member": draw.random() < 0.5,
        "day": start + timedelta(draw.randrange(25_000)),
        "seen": start + timedelta(minutes=30 * draw.randrange(1_000_000)),
        "city": draw.choice(CITIES),
        "store": draw.choice([1, 2, 3, 40, 2.5]),
        "zip": draw.choice([2134, 501, 10001]),
        "consent": draw.choice([True, False, "Unknown"]),
        "device": draw.randrange(100, 120),
        "tags": draw.sample([5, 12, "red", "dark blue", True], draw.randrange(1, 4)),
    }
    return {name: None if draw.random() < 0.08 else value for name, value in row.items()}


# Each lists the spellings of a value, the plainest first. Those that are not text are for JSON.


def number_spellings(x, comma):
    texts = [f"{x:f}", f"{x:.4f}", f"{x:+f}", f"{x:e}", f"{x:E}", f"{x:,.2f}", f"{x * 100:.2f}%"]
    texts += [f"{x:,.2f}".replace(",", mark) for mark in " '"] + [f"{x:,.2f} €"]
    texts += [f"({-x:,.2f})", f"{-x:.2f}-", f"-${-x:.2f}"] if x < 0 else [f"${x:,.2f}"]
    marks = str.maketrans(".,", ",." if comma else ".,")
    return [text.translate(marks) for text in texts] + [float(x)]


def boolean_spellings(x):
    words = ["True", "true", "TRUE", "yes", "Yes"] if x else ["False", "false", "FALSE", "no", "NO"]
    return [*words, x]


def time_spellings(time):
    zones = [timezone(timedelta(minutes=minutes)) for minutes in (-420, 60, 330, 840)]
    forms = ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M UTC", "%Y/%m/%d %H:%M:%S.000 GMT"]
    texts = [time.strftime(form) for form in forms]
    return texts + [time.astimezone(zone).isoformat() for zone in zones] + [time.timestamp()]


def day_spellings(day):
    forms = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%a, %B %d, %Y", "%Y%m%d"]
    forms += ["%Y-%m-%d 00:00:00", "%Y-%m-%d 12:00 AM"]
    return [day.strftime(form) for form in forms] + time_spellings(day)


def category_spellings(x):
    if isinstance(x, bool):
        return boolean_spellings(x)
    if isinstance(x, str):
        return [x]
    return [str(x), str(float(x)), f"{x:.2f}", f"{x}e0", f"{x:.18e}", f"0{x}", f"+{x}", x, float(x)]


def spellings(name, value, comma=False):
    if value is None:
        return [*MISSING, None]
    if name == "zip":
        return [f"{value:05}", *category_spellings(value)]
    if isinstance(value, Decimal):
        return number_spellings(value, comma)
    if name == "member":
        return [*boolean_spellings(value), str(int(value)), int(value)]
    if isinstance(value, datetime):
        return day_spellings(value) if name == "day" else time_spellings(value)
    return category_spellings(value)


def spell(name, value, choose, comma=False, as_text=True):
    if isinstance(value, list):
        items = [spell(name, item, choose) for item in value]
        return choose(["|", " | ", "||"]).join(items) + choose(["", "|"])
    choices = spellings(name, value, comma)
    choice = choose([each for each in choices if isinstance(each, str) or not as_text])
    return choose(["", " "]) + choice + choose(["", "  "]) if isinstance(choice, str) else choice


def first(choices):
    return choices[0]


def respell_names(names, draw):
    """{name: its new spelling}, in a new order."""
    cases = [str.lower, str.upper, str.title]
    return {name: draw.choice(cases)(name) for name in draw.sample(names, len(names))}


def as_csv(rows, draw, comma):
    delimiter = draw.choice(";\t" if comma else ",;\t")
    names = respell_names(list(rows[0]), draw)

    def quote(text):
        needed = '"' in text or delimiter in text
        return '"' + text.replace('"', '""') + '"' if needed or draw.random() < 0.3 else text

    lines = [names.values()]
    lines += [[spell(name, row[name], draw.choice, comma) for name in names] for row in rows]
    ending = draw.choice(["\n", "\r\n"])
    text = "".join(delimiter.join(map(quote, line)) + ending for line in lines)
    return draw.choice(["", "\ufeff"]) + text


def as_json(row, draw, comma):
    names = respell_names(list(row), draw)
    cells = {new: spell(name, row[name], draw.choice, comma, False) for name, new in names.items()}
    return {name: cell for name, cell in cells.items() if cell is not None or draw.random() < 0.5}


def as_onnx(name, value, choose):
    """Only categories are text there."""
    if isinstance(value, datetime):
        return value.timestamp()
    if name in ("amount", "serial", "member", "day", "seen"):
        return None if value is None else float(value)
    return spell(name, value, choose)


def plainly(rows, comma=False):
    return [{name: spell(name, value, first, comma) for name, value in row.items()} for row in rows]


def train(daemon, name, text):
    (daemon.data_root / name).write_text(text)
    data = {"train": {"path": name, "date_order": "day_first"}, "target": "y", "columns": COLUMNS}
    return daemon.run(briefly({"data": data}))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 40))]
)
def test_respelled_rows_get_the_same_predictions(daemon, seed):
    draw, comma = random.Random(seed), seed % 2 == 1
    training = pd.DataFrame(plainly([draw_row(draw) for _ in range(500)], comma))
    training["y"] = [draw.randrange(100) for _ in range(500)]
    job = train(daemon, f"respelled-{seed}.csv", training.to_csv(index=False, sep=",;"[comma]))

    rows = [draw_row(draw) for _ in range(150)]
    plain = answer_for(daemon, job, plainly(rows, comma))
    assert plain["warnings"] == []
    expected = [each["value"] for each in plain["predictions"]]
    assert len({*expected}) > 0.9 * len(rows), "the rows are too alike to tell"

    for body in (as_csv(rows, draw, comma), [as_json(row, draw, comma) for row in rows]):
        assert values_for(daemon, job, body).tolist() == expected
    for row, value in zip(rows[:10], expected, strict=False):
        assert values_for(daemon, job, as_csv([row], draw, comma)).tolist() == [value]

    fed = [{name: as_onnx(name, cell, draw.choice) for name, cell in row.items()} for row in rows]
    np.testing.assert_allclose(Export(daemon, job).run_rows(fed)[:, 0], expected, atol=1e-4)


def test_a_table_that_pandas_saved_again_trains_the_same_model(daemon):
    draw = random.Random(0)
    rows = plainly([draw_row(draw) for _ in range(500)])
    original = pd.DataFrame(rows).assign(y=[draw.randrange(100) for _ in rows])
    jobs = [train(daemon, "original.csv", original.to_csv(index=False))]

    frame = pd.read_csv(
        daemon.data_root / "original.csv", parse_dates=["day", "seen"], dtype={"zip": str}
    )
    assert frame["store"].dtype == frame["device"].dtype == float
    jobs.append(train(daemon, "again.csv", frame.to_csv(index=False, na_rep="NA")))
    before, after = (values_for(daemon, job, rows) for job in jobs)
    assert np.ptp(before) > 1
    np.testing.assert_array_equal(after, before)
