"""Reads generated CSV files with traind and with pandas, each on one core, at two sizes."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

BLOCK_ROWS = 20_000
JOBS = ["Craft-repair", "Sales", "Adm-clerical", "Tech-support", "Farming-fishing", "?"]
CITIES = ["Zürich", "Lyon", '"Portland, OR"', "São Paulo", "Leeds", "Osaka", "Accra"]

PANDAS = """
import sys, time, pandas
start = time.perf_counter()
rows = len(pandas.read_csv(sys.argv[1]))
print(time.perf_counter() - start, rows)
"""


def mixed(rng: random.Random) -> str:
    day = f"20{rng.randrange(15, 25)}-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}"
    score = "" if rng.random() < 0.1 else f"{rng.gauss(0, 1):.4f}"
    return (
        f"{rng.randrange(18, 90)},{rng.choice(JOBS)},{rng.lognormvariate(10, 1):.2f},{day},"
        f"{rng.choice(CITIES)},{score},{rng.choice(['true', 'false'])},P{rng.randrange(5000)},"
        f"{rng.randrange(100_000)},{rng.choice(['kept', 'churned'])}"
    )


def floats(rng: random.Random) -> str:
    return ",".join(repr(rng.gauss(0, 100)) for _ in range(10))


def ratings(rng: random.Random) -> str:
    return (
        f"{rng.randrange(100_000)},{rng.randrange(30_000)},{rng.randrange(1, 11) / 2},"
        f"{rng.randrange(10**9, 2 * 10**9)}"
    )


# A name, what makes a row, and whether each row starts with a unique id.
TABLES: dict[str, tuple[Callable[[random.Random], str], bool]] = {
    "mixed": (mixed, False),
    "mixed-ids": (mixed, True),
    "floats": (floats, False),
    "ratings": (ratings, False),
}


def write_table(path: Path, table: str, rows: int) -> None:
    make_row, has_ids = TABLES[table]
    rng = random.Random(0)
    block = [make_row(rng) for _ in range(BLOCK_ROWS)]
    columns = block[0].replace(", ", "").count(",") + 1 + has_ids
    with path.open("w", encoding="utf-8") as file:
        file.write(",".join(f"column_{i}" for i in range(columns)) + "\n")
        for row in range(rows):
            prefix = f"C-{row * 2654435761 % 2**32:08x}," if has_ids else ""
            file.write(f"{prefix}{block[row % BLOCK_ROWS]}\n")
        file.flush()
        os.fsync(file.fileno())


@dataclass(order=True)
class Run:
    seconds: float
    heap_bytes: int


def anonymous_bytes(pid: int) -> int:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("RssAnon:"):
            return int(line.split()[1]) * 1024
    return 0


def measure(command: list[str], rows: int) -> Run:
    core = str(max(os.sched_getaffinity(0)))
    peak = 0
    with subprocess.Popen(["taskset", "-c", core, *command], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_bytes(process.pid))
            time.sleep(0.005)
        seconds, counted = process.communicate()[0].split()
    if int(counted) != rows:
        sys.exit(f"{command[0]} read {int(counted)} of {rows} rows")
    return Run(float(seconds), peak)


def compare(program: str, folder: Path, table: str, rows: int, rounds: int) -> float:
    """Prints a row of results, and returns traind's seconds."""
    path, cache = folder / "table.csv", folder / "cache"
    write_table(path, table, rows)
    commands = [[program, str(path), str(cache)]] * 2 + [[sys.executable, "-c", PANDAS, str(path)]]
    results: list[list[Run]] = []
    for _ in range(rounds):
        results.append([measure(command, rows) for command in commands])
        shutil.rmtree(cache)
    first, again, pandas = (min(runs[i] for runs in results) for i in range(len(commands)))
    size = path.stat().st_size / 1e6
    print(
        f"| `{table}` | {rows:,} | {size:.0f} | {first.seconds:.3f} | {size / first.seconds:.0f} "
        f"| {size / pandas.seconds:.0f} | {again.seconds:.3f} | {first.heap_bytes / 1e6:.1f} "
        f"| {pandas.heap_bytes / 1e6:.0f} |",
        flush=True,
    )
    return first.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    options = parser.parse_args()

    print(
        "| Table | Rows | MB | Seconds | MB/s | pandas, MB/s | Cached, s | Heap, MB | pandas, MB |"
    )
    print("|---" * 9 + "|")
    growth = []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for table in options.tables:
            small, large = (
                compare(options.program, Path(folder), table, rows, options.rounds)
                for rows in (options.rows, 10 * options.rows)
            )
            growth.append(f"{table} {large / small:.1f}")
    print(f"\nTime for ten times the rows: {', '.join(growth)}")


if __name__ == "__main__":
    main()
