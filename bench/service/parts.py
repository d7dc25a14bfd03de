"""The measurements of bench/daemon. Each part has a fresh daemon and state folder."""

import argparse
import http.client
import json
import os
import platform
import random
import socket
import sqlite3
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median, quantiles

from bench.common.jobs import NEVER
from bench.common.service import Connection, Service, serve
from bench.workloads.definitions import WORKLOADS, Json

DASHBOARDS = 50
POLL_SECONDS = 0.5
ROWS = 1_000_000
SPIKE_STEP = 618_034
JOBS = 10_000


def small_spec(steps: int, steps_per_loop: int = 1) -> Json:
    source = {"format": "synthetic", "examples": 64, "shape": [16], "classes": 3}
    return {
        "data": {"batch_size": 8, "train": source, "eval": source},
        "model": {"layers": [{"type": "dense", "units": 3}]},
        "optimizer": {"type": "sgd", "learning_rate": 0.001},
        "trainer": {
            "train_steps": steps,
            "steps_per_epoch": steps,
            "steps_per_loop": steps_per_loop,
        },
    }


def spread(times: list[float]) -> str:
    p99 = f", p99 {quantiles(times, n=100)[-1]:.1f}" if len(times) >= 500 else ""
    return f"median {median(times):.1f}{p99}, most {max(times):.1f} ms of {len(times)}"


# Every core training


def cnn_spec() -> Json:
    cnn = WORKLOADS["cnn"]
    source = {"format": "synthetic", "examples": 2048, "shape": [28, 28, 1], "classes": 10}
    return {
        "mode": "train",
        "data": {"batch_size": cnn.batch_size, "train": source},
        "model": {"layers": cnn.layers},
        "optimizer": {"type": "sgd", "learning_rate": 0.001},
        "trainer": {"train_steps": NEVER, "steps_per_epoch": NEVER, "steps_per_loop": 10},
    }


def poll(service: Service, job: str, seconds: float, seed: int) -> list[tuple[float, float]]:
    """One dashboard. Returns the times of its status answers and of its tails."""
    connection, times, after = service.connect(), [], 0
    start = time.monotonic() + random.Random(seed).random() * POLL_SECONDS
    for turn in range(int(seconds / POLL_SECONDS)):
        time.sleep(max(0, start + turn * POLL_SECONDS - time.monotonic()))
        status_ms = connection.fetch(job)[1]
        page, tail_ms = connection.fetch(f"{job}/metrics?after={after}&limit=100")
        after = json.loads(page)["next"]
        times.append((status_ms, tail_ms))
    connection.http.close()
    return times


def stall(service: Service, path: str, headers: dict[str, str]) -> http.client.HTTPResponse:
    """Asks, and reads no further than the answer's headers."""
    connection = service.connect()
    connection.http.sock = socket.socket()
    connection.http.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.http.sock.connect((connection.http.host, connection.http.port))
    connection.http.request(
        "GET", path, None, connection.headers | headers | {"Connection": "close"}
    )
    return connection.http.getresponse()


def busy(traind: Path, folder: Path, seconds: float) -> None:
    speeds: dict[str, list[float]] = defaultdict(list)
    times: list[tuple[float, float]] = []
    with serve(traind, folder) as service, ThreadPoolExecutor(DASHBOARDS) as dashboards:
        client = service.connect()
        large = client.finish(client.submit(small_spec(50_000)))  # more than a socket's buffers
        job = client.submit(cnn_spec())
        time.sleep(1)
        for phase in ("alone", "with stalled readers", "with dashboards") * 3:
            with ExitStack() as stack:
                if phase == "with stalled readers":
                    stack.enter_context(stall(service, f"{large}/metrics?format=csv", {}))
                    for each in (large, job):
                        stream = {"Accept": "text/event-stream"}
                        stack.enter_context(stall(service, f"{each}/events", stream))
                step, start = client.call(job)["step"], time.monotonic()
                if phase == "with dashboards":
                    seeds = range(len(times), len(times) + DASHBOARDS)
                    for some in dashboards.map(lambda i: poll(service, job, seconds, i), seeds):
                        times += some
                else:
                    time.sleep(seconds)
                speeds[phase].append((client.call(job)["step"] - step) / (time.monotonic() - start))
    print(f"status: {spread([status for status, _ in times])}")
    print(f"tail: {spread([tail for _, tail in times])}")
    for phase, rounds in speeds.items():
        print(f"steps a second {phase}: {', '.join(f'{speed:.0f}' for speed in rounds)}")


# A large store


def copy_job(path: Path, job_id: str, copies: int) -> None:
    """Stores copies of a done job with all its rows. Running them would take minutes."""
    with closing(sqlite3.connect(path)) as store, store:
        (number,) = store.execute("SELECT number FROM jobs WHERE id = ?", [job_id]).fetchone()
        (last,) = store.execute("SELECT max(number) FROM jobs").fetchone()
        store.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY)")
        store.executemany("INSERT INTO copies VALUES (?)", [[last + 1 + i] for i in range(copies)])
        seq_shift = "+ n * 10000000"
        changed = {"number": "n", "job": "n", "id": "printf('%012d', n)"}
        changed |= {
            name: f"{name} {seq_shift}" for name in ("seq", "last_seq", "low_seq", "high_seq")
        }
        for table in ("jobs", "labels", "series", "spans", "metrics"):
            names = [column[1] for column in store.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(name, name) for name in names)
            source = f"copies CROSS JOIN {table} WHERE {'number' if table == 'jobs' else 'job'} = ?"
            store.execute(f"INSERT INTO {table} SELECT {values} FROM {source}", [number])


def time_answers(client: Connection, long_job: str, short_job: str) -> None:
    view = f"{long_job}/metrics?max_points=1000"
    for query, name in (("", "loss"), ("&names=learning_rate", "learning_rate")):
        rows = client.call(view + query)["data"]
        top = max(rows, key=lambda row: row["values"].get(name, 0))
        if not SPIKE_STEP <= top["step"] < SPIKE_STEP + 100 or len(rows) > 1000:
            raise SystemExit(f"the view by {name} misses the spike: its highest row is {top}")
    end = rows[-1]["seq"]
    paths = {
        "100 jobs": "/v1/jobs",
        "100 jobs by state": "/v1/jobs?state=succeeded",
        "100 jobs by a label that all have": "/v1/jobs?label=size=short",
        "100 jobs by both": "/v1/jobs?label=size=short&state=succeeded",
        "the oldest job by its label": "/v1/jobs?label=size=long&state=succeeded",
        "no jobs, by both": "/v1/jobs?label=size=short&state=failed",
        "the long job": long_job,
        "its last 100 rows": f"{long_job}/metrics?after={end - 100}",
        "its last 1,000 rows": f"{long_job}/metrics?after={end - 1000}",
        "the same by name": f"{long_job}/metrics?after={end - 1000}&names=loss",
        "its one row with a rare name": f"{long_job}/metrics?names=examples",
        "1,000 of its events": f"{long_job}/events",
        "its checkpoints": f"{long_job}/checkpoints",
        "a short job's rows": f"{short_job}/metrics",
        "1,000 points, spike shown": view,
        "1,000 points by name, spike shown": f"{view}&names=learning_rate",
        "1,000 points of the last 32,000 rows": f"{view}&after={end - 32000}",
    }
    for name, path in paths.items():
        print(f"{name}: {spread([client.fetch(path)[1] for _ in range(15)])}")


def time_deletion(service: Service, job: str) -> None:
    client, times = service.connect(), []
    start = time.monotonic()
    print(f"deleting the long job: {client.fetch(job, method='DELETE')[1]:.1f} ms")
    with closing(sqlite3.connect(service.state / "traind.db")) as database:
        while database.execute("SELECT * FROM deleted_jobs").fetchall():
            times.append(client.fetch("/v1/jobs", small_spec(1))[1])
            time.sleep(0.1)
    print(f"submissions while it is swept, for {time.monotonic() - start:.0f} s: {spread(times)}")


def store(traind: Path, folder: Path, _seconds: float) -> None:
    path = folder / "state" / "traind.db"
    spec: Json = small_spec(ROWS) | {"labels": {"size": "long"}}
    boundaries = [SPIKE_STEP - 1, SPIKE_STEP]
    spec["optimizer"]["schedule"] = {
        "type": "stair",
        "boundaries_steps": boundaries,
        "mults": [1e6, 1],
    }
    with serve(traind, folder) as service:
        client, start = service.connect(), time.monotonic()
        long_job = client.finish(client.submit(spec))
        print(f"rows stored a second: {ROWS / (time.monotonic() - start):.0f}")
        short_job = client.finish(client.submit(small_spec(100) | {"labels": {"size": "short"}}))
    print(f"the store with the long job: {path.stat().st_size / 1e6:.0f} MB")
    copy_job(path, short_job.rpartition("/")[2], JOBS - 2)
    print(f"with all jobs: {path.stat().st_size / 1e6:.0f} MB")
    with serve(traind, folder) as service:
        print(f"start-up: {service.start_ms:.0f} ms")
        time_answers(service.connect(), long_job, short_job)
        time.sleep(1.5)
        print(f"after that: {service.resources()}")
        time_deletion(service, long_job)
    print(f"without the long job: {path.stat().st_size / 1e6:.0f} MB")


# At rest


def idle(traind: Path, folder: Path, seconds: float) -> None:
    with serve(traind, folder) as service:
        for phase in ("fresh", "with an idle evaluator"):
            if phase != "fresh":
                service.connect().submit({"mode": "continuous_eval", "model_dir": "empty"})
            time.sleep(1)
            before = service.processor_seconds()
            time.sleep(seconds)
            share = (service.processor_seconds() - before) / seconds
            print(f"{phase}: {share:.3%} of a core, {service.resources()}")


def churn(traind: Path, folder: Path, _seconds: float) -> None:
    with serve(traind, folder) as service:
        client, done = service.connect(), 0
        for goal in (0, 20, 520, 1020):
            while done < goal:
                done += 10
                for job in [client.submit(small_spec(20, 10)) for _ in range(10)]:
                    client.finish(job)
            time.sleep(1.5)
            print(f"after {done} jobs: {service.resources()}")


PARTS = {part.__name__: part for part in (busy, store, idle, churn)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/daemon")
    parser.add_argument("--traind", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; there are {', '.join(PARTS)}")
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    print(f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}")
    for name in options.parts:
        print(f"\n== {name}")
        with tempfile.TemporaryDirectory(prefix="traind-bench-") as folder:
            PARTS[name](options.traind, Path(folder), options.seconds)


if __name__ == "__main__":
    main()
