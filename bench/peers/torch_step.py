"""A workload's training step in PyTorch: channels last, with ReLU in place and fused optimizers."""

import atexit
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from datetime import timedelta
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from bench.workloads.definitions import BYTES, CLASSES, PADDING, WORD_PIECES, Json, Table, Workload

VERSION = str(torch.__version__)

# As in traind and XLA. It comes before any thread starts, so that they all inherit it.
torch.set_flush_denormal(True)


def module(forward: Callable[..., Any], **parts: Any) -> Any:
    made = type("Module", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


def convolution(layer: Json, width: int) -> Any:
    sizes = width, layer["filters"], layer["kernel"], layer.get("stride", 1)
    return nn.Conv2d(*sizes, padding=layer["kernel"] // 2, bias=layer.get("use_bias", True))


def max_pool(layer: Json, _: int) -> Any:
    padding = layer["size"] // 2 if layer.get("padding") == "same" else 0
    return nn.MaxPool2d(layer["size"], layer.get("stride"), padding)


# Each makes a module from a layer and the number of channels or features that it receives.
LAYERS: dict[str, Callable[[Json, int], Any]] = {
    "add": lambda layer, width: module(lambda _, a, b: a.add_(b)),  # nothing else may read `a`
    "batch_norm": lambda layer, width: nn.BatchNorm2d(width),
    "conv2d": convolution,
    "dense": lambda layer, width: nn.Linear(width, layer["units"]),
    # In the order of memory, which spares a copy.
    "flatten": lambda layer, width: module(lambda _, x: x.permute(0, 2, 3, 1).flatten(1)),
    "global_avg_pool": lambda layer, width: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    "max_pool": max_pool,
}

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {"relu": torch.relu_}


def adamw(spec: Json, parameters: list[Any]) -> Any:
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": spec["weight_decay"]},
        {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, spec["learning_rate"], fused=True)


OPTIMIZERS: dict[str, Callable[[Json, list[Any]], Any]] = {
    "adamw": adamw,
    "sgd": lambda spec, parameters: torch.optim.SGD(
        parameters, spec["learning_rate"], momentum=spec.get("momentum", 0), fused=True
    ),
}


def as_tensor(inputs: Any) -> Any:
    """PyTorch's order of dimensions over the same channels-last memory."""
    tensor = torch.from_numpy(inputs)
    return tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor


def initialise(model: Any) -> int:
    """Gives the weights traind's distribution, and returns the number of parameters."""
    for part in model.modules():
        if isinstance(part, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(part.weight, nonlinearity="linear")
            if part.bias is not None:
                nn.init.zeros_(part.bias)
    return sum(x.numel() for x in model.state_dict().values() if x.is_floating_point())


def layered(workload: Workload) -> Any:
    plan: list[tuple[Any, list[int], Any]] = []

    def forward(_: Any, inputs: Any) -> Any:
        values = [inputs]
        for part, sources, activation in plan:
            x = part(*[values[at] for at in sources])
            values.append(activation(x) if activation else x)
        return values[-1]

    samples = [as_tensor(torch.zeros(2, *workload.shape).numpy())]
    for layer, sources in zip(workload.layers, workload.wiring(), strict=True):
        part = LAYERS[layer["type"]](layer, samples[sources[0]].shape[1])
        samples.append(part(*[samples[at] for at in sources]).detach())
        plan.append((part, sources, "activation" in layer and ACTIVATIONS[layer["activation"]]))
    return module(forward, parts=nn.ModuleList(part for part, _, _ in plan))


def transformer_block(width: int, heads: int, mlp_width: int, causal: bool) -> Any:
    def forward(self: Any, x: Any, mask: Any) -> Any:
        parts = self.qkv(x).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts.unbind(), mask, is_causal=causal)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)

    hidden = nn.Linear(width, mlp_width), nn.GELU("tanh"), nn.Linear(mlp_width, width)
    return module(
        forward,
        qkv=nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
        out=nn.Linear(width, width),
        mlp=nn.Sequential(nn.LayerNorm(width), *hidden),
    )


def transformer(preset: Json, causal: bool) -> Any:
    def forward(self: Any, x: Any, mask: Any = None) -> Any:
        for block in self.blocks:
            x = block(x, mask)
        return self.norm(x)

    sizes = preset["width"], preset["heads"], preset["mlp_width"]
    blocks = nn.ModuleList(transformer_block(*sizes, causal) for _ in range(preset["depth"]))
    return module(forward, blocks=blocks, norm=nn.LayerNorm(preset["width"]))


def vit(workload: Workload) -> Any:
    def forward(self: Any, images: Any) -> Any:
        x = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.body(x).mean(1))

    rows, columns, channels = workload.shape
    width, patch = workload.preset["width"], workload.preset["patch"]
    return module(
        forward,
        patches=nn.Conv2d(channels, width, patch, patch),
        positions=nn.Parameter(0.02 * torch.randn(rows * columns // patch**2, width)),
        body=transformer(workload.preset, causal=False),
        head=nn.Linear(width, CLASSES),
    )


def gpt(workload: Workload) -> Any:
    def forward(self: Any, ids: Any) -> Any:
        x = self.body(nn.functional.embedding(ids, self.tokens) + self.positions)
        return nn.functional.linear(x.flatten(0, 1), self.tokens)

    width = workload.preset["width"]
    return module(
        forward,
        tokens=nn.Parameter(torch.randn(BYTES, width) / width**0.5),
        positions=nn.Parameter(torch.randn(*workload.shape, width) / width**0.5),
        body=transformer(workload.preset, causal=True),
    )


def encoder(workload: Workload) -> Any:
    """It pays for a mask only if the data has padding."""

    def embed(self: Any, ids: Any) -> Any:
        return nn.functional.embedding(ids, self.tokens) + self.positions[: ids.shape[1]]

    def forward(self: Any, ids: Any) -> Any:
        return self.head(self.body(embed(self, ids)).mean(1))

    def forward_masked(self: Any, ids: Any) -> Any:
        real = ids != PADDING
        x = self.body(embed(self, ids.clamp(min=0)), real[:, None, None])
        return self.head((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))

    assert workload.encoder
    width = workload.encoder.width
    return module(
        forward_masked if workload.ragged else forward,
        tokens=nn.Parameter(torch.randn(WORD_PIECES, width) / width**0.5),
        positions=nn.Parameter(0.02 * torch.randn(*workload.shape, width)),
        body=transformer(asdict(workload.encoder), causal=False),
        head=nn.Linear(width, CLASSES),
    )


MODELS: dict[str | None, Callable[[Workload], Any]] = {
    None: layered,
    "vit": vit,
    "gpt": gpt,
    "encoder": encoder,
}


def join_group(rendezvous: str, rank: int, ranks: int) -> None:
    """A step that is made after this is data-parallel, and has a core of its own."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.distributed.init_process_group(
        "gloo", rendezvous, timedelta(minutes=1), world_size=ranks, rank=rank
    )
    atexit.register(torch.distributed.destroy_process_group)


def compile_vectorised(function: Callable[..., Any]) -> Any:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not (vectors := pick_vec_isa()):
        raise SystemExit("torch.compile cannot build vector code here, so it would be no fair peer")
    torch.compiler.config.cache_key_tag = str(vectors)  # so that no other width's code is reused
    return torch.compile(function)


def make_step(workload: Workload, compiled: bool) -> tuple[Callable[..., Any], int]:
    """The step, and the number of parameters."""
    torch.manual_seed(42)
    if workload.table:
        return make_dlrm_step(workload, workload.table, compiled)
    model = MODELS[workload.family](workload)
    size = initialise(model)
    model.to(memory_format=torch.channels_last)
    parameters = list(model.parameters())
    optimizer = OPTIMIZERS[workload.optimizer["type"]](workload.optimizer, parameters)
    clip_norm = workload.optimizer.get("clip_norm")
    mixed = workload.precision == "mixed_bfloat16"
    if torch.distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, static_graph=True
        )

    def mean_loss(inputs: Any, labels: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16) if mixed else nullcontext():
            return nn.functional.cross_entropy(model(inputs), labels.flatten())

    forward = compile_vectorised(mean_loss) if compiled else mean_loss

    def step(inputs: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        tensor = as_tensor(inputs)
        if compiled and workload.ragged:
            torch._dynamo.mark_dynamic(tensor, 1)  # one compilation then serves every length
        loss = forward(tensor, torch.from_numpy(labels))
        loss.backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(parameters, clip_norm, foreach=True)
        optimizer.step()
        return loss.detach()

    return step, size


def mlp(*widths: int) -> Any:
    pairs = ((nn.Linear(a, b), nn.ReLU(inplace=True)) for a, b in pairwise(widths))
    return nn.Sequential(*(module for pair in pairs for module in pair))


def make_dlrm_step(
    workload: Workload, table: Table, compiled: bool
) -> tuple[Callable[..., Any], int]:
    """All columns share one sparse module, so a step has one lookup and one sparse update."""
    torch.sparse.check_sparse_tensor_invariants.disable()
    preset = workload.preset
    width, rank = (
        table.categories * preset["embedding_width"] + preset["bottom"][-1],
        preset["cross_rank"],
    )
    embedding = nn.Embedding(table.categories * table.ids, preset["embedding_width"], sparse=True)
    nn.init.normal_(embedding.weight, std=0.05)
    bottom = mlp(table.numbers, *preset["bottom"])
    crosses = [
        nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
        for _ in range(preset["cross_layers"])
    ]
    top = mlp(width, *preset["top"]).append(nn.Linear(preset["top"][-1], 1))
    dense = nn.ModuleList([bottom, *crosses, top])
    size = initialise(embedding) + initialise(dense)
    settings = {"lr": workload.optimizer["learning_rate"], "initial_accumulator_value": 0.1}
    optimizers = [
        torch.optim.Adagrad(embedding.parameters(), **settings),
        torch.optim.Adagrad(dense.parameters(), fused=True, **settings),
    ]

    def mean_loss(numbers: Any, rows: Any, labels: Any) -> Any:
        x = first = torch.cat([bottom(numbers), rows.flatten(1)], dim=1)
        for cross in crosses:
            x = torch.addcmul(x, first, cross(x))
        return nn.functional.binary_cross_entropy_with_logits(top(x)[:, 0], labels)

    forward = compile_vectorised(mean_loss) if compiled else mean_loss

    def step(*batch: Any) -> Any:
        numbers, ids, labels = map(torch.from_numpy, batch)
        loss = forward(numbers, embedding(ids), labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return step, size
