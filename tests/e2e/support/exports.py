"""One table, as the tools of a warehouse and of an office save it."""

import json
import subprocess

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load

from support.harness import BIN_DIR


def orders(count=400, seed=0):
    """A column of each type, most with missing cells. `churned` follows from them, with noise."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"{seed}-{i:06d}" for i in range(count)],
            "age": random.integers(18, 80, count),
            "visits": pd.array(random.poisson(4, count), "Int64"),
            "balance": random.lognormal(7, 1, count).round(2),
            "ratio": random.random(count).round(3),
            "plan": random.choice(["basic", "plus, extra", 'the "pro"', "größer"], count),
            "postcode": random.choice(["01067", "04109", "80331", "20095"], count),
            "member": random.random(count) < 0.4,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 9e7, count), "s"),
        }
    )
    risk = (45 - frame.age) / 12 + 1.5 * (frame.plan == "basic") - frame.member + frame.ratio
    frame["churned"] = np.where(risk + random.logistic(size=count) / 2 > 1, "yes", "no")
    frame["spend"] = (500 + 90 * risk + random.normal(0, 20, count)).round(2)
    for name in ("visits", "balance", "plan", "joined"):
        frame.loc[random.random(count) < 0.1, name] = None
    return frame


def by_pyarrow(**options):
    return lambda frame, path: pq.write_table(pa.table(frame), path, **options)


def by_duckdb(options):
    def write(frame, path):
        with duckdb.connect() as database:
            database.register("frame", pa.table(frame))
            database.execute(f"COPY frame TO '{path}' ({options})")

    return write


def by_polars(method, **options):
    return lambda frame, path: getattr(pl.from_arrow(pa.table(frame)), method)(path, **options)


def json_lines_without_nulls(frame, path):
    """As Spark and BigQuery write them."""
    lines = (row.dropna().to_json(date_format="iso") + "\n" for _, row in frame.iterrows())
    path.write_text("".join(lines))


def as_json_lines(frame, path):
    frame.to_json(path, orient="records", lines=True, date_format="iso")


WRITERS = {
    **{
        f"pyarrow-{codec}.parquet": by_pyarrow(compression=codec)
        for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")
    },
    **{
        f"duckdb-{codec}.parquet": by_duckdb(f"FORMAT parquet, COMPRESSION {codec}")
        for codec in ("uncompressed", "snappy", "gzip", "brotli", "lz4", "zstd")
    },
    **{
        f"polars-{codec}.parquet": by_polars("write_parquet", compression=codec)
        for codec in ("uncompressed", "snappy", "gzip", "brotli", "lz4", "zstd")
    },
    "pages-v2.parquet": by_pyarrow(data_page_version="2.0", data_page_size=64, row_group_size=70),
    "int96.parquet": by_pyarrow(use_deprecated_int96_timestamps=True, use_dictionary=False),
    "duckdb-v2.parquet": by_duckdb("FORMAT parquet, PARQUET_VERSION v2"),
    "pandas.jsonl": as_json_lines,
    "pandas.jsonl.gz": as_json_lines,
    "spark.json": json_lines_without_nulls,
    "duckdb.ndjson": by_duckdb("FORMAT json"),
    "polars.ndjson": by_polars("write_ndjson"),
    "openpyxl.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "xlsxwriter.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
    "polars.xlsx": by_polars("write_excel"),
}


def trees_spec(source, target="churned", rounds=12, **data):
    source = {"path": source} if isinstance(source, str) else source
    other = "spend" if target == "churned" else "churned"
    columns = {"id": "ignore", other: "ignore"} | data.pop("columns", {})
    return {
        "data": {"train": source, "target": target, "columns": columns, **data},
        "model": {"preset": "trees", "rounds": rounds},
    }


def weights_of(daemon, job):
    return {name: values.tobytes() for name, values in load(daemon.export(job)).items()}


def print_table(path, columns):
    """The text that traind's reader gives for each of those cells, by row."""
    done = subprocess.run([BIN_DIR / "print-table", path, *columns], capture_output=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
