"""The GPUs that tests run on, and comparing a job there with the same job on the CPU."""

import numpy as np
from safetensors.numpy import load_file

from support.harness import BIN_DIR, DEADLINE_SECONDS, patched

CUDA = {"device": "cuda"}
BFLOAT16 = {"trainer": {"precision": "mixed_bfloat16"}}


def simulated(**variables):
    """The environment in which a program finds tests/simulated_gpu as its CUDA module."""
    return {"LD_LIBRARY_PATH": str(BIN_DIR / "simulated-gpu"), **variables}


def last_save(daemon, job):
    """All of the engine's state, without the loop's tally."""
    *_, path = sorted((daemon.model_dir(job) / "checkpoints").glob("step-*.safetensors"))
    return {name: value for name, value in load_file(path).items() if not name.startswith("loop/")}


def scores(daemon, job):
    return {
        (row["step"], row["split"], name): value
        for row in daemon.metrics(job)
        for name, value in row["values"].items()
        if name != "steps_per_second" and value is not None
    }


class Pair:
    """Two daemons on the same data: one with a GPU, and one with the CPU's plain kernels."""

    def __init__(self, gpu, cpu):
        self.gpu, self.cpu = gpu, cpu

    def run(self, daemon, spec):
        job = daemon.run(spec, timeout=max(150, DEADLINE_SECONDS))
        return last_save(daemon, job), scores(daemon, job)

    def assert_alike(self, spec, tolerance=1e-4):
        """Every tensor of the state and every metric. Returns the CPU's state."""
        ours, our_scores = self.run(self.gpu, spec | CUDA)
        theirs, their_scores = self.run(self.cpu, spec)
        assert ours.keys() == theirs.keys()
        assert our_scores.keys() == their_scores.keys()
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], tolerance, tolerance, err_msg=name)
        for key, score in their_scores.items():
            np.testing.assert_allclose(our_scores[key], score, tolerance, tolerance, err_msg=key)
        return theirs

    def gradient_errors(self, spec, precision=None):
        """After one step, the velocity of SGD is the gradient. Gives each one's relative error."""
        optimizer = {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9}
        spec = patched(spec, {"optimizer": optimizer, "trainer": {"train_steps": 1}})
        ours, our_scores = self.run(self.gpu, patched(spec | CUDA, precision or {}))
        theirs, their_scores = self.run(self.cpu, spec)
        norms = {name: np.linalg.norm(x) for name, x in theirs.items() if "/velocity/" in name}
        # Some gradients are zero but for rounding, as that of a bias before a batch norm.
        floor = 0.01 * max(norms.values())
        assert floor > 0
        errors = {
            name: np.linalg.norm(ours[name] - theirs[name]) / max(norm, floor)
            for name, norm in norms.items()
        }
        losses = [key for key in their_scores if key[2] == "loss"]
        return errors | {key: abs(our_scores[key] / their_scores[key] - 1) for key in losses}
