"""Jobs whose examples weigh unequally in an update, for tests that cut a batch up."""

import numpy as np

from support.files import save_npy


def weighted_clicks(daemon, *, sparse, batch_size):
    """A spec without a trainer. Adagrad and decay both show a row that is updated twice."""
    rng = np.random.default_rng(0)
    rows = [f"u{rng.integers(9)},i{rng.integers(40)},{i % 5 + 1},{i % 3}" for i in range(300)]
    train = {"path": daemon.upload("clicks.csv", "\n".join(["user,item,weight,y", *rows]))}
    embedding = {"type": "embedding", "inputs": "categories", "width": 6, "unknown_rate": 0.3}
    return {
        "data": {
            "batch_size": batch_size,
            "train": train,
            "target": "y",
            "weight_column": "weight",
        },
        "model": {"layers": [embedding | {"sparse": sparse}, {"type": "dense", "units": 3}]},
        "loss": "softmax_cross_entropy",
        "optimizer": {"type": "adagrad", "learning_rate": 0.2, "weight_decay": 0.05},
    }


def masked_tokens(daemon):
    """A source whose rows differ in how many of their labels count, and a model for it."""
    rng = np.random.default_rng(1)
    ids = rng.integers(11, size=(40, 6), dtype=np.int32)
    labels = np.where(rng.random(ids.shape) < rng.random((40, 1)), (ids + 1) % 11, -1)
    layers = [
        {"type": "embedding", "name": "table", "vocabulary": 11, "width": 8},
        {"type": "unembedding", "tied": "table"},
    ]
    return save_npy(daemon, "tokens", ids, labels), {"layers": layers}
