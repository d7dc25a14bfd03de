"""Writes data files for the daemon, and reads what it stored with the formats' own packages."""

import gzip
import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from support.harness import REPOSITORY

DATASETS = Path("/usr/share/datasets")  # where Debian installs Fashion-MNIST


def real_data(name):
    """The folder that holds the data set `name`; skips the test without it."""
    root = Path(os.environ.get("TRAIND_TEST_DATA", "")).resolve()
    if not (root / name).is_dir():
        pytest.skip(f"TRAIND_TEST_DATA does not name a folder with {name}/")
    return root


def example(name):
    return json.loads((REPOSITORY / "examples" / f"{name}.json").read_text())


def idx_bytes(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def save_idx(daemon, name, inputs, labels, compress=False):
    source = {"inputs": f"{name}-inputs.idx", "labels": f"{name}-labels.idx"}
    for path, array in zip(source.values(), (inputs, labels), strict=True):
        data = idx_bytes(array)
        (daemon.data_root / path).write_bytes(gzip.compress(data) if compress else data)
    return source


def save_npy(daemon, name, inputs, labels):
    source = {"inputs": f"{name}-inputs.npy", "labels": f"{name}-labels.npy"}
    np.save(daemon.data_root / source["inputs"], inputs)
    np.save(daemon.data_root / source["labels"], labels)
    return source


def weights(path):
    tensors = load_file(path)
    prefix = "params/"
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def final_weights(daemon, job):
    return weights(daemon.model_dir(job) / "exports" / "model.safetensors")


def bits(tensors):
    assert tensors
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def scalars(folder):
    """{tag: {step: value}}, as TensorBoard reads it."""
    # The environment of scripts/check-pretrained imports this file, and has no TensorBoard.
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload()
    tags = events.Tags()["scalars"]
    return {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in tags}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def step_file(step, prefix=""):
    return f"{prefix}step-{step:09}.safetensors"


def history(daemon, job):
    """The job's metric rows, without what differs between two runs of it."""
    rows = daemon.metrics(job)
    for row in rows:
        row["values"].pop("steps_per_second", None)
    return [(row["step"], row["split"], row["values"]) for row in rows]
