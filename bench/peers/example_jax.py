"""The job of a spec such as examples/mnist.json, as a script that a user of JAX would write.

usage: python -m bench.peers.example_jax SPEC DATA_FOLDER MODEL_FOLDER {tuned|default}

The last argument sets the allocator. It prints the last accuracy and its peak memory as JSON.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import serialization

from bench.peers.allocator import keep_freed_memory
from bench.peers.jax_step import make_model, make_optimizer
from bench.workloads.data import read_idx
from bench.workloads.definitions import Json, Workload, peak_bytes

KEEP_LAST = 5


def run(spec: Json, data: Path, folder: Path) -> float:
    size, trainer = spec["data"]["batch_size"], spec["trainer"]
    images, labels, eval_images, eval_labels = (
        read_idx(data / spec["data"][split][key])
        for split in ("train", "eval")
        for key in ("inputs", "labels")
    )
    workload = Workload(size, {}, spec["model"]["layers"], spec["optimizer"], 0)
    model, optimizer = make_model(workload), make_optimizer(workload.optimizer)

    def score(weights: Any, inputs: Any, truth: Any) -> Any:
        logits = model.apply(weights, inputs[..., np.newaxis] / 255)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, truth).mean()
        return loss, (logits.argmax(1) == truth).mean()

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(weights: Any, slots: Any, inputs: Any, truth: Any) -> Any:
        scores, gradients = jax.value_and_grad(score, has_aux=True)(weights, inputs, truth)
        changes, slots = optimizer.update(gradients, slots, weights)
        return optax.apply_updates(weights, changes), slots, scores

    evaluate = jax.jit(score)
    eval_batches = [slice(at * size, (at + 1) * size) for at in range(trainer["eval_batches"])]
    weights = jax.jit(model.init)(jax.random.key(spec["seed"]), np.zeros((1, *workload.shape)))
    slots, random = optimizer.init(weights), np.random.default_rng(spec["seed"])
    epoch_steps, pending, best = len(images) // size, [], np.inf
    for step in range(1, trainer["train_steps"] + 1):
        if (at := (step - 1) % epoch_steps) == 0:
            order = random.permutation(len(images))
        rows = order[at * size : (at + 1) * size]
        weights, slots, scores = update(weights, slots, images[rows], labels[rows])
        pending.append(scores)
        if step % trainer["steps_per_loop"] == 0:
            print(step, "train", *np.mean(jax.device_get(pending), axis=0))
            pending.clear()
        if step % trainer["eval_every_steps"] == 0:
            scored = [evaluate(weights, eval_images[at], eval_labels[at]) for at in eval_batches]
            loss, accuracy = np.mean(jax.device_get(scored), axis=0)
            print(step, "val", loss, accuracy)
            (folder / f"{step:09}.save").write_bytes(serialization.to_bytes((weights, slots)))
            for old in sorted(folder.glob("*.save"))[:-KEEP_LAST]:
                old.unlink()
            if loss < best:
                best = loss
                (folder / "best").write_bytes(serialization.to_bytes(weights))
    return float(accuracy)


if __name__ == "__main__":
    if sys.argv[4] == "tuned":
        keep_freed_memory()
    last = run(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]), Path(sys.argv[3]))
    print(json.dumps({"accuracy": last, "peak_bytes": peak_bytes(os.getpid())}))
