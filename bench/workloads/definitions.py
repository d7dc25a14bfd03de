"""The workloads that are timed, and the records in which a contender reports on one.

A workload's model and optimizer are written as in a job spec. traind takes them as they are and the
peers build theirs from the same description, so the contenders cannot drift apart.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

Json = dict[str, Any]

IMAGES = "train-images-idx3-ubyte.gz"
LABELS = "train-labels-idx1-ubyte.gz"
CLASSES = 10
BYTES = 256  # the vocabulary of a text
WORD_PIECES = 30_522  # the vocabulary of an encoder, which is BERT's
PADDING = -1
RELU = {"activation": "relu"}
ADAMW = {"type": "adamw", "learning_rate": 0.001, "weight_decay": 0.0001}
FINE_TUNING = {"type": "adamw", "learning_rate": 0.00002, "weight_decay": 0.01, "clip_norm": 1}

TORCH_PEERS = ("torch-eager", "torch-compiled")
PEERS = (*TORCH_PEERS, "jax")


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
class Encoder:
    """A transformer that classifies sequences of word pieces."""

    width: int
    depth: int
    heads: int
    mlp_width: int
    mean_length: int | None = None  # if the sequences vary in length, and end in padding

    def layers(self) -> list[Json]:
        masked = {"mask_padding": True}
        block = {"type": "transformer_block", "heads": self.heads, "mlp_width": self.mlp_width}
        return [
            {"name": "tokens", "type": "embedding", "vocabulary": WORD_PIECES, "width": self.width},
            {"name": "positions", "type": "position_embedding"},
            *({"name": f"block_{at}"} | block | masked for at in range(self.depth)),
            {"name": "norm", "type": "layer_norm"},
            {"name": "mean", "type": "sequence_mean"} | masked,
            {"name": "head", "type": "dense", "units": CLASSES},
        ]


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
    encoder: Encoder | None = None  # what `layers` were made from
    large: bool = (
        False  # whether it has the size of a pretrained model, and steps of about a second
    )
    peers: tuple[str, ...] = PEERS
    precision: str = "float32"  # or mixed_bfloat16, which is autocast in PyTorch

    @property
    def family(self) -> str | None:
        """The kind of model, or None for a plain list of layers."""
        return "encoder" if self.encoder else self.preset.get("preset")

    @property
    def ragged(self) -> bool:
        return bool(self.encoder and self.encoder.mean_length)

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


def convolve(name: str, source: str, filters: int, kernel: int, stride: int = 1) -> list[Json]:
    """A convolution, and a batch norm that has the name."""
    conv = {"type": "conv2d", "filters": filters, "kernel": kernel, "stride": stride}
    return [
        conv | {"use_bias": False} | ({"inputs": [source]} if source else {}),
        {"name": name, "type": "batch_norm"},
    ]


def with_relu(layers: list[Json]) -> list[Json]:
    return [*layers[:-1], layers[-1] | RELU]


def resnet(stem: list[Json], widths: list[int], blocks: int) -> list[Json]:
    """The stem, a group of basic blocks for each width, and a head."""
    layers, last = list(stem), stem[-1]["name"]
    for group, filters in enumerate(widths):
        for block in range(blocks):
            name, shortcut = f"block_{group}_{block}", last
            stride = 2 if group > 0 and block == 0 else 1
            if stride > 1:
                shortcut = f"{name}_shortcut"
                layers += convolve(shortcut, last, filters, 1, stride)
            layers += with_relu(convolve(f"{name}_a", last, filters, 3, stride))
            layers += convolve(f"{name}_b", f"{name}_a", filters, 3)
            layers.append({"name": name, "type": "add", "inputs": [f"{name}_b", shortcut]} | RELU)
            last = name
    return [*layers, {"type": "global_avg_pool"}, {"type": "dense", "units": CLASSES}]


def resnet20() -> list[Json]:
    return resnet(with_relu(convolve("stem", "", 16, 3)), [16, 32, 64], blocks=3)


def resnet18() -> list[Json]:
    pool = {"name": "pool", "type": "max_pool", "size": 3, "stride": 2, "padding": "same"}
    stem = [*with_relu(convolve("stem", "", 64, 7, stride=2)), pool]
    return resnet(stem, [64, 128, 256, 512], blocks=2)


def large(batch_size: int, shape: tuple[int, ...], source: Json, **model: Any) -> Workload:
    """Each step is a loop, so that each has a time stamp."""
    settings: Json = {"layers": [], "optimizer": FINE_TUNING, "peers": TORCH_PEERS} | model
    return Workload(
        batch_size, source, loop_steps=1, shape=shape, warm_loops=4, large=True, **settings
    )


def classifier(batch_size: int, length: int, encoder: Encoder) -> Workload:
    source = {"format": "npy", "inputs": "ids.npy", "labels": "labels.npy"}
    return large(batch_size, (length,), source, layers=encoder.layers(), encoder=encoder)


MINI_LM = Encoder(width=384, depth=6, heads=12, mlp_width=1536)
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
    "encoder384": classifier(32, 16, MINI_LM),
    "encoder768": classifier(16, 64, Encoder(width=768, depth=6, heads=12, mlp_width=3072)),
    "ragged": classifier(32, 64, replace(MINI_LM, mean_length=14)),
    "long": classifier(4, 512, replace(MINI_LM, heads=6)),
    "long_gpt": large(
        batch_size=2,
        shape=(2048,),
        source={"format": "text", "path": "licences.txt", "length": 2048},
        optimizer=FINE_TUNING | {"schedule": "constant"},
        preset={"preset": "gpt", "width": 256, "depth": 4, "heads": 4, "mlp_width": 1024},
    ),
    "resnet18": large(
        batch_size=16,
        shape=(224, 224, 3),
        source={"format": "npy", "inputs": "images.npy", "labels": "labels.npy"},
        layers=resnet18(),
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
