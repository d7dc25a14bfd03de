"""Whole models on a GPU: beside the CPU, and beside what transformers and timm have recorded."""

import numpy as np
import pytest

from support import interactions
from support.decoders import chat_spec
from support.files import example, final_weights, real_data, save_npy
from support.gpus import BFLOAT16, CUDA
from support.harness import diverging_spec, patched, tiny_spec
from support.pretrained import (
    IMAGE_MODELS,
    TEXT_MODELS,
    TEXTS,
    assert_matches,
    expected,
    log_softmax,
    photos,
    predicted_logs,
    tuning_spec,
)
from support.tables import customers, table_spec
from support.text import language_spec

SGD = {"type": "sgd", "learning_rate": 0.05, "momentum": 0.5}
TWENTY = {"optimizer": SGD, "trainer": {"train_steps": 20, "steps_per_loop": 5}}
IMAGES = {"format": "synthetic", "examples": 40, "shape": [8, 8, 3], "classes": 4}
SMOOTH_CNN = [
    {"type": "conv2d", "filters": 6, "kernel": 3, "activation": "tanh"},
    {"type": "batch_norm", "momentum": 0.8},
    {"type": "avg_pool", "size": 2},
    {"type": "conv2d", "filters": 8, "kernel": 3, "activation": "gelu"},
    {"type": "flatten"},
    {"type": "dense", "units": 16, "activation": "silu"},
    {"type": "dropout", "rate": 0.2},
    {"type": "dense", "units": 4},
]


def image_spec(model, **patch):
    data = {"batch_size": 10, "train": IMAGES, "eval": IMAGES | {"examples": 23}}
    return patched({"data": data, "model": model, **TWENTY}, patch)


@pytest.mark.parametrize(
    "patch",
    [{}, {"trainer": {"micro_batches": 3}}, {"data": {"augment": {"flip": True, "mixup": 0.4}}}],
    ids=["plain", "micro-batches", "mixup"],
)
def test_twenty_updates_of_a_smooth_cnn_match_the_cpu(pair, patch):
    pair.assert_alike(image_spec({"layers": SMOOTH_CNN}, **patch))


def test_a_frozen_batch_norm_keeps_its_statistics(pair):
    layers = [SMOOTH_CNN[0], SMOOTH_CNN[1] | {"name": "norm"}, *SMOOTH_CNN[2:]]
    frozen = {"groups": [{"match": "norm/.*", "frozen": True}]}
    state = pair.assert_alike(image_spec({"layers": layers}, optimizer=frozen))
    assert (state["params/norm/var"] == 1).all()


def test_a_vision_transformer_matches_the_cpu_through_two_stages(pair):
    vit = {"preset": "vit", "patch": 4, "width": 16, "depth": 1, "heads": 2}
    stages = [{"train_steps": 10}, {"train_steps": 10, "data": {"batch_size": 7}}]
    pair.assert_alike(image_spec(vit, stages=stages, trainer={"train_steps": None}))


@pytest.mark.parametrize("preset, passes", [("gpt", 1), ("gpt", 2), ("bert", 3)])
def test_a_language_model_matches_the_cpu(pair, preset, passes):
    (pair.gpu.data_root / "cycle.txt").write_text("the quick brown fox jumps over a dog. " * 30)
    spec = patched(language_spec(preset), TWENTY | {"data": {"eval": {"fraction": 0.2}}})
    loss = {"type": "softmax_cross_entropy", "label_smoothing": 0.1}
    pair.assert_alike(patched(spec, {"loss": loss, "trainer": {"micro_batches": passes}}))


def test_a_recommender_ranks_as_the_cpu_does(pair):
    rows = interactions.rows_of(interactions.walks())
    spec = interactions.spec_for(pair.gpu, rows, steps=20)
    pair.assert_alike(patched(spec, {"optimizer": SGD, "data": {"batch_size": 16}}))


@pytest.mark.parametrize("target, folds", [("churned", 2), ("spend", None)])
def test_a_model_of_a_table_matches_the_cpu(pair, target, folds):
    spec = table_spec(pair.gpu, "customers.csv", customers(120), target, weight_column="age")
    model = {"preset": "mlp", "hidden": [12], "folds": folds}
    pair.assert_alike(patched(spec, TWENTY | {"model": model, "optimizer": SGD | {"average": 0.9}}))


@pytest.mark.parametrize("name", [*TEXT_MODELS, *(x for x in IMAGE_MODELS if x != "dinov2")])
def test_a_pretrained_model_learns_as_in_its_own_library(pair, name):
    job = pair.gpu.run(tuning_spec(pair.gpu, name) | CUDA)
    outputs = predicted_logs(pair.gpu, job, photos() if name in IMAGE_MODELS else TEXTS)
    assert_matches(outputs, log_softmax(expected(name)["trained/logits"]))


@pytest.mark.parametrize("tune", ["lora", "head"])
def test_a_partly_frozen_model_matches_the_cpu(pair, tune):
    lora = {"rank": 3, "dropout": 0.1} if tune == "lora" else None
    pair.assert_alike(tuning_spec(pair.gpu, "bert", model={"tune": tune, "lora": lora}))


@pytest.mark.parametrize("tune", ["lora", "full"])
def test_gpt2_learns_conversations_as_on_the_cpu(pair, tune):
    pair.assert_alike(chat_spec(pair.gpu, "gpt2", model={"tune": tune}, trainer={"train_steps": 3}))


def test_weights_that_the_cpu_would_have_to_round_are_refused(pair):
    spec = chat_spec(pair.gpu, "gpt2", model={"frozen_dtype": "bfloat16"})
    assert "would round" in pair.gpu.run(spec | CUDA, "failed")["error"]["message"]


def test_lora_and_an_average_train_in_bfloat16(pair):
    spec = tuning_spec(pair.gpu, "bert", model={"tune": "lora"}, optimizer={"average": 0.9})
    mixed, exact = pair.gpu.run(patched(spec | CUDA, BFLOAT16)), pair.cpu.run(spec)
    for split in ("train", "val"):
        losses = [job["metrics"][split]["loss"] for job in (mixed, exact)]
        assert 0 < abs(losses[0] - losses[1]) < 0.02


def test_a_run_that_diverges_says_so(pair):
    relu = {"layers": [{"type": "dense", "units": 8, "activation": "relu"}] * 2}
    for spec in (diverging_spec(), diverging_spec(model=relu)):
        assert pair.gpu.run(spec | CUDA, "failed")["error"]["code"] == "diverged"


def test_a_warm_start_takes_some_classes_of_a_head(pair):
    """Only some of a tensor's values are set, so the others must come back from the GPU first."""
    rows = customers(120)
    model = {"preset": "mlp", "hidden": [8]}
    first = table_spec(pair.gpu, "few.csv", [x for x in rows if x["plan"] != "pro"], "plan")
    job = pair.gpu.run(first | TWENTY | {"model": model})
    (pair.gpu.data_root / "first.safetensors").write_bytes(pair.gpu.export(job))
    second = table_spec(pair.gpu, "all.csv", rows, "plan") | TWENTY | {"model": model}
    pair.assert_alike(patched(second, {"trainer": {"init_from": {"path": "first.safetensors"}}}))


def test_checkpoints_move_between_the_cpu_and_a_gpu(pair):
    def spec(name, steps):
        patch = {"optimizer": {"type": "adam"}, "trainer": {"train_steps": steps}}
        return tiny_spec(model_dir=name, if_exists="resume", **patch)

    daemon = pair.gpu
    for steps, device in ((10, "cpu"), (20, "cuda"), (30, "cpu")):
        moved = daemon.run(spec("moved", steps) | {"device": device})
        assert any("by rounding" in warning for warning in moved["warnings"]) == (steps > 10)
    ours, theirs = final_weights(daemon, moved), final_weights(daemon, daemon.run(spec("own", 30)))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)

    scored = daemon.run({"mode": "eval", "model_dir": "moved"} | CUDA)
    assert scored["metrics"]["val"] == pytest.approx(moved["metrics"]["val"], rel=1e-5)


def test_many_lengths_of_sequence_are_trimmed_alike(pair):
    random = np.random.default_rng(0)
    ids = random.integers(0, 20, (40, 150))
    ids[np.arange(150) >= random.integers(1, 151, (40, 1))] = -1
    source = save_npy(pair.gpu, "lengths", ids, ids[:, 0] % 2)
    layers = [
        {"type": "embedding", "vocabulary": 20, "width": 8},
        {"type": "attention", "heads": 2, "mask_padding": True},
        {"type": "sequence_mean", "mask_padding": True},
        {"type": "dense", "units": 2},
    ]
    data = {"batch_size": 2, "train": source, "eval": source}
    pair.assert_alike({"data": data, "model": {"layers": layers}} | TWENTY)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_the_mnist_example_passes_95_percent(start_daemon, precision):
    daemon = start_daemon(data_roots=[real_data("mnist")])
    job = daemon.run(patched(example("mnist") | CUDA, {"trainer": {"precision": precision}}))
    print(job["metrics"]["val"])
    assert job["metrics"]["val"]["accuracy"] > 0.95
