"""A workload's training step in JAX, Flax and optax: compiled whole, with its buffers donated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen

from bench.workloads.definitions import BYTES, CLASSES, Json, Table, Workload

VERSION = str(jax.__version__)

LAYERS: dict[str, Callable[[Json], Any]] = {
    "add": lambda layer: jnp.add,
    "batch_norm": lambda layer: linen.BatchNorm(use_running_average=False),
    "conv2d": lambda layer: linen.Conv(
        layer["filters"],
        (layer["kernel"],) * 2,
        layer.get("stride", 1),
        use_bias=layer.get("use_bias", True),
    ),
    "dense": lambda layer: linen.Dense(layer["units"]),
    "flatten": lambda layer: lambda x: x.reshape(x.shape[0], -1),
    "global_avg_pool": lambda layer: lambda x: x.mean((1, 2)),
    "max_pool": lambda layer: (
        lambda x: linen.max_pool(x, (layer["size"],) * 2, strides=(layer["size"],) * 2)
    ),
}

ACTIVATIONS = {"relu": linen.relu}

OPTIMIZERS: dict[str, Callable[[Json], Any]] = {
    "adamw": lambda spec: optax.adamw(
        spec["learning_rate"],
        weight_decay=spec["weight_decay"],
        mask=partial(jax.tree.map, lambda weight: weight.ndim > 1),
    ),
    "sgd": lambda spec: optax.sgd(spec["learning_rate"], spec.get("momentum")),
}


def module(forward: Callable[..., Any]) -> Any:
    return type("Model", (linen.Module,), {"__call__": linen.compact(forward)})()


def size_of(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def carrying(state: Any, advance: Callable[..., Any]) -> Callable[..., Any]:
    compiled = jax.jit(advance, donate_argnums=0)

    def step(*batch: Any) -> Any:
        nonlocal state
        state, loss = compiled(state, *batch)
        return loss

    return step


def layered(workload: Workload, _: Any, inputs: Any) -> Any:
    values = [inputs]
    for layer, sources in zip(workload.layers, workload.wiring(), strict=True):
        x = LAYERS[layer["type"]](layer)(*[values[at] for at in sources])
        values.append(ACTIVATIONS[layer["activation"]](x) if "activation" in layer else x)
    return values[-1]


def transformer(preset: Json, x: Any, mask: Any = None) -> Any:
    for _ in range(preset["depth"]):
        x += linen.MultiHeadDotProductAttention(preset["heads"])(linen.LayerNorm()(x), mask=mask)
        hidden = linen.Dense(preset["mlp_width"])(linen.LayerNorm()(x))
        x += linen.Dense(preset["width"])(linen.gelu(hidden))
    return linen.LayerNorm()(x)


def vit(workload: Workload, owner: Any, images: Any) -> Any:
    width, patch = workload.preset["width"], (workload.preset["patch"],) * 2
    x = linen.Conv(width, patch, patch, "VALID")(images).reshape(len(images), -1, width)
    x += owner.param("positions", linen.initializers.normal(0.02), x.shape[1:])
    return linen.Dense(CLASSES)(transformer(workload.preset, x).mean(1))


def gpt(workload: Workload, owner: Any, ids: Any) -> Any:
    width = workload.preset["width"]
    tokens = linen.Embed(BYTES, width)
    x = tokens(ids)
    x += owner.param("positions", linen.initializers.normal(width**-0.5), x.shape[1:])
    return tokens.attend(transformer(workload.preset, x, jnp.tri(ids.shape[1], dtype=bool)))


MODELS: dict[str | None, Callable[..., Any]] = {None: layered, "vit": vit, "gpt": gpt}


def make_model(workload: Workload) -> Any:
    logits = MODELS[workload.family]
    return module(lambda owner, inputs: logits(workload, owner, inputs))


def make_optimizer(spec: Json) -> Any:
    rule = OPTIMIZERS[spec["type"]](spec)
    if "clip_norm" in spec:
        return optax.chain(optax.clip_by_global_norm(spec["clip_norm"]), rule)
    return rule


def make_step(workload: Workload, sample: Any) -> tuple[Callable[..., Any], int]:
    """The step, and the number of parameters."""
    if workload.table:
        return make_dlrm_step(workload, workload.table)
    model, optimizer = make_model(workload), make_optimizer(workload.optimizer)

    def mean_loss(weights: Any, statistics: Any, inputs: Any, labels: Any) -> Any:
        variables = statistics | {"params": weights}
        logits, statistics = model.apply(variables, inputs, mutable=list(statistics))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics

    def advance(state: Any, inputs: Any, labels: Any) -> Any:
        weights, statistics, slots = state
        differentiate = jax.value_and_grad(mean_loss, has_aux=True)
        (loss, statistics), gradients = differentiate(weights, statistics, inputs, labels)
        changes, slots = optimizer.update(gradients, slots, weights)
        return (optax.apply_updates(weights, changes), statistics, slots), loss

    variables = jax.jit(model.init)(jax.random.key(42), sample)
    size, weights = size_of(variables), variables.pop("params")
    return carrying((weights, variables, optimizer.init(weights)), advance), size


def make_dlrm_step(workload: Workload, table: Table) -> tuple[Callable[..., Any], int]:
    """optax has no sparse update, so the rows get Adagrad by two scatters.

    An id that a batch repeats adds its gradients' squares and not the square of their sum, which
    spares a sort.
    """
    preset, rate = workload.preset, workload.optimizer["learning_rate"]

    def mlp(x: Any, widths: list[int]) -> Any:
        for width in widths:
            x = linen.relu(linen.Dense(width)(x))
        return x

    def logits(_: Any, numbers: Any, rows: Any) -> Any:
        x = first = jnp.hstack([mlp(numbers, preset["bottom"]), rows.reshape(len(rows), -1)])
        for _ in range(preset["cross_layers"]):
            x += first * linen.Dense(x.shape[1])(linen.Dense(preset["cross_rank"], False)(x))
        return linen.Dense(1)(mlp(x, preset["top"]))[:, 0]

    model = module(logits)
    optimizer = optax.adagrad(rate)

    def mean_loss(weights: Any, rows: Any, numbers: Any, labels: Any) -> Any:
        return optax.sigmoid_binary_cross_entropy(
            model.apply(weights, numbers, rows), labels
        ).mean()

    def advance(state: Any, numbers: Any, ids: Any, labels: Any) -> Any:
        weights, slots, rows, sums = state
        differentiate = jax.value_and_grad(mean_loss, argnums=(0, 1))
        loss, (gradients, by_row) = differentiate(weights, rows[ids], numbers, labels)
        changes, slots = optimizer.update(gradients, slots, weights)
        sums = sums.at[ids].add(by_row**2)
        rows = rows.at[ids].add(-rate * by_row * jax.lax.rsqrt(sums[ids] + 1e-7))
        return (optax.apply_updates(weights, changes), slots, rows, sums), loss

    key, width = jax.random.key(42), preset["embedding_width"]
    initial = model.init(
        key, jnp.zeros((1, table.numbers)), jnp.zeros((1, table.categories, width))
    )
    rows = 0.05 * jax.random.normal(key, (table.categories * table.ids, width))
    state = initial, optimizer.init(initial), rows, jnp.full_like(rows, 0.1)
    return carrying(state, advance), size_of((initial, rows))
