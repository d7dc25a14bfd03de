"""A job whose best checkpoint is not its last, and whose scores can be worked out by hand."""

import numpy as np

from support.files import save_npy


def overshooting(daemon, name, **trainer):
    """A bias that equals the step. Its two sets have the labels 3.25 and 10, and it stops early."""
    zeros = np.zeros((4, 1), np.float32)
    sets = {"near": 3.25, "far": 10.0}
    return {
        "name": name,
        "model_dir": name,
        "data": {
            "batch_size": 4,
            "train": save_npy(daemon, "beyond", zeros, np.full(4, 1000.0)),
            "evals": {key: save_npy(daemon, key, zeros, np.full(4, sets[key])) for key in sets},
        },
        "model": {"layers": [{"type": "dense", "name": "out", "units": 1}]},
        "optimizer": {"type": "sgd", "learning_rate": 1},
        "loss": "mae",
        "metrics": ["rmse"],
        "trainer": {
            "train_steps": 20,
            "checkpoint_every_steps": 2,
            "early_stopping": {"patience": 3},
            **trainer,
        },
    }
