"""The workloads that are timed, and the records in which a contender reports on one.

A workload's model and optimizer are written as in a job spec. traind takes them as they are and the
peers build theirs from the same description, so the contenders cannot drift apart.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

IMAGES = "train-images-idx3-ubyte.gz"
LABELS = "train-labels-idx1-ubyte.gz"
CLASSES = 10
BYTES = 256  # the vocabulary of a text
RELU = {"activation": "relu"}
ADAMW = {"type": "adamw", "learning_rate": 0.001, "weight_decay": 0.0001}


@dataclass(frozen=True)
class Table:
    """The shape of a generated CSV file, and how it is read."""

    rows: int
    numbers: int
    categories: int
    values: int  # the distinct values that a categorical column draws from
    ids: int  # the ids that they are hashed to, including the one for unknown values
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
    loop_steps: int  # steps that one row of metrics covers
    table: Table | None = None
    preset: Json = field(default_factory=dict)  # in place of `layers`
    shape: tuple[int, ...] = (28, 28, 1)  # of an example, unless it is a table's row
    warm_loops: int = 2  # that come before the clock starts; an even number

    @property
    def warm_steps(self) -> int:
        return self.warm_loops * self.loop_steps

    def wiring(self) -> list[list[int]]:
        """What each layer reads: 0 is the data, and n the output of the nth layer."""
        places = {layer.get("name"): at for at, layer in enumerate(self.layers, 1)}
        return [
            [places[name] for name in layer.get("inputs", [])] or [at]
            for at, layer in enumerate(self.layers)
        ]


def resnet20() -> list[Json]:
    layers: list[Json] = []

    def convolve(name: str, source: str, filters: int, kernel: int, stride: int = 1) -> None:
        conv = {"type": "conv2d", "filters": filters, "kernel": kernel, "stride": stride}
        layers.append(conv | {"use_bias": False} | ({"inputs": [source]} if source else {}))
        layers.append({"name": name, "type": "batch_norm"})

    last = "stem"
    convolve(last, "", 16, 3)
    layers[-1] |= RELU
    for group, filters in enumerate((16, 32, 64)):
        for block in range(3):
            name, shortcut = f"block_{group}_{block}", last
            stride = 2 if group > 0 and block == 0 else 1
            if stride > 1:
                shortcut = f"{name}_shortcut"
                convolve(shortcut, last, filters, 1, stride)
            convolve(f"{name}_a", last, filters, 3, stride)
            layers[-1] |= RELU
            convolve(f"{name}_b", f"{name}_a", filters, 3)
            layers.append({"name": name, "type": "add", "inputs": [f"{name}_b", shortcut]} | RELU)
            last = name
    return [*layers, {"type": "global_avg_pool"}, {"type": "dense", "units": CLASSES}]


CLICKS = Table(rows=200_000, numbers=13, categories=26, values=1_000_000, ids=100_000)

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
        optimizer=ADAMW,
        loop_steps=100,
    ),
    "tiny": Workload(
        batch_size=8,
        source={"format": "npy", "inputs": "points.npy", "labels": "labels.npy"},
        layers=[{"type": "dense", "units": 3, "activation": "relu"}, {"type": "dense", "units": 3}],
        optimizer={"type": "sgd", "learning_rate": 0.01, "momentum": 0.9},
        loop_steps=1000,
        shape=(128,),
    ),
    "vit": Workload(
        batch_size=64,
        source={"format": "idx", "inputs": IMAGES, "labels": LABELS},
        layers=[],
        optimizer=ADAMW,
        loop_steps=10,
        preset={"preset": "vit", "patch": 4, "width": 64, "depth": 4, "heads": 4, "mlp_width": 256},
        warm_loops=4,
    ),
    "gpt": Workload(
        batch_size=16,
        source={"format": "text", "path": "licences.txt", "length": 64},
        layers=[],
        optimizer=ADAMW | {"weight_decay": 0.05, "clip_norm": 1, "schedule": "constant"},
        loop_steps=10,
        preset={"preset": "gpt", "width": 128, "depth": 4, "heads": 4, "mlp_width": 512},
        shape=(64,),
        warm_loops=4,
    ),
    "resnet20": Workload(
        batch_size=64,
        source={"format": "npy", "inputs": "images.npy", "labels": "labels.npy"},
        layers=resnet20(),
        optimizer={"type": "sgd", "learning_rate": 0.05, "momentum": 0.9},
        loop_steps=4,
        shape=(32, 32, 3),
        warm_loops=4,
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


@dataclass(frozen=True)
class Start:
    """What a contender's warm-up shows."""

    version: str
    parameters: int  # with batch norm's running statistics
    losses: list[float]  # the means over the warm-up's first half and its second
    peak_bytes: int


def peak_bytes(pid: int) -> int:
    """The most memory that a process has had resident."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))
