"""Measures what mixed precision saves in memory and costs in time, through the daemon.

usage: python3 -m bench.features.precision build/bin/traind
"""

import json
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from bench.common.jobs import job_spec, step_seconds, train
from bench.common.service import serve
from bench.workloads.definitions import WORKLOADS, Json, Workload, peak_bytes

PRECISIONS = ["float32", "mixed_float16", "mixed_bfloat16"]
ROUNDS = 7
LOOPS = 4

# A small data set, so that it does not hide the model in the peak.
IMAGES = {"format": "synthetic", "examples": 1024, "shape": [28, 28], "classes": 10}
RESNET = json.loads((Path(__file__).parents[2] / "examples" / "resnet.json").read_text())
HIDDEN = {"type": "dense", "units": 512, "activation": "relu"}
MLP: list[Json] = [{"type": "flatten"}, HIDDEN, HIDDEN, {"type": "dense", "units": 10}]
ADAMW = {"type": "adamw"}

MODELS = {
    "ResNet, batch 64": Workload(64, IMAGES, RESNET["model"]["layers"], ADAMW, loop_steps=10),
    "ResNet, batch 512": Workload(512, IMAGES, RESNET["model"]["layers"], ADAMW, loop_steps=2),
    "CNN, batch 32": replace(WORKLOADS["cnn"], source=IMAGES, loop_steps=50),
    "MLP, batch 128": Workload(128, IMAGES, MLP, ADAMW, loop_steps=50),
}


@dataclass(frozen=True)
class Cost:
    planned_bytes: int
    peak_bytes: int
    step_seconds: list[float]


def measure(traind: str, spec: Json) -> Cost:
    with (
        tempfile.TemporaryDirectory(prefix="traind-bench-") as folder,
        serve(Path(traind), Path(folder)) as service,
    ):
        client = service.connect()
        plan = client.call("/v1/jobs?dry_run=true", spec)["plan"]
        rows = train(client, spec)
        return Cost(plan["memory_bytes"], peak_bytes(service.pid), step_seconds(rows))


def compare(traind: str, name: str, workload: Workload) -> None:
    costs: dict[str, list[Cost]] = {precision: [] for precision in PRECISIONS}
    for _ in range(ROUNDS):
        for precision, own in costs.items():
            spec = job_spec(workload, LOOPS)
            spec["trainer"]["precision"] = precision
            own.append(measure(traind, spec))

    figures = {
        precision: (
            own[0].planned_bytes / 1e6,
            max(cost.peak_bytes for cost in own) / 1e6,
            statistics.median(1e3 * s for cost in own for s in cost.step_seconds),
        )
        for precision, own in costs.items()
    }
    for precision, values in figures.items():
        pairs = zip(values, figures["float32"], strict=True)
        cells = [f"{value:.3g} ({value / base:.2f})" for value, base in pairs]
        steps = [1e3 * statistics.median(cost.step_seconds) for cost in costs[precision]]
        cells.append(f"{min(steps):.3g} to {max(steps):.3g}")
        print(f"| {name} | `{precision}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print("| Model | Precision | Planned, MB | Peak, MB | Median step, ms | Range of runs |")
    print("|---|---|---|---|---|---|")
    for name, workload in MODELS.items():
        compare(sys.argv[1], name, workload)


if __name__ == "__main__":
    main()
