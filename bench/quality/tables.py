"""The presets for tables, through the daemon, beside the defaults of CatBoost and LightGBM."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench.common.jobs import fresh_daemon
from bench.common.report import count, describe_hardware, print_table
from bench.common.service import Connection
from bench.quality import boosters, catalog
from bench.quality.boosters import Result
from bench.quality.catalog import Split, Table
from bench.workloads.definitions import Json

PREDICTED_ROWS = 2000  # in one request
PEER = "CatBoost"
Runners = dict[str, Callable[[Split], Result]]
Results = dict[str, Result]  # of one table, by runner


def run_traind(client: Connection, folder: Path, patch: Json, split: Split) -> Result:
    """It is timed from the request to the end of the job, so reading the file and saving count."""
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".csv") as file:
        split.train.to_csv(file.name, index=False)
        data = {"train": {"path": Path(file.name).name}, "target": split.target}
        spec = patch | {"data": data | patch.get("data", {}), "seed": split.seed}
        start = time.perf_counter()
        job = client.finish(client.submit(spec))
        seconds = time.perf_counter() - start
    rows = json.loads(split.test.drop(columns=split.target).to_json(orient="records"))
    answers = [
        [answer["probabilities"][label] for label in split.classes] or answer["value"]
        for first in range(0, len(rows), PREDICTED_ROWS)
        for answer in client.call(f"{job}/predict", {"rows": rows[first : first + PREDICTED_ROWS]})[
            "predictions"
        ]
    ]
    client.fetch(f"{job}?purge=true", method="DELETE")
    return split.error(np.array(answers)), seconds


def run_table(splits: list[Split], runners: Runners) -> Results:
    results = {}
    for name, run in runners.items():
        errors, seconds = zip(*map(run, splits), strict=True)
        results[name] = statistics.mean(errors), statistics.mean(seconds)
    return results


def ratio(results: Results, name: str, part: int) -> float:
    return results[name][part] / results[PEER][part]


def describe(table: Table, split: Split, results: Results) -> list[str]:
    rows, columns = split.train.shape
    error, seconds = results[PEER]
    others = [name for name in results if name != PEER]
    return [
        f"{table.name}, {rows:,} x {columns - 1}",
        f"{split.metric} {error:,.{max(0, 3 - int(np.floor(np.log10(error))))}f}",
        *(f"{ratio(results, name, 0):.3f}" for name in others),
        f"{seconds:.1f}",
        *(f"{ratio(results, name, 1):.2f}" for name in others),
    ]


def summarise(all_results: list[Results], name: str) -> list[str]:
    errors, times = ([ratio(results, name, part) for results in all_results] for part in (0, 1))
    return [
        name,
        f"{statistics.geometric_mean(errors):.3f}",
        f"{sum(error < 1 for error in errors)} of {len(errors)}",
        f"{max(errors):.3f}",
        f"{statistics.geometric_mean(times):.2f}",
        f"{max(times):.2f}",
    ]


def compare(tables: list[Table], split_count: int, runners: Runners) -> None:
    others = [name for name in runners if name != PEER]
    all_results = []

    def row_of(table: Table) -> list[str]:
        splits = table.splits(split_count)
        all_results.append(run_table(splits, runners))
        return describe(table, splits[0], all_results[-1])

    heads = ["Table", f"{PEER}'s error", *others, "Its seconds", *others]
    print_table(heads, map(row_of, tables))
    heads = ["Model", "Error", "Wins", "Worst", "Time", "Slowest"]
    print_table(heads, (summarise(all_results, name) for name in others))


def main() -> None:
    halves = {"untouched": catalog.UNTOUCHED, "tuned": catalog.TUNED_ON}
    parser = argparse.ArgumentParser(prog="bench/tables", description=__doc__)
    parser.add_argument("--traind", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--seeds", type=count, default=3)
    parser.add_argument("--spec", type=json.loads)
    parser.add_argument("names", nargs="*", metavar="TABLE")
    options = parser.parse_args()
    specs = {name: {"model": {"preset": name}} for name in ("auto", "trees")}
    specs = specs if options.spec is None else {"spec": options.spec}
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as name, fresh_daemon(options.traind, Path(name)) as service:

        def run_spec(spec: Json, split: Split) -> Result:
            return run_traind(service.connect(), Path(name), spec, split)

        runners: Runners = {name: partial(run_spec, spec) for name, spec in specs.items()}
        runners |= {"LightGBM": boosters.run_lightgbm, PEER: boosters.run_catboost}
        for half, tables in halves.items():
            chosen = [table for table in tables if {half, table.name} & set(options.names)]
            if chosen or not options.names:
                print(f"\nThe {half} half. Errors and times are relative to {PEER}'s.")
                compare(chosen or tables, options.seeds, runners)


if __name__ == "__main__":
    main()
