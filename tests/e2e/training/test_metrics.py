"""Every metric beside scikit-learn's. The model is the identity, so the inputs are its outputs, and
they are coarse, so there are many ties."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import expit, softmax
from sklearn import metrics as sk

from support.files import save_npy

ROWS = 203
random = np.random.default_rng(7)


def coarse(width):
    return (random.integers(-6, 7, size=(ROWS, width)) / 4).astype(np.float32)


def check(daemon, name, loss, outputs, labels, expected, options=()):
    """Evaluation, and a training loop that sees each row once, both give `expected`."""
    width = outputs.shape[1]
    identity = {"out/kernel": np.eye(width, dtype=np.float32)}
    save_file(identity, daemon.data_root / f"{name}.safetensors")
    source = save_npy(daemon, name, outputs, labels)
    named = {option["name"] for option in options}
    job = daemon.run(
        {
            "data": {"batch_size": 7, "train": source, "eval": source},
            "model": {"layers": [{"type": "dense", "name": "out", "units": width}]},
            "loss": loss,
            "metrics": [m for m in expected if m not in {"loss", *named}] + list(options),
            "optimizer": {"type": "sgd", "learning_rate": 0},
            "trainer": {"train_epochs": 1, "init_from": {"path": f"{name}.safetensors"}},
        }
    )
    for split in "train", "val":
        got = {metric: job["metrics"][split][metric] for metric in expected}
        assert got == pytest.approx(expected, abs=1e-6)


def confusion(labels, predicted, average):
    options = {"average": average, "zero_division": 0}
    return {
        "precision": sk.precision_score(labels, predicted, **options),
        "recall": sk.recall_score(labels, predicted, **options),
        "f1": sk.f1_score(labels, predicted, **options),
    }


def binary(labels, logits):
    return confusion(labels, logits > 0, "binary") | {
        "loss": sk.log_loss(labels, expit(logits.astype(float))),
        "accuracy": sk.accuracy_score(labels, logits > 0),
        "auc": sk.roc_auc_score(labels, logits),
        "auc_pr": sk.average_precision_score(labels, logits),
        "strict": sk.precision_score(labels, expit(logits) > 0.7),
    }


STRICT = [{"type": "precision", "threshold": 0.7, "name": "strict"}]


def test_one_logit(shared_daemon):
    logits = coarse(1)
    labels = (random.random(ROWS) < expit(logits[:, 0])).astype(np.int64)
    expected = binary(labels, logits[:, 0])
    check(shared_daemon, "one", "sigmoid_cross_entropy", logits, labels, expected, STRICT)


def test_two_classes(shared_daemon):
    logits = coarse(2)
    margin = logits[:, 1] - logits[:, 0]
    labels = (random.random(ROWS) < expit(margin)).astype(np.int64)
    check(
        shared_daemon,
        "two",
        "softmax_cross_entropy",
        logits,
        labels,
        binary(labels, margin),
        STRICT,
    )


def test_several_labels(shared_daemon):
    logits = coarse(4)
    labels = (random.random(logits.shape) < expit(logits)).astype(np.uint8)
    expected = confusion(labels, logits > 0, "macro") | {
        "accuracy": 1 - sk.hamming_loss(labels, logits > 0),
        "auc": sk.roc_auc_score(labels, logits),
        "auc_pr": sk.average_precision_score(labels, logits),
    }
    check(shared_daemon, "several", "sigmoid_cross_entropy", logits, labels, expected)


def test_many_classes(shared_daemon):
    logits = coarse(12)
    labels = (logits + random.standard_normal(logits.shape)).argmax(axis=1)
    probabilities, one_hot = softmax(logits.astype(float), axis=1), np.eye(12)[labels]
    expected = confusion(labels, logits.argmax(axis=1), "macro") | {
        "accuracy": sk.accuracy_score(labels, logits.argmax(axis=1)),
        "top_k_accuracy": sk.top_k_accuracy_score(labels, logits, k=5),
        "top_2": sk.top_k_accuracy_score(labels, logits, k=2),
        "hit_rate": sk.top_k_accuracy_score(labels, logits, k=10),
        "ndcg": sk.ndcg_score(one_hot, logits, k=10),
        "ndcg_2": sk.ndcg_score(one_hot, logits, k=2),
        "perplexity": np.exp(sk.log_loss(labels, probabilities)),
        "auc": sk.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "auc_pr": sk.average_precision_score(one_hot, probabilities),
        "mean_input": logits.mean(dtype=float),
    }
    options = [
        {"type": "top_k_accuracy", "k": 2, "name": "top_2"},
        {"type": "ndcg", "k": 2, "name": "ndcg_2"},
    ]
    check(shared_daemon, "many", "softmax_cross_entropy", logits, labels, expected, options)


@pytest.mark.parametrize("width", [1, 3])
def test_values_far_from_zero(shared_daemon, width):
    labels = coarse(width) + 1e6
    outputs = labels + coarse(width) / 2
    truth, guess = labels.astype(float), outputs.astype(float)
    expected = {
        "loss": sk.mean_squared_error(truth, guess),
        "rmse": np.sqrt(sk.mean_squared_error(truth, guess)),
        "mae": sk.mean_absolute_error(truth, guess),
        "r2": sk.r2_score(truth, guess),
    }
    check(shared_daemon, f"values-{width}", "mse", outputs, labels, expected)
