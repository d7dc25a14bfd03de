"""Contenders that stay alive and take short turns, so that a machine's drift hits them all alike.

Outside its turn a contender's process is stopped by a signal, so it cannot spin or work ahead.
"""

import json
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from bench.common.jobs import endless, fresh_daemon, job_spec, step_seconds, training_rows
from bench.common.service import Service
from bench.workloads.click_table import Array
from bench.workloads.definitions import Json, Start, Workload, peak_bytes

THREADS = len(os.sched_getaffinity(0))
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Setup:
    traind: Path
    mnist: Path
    rounds: int
    turn_seconds: float
    precision: str


class Contender(Protocol):
    def take_turn(self, seconds: float) -> None: ...


def take_turns(setup: Setup, contenders: Iterable[Contender]) -> None:
    for contender in [*contenders] * setup.rounds:
        contender.take_turn(setup.turn_seconds)


@contextmanager
def awake(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGCONT)
    yield  # after an error it stays awake, to be ended
    os.kill(pid, signal.SIGSTOP)


class Daemon:
    """Endless jobs in one daemon.

    It is asked nothing in a turn. The time stamps of the jobs' metrics rows are read afterwards,
    against a clock that runs only while the daemon is awake. A loop that is cut by the end of a
    turn counts towards each of its turns in proportion.
    """

    def __init__(self, service: Service, specs: Iterable[Json]) -> None:
        self.service = service
        self.switches: list[float] = []  # the times of waking and of stopping, in turn
        self.turns: list[float] = []  # those of them that bound a turn
        with self.running():
            client = service.connect()
            self.info = client.call("/v1/info")
            self.jobs = [client.submit(endless(spec)) for spec in specs]

    @contextmanager
    def running(self) -> Iterator[None]:
        with awake(self.service.pid):
            self.switches.append(time.time())
            yield
            self.switches.append(time.time())

    def take_turn(self, seconds: float) -> None:
        with self.running():
            time.sleep(seconds)
        self.turns += self.switches[-2:]

    def least_step(self) -> int:
        """Of all the jobs. The daemon must be awake."""
        client = self.service.connect()
        jobs = [client.call(path) for path in self.jobs]
        for job in jobs:
            if job["done"]:
                raise SystemExit(f"the job {job['state']}: {job['error']}")
        return int(min(job["step"] for job in jobs))

    def rows(self, step: int = 0) -> list[list[Json]]:
        """Each job's, once they reach that step and the end of the last turn."""
        since = max(self.turns, default=0)
        with self.running():
            while True:
                if self.least_step() >= step:
                    rows = [training_rows(self.service.connect(), path) for path in self.jobs]
                    if all(r and r[-1]["step"] >= step and r[-1]["time"] >= since for r in rows):
                        break
                time.sleep(POLL_SECONDS)
        return rows

    def clock(self, times: list[float]) -> Array:
        """How long the daemon had been awake at each of these times."""
        lengths = np.diff(self.switches)
        lengths[1::2] = 0
        return np.asarray(np.interp(times, self.switches, [0, *np.cumsum(lengths)]))

    def step_ms(self) -> list[float]:
        """The mean in each turn, for the job that was slowest in it."""
        bounds, by_job = self.clock(self.turns), []
        for rows in self.rows():
            stamps = self.clock([row["time"] for row in rows])
            steps = np.interp(bounds, stamps, [row["step"] for row in rows])
            by_job.append(1e3 * np.diff(bounds)[::2] / np.diff(steps)[::2])
        return [float(ms) for ms in np.max(by_job, axis=0)]

    def warm_up(self, workload: Workload) -> list[float]:
        """Returns the first job's mean losses, as in a `Start`."""
        losses = [row["values"]["loss"] for row in self.rows(workload.warm_steps)[0]]
        half = workload.warm_loops // 2
        return [statistics.fmean(losses[at : at + half]) for at in (0, half)]

    def save(self) -> None:
        """Ends the jobs, each of which takes a snapshot and writes a checkpoint from it."""
        with self.running():
            client = self.service.connect()
            for path in self.jobs:
                client.fetch(f"{path}/cancel", method="POST")
                while not client.call(f"{path}?wait=60")["done"]:
                    pass

    def peak_bytes(self) -> int:
        return peak_bytes(self.service.pid)


@contextmanager
def start_daemon(setup: Setup, data: Path, *specs: Json) -> Iterator[Daemon]:
    with fresh_daemon(setup.traind, data) as service:
        try:
            yield Daemon(service, specs)
        finally:
            os.kill(service.pid, signal.SIGKILL)  # a gentler end would save the jobs


class FreshDaemons:
    """A workload with many parameters, in a new daemon for each turn.

    A daemon that has been stopped takes the pause for a long step, and may save a backup. With a
    large model that would be a good part of each turn.
    """

    def __init__(self, setup: Setup, data: Path, workload: Workload) -> None:
        self.setup, self.data, self.spec = setup, data, job_spec(workload, 0)
        self.times: list[float] = []
        with start_daemon(setup, data, self.spec) as daemon:
            self.info, self.losses = daemon.info, daemon.warm_up(workload)
            self.step_seconds = statistics.median(step_seconds(daemon.rows()[0]))
            daemon.save()  # a snapshot takes up memory only once it has been written to
            self.peak = daemon.peak_bytes()

    def take_turn(self, seconds: float) -> None:
        """Times whole loops, from the end of the first. A new seed draws other batches."""
        loop = self.spec["trainer"]["steps_per_loop"]
        count = math.ceil(seconds / self.step_seconds)
        with start_daemon(self.setup, self.data, self.spec | {"seed": len(self.times)}) as daemon:
            self.times.append(statistics.fmean(step_seconds(daemon.rows(loop + count)[0])))

    def step_ms(self) -> list[float]:
        return [1e3 * seconds for seconds in self.times]

    def peak_bytes(self) -> int:
        return self.peak


def peer_environment() -> dict[str, str]:
    tuning = {
        "OMP_NUM_THREADS": f"{THREADS}",
        "JAX_PLATFORMS": "cpu",
        "TORCHINDUCTOR_CPP_USE_DECOMPOSE_TANH": "1",  # GELU's tanh, from exp
    }
    # conda-forge's PyTorch 2.14 keeps Sleef in a library that torch.compile does not link with.
    # Its test for vector instructions then fails, and it writes scalar code without a warning.
    if (sleef := Path(sys.prefix, "lib", "libsleef.so")).exists():
        tuning["LD_PRELOAD"] = f"{sleef}"
    return tuning | dict(os.environ)


class Peer:
    """A process of bench.peers.train."""

    def __init__(self, name: str, process: subprocess.Popen[str]) -> None:
        self.name, self.process = name, process
        self.times: list[float] = []
        self.start = Start(**json.loads(self.request("")))

    def request(self, line: str) -> str:
        assert self.process.stdin and self.process.stdout
        with awake(self.process.pid):
            self.process.stdin.write(line)
            self.process.stdin.flush()
            answer: str = self.process.stdout.readline()
            if not answer:
                raise SystemExit(f"{self.name} ended with status {self.process.wait()}")
        return answer

    def take_turn(self, seconds: float) -> None:
        self.times.append(float(self.request(f"{seconds}\n")))

    def step_ms(self) -> list[float]:
        return [1e3 * seconds for seconds in self.times]


@contextmanager
def start_peer(setup: Setup, name: str, workload: str, data: Path) -> Iterator[Peer]:
    command = [
        sys.executable,
        "-m",
        "bench.peers.train",
        name,
        workload,
        setup.precision,
        f"{data}",
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=peer_environment(), text=True
    ) as process:
        try:
            yield Peer(name, process)
        finally:
            process.kill()


class Peak:
    """The multiply-adds that all cores can do, at the width of one of traind's sets of kernels."""

    SHARE = 0.4  # of a turn

    def __init__(self, setup: Setup, kernels: str) -> None:
        self.program = setup.traind.with_name(f"fma-peak-{kernels}")
        self.flops: list[float] = []  # a second

    def take_turn(self, seconds: float) -> None:
        self.flops.append(float(subprocess.check_output([self.program, f"{self.SHARE * seconds}"])))
