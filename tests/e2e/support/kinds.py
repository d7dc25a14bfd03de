"""A small made-up data set of each kind, with a spec that trains on it for a few steps."""

import numpy as np

from support.files import save_idx, save_npy
from support.images import encode, noise, write_tree
from support.tables import customers, save_csv, without

HEAD = {"type": "dense", "units": 3}
TRANSFORMER = {"width": 8, "depth": 1, "heads": 2}
PIXELS = np.random.default_rng(0).integers(256, size=(40, 4, 4))
CLASSES = np.arange(40) % 3

CNN = [
    {"name": "stem", "type": "conv2d", "filters": 2, "kernel": 2},
    {"name": "norm", "type": "batch_norm"},
    {"type": "add", "inputs": ["stem", "norm"]},
    {"type": "max_pool", "size": 2},
    {"type": "avg_pool", "size": 2},
    {"type": "dropout", "rate": 0.1},
    {"type": "flatten"},
    HEAD,
]
ENCODER = [
    {"type": "embedding", "width": 4, "vocabulary": 8},
    {"type": "position_embedding"},
    {"type": "attention", "heads": 2},
    {"type": "repeat", "count": 2, "layers": [{"type": "transformer_block", "heads": 2}]},
    {"type": "layer_norm"},
    {"type": "sequence_mean"},
    HEAD,
]


def arrays(source, layers=({"type": "flatten"}, HEAD)):
    return {"data": {"train": source, "eval": {"fraction": 0.25}}, "model": {"layers": [*layers]}}


def synthetic(_):
    return arrays({"format": "synthetic", "examples": 40, "shape": [4, 4], "classes": 3}, CNN)


def idx(daemon):
    return arrays({"format": "idx"} | save_idx(daemon, "pixels", PIXELS, CLASSES))


def npy(daemon):
    ids = PIXELS[:, 0] % 8
    return arrays({"format": "npy"} | save_npy(daemon, "ids", ids, CLASSES), ENCODER)


def npz(daemon):
    np.savez(daemon.data_root / "pixels.npz", x=PIXELS.astype(np.uint8), y=CLASSES)
    return arrays({"format": "npz", "path": "pixels.npz", "inputs": "x", "labels": "y"})


def images(daemon):
    files = {f"{'abc'[i % 3]}/{i}.png": encode(noise(i, 8, 8)) for i in range(18)}
    write_tree(daemon.data_root / "photos", files)
    source = {"format": "images", "path": "photos", "size": 8}
    return {"data": {"train": source}, "model": {"preset": "vit", "patch": 4} | TRANSFORMER}


def text(daemon):
    lines = (f"{i} times {i} is {i * i}.\n" for i in range(100))
    (daemon.data_root / "squares.txt").write_text("".join(lines))
    source = {"format": "text", "path": "squares.txt", "length": 8}
    return {"data": {"train": source}, "model": {"preset": "gpt"} | TRANSFORMER}


def table(daemon):
    source = {"format": "csv"} | save_csv(daemon, "customers.csv", without(customers(60), "spend"))
    data = {"train": source, "target": "churned", "columns": {"plan": {"type": "categorical"}}}
    return {"data": data, "model": {"preset": "tabular", "hidden": [4]}}


def text_column(daemon):
    rows = [
        {"note": f"{row['plan']} {row['tags']}", "churned": row["churned"]} for row in customers(40)
    ]
    source = {"format": "csv"} | save_csv(daemon, "notes.csv", rows)
    data = {
        "train": source,
        "target": "churned",
        "columns": {"note": {"type": "text", "length": 8}},
    }
    return {"data": data, "model": {"preset": "bert"} | TRANSFORMER}


def save_ratings(daemon):
    rows = [
        {"user": f"u{user}", "item": f"i{(user + n) % 15}", "time": n, "rating": (user + n) % 9 / 2}
        for user in range(10)
        for n in range(8)
    ]
    return save_csv(daemon, "ratings.csv", rows)


def ratings(daemon):
    data = {"train": {"format": "csv"} | save_ratings(daemon), "target": "rating"}
    return {"data": data, "model": {"preset": "matrix_factorization", "width": 4}}


def clicks(daemon):
    model = {"preset": "dlrm", "embedding_width": 2, "bottom": [2], "cross_rank": 2, "top": [4]}
    return {"data": table(daemon)["data"], "model": model}


def interactions(daemon):
    source = {"format": "interactions", "length": 4} | save_ratings(daemon)
    return {"data": {"train": source}, "model": {"preset": "sasrec"} | TRANSFORMER}


KINDS = {
    make.__name__: make
    for make in (
        *(synthetic, idx, npy, npz, images, text),
        *(table, text_column, ratings, clicks, interactions),
    )
}


def spec_of(kind, daemon):
    """Writes the data of that kind under the daemon's data root."""
    spec = KINDS[kind](daemon)
    spec["data"]["batch_size"] = 4
    return spec | {"trainer": {"train_steps": 4}}
