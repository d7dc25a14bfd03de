"""A daemon under measurement: its process, what the kernel says of it, and connections to it."""

import ctypes
import http.client
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bench.workloads.definitions import Json

START_SECONDS = 60


class Connection:
    """One connection, kept alive."""

    def __init__(self, state: Path) -> None:
        self.http = http.client.HTTPConnection(
            urlsplit((state / "address").read_text().strip()).netloc
        )
        self.headers = {"Authorization": f"Bearer {(state / 'token').read_text().strip()}"}

    def fetch(self, path: str, body: Json | None = None, method: str = "") -> tuple[bytes, float]:
        """The answer, and the milliseconds from sending to its last byte."""
        data = None if body is None else json.dumps(body)
        start = time.perf_counter()
        self.http.request(method or ("POST" if data else "GET"), path, data, self.headers)
        response = self.http.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise SystemExit(f"traind refused {path}: {answer.decode()}")
        return answer, (time.perf_counter() - start) * 1000

    def call(self, path: str, body: Json | None = None) -> Json:
        return dict(json.loads(self.fetch(path, body)[0]))

    def submit(self, spec: Json) -> str:
        """Returns the job's path."""
        return f"/v1/jobs/{self.call('/v1/jobs', spec)['id']}"

    def finish(self, path: str) -> str:
        while not (job := self.call(f"{path}?wait=60"))["done"]:
            pass
        if job["state"] != "succeeded":
            raise SystemExit(f"the job {job['state']}: {job['error']}")
        return path


@dataclass(frozen=True)
class Service:
    state: Path
    pid: int
    start_ms: float

    def connect(self) -> Connection:
        return Connection(self.state)

    def resources(self) -> str:
        process = Path(f"/proc/{self.pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        resident, own = (int(status[key].split()[0]) * 1024 / 1e6 for key in ("VmRSS", "RssAnon"))
        return (
            f"{resident:.1f} MB resident ({own:.1f} MB not from files), "
            f"{int(status['Threads'])} threads, {len(list((process / 'fd').iterdir()))} descriptors"
        )

    def processor_seconds(self) -> float:
        """From the process's own clock: /proc counts in ticks, too coarse for an idle one."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)) != 0:
            raise SystemExit("cannot read the daemon's processor time")
        return time.clock_gettime(clock.value)


@contextmanager
def serve(traind: Path, folder: Path, *options: str) -> Iterator[Service]:
    state, log = folder / "state", folder / "log"
    (state / "address").unlink(missing_ok=True)
    start = time.monotonic()
    with log.open("w") as output:
        command = [f"{traind}", "--state-dir", f"{state}", "--listen", "127.0.0.1:0"]
        process = subprocess.Popen([*command, *options], stderr=output)
    try:
        while not (state / "address").exists():
            if process.poll() is not None or time.monotonic() > start + START_SECONDS:
                raise SystemExit(f"traind did not start: {log.read_text()}")
            time.sleep(0.001)
        yield Service(state, process.pid, (time.monotonic() - start) * 1000)
    finally:
        process.terminate()
        process.wait()
