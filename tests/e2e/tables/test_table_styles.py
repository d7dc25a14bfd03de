"""Evaluation and prediction read a table as its model's training data was read."""

import gzip
import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from support.tables import warnings_with

RNG = np.random.default_rng(5)
CITIES = ["Москва", "Пермь", "Уфа"]
ROWS = [
    (int(x), str(city), "high" if x > 5000 else "low")
    for x, city in zip(RNG.integers(1000, 10000, 80), RNG.choice(CITIES, 80), strict=True)
]


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def spec_for(daemon, contents, target="label", columns=None, **settings):
    source = {"path": daemon.upload("train.csv", contents), **settings}
    data = {"train": source, "target": target} | ({"columns": columns} if columns else {})
    return {"data": data, "trainer": {"train_steps": 4}}


def ask(daemon, job, body):
    body = body.encode() if isinstance(body, str) else body
    return daemon.post(daemon.path(job, "predict"), body).expect(200)


def answers(daemon, job, body):
    """The predictions, of which there is no warning but of drift."""
    answer = ask(daemon, job, body)
    assert answer["warnings"] == warnings_with(answer, "of the training rows")
    return answer["predictions"]


def warnings_of(daemon, spec):
    return "\n".join(daemon.dry_run(spec)["plan"]["warnings"])


HEADER = [("x", "city", "label")]
CLEAN = lines(HEADER + ROWS)
AS_JSON = {"rows": [{"x": x, "city": city} for x, city, _ in ROWS]}
GROUPED = [(f"{x // 1000}.{x % 1000:03}", *rest) for x, *rest in ROWS]
NAMES = list(HEADER[0])
WRITTEN = {
    "decimal": (lines(HEADER + GROUPED), {"decimal": "comma"}),
    "decimal_and_semicolons": (lines(HEADER + GROUPED, ";"), {"decimal": "comma"}),
    "decimal_beside_versions": (
        lines([(*HEADER[0], "version")] + [(*row, "2.5") for row in GROUPED]),
        {"decimal": "comma"},
    ),
    "delimiter": (lines(HEADER + ROWS, "~"), {"delimiter": "~"}),
    "long_delimiter": (lines(HEADER + ROWS, " <¦> "), {"delimiter": " <¦> "}),
    "colons": (lines(HEADER + ROWS, "::"), {}),
    "header_line": ("made,by,us\n1,2,3\n" + CLEAN, {"header_line": 3}),
    "names": (lines(ROWS), {"names": NAMES}),
    "new_names": (lines([("a", "city", "label"), *ROWS]), {"names": NAMES, "header_line": 1}),
    **{
        name: (CLEAN.encode(name), {"encoding": name})
        for name in ("cp1251", "koi8-r", "gbk", "iso-2022-jp", "utf-16", "utf-32", "utf-32be")
    },
}


@pytest.mark.parametrize("case", WRITTEN)
def test_the_training_file_and_a_clean_one_give_the_rows_answers(shared_daemon, case):
    contents, settings = WRITTEN[case]
    columns = {"version": "ignore"} if "versions" in case else None
    job = shared_daemon.run(spec_for(shared_daemon, contents, columns=columns, **settings))
    expected = answers(shared_daemon, job, AS_JSON)
    assert len({json.dumps(each) for each in expected}) > len(CITIES)
    assert answers(shared_daemon, job, contents) == expected
    assert answers(shared_daemon, job, CLEAN) == expected


def start_from(job, spec):
    weights = {"path": f"run:{job['model_dir']}/exports/model.safetensors"}
    return spec | {"trainer": spec["trainer"] | {"init_from": weights}}


@pytest.mark.parametrize("case", ["decimal", "delimiter", "header_line", "names", "cp1251"])
def test_a_warm_start_keeps_the_style_of_its_own_table(shared_daemon, case):
    first = shared_daemon.run(spec_for(shared_daemon, CLEAN))
    contents, settings = WRITTEN[case]
    job = shared_daemon.run(start_from(first, spec_for(shared_daemon, contents, **settings)))
    expected = answers(shared_daemon, job, AS_JSON)
    assert answers(shared_daemon, job, contents) == expected
    assert answers(shared_daemon, job, CLEAN) == expected


def test_a_warm_start_keeps_what_its_own_table_does_not_show(shared_daemon):
    days = [datetime(2024, 1, 1) + timedelta(4 * i) for i in range(80)]

    def dated(form_a, form_b):
        rows = [(f"{day:{form_a}}", f"{day:{form_b}}", day.month % 2) for day in days]
        return spec_for(shared_daemon, lines([("a", "b", "label"), *rows]))

    first = shared_daemon.run(dated("%m/%d/%Y", "%m/%d/%Y"))
    for form, meant in ("%d/%m/%Y", "2024-02-01"), ("%Y-%m-%d", "2024-01-02"):
        job = shared_daemon.run(start_from(first, dated(form, form)))
        expected = answers(shared_daemon, job, f"a,b\n{meant},{meant}\n")
        assert answers(shared_daemon, job, "a,b\n01/02/2024,01/02/2024\n") == expected


def test_the_whole_file_shows_whether_it_is_utf_8(shared_daemon):
    """In GBK, the first word is valid UTF-8 too, and the other comes many blocks later."""
    rows = [(i % 9, city, i % 2) for i in range(40) for city in ("女", "北京")]
    spec = spec_for(shared_daemon, lines(HEADER + rows).encode("gbk"), encoding="gbk")
    job = shared_daemon.run(spec)
    body = f"x,city,note\n1,女,{'a' * 200_000}\n1,北京,\n"
    assert answers(shared_daemon, job, body.encode("gbk")) == answers(shared_daemon, job, body)


def test_utf_8_that_training_read_as_latin_1_is_read_so_again(shared_daemon):
    contents = lines(HEADER + [(i % 9, "éü"[i % 2], i % 2) for i in range(40)])
    job = shared_daemon.run(spec_for(shared_daemon, contents, encoding="latin1"))
    meant = {"rows": [{"x": 0, "city": "é".encode().decode("latin1")}]}
    assert answers(shared_daemon, job, contents)[:1] == answers(shared_daemon, job, meant)


def test_an_evaluation_file_follows_the_training_source(shared_daemon):
    written = ("a title\n\n" + lines(HEADER + GROUPED, "~")).encode("cp1251")
    settings = {"decimal": "comma", "delimiter": "~", "header_line": 3, "encoding": "cp1251"}
    scores = []
    for contents in written, CLEAN:
        spec = spec_for(shared_daemon, written, **settings)
        spec["data"]["eval"] = {"path": shared_daemon.upload("eval.csv", contents)}
        scores.append(shared_daemon.run(spec)["metrics"]["val"])
    assert scores[0] == scores[1]


def test_rows_without_a_header_may_lack_the_target(shared_daemon):
    job = shared_daemon.run(spec_for(shared_daemon, lines(ROWS), names=NAMES))
    body = lines(row[:2] for row in ROWS)
    assert answers(shared_daemon, job, body) == answers(shared_daemon, job, AS_JSON)
    assert len(ask(shared_daemon, job, ",\n" + body)["predictions"]) == 1 + len(ROWS)
    error = shared_daemon.post(shared_daemon.path(job, "predict"), b"x,town\n1,a\n").error(422)
    assert 'no column "city"' in error["message"]


def test_points_between_commas_stay_decimal_points_with_a_warning(shared_daemon):
    job = shared_daemon.run(spec_for(shared_daemon, lines(HEADER + GROUPED, ";"), decimal="comma"))
    answer = ask(shared_daemon, job, "x,city\n7.125,Уфа\n")
    meant = {"rows": [{"x": 7.125, "city": "Уфа"}]}
    assert answer["predictions"] == answers(shared_daemon, job, meant)
    assert "decimal point" in answer["warnings"][0]


def test_each_column_keeps_its_own_order_of_day_and_month(shared_daemon):
    days = [datetime(2024, 1, 1) + timedelta(4 * i) for i in range(80)]
    rows = [(f"{day:%d/%m/%Y}", f"{day:%m/%d/%Y}", day.month % 2) for day in days]
    job = shared_daemon.run(spec_for(shared_daemon, lines([("a", "b", "label"), *rows])))
    meant = answers(shared_daemon, job, "a,b\n2024-02-01,2024-01-02\n")
    assert answers(shared_daemon, job, "a,b\n01/02/2024,01/02/2024\n") == meant
    assert answers(shared_daemon, job, {"rows": [{"a": "01/02/2024", "b": "01/02/2024"}]}) == meant


# Missing cells


def test_na_is_kept_as_a_category_or_warned_of(shared_daemon):
    countries = ["NA", "ZA", "BW", ""] * 20
    contents = lines(
        [("country", "x", "label")]
        + [(c, "NA" if c == "ZA" else i % 7, c or "none") for i, c in enumerate(countries)]
    )
    warnings = warnings_of(shared_daemon, spec_for(shared_daemon, contents))
    assert 'column "country": it says "NA" 20 times' in warnings and "keep" in warnings

    spec = spec_for(shared_daemon, contents, keep=["NA"])
    assert "NA" not in warnings_of(shared_daemon, spec)
    job = shared_daemon.run(spec)
    word, empty, null = answers(
        shared_daemon, job, {"rows": [{"country": c, "x": "NA"} for c in ("NA", "", None)]}
    )
    assert word != empty == null
    assert set(word["probabilities"]) == {"NA", "ZA", "BW", "none"}


def test_a_missing_number_is_missing_in_any_spelling(shared_daemon):
    job = shared_daemon.run(spec_for(shared_daemon, CLEAN + "-999,Уфа,low\n", missing=["-999"]))
    first, *others = answers(shared_daemon, job, "x,city\n,Уфа\n-999,Уфа\n-999.0,Уфа\n")
    assert others == [first, first]


# Times

PACIFIC = timezone(timedelta(hours=-7))


def train_on_times(daemon, zone):
    times = [datetime(2024, 5, 1, tzinfo=zone) + timedelta(hours=7 * i) for i in range(200)]
    rows = [(time.isoformat(), "open" if 9 <= time.hour < 17 else "closed") for time in times]
    return daemon.run(spec_for(daemon, lines([("when", "label"), *rows])))


def test_a_time_without_an_offset_gets_that_of_the_training_data(shared_daemon):
    job = train_on_times(shared_daemon, PACIFIC)
    meant = answers(shared_daemon, job, "when\n2024-06-03T17:00:00Z\n")
    for body in "when\n2024-06-03 10:00:00\n", {"rows": [{"when": "2024-06-03T10:00"}]}:
        answer = ask(shared_daemon, job, body)
        assert answer["predictions"] == meant
        assert "-07:00" in answer["warnings"][0]


def test_an_offset_that_training_lacked_is_warned_of(shared_daemon):
    job = train_on_times(shared_daemon, None)
    answer = ask(shared_daemon, job, "when\n2024-06-03T10:00:00-07:00\n")
    assert answer["predictions"] == answers(shared_daemon, job, "when\n2024-06-03 17:00\n")
    assert "training data had none" in answer["warnings"][0]


def test_unix_times_are_read_in_any_unit(shared_daemon):
    job = train_on_times(shared_daemon, UTC)
    time = datetime(2024, 6, 3, 10, tzinfo=UTC)
    numbers = [int(time.timestamp()) * 1000**power for power in range(4)]
    meant = answers(shared_daemon, job, f"when\n{time.isoformat()}\n") * 4
    assert answers(shared_daemon, job, {"rows": [{"when": each} for each in numbers]}) == meant
    assert answers(shared_daemon, job, lines([["when"], *zip(numbers)])) == meant


def test_nanoseconds_order_a_split(shared_daemon):
    rows = [(1_700_000_000 * 10**9 + i * 10**12, *row) for i, row in enumerate(ROWS)]
    spec = spec_for(shared_daemon, lines([("at", *NAMES), *rows]))
    spec["data"]["eval"] = {"fraction": 0.25, "time_column": "at"}
    assert shared_daemon.dry_run(spec)["plan"]["data"]["val"]["examples"] == 20


# Headers


@pytest.mark.parametrize("rows", [ROWS, [row[1:] for row in ROWS]], ids=["numbers", "words"])
def test_a_first_line_of_data_is_warned_of(shared_daemon, rows):
    warnings = warnings_of(shared_daemon, spec_for(shared_daemon, lines(rows), rows[0][-1]))
    assert "looks like data" in warnings and '"names"' in warnings
    error = shared_daemon.refuse(spec_for(shared_daemon, lines(rows)))
    assert "looks like data" in error["hint"] and '"names"' in error["hint"]


def test_a_single_column_names_the_delimiter(shared_daemon):
    error = shared_daemon.refuse(spec_for(shared_daemon, lines(HEADER + ROWS, " ")))
    assert "single column" in error["hint"] and '"delimiter"' in error["hint"]


# Bodies


@pytest.fixture(scope="module")
def devices(shared_daemon):
    rows = [(2**63 + i % 3, i % 7, "abc"[i % 3]) for i in range(90)]
    return shared_daemon.run(spec_for(shared_daemon, lines([("device", "x", "label"), *rows])))


BODY = lines([("device", "x"), (2**63, 1), (2**63 + 1, 2)])
OBJECTS = [{"device": 2**63, "x": 1}, {"device": 2**63 + 1, "x": 2}]
BODIES = {
    "long_integers": json.dumps({"rows": OBJECTS}).encode(),
    "byte_order_mark": json.dumps({"rows": OBJECTS}).encode("utf-8-sig"),
    "zeros": json.dumps({"rows": [row | {"note": "a\0b", "\0": "\\u0000"} for row in OBJECTS]}),
    "padded_gzip": gzip.compress(BODY.encode()) + bytes(512),
}


@pytest.mark.parametrize("case", BODIES)
def test_a_body_is_read_as_the_plain_one(shared_daemon, devices, case):
    assert answers(shared_daemon, devices, BODIES[case]) == answers(shared_daemon, devices, BODY)


@pytest.mark.parametrize(("row", "words"), [("Total,3\n", "row of totals"), (",\n", "empty cells")])
def test_an_extra_row_has_a_prediction_and_a_warning(shared_daemon, devices, row, words):
    answer = ask(shared_daemon, devices, BODY + row)
    assert len(answer["predictions"]) == 3
    assert "line 4" in answer["warnings"][0] and words in answer["warnings"][0]


def test_a_column_that_no_row_has_is_named(shared_daemon, devices):
    answer = ask(shared_daemon, devices, {"rows": [{"x": 1}, {"x": 2}]})
    assert 'the column "device"' in answer["warnings"][0]
    given = {"rows": [{"x": 1, "device": None}, {"x": 2}]}
    assert answer["predictions"] == answers(shared_daemon, devices, given)


def test_a_spec_names_a_long_id_as_a_string(shared_daemon):
    rows = [(i % 7, 2**63 + i % 2) for i in range(40)]
    spec = spec_for(shared_daemon, lines([("x", "label"), *rows]))
    spec["data"]["positive_label"] = 2**63 + 1
    assert "as a string" in shared_daemon.refuse(spec, 400)["message"]
    spec["data"]["positive_label"] = str(2**63 + 1)
    target = shared_daemon.dry_run(spec)["plan"]["data"]["train"]["target"]
    assert target["positive_label"] == str(2**63 + 1)


def test_a_byte_order_mark_may_start_a_spec(shared_daemon):
    spec = spec_for(shared_daemon, gzip.compress(CLEAN.encode()) + bytes(512))
    marked = shared_daemon.dry_run(json.dumps(spec).encode("utf-8-sig"))
    assert marked["plan"]["data"] == shared_daemon.dry_run(spec)["plan"]["data"]
