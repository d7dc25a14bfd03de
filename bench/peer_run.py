"""Runs a workload in one peer, in this process, and prints the run as JSON.

usage: peer_run.py PEER WORKLOAD DATA_FOLDER LOOPS

The peer is spared what traind is not: its batches are made before the clock starts, and it computes
no metric but the loss. `torch-ddp` is one process of several, and takes RANK, WORLD_SIZE and the
address RENDEZVOUS from its environment.
"""

import dataclasses
import gzip
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from click_table import draw_hashed
from workloads import WORKLOADS, Run, Workload, peak_bytes

Array = NDArray[Any]
Step = Callable[..., SupportsFloat]  # takes the arrays of a batch, with the labels last


def read_idx(path: Path) -> Array:
    contents = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(contents, ">u4", count=contents[3], offset=4)
    return np.frombuffer(contents, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load_examples(workload: Workload, data: Path, wanted: int) -> tuple[Array, ...]:
    """Only as many as the run will use, which keeps the peer's memory low."""
    if workload.table:
        return draw_hashed(workload.table)
    source = workload.source
    if source["format"] == "synthetic":
        random, count = np.random.default_rng(0), min(wanted, source["examples"])
        inputs = random.random((count, *source["shape"]), np.float32)
        return inputs, random.integers(source["classes"], size=count)
    images, labels = (read_idx(data / source[key])[:wanted] for key in ("inputs", "labels"))
    return images[..., np.newaxis] / np.float32(255), labels.astype(np.int64)


def place(peer: str) -> tuple[int, int]:
    """This process's rank, and how many share each batch."""
    if peer != "torch-ddp":
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def make_step(peer: str, workload: Workload, sample: Array) -> tuple[str, Step]:
    """Imports one framework only, so that the other does not count towards its memory."""
    if peer == "jax":
        import peer_jax

        if workload.table:
            return peer_jax.VERSION, peer_jax.make_dlrm_step(workload, workload.table)
        return peer_jax.VERSION, peer_jax.make_step(workload, sample)
    import peer_torch

    if peer == "torch-ddp":
        peer_torch.join_group(os.environ["RENDEZVOUS"], *place(peer))
    compiled = peer == "torch-compiled"
    if workload.table:
        return peer_torch.VERSION, peer_torch.make_dlrm_step(workload, workload.table, compiled)
    return peer_torch.VERSION, peer_torch.make_step(workload, sample, compiled)


def run_peer(peer: str, workload: Workload, data: Path, loops: int) -> Run:
    size, steps = workload.batch_size, workload.loop_steps
    arrays = load_examples(workload, data, (1 + loops) * steps * size)
    starts = range(0, len(arrays[0]) - size + 1, size)
    rank, ranks = place(peer)
    first, end = size * rank // ranks, size * (rank + 1) // ranks
    batches = [[array[at + first : at + end] for array in arrays] for at in starts]
    version, step = make_step(peer, workload, batches[0][0])

    seconds = []
    for loop in range(1 + loops):
        began = time.perf_counter()
        for index in range(loop * steps, (loop + 1) * steps):
            pending = step(*batches[index % len(batches)])
        loss = float(pending)  # JAX runs ahead until a value is needed
        seconds.append((time.perf_counter() - began) / steps)
    return Run(version, seconds[1:], loss, peak_bytes(os.getpid()))


if __name__ == "__main__":
    run = run_peer(sys.argv[1], WORKLOADS[sys.argv[2]], Path(sys.argv[3]), int(sys.argv[4]))
    print(json.dumps(dataclasses.asdict(run)))
