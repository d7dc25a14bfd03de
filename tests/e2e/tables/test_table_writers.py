"""One table as R, pandas, spreadsheets and SQL clients write it by default. Each file trains the
clean file's model, and gets the clean file's predictions from it."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from support.onnx_export import Export
from support.tables import warnings_with

COUNT = 60
RNG = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "price": np.where(np.arange(COUNT) % 4, RNG.integers(1, 900_000, COUNT) / 100, 0),
        "town": RNG.choice(["São Paulo", "Oslo", 'The "Old" Port', "a|b, c"], COUNT),
        "paid": RNG.random(COUNT) > 0.5,
        "seen": [datetime(2024, 1, 1) + timedelta(hours=31 * i) for i in range(COUNT)],
        "month": [datetime(2015 + i // 12, i % 12 + 1, 1) for i in range(COUNT)],
        "label": RNG.choice(["cat", "dog"], COUNT),
    }
)
NAMES = list(FRAME)
CLEAN = FRAME.to_csv(index=False)


def cells(true="1", false="0", zone=""):
    written = FRAME.assign(paid=FRAME.paid.map({True: true, False: false})).astype(str)
    return written.assign(seen=written.seen + zone).to_numpy().tolist()


def from_r(delimiter, quote, corner, point="."):
    def quoted(text):
        return '"' + text.replace('"', quote) + '"'

    rows = [corner + [quoted(name) for name in NAMES]] + [
        [f'"{i + 1}"', price.replace(".", point), quoted(town), *rest, quoted(label)]
        for i, (price, town, *rest, label) in enumerate(cells("TRUE", "FALSE"))
    ]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def aligned(rows, line, rule, boxed=False):
    """`line` and `rule` are what stands before, between and after the cells."""
    widths = [max(map(len, column)) for column in zip(NAMES, *rows, strict=True)]

    def join(marks, row, fill=" "):
        padded = (cell.ljust(width, fill) for cell, width in zip(row, widths, strict=True))
        return (marks[0] + marks[1].join(padded) + marks[2]).rstrip() + "\n"

    dashes = join(rule, [""] * len(NAMES), "-")
    text = join(line, NAMES) + dashes + "".join(join(line, row) for row in rows)
    return dashes + text + dashes if boxed else text


def delimited(rows, delimiter):
    return "".join(delimiter.join(row) + "\n" for row in rows)


def with_months(form):
    return FRAME.assign(month=FRAME.month.dt.strftime(form)).to_csv(index=False)


def as_accounts(zero, amount):
    prices = [amount.format(price) if price else zero for price in FRAME.price]
    return FRAME.assign(price=prices).to_csv(index=False)


AFFECTED = f"\n({COUNT} rows affected)\n"
FILES = {
    "write.csv": from_r(",", '""', ['""']),
    "write.csv2": from_r(";", '""', ['""'], ","),
    "write.table": from_r(" ", '\\"', []),
    "write.table_with_tabs": from_r("\t", '\\"', []),
    "pandas": FRAME.to_csv(),
    "pandas_nanoseconds": FRAME.to_csv(date_format="%Y-%m-%d %H:%M:%S.%f000"),
    "pandas_offsets": FRAME.assign(
        seen=FRAME.seen.dt.tz_localize("UTC").dt.tz_convert("-03:30")
    ).to_csv(),
    "psql": aligned(cells("t", "f", "+00"), (" ", " | ", ""), ("-", "-+-", "-"))
    + f"({COUNT} rows)\n\n",
    "psql_copy": pd.DataFrame(cells("t", "f", "+00"), columns=NAMES).to_csv(index=False),
    "mysql_batch": delimited([NAMES, *cells("true", "false")], "\t"),
    "mysql": aligned(cells("true", "false"), ("| ", " | ", " |"), ("+-", "-+-", "-+"), boxed=True)
    + f"{COUNT} rows in set (0.00 sec)\n",
    "sqlite3_columns": aligned(cells("true", "false"), ("", "  ", ""), ("", "  ", "")),
    "sqlcmd": aligned(cells("true", "false"), ("", " ", ""), ("", " ", "")) + AFFECTED,
    "sqlcmd_delimited": delimited(
        [NAMES, ["-" * len(name) for name in NAMES], *cells("true", "false")], ";"
    )
    + AFFECTED,
    "accounts": as_accounts(" $-   ", " ${:,.2f} "),
    "padded_accounts": as_accounts("  -   € ", " $   {:,.2f} "),
    **{f"months_{form}": with_months(form) for form in ("%Y-%m", "%m/%Y", "%b-%Y", "%B %Y")},
}


def train(daemon, contents, paid=None):
    data = {"train": {"path": daemon.upload("train.csv", contents)}, "target": "label"}
    data["eval"] = {"path": daemon.upload("eval.csv", CLEAN)}
    data["columns"] = {"paid": paid} if paid else {}
    return daemon.run({"data": data, "trainer": {"train_steps": 4}})


@pytest.fixture(scope="module")
def clean(shared_daemon):
    job = train(shared_daemon, CLEAN)
    return job, shared_daemon.predict(job, CLEAN)


@pytest.mark.parametrize("writer", FILES)
def test_a_file_gives_the_clean_files_predictions(shared_daemon, clean, writer):
    job, expected = clean
    answer = shared_daemon.post(shared_daemon.path(job, "predict"), FILES[writer].encode())
    assert answer.expect(200)["predictions"] == expected
    assert bool(answer.json["warnings"]) == (writer == "pandas_offsets")
    own = train(shared_daemon, FILES[writer], paid="boolean" if "psql" in writer else None)
    assert shared_daemon.predict(own, FILES[writer]) == expected


def test_t_and_f_are_categories_that_any_boolean_finds(shared_daemon):
    """Layers that were written for the column's ids go on reading it."""
    data = {"train": {"path": shared_daemon.upload("train.csv", FILES["psql_copy"])}}
    layers = [
        {"type": "embedding", "inputs": "categories", "columns": ["paid"], "width": 4},
        {"type": "dense", "units": 1},
    ]
    spec = {"data": data | {"target": "label"}, "model": {"layers": layers}}
    job = shared_daemon.run(spec | {"trainer": {"train_steps": 4}})
    expected = shared_daemon.predict(job, FILES["psql_copy"])
    assert len({str(each) for each in expected}) == 2
    assert shared_daemon.predict(job, CLEAN) == expected
    words = ["t", "True", "f", "false", "T"]
    t, true, f, false, other = Export(shared_daemon, job).run_rows(
        [{"price": 0, "town": "", "seen": 0, "month": 0, "paid": word} for word in words]
    )[:, 0]
    assert t == true != f == false != other != t


def test_layers_that_were_sized_for_months_as_categories_still_fit(shared_daemon):
    months = pd.concat([FRAME.assign(month=FRAME.month.dt.strftime("%Y-%m"))] * 3)
    path = shared_daemon.upload("train.csv", months.to_csv(index=False))
    data = {"train": {"path": path}, "target": "label"}
    spec = {"data": data | {"columns": {"month": "categorical"}}, "model": {"preset": "dlrm"}}
    resolved = shared_daemon.dry_run(spec)
    again = shared_daemon.dry_run({"data": data, "model": resolved["spec"]["model"]})
    assert again["plan"]["data"] == resolved["plan"]["data"]


@pytest.mark.parametrize("frame", [FRAME[:15], pd.concat([FRAME, FRAME])], ids=["few", "repeated"])
def test_an_index_that_is_kept_gets_a_warning(shared_daemon, frame):
    data = {"train": {"path": shared_daemon.upload("train.csv", frame.to_csv())}, "target": "label"}
    assert warnings_with(shared_daemon.dry_run({"data": data})["plan"], "looks like the index")
