"""A workload's training step in JAX, Flax and optax: compiled whole, with its buffers donated."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from flax import linen

from workloads import Json, Workload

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


def make_step(workload: Workload, sample: Any) -> Callable[[Any, Any], Any]:
    parts = []
    for layer in workload.layers:
        parts.append(LAYERS[layer["type"]](layer))
        if "activation" in layer:
            parts.append(ACTIVATIONS[layer["activation"]])
    model = linen.Sequential(parts)
    optimizer = OPTIMIZERS[workload.optimizer["type"]](workload.optimizer)

    def mean_loss(weights: Any, inputs: Any, labels: Any) -> Any:
        logits = model.apply(weights, inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def advance(state: Any, inputs: Any, labels: Any) -> Any:
        weights, slots = state
        loss, gradients = jax.value_and_grad(mean_loss)(weights, inputs, labels)
        changes, slots = optimizer.update(gradients, slots, weights)
        return (optax.apply_updates(weights, changes), slots), loss

    compiled = jax.jit(advance, donate_argnums=0)
    initial = model.init(jax.random.key(42), sample)
    state = (initial, optimizer.init(initial))

    def step(inputs: Any, labels: Any) -> Any:
        nonlocal state
        state, loss = compiled(state, inputs, labels)
        return loss

    return step
