"""What is measured, and what a measurement holds.

A workload's model and optimizer are written as in a job spec. traind takes them as they are and the
peers build theirs from the same words, so the contenders cannot drift apart.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

IMAGES = "train-images-idx3-ubyte.gz"
LABELS = "train-labels-idx1-ubyte.gz"
CLASSES = 10


@dataclass(frozen=True)
class Table:
    """The shape of a generated CSV file, and how it is read."""

    rows: int
    numbers: int
    categories: int
    words: int  # that a categorical column draws from
    ids: int  # that they are hashed to, the one for unknown words included
    target: str = "clicked"

    def columns(self) -> Json:
        hashed = {"type": "categorical", "hash_buckets": self.ids - 1}
        return {f"c{i}": hashed for i in range(self.categories)}


@dataclass(frozen=True)
class Workload:
    batch_size: int
    source: Json
    layers: list[Json]
    optimizer: Json
    loop_steps: int  # steps that are timed together, and that one row of metrics covers
    table: Table | None = None
    preset: Json = field(default_factory=dict)  # in place of `layers`


CLICKS = Table(rows=200_000, numbers=13, categories=26, words=1_000_000, ids=100_000)

WORKLOADS = {
    "cnn": Workload(
        batch_size=32,
        source={"format": "idx", "inputs": IMAGES, "labels": LABELS},
        layers=[
            {"type": "conv2d", "filters": 32, "kernel": 3, "activation": "relu"},
            {"type": "max_pool", "size": 2},
            {"type": "conv2d", "filters": 64, "kernel": 3, "activation": "relu"},
            {"type": "max_pool", "size": 2},
            {"type": "flatten"},
            {"type": "dense", "units": 256, "activation": "relu"},
            {"type": "dense", "units": 10},
        ],
        optimizer={"type": "sgd", "learning_rate": 0.1},
        loop_steps=100,
    ),
    "mlp": Workload(
        batch_size=128,
        source={"format": "idx", "inputs": IMAGES, "labels": LABELS},
        layers=[
            {"type": "flatten"},
            {"type": "dense", "units": 512, "activation": "relu"},
            {"type": "dense", "units": 512, "activation": "relu"},
            {"type": "dense", "units": 10},
        ],
        optimizer={"type": "adamw", "learning_rate": 0.001},
        loop_steps=100,
    ),
    "tiny": Workload(
        batch_size=8,
        source={"format": "synthetic", "examples": 60000, "shape": [128], "classes": 3},
        layers=[{"type": "dense", "units": 3, "activation": "relu"}, {"type": "dense", "units": 3}],
        optimizer={"type": "sgd", "learning_rate": 0.1, "momentum": 0.9},
        loop_steps=1000,
    ),
    "vit": Workload(
        batch_size=64,
        source={"format": "idx", "inputs": IMAGES, "labels": LABELS},
        layers=[],
        optimizer={"type": "adamw", "learning_rate": 0.001},
        loop_steps=20,
        preset={"preset": "vit", "patch": 4, "width": 64, "depth": 4, "heads": 4, "mlp_width": 256},
    ),
    "dlrm": Workload(
        batch_size=512,
        source={"format": "csv", "path": "clicks.csv"},
        layers=[],
        optimizer={"type": "adagrad", "learning_rate": 0.01, "weight_decay": 0},
        loop_steps=100,
        table=CLICKS,
        preset={
            "preset": "dlrm",
            "embedding_width": 16,
            "bottom": [64, 16],
            "cross_layers": 2,
            "cross_rank": 32,
            "top": [128, 64],
        },
    ),
}


@dataclass(frozen=True)
class Run:
    """One process's training. The warm-up loop that comes first is left out."""

    version: str
    step_seconds: list[float]  # the mean in each loop
    loss: float  # at the end, as a check that nothing diverged
    peak_bytes: int


def peak_bytes(pid: int) -> int:
    """The most memory that a process has had resident."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))
