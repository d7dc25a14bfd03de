"""Parquet, JSON lines, xlsx and folders of parts, in training and in prediction."""

import gzip
import io
import json
import shutil
import zipfile
from datetime import date, datetime, time

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from support.exports import (
    WRITERS,
    as_json_lines,
    by_duckdb,
    orders,
    print_table,
    trees_spec,
    weights_of,
)
from support.tables import briefly, warnings_with

FRAME = orders()


@pytest.fixture(scope="module")
def daemon(shared_daemon):
    FRAME.to_csv(shared_daemon.data_root / "clean.csv", index=False)
    return shared_daemon


@pytest.fixture(scope="module")
def clean(daemon):
    return daemon.run(trees_spec("clean.csv"))


def network_spec(path):
    return briefly(trees_spec(path, "spend"))


@pytest.fixture(scope="module")
def clean_network(daemon):
    return weights_of(daemon, daemon.run(network_spec("clean.csv")))


def types_of(daemon, spec):
    columns = daemon.dry_run(spec)["plan"]["data"]["train"]["columns"]
    return {column["name"]: column["type"] for column in columns}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_weights_and_answers_of_csv(daemon, clean, clean_network, name):
    path = daemon.data_root / name
    WRITERS[name](FRAME, path)
    job = daemon.run(trees_spec(name))
    assert weights_of(daemon, job) == weights_of(daemon, clean)
    assert weights_of(daemon, daemon.run(network_spec(name))) == clean_network
    expected = daemon.predict(clean, FRAME.to_csv(index=False))
    assert daemon.predict(clean, path.read_bytes()) == expected
    assert daemon.predict(job, FRAME.to_csv(index=False)) == expected


@pytest.mark.parametrize("kind", ["csv", "parquet", "json"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_folder_of_parts_is_one_table(daemon, clean, kind, zipped):
    folder = daemon.data_root / f"parts-{kind}-{zipped}"
    folder.mkdir()
    for number, first in enumerate(range(0, len(FRAME), 35)):
        by_duckdb(f"FORMAT {kind}")(FRAME[first : first + 35], folder / f"part-{number}.{kind}")
    for litter in ("_SUCCESS", ".part-0.crc", "~$part-0.xlsx", "README.md", "metadata.json"):
        (folder / litter).write_text("not rows")
    (folder / f"part-99.{kind}").touch()
    path = shutil.make_archive(folder, "zip", folder) if zipped else str(folder)
    job = daemon.run(trees_spec(path))
    assert weights_of(daemon, job) == weights_of(daemon, clean)
    assert warnings_with(job, "2 of its 14 files are left out, such as README.md")


def test_partition_folders_give_their_columns(daemon):
    frame = FRAME.assign(plan=FRAME.plan.fillna("a/b"))
    frame = frame[[*frame.columns.drop("plan"), "plan"]]
    pq.write_to_dataset(pa.table(frame), daemon.data_root / "hive", ["plan"])
    pq.read_table(daemon.data_root / "hive").to_pandas().to_csv(
        daemon.data_root / "hive.csv", index=False
    )
    spec = trees_spec("hive", eval={"path": "hive"})
    job = daemon.run(spec)
    expected = daemon.run(trees_spec("hive.csv", eval={"path": "hive.csv"}))
    assert weights_of(daemon, job) == weights_of(daemon, expected)
    assert types_of(daemon, spec)["plan"] == "categorical"


def test_a_column_that_only_later_parts_have_is_named(daemon, clean):
    folder = daemon.data_root / "evolved"
    folder.mkdir()
    FRAME[:100].to_parquet(folder / "0.parquet")
    FRAME[100:].assign(region="north").to_parquet(folder / "1.parquet")
    job = daemon.run(trees_spec("evolved"))
    assert weights_of(daemon, job) == weights_of(daemon, clean)
    assert warnings_with(job, '1.parquet: its column "region" is left out')


def test_pandas_row_numbers_are_no_input(daemon, clean):
    FRAME.set_index(FRAME.index.to_numpy() % 250).to_parquet(
        daemon.data_root / "joined.parquet.gzip"
    )
    job = daemon.run(trees_spec("joined.parquet.gzip"))
    assert weights_of(daemon, job) == weights_of(daemon, clean)
    assert warnings_with(job, "unnamed index is left out")


@pytest.mark.parametrize("name", ["pyarrow-none.parquet", "polars-zstd.parquet"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_seconds_in_any_unit(daemon, name, unit):
    waits = pd.to_timedelta([90, None, -86400], "s").as_unit(unit)
    frame = pd.DataFrame({"tags": [[1], [], [2]], "wait": waits, "count": [1, 2, 3]})
    WRITERS[name](frame, daemon.data_root / "waits.parquet")
    rows = print_table(daemon.data_root / "waits.parquet", ["wait", "count"])
    assert rows == [["90", "1"], ["", "2"], ["-86400", "3"]]


def test_a_versioned_table_is_refused(daemon):
    (daemon.data_root / "delta" / "_delta_log").mkdir(parents=True)
    FRAME.to_parquet(daemon.data_root / "delta" / "part-0.parquet")
    assert "Delta" in daemon.refuse(trees_spec("delta"))["message"]


@pytest.mark.parametrize("name", ["pyarrow-zstd.parquet", "pandas.jsonl", "openpyxl.xlsx"])
def test_text_stays_text(daemon, name):
    frame = FRAME.assign(shop=(FRAME.age % 7 + 100).astype(str))
    WRITERS[name](frame, daemon.data_root / f"typed-{name}")
    spec = trees_spec(f"typed-{name}")
    assert types_of(daemon, spec)["shop"] == "categorical"
    assert warnings_with(daemon.dry_run(spec)["plan"], "as text, so the column is read as categ")
    spec["data"]["columns"]["shop"] = "numeric"
    assert types_of(daemon, spec)["shop"] == "numeric"


@pytest.mark.parametrize("name", ["pyarrow-zstd.parquet", "pandas.jsonl"])
def test_a_nested_column_is_left_out_unless_it_is_needed(daemon, clean, name):
    frame = FRAME.copy()
    frame.insert(2, "tags", [None, *[["a", "b"]] * (len(frame) - 1)])
    frame.insert(4, "place", [{"x": 1, "y": {"z": 2}}] * len(frame))
    path = f"nested-{name}"
    WRITERS[name](frame, daemon.data_root / path)
    job = daemon.run(trees_spec(path))
    assert weights_of(daemon, job) == weights_of(daemon, clean)
    for column in ("tags", "place"):
        assert warnings_with(job, f'column "{column}": it is nested, and is left out')
    ignoring = daemon.dry_run(trees_spec(path, columns={"tags": "ignore"}))
    assert not warnings_with(ignoring["plan"], '"tags"')
    for spec in (trees_spec(path, columns={"tags": "categorical"}), trees_spec(path, "tags")):
        assert 'column "tags": it is nested' in daemon.refuse(spec)["message"]


def test_long_integers_stay_apart(daemon):
    frame = FRAME.assign(account=2**60 + FRAME.age % 3)
    frame.to_csv(daemon.data_root / "long.csv", index=False)
    expected = weights_of(daemon, daemon.run(trees_spec("long.csv")))
    for name in ("pyarrow-none.parquet", "duckdb.ndjson"):
        WRITERS[name](frame, daemon.data_root / f"long-{name}")
        assert weights_of(daemon, daemon.run(trees_spec(f"long-{name}"))) == expected


def test_a_format_can_be_named(daemon, clean):
    FRAME.to_parquet(daemon.data_root / "export.bin")
    error = daemon.refuse(trees_spec("export.bin"))
    assert "is a Parquet file" in error["message"]
    assert '"format"' in error["hint"]
    job = daemon.run(trees_spec({"path": "export.bin", "format": "parquet"}))
    assert weights_of(daemon, job) == weights_of(daemon, clean)


def test_interactions_are_read_from_parquet(daemon):
    frame = pd.DataFrame({"user": FRAME.age % 20, "item": FRAME.index % 17, "at": FRAME.index})
    frame.to_csv(daemon.data_root / "clicks.csv", index=False)
    frame.to_parquet(daemon.data_root / "clicks.parquet")
    weights = []
    for path in ("clicks.csv", "clicks.parquet"):
        source = {"path": path, "user": "user", "item": "item", "time": "at"}
        spec = {"data": {"train": source}, "model": {"preset": "sasrec"}}
        weights.append(weights_of(daemon, daemon.run(spec | {"trainer": {"train_steps": 2}})))
    assert weights[0] == weights[1]


# Workbooks


def test_a_sheet_as_people_lay_it_out(daemon, clean):
    path = daemon.data_root / "report.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame({"read me": ["first"]}).to_excel(writer, sheet_name="Notes")
        FRAME.to_excel(writer, sheet_name="Orders", index=False, startrow=3, startcol=1)
        sheet = writer.sheets["Orders"]
        sheet["B1"], sheet["B2"], sheet["C2"] = "Orders of 2024", "Made on", date(2025, 1, 2)
        sheet["R40"] = "a remark"
        sheet.append([None, "Total", "=SUM(C5:C404)"])
    error = daemon.refuse(trees_spec("report.xlsx"))
    assert 'this is the sheet "Notes"' in error["hint"]
    error = daemon.refuse(trees_spec({"path": "report.xlsx", "sheet": "Order"}))
    assert (error["param"], error["hint"]) == ("data.train.sheet", 'it has "Notes", "Orders"')

    job = daemon.run(trees_spec({"path": "report.xlsx", "sheet": "orders"}))
    assert weights_of(daemon, job) == weights_of(daemon, clean)
    for words in ("row 4: this is read as the header", "row 40: column R", "row 405: this row of"):
        assert warnings_with(job, words)
    sheet["C405"] = None
    writer.book.save(path)
    assert len(daemon.predict(job, path.read_bytes())) == len(FRAME) + 1


def test_a_header_is_found_where_it_was_in_training_or_at_the_top(daemon, clean):
    path = daemon.data_root / "groups.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        FRAME.to_excel(writer, index=False, startrow=2)
        for column in "ABCDEFGH":
            writer.sheets["Sheet1"][f"{column}1"] = f"group {column}"
    job = daemon.run(trees_spec({"path": "groups.xlsx", "header_line": 3}))
    expected = daemon.predict(clean, WORKBOOK)
    assert daemon.predict(job, path.read_bytes()) == daemon.predict(job, WORKBOOK) == expected


def test_a_number_as_text_that_can_be_read_in_two_ways_is_refused(daemon):
    FRAME.assign(age="1.234").to_excel(daemon.data_root / "thousands.xlsx", index=False)
    error = daemon.refuse(trees_spec("thousands.xlsx", columns={"age": "numeric"}))
    assert '"decimal"' in error["hint"]


def test_merged_cells_and_newer_errors_are_warned_of(daemon):
    frame = FRAME.astype({"ratio": object}).sort_values("postcode").set_index(["postcode", "id"])
    with pd.ExcelWriter(daemon.data_root / "merged.xlsx", engine="openpyxl") as writer:
        frame.to_excel(writer)
        cell = writer.sheets["Sheet1"]["F9"]
        cell.value = "#SPILL!"
        cell.data_type = "e"
    plan = daemon.dry_run(trees_spec("merged.xlsx"))["plan"]
    assert warnings_with(plan, "are merged across rows") and warnings_with(plan, "#SPILL!")


@pytest.mark.parametrize("options", [{}, {"date_1904": True}, {"constant_memory": True}])
def test_cells_keep_what_they_show(daemon, options):
    with xlsxwriter.Workbook(daemon.data_root / "cells.xlsx", options) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x"])
        rows = [
            (date(1999, 12, 31), "d mmm yyyy", "1999-12-31"),
            (datetime(2024, 2, 29, 13, 14, 15), 22, "2024-02-29T13:14:15"),
            (time(9, 30), "h:mm AM/PM", "09:30:00"),
            (1.5, "[h]:mm", "1.5"),
            (12.5, '0.0 "days";[Red]-0.0', "12.5"),
            (0.1 + 0.2, "0%", "0.3"),
            (1067, "00000", "01067"),
            (True, "General", "true"),
            (" two\rlines _x0041_ ", "@", "two\rlines _x0041_"),
        ]
        for at, (value, code, _) in enumerate(rows, 1):
            sheet.write(at, 0, value, book.add_format({"num_format": code}))
        sheet.write_rich_string(len(rows) + 1, 0, "a ", book.add_format({"bold": True}), "<b>")
        sheet.write_formula(len(rows) + 2, 0, "=1/0", None, "#DIV/0!")
        sheet.write_formula(len(rows) + 3, 0, "=2*3", None, 6)
    expected = [shown for *_, shown in rows] + ["a <b>", "#DIV/0!", "6"]
    assert print_table(daemon.data_root / "cells.xlsx", ["x"]) == [[each] for each in expected]


def rezipped(contents, name, change):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(out, "w", 8) as new:
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return out.getvalue()


def saved(write):
    out = io.BytesIO()
    write(out)
    return out.getvalue()


def with_formula(out):
    book = openpyxl.load_workbook(io.BytesIO(WORKBOOK))
    book.active["B7"] = "=B6+1"
    book.save(out)


SHEET = "xl/worksheets/sheet1.xml"
WORKBOOK = saved(lambda out: FRAME.to_excel(out, index=False, engine="xlsxwriter"))
PARQUET = saved(lambda out: pq.write_table(pa.table(FRAME), out, write_page_checksum=True))
LINES = saved(lambda out: as_json_lines(FRAME, out))


def in_sheet(text):
    return lambda: rezipped(WORKBOOK, SHEET, lambda xml: xml.replace(b"</sheetData>", text()))


FAULTS = {
    "cut.parquet": (lambda: PARQUET[:-100], "cut short"),
    "flipped.parquet": (lambda: PARQUET[:5000] + bytes(9) + PARQUET[5009:], "checksum"),
    "text.parquet": (lambda: b"a,b\n1,2\n", "not a Parquet file"),
    "secret.parquet": (lambda: PARQUET[:-4] + b"PARE", "encrypted"),
    "array.json": (
        lambda: FRAME.to_json(orient="records", date_format="iso").encode(),
        "lines=True",
    ),
    "cut.jsonl": (lambda: LINES[:-20], f"line {len(FRAME)}: not valid JSON"),
    "wide.jsonl": (lambda: LINES.decode().encode("utf-16"), "not UTF-16"),
    "long.jsonl.gz": (lambda: gzip.compress(b" " * (40 << 20)), "limit of 16 MiB"),
    "many.jsonl": (lambda: json.dumps(dict.fromkeys(range(20000))).encode(), "16384 columns"),
    "cut.xlsx": (lambda: WORKBOOK[:-100], "cut short"),
    "old.xlsx": (lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "one with a password"),
    "formula.xlsx": (lambda: saved(with_formula), 'row 7, column "age": the formula was saved'),
    "zeros.xlsx": (
        lambda: saved(
            lambda out: FRAME.assign(age="=2*3").to_excel(out, index=False, engine="xlsxwriter")
        ),
        'row 2, column "age": the formula was saved',
    ),
    "nan.jsonl": (lambda: b'{"age": NaN}', "write null"),
    "deep.xlsx": (in_sheet(lambda: b"<a>" * 3_000_000), "limit of 16 MiB"),
    "long.xlsx": (in_sheet(lambda: b"<row><c><v>" + b"1" * (2 << 20)), "longer than the limit"),
    "bomb.xlsx": (in_sheet(lambda: b" " * (70 << 20)), "unpack"),
    "entities.xlsx": (
        lambda: rezipped(WORKBOOK, SHEET, lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'),
        "document type",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_file_is_refused_with_the_cause(daemon, name):
    contents, words = FAULTS[name]
    (daemon.data_root / name).write_bytes(contents())
    error = daemon.refuse(trees_spec(name))
    assert name in error["message"]
    assert words in f"{error['message']} {error['hint']}"


def test_a_small_body_cannot_unpack_past_the_budget(start_daemon):
    daemon = start_daemon(args=["--memory", "64M"])
    FRAME[["age", "churned"]].to_csv(daemon.data_root / "ages.csv", index=False)
    job = daemon.run(briefly({"data": {"train": {"path": "ages.csv"}, "target": "churned"}}))
    body = saved(lambda out: pq.write_table(pa.table({"age": pa.nulls(20_000_000, "int8")}), out))
    assert len(body) < 100_000
    response = daemon.post(daemon.path(job, "predict"), body)
    assert "the rows needs at least" in response.json["error"]["message"]
