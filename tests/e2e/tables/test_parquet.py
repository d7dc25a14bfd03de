"""The Parquet reader against pyarrow, cell by cell."""

import math
import os
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.exports import print_table

CORPUS = Path(os.environ.get("TRAIND_TEST_DATA", "")) / "parquet-testing"
# In the year 290000, as the notes on that file give it. It overflows in pyarrow.
SPARKS_LAST_TIME = 9089380393200000000
UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def seconds_of(text):
    """Python's dates end with the year 9999, and NumPy's do not."""
    return int(np.datetime64(text.removesuffix("Z"), "us").astype(int)) / 10**6


def is_same(text, value, kind):
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return text == ""
    if pa.types.is_timestamp(kind):
        seconds = value / UNITS[kind.unit]
        is_close = math.isclose(seconds_of(text), seconds, rel_tol=1e-15, abs_tol=1e-6)
        return is_close and text.endswith("Z") == bool(kind.tz)
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, float):
        return kind.to_pandas_dtype()(text) == value
    if isinstance(value, Decimal):
        return text == format(value, "f")
    if isinstance(value, bytes):
        return text == "0x" + value.hex() or text.encode() == value.strip()
    return text == str(value).strip()


def check_against_pyarrow(path):
    """Returns the number of cells that it has compared."""
    table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
    flat = [field for field in table.schema if not pa.types.is_nested(field.type)]
    if not table.num_rows:
        with pytest.raises(AssertionError, match="no rows"):
            print_table(path, [])
        return 0
    rows = print_table(path, [field.name.strip() for field in flat])
    assert len(rows) == table.num_rows
    for at, field in enumerate(flat):
        column = table[field.name]
        values = (column.cast("int64") if pa.types.is_timestamp(field.type) else column).to_pylist()
        if path.name == "int96_from_spark.parquet":
            values[-1] = SPARKS_LAST_TIME
        for row, value in zip(rows, values, strict=True):
            assert is_same(row[at], value, field.type), (path.name, field, row[at], value)
    return len(rows) * len(flat)


@pytest.mark.skipif(not CORPUS.is_dir(), reason="TRAIND_TEST_DATA has no parquet-testing")
def test_the_files_of_the_formats_own_tests():
    paths = sorted(CORPUS.glob("*.parquet"))
    assert sum(check_against_pyarrow(path) for path in paths) > 100_000


def random_columns(random, count):
    def integers(kind):
        limits = np.iinfo(kind)
        wide = random.integers(limits.min, limits.max, count, kind, endpoint=True)
        return wide >> random.integers(0, limits.bits - 1, dtype=kind)

    def decimals(digits, scale):
        numbers = (int(random.integers(-(10**9), 10**9)) ** (digits // 9) for _ in range(count))
        return pa.array(
            [Decimal(f"{n}e-{scale}") for n in numbers], pa.decimal256(digits + 1, scale)
        )

    moments = [datetime(1950, 1, 1) + timedelta(seconds=s) for s in random.random(count) * 3e9]
    words = ["", "a", "ab", "abc é", "日本語", "x" * 300]
    return {
        **{
            kind: integers(kind)
            for kind in ("int8", "int32", "int64", "uint16", "uint32", "uint64")
        },
        **{kind: random.normal(size=count).astype(kind) for kind in ("f2", "f4", "f8")},
        **{f"decimal{digits}": decimals(digits, digits // 3) for digits in (9, 36, 72)},
        "flag": random.random(count) < random.random(),
        "word": [random.choice(words) + str(random.integers(50)) for _ in range(count)],
        "bytes": [random.bytes(random.integers(5)) for _ in range(count)],
        "uuid": pa.array(
            [uuid.UUID(bytes=random.bytes(16)).bytes for _ in range(count)], pa.uuid()
        ),
        "day": pa.array([date(m.year, m.month, m.day) for m in moments]),
        "clock": pa.array([time(m.hour, m.minute, m.second, m.microsecond) for m in moments]),
        "local": pa.array(moments, pa.timestamp("ns")),
        "utc": pa.array(
            [m.replace(tzinfo=UTC, microsecond=0) for m in moments], pa.timestamp("ms", "UTC")
        ),
    }


def random_options(random):
    options = {
        "compression": random.choice(["none", "snappy", "gzip", "brotli", "lz4", "zstd"]),
        "data_page_version": random.choice(["1.0", "2.0"]),
        "data_page_size": int(random.choice([1, 200, 10**6])),
        "write_batch_size": int(random.choice([7, 1000])),
        "row_group_size": int(random.choice([90, 10**6])),
        "store_decimal_as_integer": bool(random.integers(2)),
        "dictionary_pagesize_limit": int(random.choice([100, 10**6])),
    }
    if random.integers(2):
        return options
    numbers, strings = ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"], ["DELTA_BYTE_ARRAY"]
    choices = {
        **dict.fromkeys(("int8", "int32", "int64", "uint32", "uint64", "day", "local"), numbers),
        **dict.fromkeys(("f2", "f4", "f8"), ("BYTE_STREAM_SPLIT", "PLAIN")),
        **dict.fromkeys(("word", "bytes"), (*strings, "DELTA_LENGTH_BYTE_ARRAY")),
        **dict.fromkeys(("decimal36", "uuid"), (*strings, "BYTE_STREAM_SPLIT")),
        "flag": ["RLE", "PLAIN"],
    }
    encodings = {name: str(random.choice(each)) for name, each in choices.items()}
    return options | {"use_dictionary": False, "column_encoding": encodings}


@pytest.mark.parametrize("seed", range(16))
def test_random_tables_in_every_encoding(new_folder, seed):
    random = np.random.default_rng(seed)
    count = int(random.choice([1, 9, 130, 400]))
    table = pa.table(random_columns(random, count))
    if seed % 3:
        rows = pa.array(np.arange(count), mask=random.random(count) < random.choice([0.1, 0.9, 1]))
        table = table.take(rows)
    else:
        table = table.cast(pa.schema(field.with_nullable(False) for field in table.schema))
    path = new_folder() / "random.parquet"
    pq.write_table(table, path, **random_options(random))
    assert check_against_pyarrow(path) == count * table.num_columns
