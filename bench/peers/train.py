"""Trains a workload in one peer, in this process, a turn at a time.

usage: python -m bench.peers.train PEER WORKLOAD PRECISION DATA_FOLDER

It warms up and prints a `Start` as a line of JSON. Then, for each line of input, it trains for
about that many seconds, or for one step if that is longer, and prints the mean seconds of a step.

The peer does less work than traind: its batches are made before the clock starts, and it computes
no metric but the loss.
"""

import dataclasses
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import SupportsFloat

from bench.peers.allocator import keep_freed_memory
from bench.workloads.click_table import Array
from bench.workloads.data import load_batches
from bench.workloads.definitions import WORKLOADS, Start, Workload, peak_bytes

Step = Callable[..., SupportsFloat]  # takes the arrays of a batch, and gives the loss

WARM_UP_SHARE = 0.1  # of a turn: untimed steps, which bring the model back into the caches


def make_step(peer: str, workload: Workload, sample: Array) -> tuple[str, Step, int]:
    """Imports one framework only, so that the other does not count towards its memory."""
    if peer == "jax":
        from bench.peers import jax_step

        return jax_step.VERSION, *jax_step.make_step(workload, sample)
    from bench.peers import torch_step

    return torch_step.VERSION, *torch_step.make_step(workload, peer == "torch-compiled")


def time_steps(step: Step, batches: Iterator[list[Array]], count: int) -> tuple[float, float]:
    """The mean seconds of a step, and the last loss."""
    began = time.perf_counter()
    for batch in islice(batches, count):
        pending = step(*batch)
    loss = float(pending)  # JAX runs ahead until a value is needed
    return (time.perf_counter() - began) / count, loss


def serve(peer: str, workload: Workload, data: Path) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the frameworks print

    ready = load_batches(workload, data, workload.warm_steps)
    version, step, parameters = make_step(peer, workload, ready[0][0])
    if peer == "jax":
        import jax

        ready = jax.device_put(ready)
    batches = cycle(ready)
    losses = [
        statistics.fmean(float(step(*batch)) for batch in islice(batches, workload.warm_steps // 2))
        for _ in range(2)
    ]
    start = Start(version, parameters, losses, peak_bytes(os.getpid()))
    keep_freed_memory()
    seconds, _ = time_steps(step, batches, max(workload.loop_steps // 4, 2))
    print(json.dumps(dataclasses.asdict(start)), file=answers)

    for line in sys.stdin:
        count = float(line) / seconds
        if not workload.large:  # such a model does not stay in the caches anyway
            time_steps(step, batches, math.ceil(WARM_UP_SHARE * count))
        seconds, loss = time_steps(step, batches, math.ceil(count))
        if not math.isfinite(loss):
            raise SystemExit(f"{peer} diverged")
        print(seconds, file=answers)


if __name__ == "__main__":
    peer, name, precision, folder = sys.argv[1:]
    serve(peer, dataclasses.replace(WORKLOADS[name], precision=precision), Path(folder))
