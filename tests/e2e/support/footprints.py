"""Measures a daemon's memory, and makes data that takes much of it."""

import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.files import save_npy
from support.harness import patched, tiny_spec

MB = 2**20


def anonymous_bytes(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024


@dataclass
class Peak:
    bytes: int = 0


@contextmanager
def measuring(daemon):
    """Follows the anonymous memory that the daemon has beyond what it has now."""
    peak, idle, done = Peak(), anonymous_bytes(daemon), threading.Event()

    def sample():
        while not done.wait(0.002):
            peak.bytes = max(peak.bytes, anonymous_bytes(daemon) - idle)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()


def allowed(planned):
    return planned + max(0.15 * planned, 10e6)


def needs(daemon, spec):
    return daemon.dry_run(spec)["plan"]["memory_bytes"]


def in_use(daemon):
    return daemon.get("/v1/info").expect(200)["memory_bytes_in_use"]


def limit_memory(daemon, size, min_run=1):
    daemon.args = ["--memory", size, "--min-run", min_run]
    return daemon.restart()


def table_spec(path, **patch):
    trainer = {"train_steps": 4, "eval_every_steps": 2, "eval_batches": 1}
    return patched({"data": {"train": {"path": path}, "target": "y"}, "trainer": trainer}, patch)


def categories(daemon, columns, count, **patch):
    """A job on a table whose columns each have `count` categories, nearly all of them known."""
    path = daemon.data_root / f"categories-{columns}-{count}.csv"
    if not path.exists():
        names = [f"c{i}" for i in range(columns)]
        rows = [",".join(f"{name}w{i}" for name in names) for i in range(count)]
        lines = [f"{row},{(i + turn) % 2}\n" for turn in range(3) for i, row in enumerate(rows)]
        path.write_text(",".join(names) + ",y\n" + "".join(lines))
    return table_spec(path.name, **patch)


def arrays(daemon, name, rows, **patch):
    """A job on `rows` examples of 4 KB each."""
    source = save_npy(daemon, name, np.ones((rows, 1024), "f"), np.arange(rows) % 3)
    spec = tiny_spec(data={"train": None, "eval": None}, optimizer={"learning_rate": 1e-4})
    return patched(patched(spec, {"data": {"train": source}}), patch)
