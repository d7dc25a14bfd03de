"""Times a workload's step on a GPU in PyTorch, in each of its ways, and prints the seconds as JSON.

It has every advantage: the batches are on the GPU beforehand, cuDNN tries all of its algorithms and
may round convolutions to TF32, and no loss is read until the end.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from bench.peers.torch_step import MODELS, OPTIMIZERS, as_tensor, initialise
from bench.workloads.data import load_batches
from bench.workloads.definitions import WORKLOADS, Workload

Step = Callable[[Any, Any], None]


def make_step(workload: Workload, bfloat16: bool, compiled: bool) -> Step:
    model = MODELS[workload.family](workload)
    initialise(model)
    model.to("cuda", memory_format=torch.channels_last)
    optimizer = OPTIMIZERS[workload.optimizer["type"]](workload.optimizer, [*model.parameters()])
    for group in optimizer.param_groups:
        group["capturable"] = True

    def mean_loss(inputs: Any, labels: Any) -> Any:
        with torch.autocast("cuda", torch.bfloat16, enabled=bfloat16, cache_enabled=False):
            return torch.nn.functional.cross_entropy(model(inputs), labels.flatten())

    forward = torch.compile(mean_loss) if compiled else mean_loss

    def step(inputs: Any, labels: Any) -> None:
        optimizer.zero_grad()
        forward(inputs, labels).backward()
        optimizer.step()

    return step


def capture(step: Step, batch: list[Any]) -> Step:
    """The whole step, with its update, as one CUDA graph."""
    kept, graph, side = (
        [each.clone() for each in batch],
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(*kept)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step(*kept)

    def replay(inputs: Any, labels: Any) -> None:
        kept[0].copy_(inputs)
        kept[1].copy_(labels)
        graph.replay()

    return replay


def step_seconds(step: Step, batches: list[list[Any]], steps: int) -> float:
    def run(count: int) -> float:
        for batch in islice(cycle(batches), count):
            step(*batch)
        torch.cuda.synchronize()
        return time.perf_counter()

    began = run(steps // 10)
    return (run(steps) - began) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("data", type=Path)
    parser.add_argument("steps", type=int)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    workload = WORKLOADS[options.workload]
    batches = [
        [as_tensor(inputs).cuda(), torch.from_numpy(labels).cuda()]
        for inputs, labels in load_batches(workload, options.data, workload.loop_steps)
    ]
    seconds = {}
    for precision, bfloat16 in (("float32", False), ("mixed_bfloat16", True)):
        ways = {
            "PyTorch": make_step(workload, bfloat16, False),
            "PyTorch, as a CUDA graph": capture(make_step(workload, bfloat16, False), batches[0]),
            "PyTorch, compiled and as a CUDA graph": capture(
                make_step(workload, bfloat16, True), batches[0]
            ),
        }
        seconds[precision] = {
            name: step_seconds(step, batches, options.steps) for name, step in ways.items()
        }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
