"""The defaults on public tables."""

import csv
import gzip

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from support.files import real_data
from support.tables import save_csv

pytestmark = pytest.mark.slow


def read(path):
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file, skipinitialspace=True))


def test_adult(start_daemon):
    root = real_data("adult")
    daemon = start_daemon(data_roots=[root])
    job = daemon.run({"data": {"train": {"path": "adult/train.csv.gz"}, "target": "income"}})
    test = root / "adult" / "test.csv.gz"
    answers = daemon.post(daemon.path(job, "predict"), gzip.decompress(test.read_bytes())).expect(
        200
    )
    chances = [answer["probabilities"][">50K"] for answer in answers["predictions"]]
    auc = roc_auc_score([row["income"] == ">50K" for row in read(test)], chances)
    assert auc >= 0.92

    best = {"path": f"run:{job['model_dir']}/exports/best.safetensors"}
    data = {"target": "income", "eval": {"path": "adult/test.csv.gz"}}
    own = daemon.run(
        {"mode": "eval", "model_dir": "adult-test", "data": data, "trainer": {"init_from": best}}
    )
    assert own["metrics"]["val"]["auc"] == pytest.approx(auc, abs=1e-5)


def biases(train, test):
    """Ridge-regularised user and item biases, by alternating least squares."""
    ids = [np.array([int(row[key]) for row in train + test]) for key in ("userId", "movieId")]
    ratings, n = np.array([float(row["rating"]) for row in train]), len(train)
    bias = [np.zeros(side.max() + 1) for side in ids]
    for side in [0, 1] * 15:
        rest = ratings - ratings.mean() - bias[1 - side][ids[1 - side][:n]]
        size = len(bias[side])
        bias[side] = np.bincount(ids[side][:n], rest, size) / (
            np.bincount(ids[side][:n], None, size) + 5
        )
    return ratings.mean() + bias[0][ids[0][n:]] + bias[1][ids[1][n:]]


def test_movielens_beats_biases(start_daemon):
    rows = read(real_data("movielens") / "movielens" / "ratings.csv.gz")
    daemon = start_daemon()
    ours, theirs = [], []
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(rows))
        test, train = ([rows[i] for i in part] for part in np.split(order, [len(rows) // 10]))
        data = {"train": save_csv(daemon, f"{seed}.csv", train), "target": "rating"}
        job = daemon.run({"seed": seed, "data": data, "model": {"preset": "matrix_factorization"}})
        answers = daemon.post(daemon.path(job, "predict"), {"rows": test}).expect(200)[
            "predictions"
        ]
        truth = [float(row["rating"]) for row in test]
        ours.append(root_mean_squared_error(truth, [answer["value"] for answer in answers]))
        theirs.append(root_mean_squared_error(truth, biases(train, test)))
    print(f"RMSE {np.mean(ours):.4f}, and of the biases {np.mean(theirs):.4f}")
    assert np.mean(ours) <= np.mean(theirs) - 0.01
