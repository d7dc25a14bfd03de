"""A workload's training step in PyTorch: channels last, with ReLU in place."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from workloads import CLASSES, Json, Table, Workload

VERSION = str(torch.__version__)

# Each makes a module from a layer and the number of channels or features that it receives.
LAYERS: dict[str, Callable[[Json, int], Any]] = {
    "conv2d": lambda layer, width: nn.Conv2d(
        width, layer["filters"], layer["kernel"], padding=layer["kernel"] // 2
    ),
    "dense": lambda layer, width: nn.Linear(width, layer["units"]),
    "flatten": lambda layer, width: nn.Flatten(),
    "max_pool": lambda layer, width: nn.MaxPool2d(layer["size"]),
}

ACTIVATIONS: dict[str, Callable[[], Any]] = {"relu": lambda: nn.ReLU(inplace=True)}

OPTIMIZERS: dict[str, Callable[[Json, Any], Any]] = {
    "adamw": lambda spec, parameters: torch.optim.AdamW(
        parameters, spec["learning_rate"], weight_decay=1e-4, fused=True
    ),
    "sgd": lambda spec, parameters: torch.optim.SGD(
        parameters, spec["learning_rate"], momentum=spec.get("momentum", 0)
    ),
}


def as_tensor(inputs: Any) -> Any:
    """PyTorch's order of dimensions over the same channels-last memory."""
    tensor = torch.from_numpy(inputs)
    return tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor


def module(forward: Callable[..., Any], **parts: Any) -> Any:
    made = type("Module", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


def transformer_block(width: int, heads: int, mlp_width: int) -> Any:
    def forward(self: Any, x: Any) -> Any:
        parts = self.qkv(x).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts.unbind())
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)

    hidden = nn.Linear(width, mlp_width), nn.GELU("tanh"), nn.Linear(mlp_width, width)
    return module(
        forward,
        qkv=nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
        out=nn.Linear(width, width),
        mlp=nn.Sequential(nn.LayerNorm(width), *hidden),
    )


def vision_transformer(preset: Json, sample: Any) -> Any:
    def forward(self: Any, images: Any) -> Any:
        x = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.body(x).mean(1))

    _, rows, columns, channels = sample.shape
    width, patch = preset["width"], preset["patch"]
    sizes = width, preset["heads"], preset["mlp_width"]
    blocks = [transformer_block(*sizes) for _ in range(preset["depth"])]
    return module(
        forward,
        patches=nn.Conv2d(channels, width, patch, patch),
        positions=nn.Parameter(0.02 * torch.randn(rows * columns // patch**2, width)),
        body=nn.Sequential(*blocks, nn.LayerNorm(width)),
        head=nn.Linear(width, CLASSES),
    )


def join_group(rendezvous: str, rank: int, ranks: int) -> None:
    """A step that is made after this is data-parallel, and has a core of its own."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.distributed.init_process_group(
        "gloo", rendezvous, timedelta(minutes=1), world_size=ranks, rank=rank
    )
    atexit.register(torch.distributed.destroy_process_group)


def make_step(workload: Workload, sample: Any, compiled: bool) -> Callable[[Any, Any], Any]:
    torch.manual_seed(42)
    model = vision_transformer(workload.preset, sample) if workload.preset else nn.Sequential()
    for layer in workload.layers:
        model.append(LAYERS[layer["type"]](layer, model(as_tensor(sample)).shape[1]))
        if "activation" in layer:
            model.append(ACTIVATIONS[layer["activation"]]())
    model.to(memory_format=torch.channels_last)
    optimizer = OPTIMIZERS[workload.optimizer["type"]](workload.optimizer, model.parameters())
    if torch.distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, static_graph=True
        )
    forward = torch.compile(model) if compiled else model

    def step(inputs: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(as_tensor(inputs)), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def perceptron(*widths: int) -> Any:
    pairs = ((nn.Linear(a, b), nn.ReLU(inplace=True)) for a, b in pairwise(widths))
    return nn.Sequential(*(module for pair in pairs for module in pair))


def make_dlrm_step(workload: Workload, table: Table, compiled: bool) -> Callable[..., Any]:
    """All columns share one sparse module, so a step has one lookup and one sparse update."""
    torch.manual_seed(42)
    torch.sparse.check_sparse_tensor_invariants.disable()
    preset = workload.preset
    width, rank = (
        table.categories * preset["embedding_width"] + preset["bottom"][-1],
        preset["cross_rank"],
    )
    embedding = nn.Embedding(table.categories * table.ids, preset["embedding_width"], sparse=True)
    nn.init.normal_(embedding.weight, std=0.05)
    bottom = perceptron(table.numbers, *preset["bottom"])
    crosses = [
        nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
        for _ in range(preset["cross_layers"])
    ]
    top = perceptron(width, *preset["top"]).append(nn.Linear(preset["top"][-1], 1))
    settings = {"lr": workload.optimizer["learning_rate"], "initial_accumulator_value": 0.1}
    optimizers = [
        torch.optim.Adagrad(embedding.parameters(), **settings),
        torch.optim.Adagrad(
            nn.ModuleList([bottom, *crosses, top]).parameters(), fused=True, **settings
        ),
    ]

    def mean_loss(numbers: Any, rows: Any, labels: Any) -> Any:
        x = first = torch.cat([bottom(numbers), rows.flatten(1)], dim=1)
        for cross in crosses:
            x = torch.addcmul(x, first, cross(x))
        return nn.functional.binary_cross_entropy_with_logits(top(x)[:, 0], labels)

    forward = torch.compile(mean_loss) if compiled else mean_loss

    def step(*batch: Any) -> Any:
        numbers, ids, labels = map(torch.from_numpy, batch)
        loss = forward(numbers, embedding(ids), labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return step
