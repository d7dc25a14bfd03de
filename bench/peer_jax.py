"""A workload's training step in JAX, Flax and optax: compiled whole, with its buffers donated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen

from workloads import CLASSES, Json, Table, Workload

VERSION = str(jax.__version__)

LAYERS: dict[str, Callable[[Json], Any]] = {
    "conv2d": lambda layer: linen.Conv(layer["filters"], (layer["kernel"],) * 2),
    "dense": lambda layer: linen.Dense(layer["units"]),
    "flatten": lambda layer: lambda x: x.reshape(x.shape[0], -1),
    "max_pool": lambda layer: (
        lambda x: linen.max_pool(x, (layer["size"],) * 2, strides=(layer["size"],) * 2)
    ),
}

ACTIVATIONS = {"relu": linen.relu}

OPTIMIZERS: dict[str, Callable[[Json], Any]] = {
    "adamw": lambda spec: optax.adamw(spec["learning_rate"]),
    "sgd": lambda spec: optax.sgd(spec["learning_rate"], spec.get("momentum")),
}


def carrying(state: Any, advance: Callable[..., Any]) -> Callable[..., Any]:
    compiled = jax.jit(advance, donate_argnums=0)

    def step(*batch: Any) -> Any:
        nonlocal state
        state, loss = compiled(state, *batch)
        return loss

    return step


def vision_transformer(preset: Json) -> Any:
    width, patch = preset["width"], (preset["patch"],) * 2

    def logits(module: Any, images: Any) -> Any:
        x = linen.Conv(width, patch, patch, "VALID")(images).reshape(len(images), -1, width)
        x += module.param("positions", linen.initializers.normal(0.02), x.shape[1:])
        for _ in range(preset["depth"]):
            x += linen.MultiHeadDotProductAttention(preset["heads"])(linen.LayerNorm()(x))
            hidden = linen.Dense(preset["mlp_width"])(linen.LayerNorm()(x))
            x += linen.Dense(width)(linen.gelu(hidden))
        return linen.Dense(CLASSES)(linen.LayerNorm()(x).mean(1))

    return type("Vit", (linen.Module,), {"__call__": linen.compact(logits)})()


def make_step(workload: Workload, sample: Any) -> Callable[[Any, Any], Any]:
    parts = []
    for layer in workload.layers:
        parts.append(LAYERS[layer["type"]](layer))
        if "activation" in layer:
            parts.append(ACTIVATIONS[layer["activation"]])
    model = vision_transformer(workload.preset) if workload.preset else linen.Sequential(parts)
    optimizer = OPTIMIZERS[workload.optimizer["type"]](workload.optimizer)

    def mean_loss(weights: Any, inputs: Any, labels: Any) -> Any:
        logits = model.apply(weights, inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def advance(state: Any, inputs: Any, labels: Any) -> Any:
        weights, slots = state
        loss, gradients = jax.value_and_grad(mean_loss)(weights, inputs, labels)
        changes, slots = optimizer.update(gradients, slots, weights)
        return (optax.apply_updates(weights, changes), slots), loss

    initial = model.init(jax.random.key(42), sample)
    return carrying((initial, optimizer.init(initial)), advance)


def make_dlrm_step(workload: Workload, table: Table) -> Callable[..., Any]:
    """optax has no sparse update, so the rows get Adagrad by two scatters.

    An id that a batch repeats adds its gradients' squares and not the square of their sum, which
    spares a sort.
    """
    preset, rate = workload.preset, workload.optimizer["learning_rate"]

    def perceptron(x: Any, widths: list[int]) -> Any:
        for width in widths:
            x = linen.relu(linen.Dense(width)(x))
        return x

    def logits(_: Any, numbers: Any, rows: Any) -> Any:
        x = first = jnp.hstack([perceptron(numbers, preset["bottom"]), rows.reshape(len(rows), -1)])
        for _ in range(preset["cross_layers"]):
            x += first * linen.Dense(x.shape[1])(linen.Dense(preset["cross_rank"], False)(x))
        return linen.Dense(1)(perceptron(x, preset["top"]))[:, 0]

    model = type("Dlrm", (linen.Module,), {"__call__": linen.compact(logits)})()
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
    return carrying((initial, optimizer.init(initial), rows, jnp.full_like(rows, 0.1)), advance)
