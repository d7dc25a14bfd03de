"""The nominal arithmetic of a training step, from the model's description.

It is twice the multiply-adds of matrix products, convolutions and attention. The backward pass of
a product costs two more, or one where the product reads the data, which needs no gradient.
Padding counts for nothing.
"""

import math
from dataclasses import asdict
from itertools import pairwise

from bench.workloads.definitions import BYTES, CLASSES, Json, Table, Workload
from bench.workloads.sequences import draw_lengths


def passes(multiply_adds: int, reads_data: bool = False) -> int:
    return multiply_adds * (2 if reads_data else 3)


def layered(workload: Workload) -> int:
    shapes, total = [workload.shape], 0
    trained = [False]  # whether a value depends on any weight
    for layer, sources in zip(workload.layers, workload.wiring(), strict=True):
        shape = shapes[sources[0]]
        *sides, width = shape
        terms = 0  # in each output
        match layer["type"]:
            case "conv2d":
                stride = layer.get("stride", 1)
                shape = *(math.ceil(side / stride) for side in sides), layer["filters"]
                terms = layer["kernel"] ** 2 * width
            case "dense":
                shape, terms = (*sides, layer["units"]), width
            case "max_pool" if layer.get("padding") == "same":
                shape = *(math.ceil(side / layer["stride"]) for side in sides), width
            case "max_pool":
                shape = *(side // layer["size"] for side in sides), width
            case "flatten":
                shape = (math.prod(shape),)
            case "global_avg_pool":
                shape = (width,)
            case "add" | "batch_norm":
                pass
            case unknown:
                raise ValueError(f"no count for a layer of type {unknown}")
        follows_weights = any(trained[at] for at in sources)
        total += passes(terms * math.prod(shape), reads_data=not follows_weights)
        shapes.append(shape)
        trained.append(follows_weights or terms > 0 or layer["type"] == "batch_norm")
    return total


def transformer(preset: Json, length: int, causal: bool) -> int:
    width = preset["width"]
    dense = length * width * (4 * width + 2 * preset["mlp_width"])
    attention = 2 * length * length * width // (2 if causal else 1)
    return passes(preset["depth"] * (dense + attention))


def vit(workload: Workload) -> int:
    preset, (rows, columns, _) = workload.preset, workload.shape
    return (
        passes(math.prod(workload.shape) * preset["width"], reads_data=True)
        + transformer(preset, rows * columns // preset["patch"] ** 2, causal=False)
        + passes(preset["width"] * CLASSES)
    )


def gpt(workload: Workload) -> int:
    preset, (length,) = workload.preset, workload.shape
    return transformer(preset, length, causal=True) + passes(length * preset["width"] * BYTES)


def encoder(workload: Workload) -> int:
    """The mean over the data's sequences."""
    assert workload.encoder
    sizes, lengths = asdict(workload.encoder), draw_lengths(workload).tolist()
    blocks = sum(transformer(sizes, length, causal=False) for length in lengths) // len(lengths)
    return blocks + passes(workload.encoder.width * CLASSES)


def dlrm(preset: Json, table: Table) -> int:
    width = table.categories * preset["embedding_width"] + preset["bottom"][-1]
    stacks = [*pairwise(preset["bottom"]), *pairwise([width, *preset["top"], 1])]
    crosses = preset["cross_layers"] * 2 * width * preset["cross_rank"]
    first = passes(table.numbers * preset["bottom"][0], reads_data=True)
    return first + passes(sum(a * b for a, b in stacks) + crosses)


MODELS = {None: layered, "vit": vit, "gpt": gpt, "encoder": encoder}


def step_flops(workload: Workload) -> int:
    if workload.table:
        multiply_adds = dlrm(workload.preset, workload.table)
    else:
        multiply_adds = MODELS[workload.family](workload)
    return 2 * workload.batch_size * multiply_adds
