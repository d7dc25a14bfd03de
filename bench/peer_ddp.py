"""Runs a workload as one process of PyTorch's DistributedDataParallel, and prints the run as JSON.

usage: peer_ddp.py WORKLOAD DATA_FOLDER LOOPS

It takes RANK, WORLD_SIZE and the address RENDEZVOUS from its environment.
"""

import dataclasses
import json
import os
import sys
from itertools import cycle
from pathlib import Path

import peer_torch
from allocator import keep_freed_memory
from peer_run import time_steps
from workload_data import load_batches
from workloads import WORKLOADS, Run, Workload, peak_bytes


def run_rank(workload: Workload, data: Path, loops: int) -> Run:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    size, steps = workload.batch_size, workload.loop_steps
    shard = slice(size * rank // ranks, size * (rank + 1) // ranks)
    whole = load_batches(workload, data, (1 + loops) * steps)
    batches = cycle([[array[shard] for array in batch] for batch in whole])

    keep_freed_memory()
    peer_torch.join_group(os.environ["RENDEZVOUS"], rank, ranks)
    step, _ = peer_torch.make_step(workload, compiled=False)
    _, *timed = [time_steps(step, batches, steps) for _ in range(1 + loops)]
    seconds = [mean for mean, _ in timed]
    return Run(peer_torch.VERSION, seconds, timed[-1][1], peak_bytes(os.getpid()))


if __name__ == "__main__":
    run = run_rank(WORKLOADS[sys.argv[1]], Path(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps(dataclasses.asdict(run)))
