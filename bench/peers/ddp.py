"""Runs a workload as one process of PyTorch's DistributedDataParallel, and prints the run as JSON.

usage: python -m bench.peers.ddp WORKLOAD DATA_FOLDER LOOPS

It takes RANK, WORLD_SIZE and the address RENDEZVOUS from its environment.
"""

import dataclasses
import json
import os
import sys
from itertools import cycle
from pathlib import Path

from bench.peers import torch_step
from bench.peers.allocator import keep_freed_memory
from bench.peers.train import time_steps
from bench.workloads.data import load_batches
from bench.workloads.definitions import WORKLOADS, Run, Workload, peak_bytes


def run_rank(workload: Workload, data: Path, loops: int) -> Run:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    size, steps = workload.batch_size, workload.loop_steps
    shard = slice(size * rank // ranks, size * (rank + 1) // ranks)
    whole = load_batches(workload, data, (1 + loops) * steps)
    batches = cycle([[array[shard] for array in batch] for batch in whole])

    keep_freed_memory()
    torch_step.join_group(os.environ["RENDEZVOUS"], rank, ranks)
    step, _ = torch_step.make_step(workload, compiled=False)
    _, *timed = [time_steps(step, batches, steps) for _ in range(1 + loops)]
    seconds = [mean for mean, _ in timed]
    return Run(torch_step.VERSION, seconds, timed[-1][1], peak_bytes(os.getpid()))


if __name__ == "__main__":
    run = run_rank(WORKLOADS[sys.argv[1]], Path(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps(dataclasses.asdict(run)))
