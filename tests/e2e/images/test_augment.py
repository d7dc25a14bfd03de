"""Augmentation, read off the weights of a job that is built to record the batch that it saw."""

import shutil
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from support.files import bits, final_weights, history, save_npy, step_file
from support.harness import patched, tiny_spec

RNG = np.random.default_rng(3)
ROWS = 400
FLATTEN = {"type": "flatten"}


def one_update(daemon, source, units, loss, augment, seed):
    """The first kernel, and the weights after one step of SGD on the sum of the losses."""
    spec = {
        "seed": seed,
        "data": {"batch_size": ROWS, "shuffle": False, "train": source, "augment": augment},
        "model": {"layers": [FLATTEN, {"name": "head", "type": "dense", "units": units}]},
        "loss": loss,
        "optimizer": {"type": "sgd", "learning_rate": 0},
        "trainer": {"train_steps": 1},
    }
    first = final_weights(daemon, daemon.run(spec))["head/kernel"].astype(float)
    job = daemon.run(patched(spec, {"optimizer": {"learning_rate": ROWS}}))
    return first, {name: each.astype(float) for name, each in final_weights(daemon, job).items()}


def seen(daemon, images, augment, seed=0):
    """The batch as the model got it. With a huge label for each row's own output, the kernel's
    gradient is the images, blended as the labels are."""
    huge = 2.0**60
    source = save_npy(daemon, "seen", images, np.eye(ROWS, dtype=np.float32) * huge)
    _, after = one_update(daemon, source, ROWS, "mse", augment, seed)
    return (after["head/kernel"].T * ROWS / (2 * huge)).reshape(images.shape)


def moves(image, pad):
    """Every result that NumPy says is possible, by (flipped, top, left)."""
    height, width = image.shape[:2]
    margins = [(pad, pad), (pad, pad), (0, 0)][: image.ndim]
    return {
        (flip, y, x): np.pad(image[:, ::-1] if flip else image, margins)[y:, x:][:height, :width]
        for flip in (False, True)
        for y in range(2 * pad + 1)
        for x in range(2 * pad + 1)
    }


@pytest.mark.parametrize(
    ("shape", "flip", "pad"), [((5, 6, 3), True, 1), ((4, 5), True, 0), ((6, 4, 1), False, 2)]
)
def test_flips_and_crops_are_numpys_and_uniform(shared_daemon, shape, flip, pad):
    images = RNG.uniform(1, 2, (ROWS, *shape)).astype(np.float32)
    batch = seen(shared_daemon, images, {"flip": flip, "pad": pad})
    counts = Counter()
    for image, got in zip(images, batch, strict=True):
        [move] = [key for key, each in moves(image, pad).items() if abs(each - got).max() < 1e-4]
        counts[move] += 1
    assert set(counts) == {key for key in moves(images[0], pad) if flip or not key[0]}
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3
    assert abs(seen(shared_daemon, images, {"flip": flip, "pad": pad}, seed=1) - batch).max() > 0.5


@pytest.mark.parametrize("alpha", [0.4, 1, 5])
def test_mixup_blends_images_and_classes_in_shares_from_a_beta(shared_daemon, alpha):
    """Each row has its own class and lights its own pixel."""
    eye = np.eye(ROWS)
    source = save_npy(shared_daemon, "mixed", eye.reshape(ROWS, 20, 20), np.arange(ROWS))
    huge = save_npy(shared_daemon, "huge", eye.reshape(ROWS, 20, 20), eye * 2.0**60)
    _, after = one_update(shared_daemon, huge, ROWS, "mse", {"mixup": alpha}, 0)
    # With M for the blend, the kernel is M'M and the bias the sums of M's columns.
    products = after["head/kernel"] * ROWS / 2.0**61
    steps = after["head/bias"] * ROWS / 2.0**61 - 1  # share[i] - share[i - 1]
    spread = np.diag(np.roll(products, -1, axis=1))  # share x (1 - share)
    offsets = np.cumsum(steps)
    # (c + o) (1 - c - o) = spread is linear in c once its mean is taken off.
    slope = np.polyfit(offsets, spread + offsets**2, 1)[0]
    shares = (1 - slope) / 2 + offsets
    assert stats.kstest(shares, stats.beta(alpha, alpha).cdf).pvalue > 1e-3

    blend = shares[:, None] * eye + (1 - shares[:, None]) * np.roll(eye, -1, axis=0)
    np.testing.assert_allclose(products, blend.T @ blend, atol=1e-4)
    loss = "softmax_cross_entropy"
    first, after = one_update(shared_daemon, source, ROWS, loss, {"mixup": alpha}, 0)
    odds = np.exp(blend @ first)
    gradient = blend.T @ (odds / odds.sum(1, keepdims=True) - blend)
    np.testing.assert_allclose(after["head/kernel"], first - gradient, atol=1e-4)


SOURCE = {"format": "synthetic", "examples": 300, "shape": [8, 8, 3], "classes": 3}
CONV = {"type": "conv2d", "filters": 16, "kernel": 3}
AUGMENTED = tiny_spec(
    data={"batch_size": 48, "train": SOURCE, "eval": SOURCE | {"examples": 70}},
    model={"layers": [CONV, FLATTEN, {"type": "dense", "units": 5}]},
    metrics=["accuracy", "f1", "mean_input"],
    optimizer={"learning_rate": 0.01},
    trainer={"train_steps": 20, "eval_every_steps": 10},
)
AUGMENTED["data"]["augment"] = {"flip": True, "pad": 2, "mixup": 0.5}


def test_same_bits_on_one_thread_and_after_resuming(shared_daemon):
    daemon = shared_daemon
    job = daemon.run(AUGMENTED)
    folder = daemon.runs_root / "resumed" / "checkpoints"
    folder.mkdir(parents=True)
    shutil.copy(daemon.model_dir(job) / "checkpoints" / step_file(10), folder)
    resumed = daemon.run(AUGMENTED | {"model_dir": "resumed", "if_exists": "resume", "threads": 1})
    assert history(daemon, resumed) == [row for row in history(daemon, job) if row[0] > 10]
    assert bits(final_weights(daemon, resumed)) == bits(final_weights(daemon, job))


def test_evaluation_and_predictions_are_not_augmented(shared_daemon):
    frozen = patched(AUGMENTED, {"optimizer": {"learning_rate": 0}})
    jobs = [shared_daemon.run(patched(frozen, each)) for each in ({}, {"data": {"augment": None}})]
    assert jobs[0]["metrics"]["val"] == pytest.approx(jobs[1]["metrics"]["val"], rel=1e-6)
    assert jobs[0]["metrics"]["train"]["mean_input"] < jobs[1]["metrics"]["train"]["mean_input"]
    body = {"inputs": RNG.random((2, 8, 8, 3)).tolist()}
    assert shared_daemon.predict(jobs[0], body) == shared_daemon.predict(jobs[1], body)


def test_what_cannot_be_augmented_is_refused(shared_daemon):
    error = shared_daemon.refuse(tiny_spec(data={"augment": {"flip": True}}))
    assert (error["param"], "[16]" in error["message"]) == ("data.augment", True)
    for key, value in {"pad": 8, "mixup": -1, "rotate": 1}.items():
        error = shared_daemon.refuse(patched(AUGMENTED, {"data": {"augment": {key: value}}}))
        assert error["param"] == f"data.augment.{key}"
    source = save_npy(shared_daemon, "seventh", np.zeros((4, 8, 8, 3)), [0, 1, 2, 7])
    error = shared_daemon.refuse(AUGMENTED | {"data": {"train": source, "augment": {"mixup": 1}}})
    assert "has the label 7" in error["message"]
