"""Jobs that watch another trainer's folder, and a linear model whose scores NumPy can tell."""

import numpy as np
from safetensors.numpy import save

from support.files import save_npy
from support.harness import patched
from support.pretrained import log_softmax

INPUTS = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
TRUTH = np.random.default_rng(1).normal(size=(3, 5)).astype(np.float32)
LABELS = (INPUTS @ TRUTH.T).argmax(-1)


def watched(daemon, name="run"):
    folder = daemon.data_root / name
    folder.mkdir(exist_ok=True)
    return folder


def watch_spec(data, name="run", **patch):
    checkpoints = {"path": name, "done_file": "DONE"}
    return patched({"mode": "continuous_eval", "checkpoints": checkpoints, "data": data}, patch)


def linear_spec(daemon, name="run", **patch):
    data = {"eval": save_npy(daemon, f"{name}-holdout", INPUTS, LABELS)}
    model = {"layers": [{"name": "fc", "type": "dense", "units": 3}]}
    return patched(watch_spec(data, name, model=model), patch)


def linear_file(quality):
    """The bytes of a state_dict. The higher its quality, the lower its loss."""
    return save({"fc.weight": np.float32(quality) * TRUTH, "fc.bias": np.zeros(3, np.float32)})


def linear_logits(quality):
    return quality * INPUTS @ TRUTH.T


def linear_loss(quality):
    return loss_of(linear_logits(quality), LABELS)


def loss_of(logits, labels):
    return -log_softmax(logits)[np.arange(len(labels)), labels].mean()


def finish(daemon, job, folder):
    (folder / "DONE").touch()
    return daemon.wait(job)


def losses(daemon, job):
    """{step: loss}, after checking that no step has two rows."""
    rows = daemon.metrics(job, split="val")
    found = {row["step"]: row["values"]["loss"] for row in rows}
    assert len(found) == len(rows)
    return found


def scored_steps(daemon, job):
    return [event["step"] for event in daemon.events(job, "eval")]


def skips(daemon, job):
    return [(event["step"], event["reason"]) for event in daemon.events(job, "checkpoint_skipped")]
