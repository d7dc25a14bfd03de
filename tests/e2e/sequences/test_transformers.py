"""The layers over sequences, `repeat` and the preset `vit`, as a user meets them."""

import shutil

import numpy as np
import pytest

from support.files import DATASETS, bits, example, final_weights, history, save_npy, step_file
from support.harness import patched
from support.onnx_export import Export, assert_close, check_arrays, predict, train

IMAGES = {"format": "synthetic", "examples": 200, "shape": [18, 16, 2], "classes": 4}
VIT = {
    "data": {"batch_size": 24, "train": IMAGES, "eval": IMAGES | {"examples": 30}},
    "model": {"preset": "vit", "patch": 2, "width": 12, "depth": 2, "heads": 3, "dropout": 0.1},
    "loss": "softmax_cross_entropy",
    "optimizer": {"type": "adamw", "learning_rate": 0.003},
    "trainer": {"train_steps": 10, "steps_per_loop": 2, "eval_every_steps": 4},
}
BLOCK = {"name": "block", "type": "transformer_block", "heads": 2}


def repeat(name, count, *layers):
    return {"name": name, "type": "repeat", "count": count, "layers": list(layers)}


def spec_of(*layers, shape=(5, 6)):
    source = IMAGES | {"shape": list(shape)}
    ending = [{"type": "flatten"}, {"type": "dense", "units": 4}]
    return VIT | {
        "data": {"batch_size": 4, "train": source},
        "model": {"layers": [*layers, *ending]},
    }


def test_the_plan_lists_each_block_and_the_resolved_spec_can_be_submitted(shared_daemon):
    answer = shared_daemon.dry_run(VIT)
    block = 2 * 2 * 12 + 13 * (36 + 12 + 48) + 49 * 12
    plan = answer["plan"]
    assert [
        (each["name"], each["output_shape"], each["parameters"]) for each in plan["layers"]
    ] == [
        ("patches", [72, 12], 9 * 12),
        ("positions", [72, 12], 72 * 12),
        ("blocks/0/block", [72, 12], block),
        ("blocks/1/block", [72, 12], block),
        ("norm", [72, 12], 24),
        ("mean", [12], 0),
        ("head", [4], 13 * 4),
    ]
    assert plan["parameters"] == sum(each["parameters"] for each in plan["layers"])
    assert shared_daemon.dry_run(answer["spec"]) == answer


def test_a_nested_repeat_computes_what_its_rounds_say(shared_daemon):
    inner = repeat(
        "inner",
        2,
        {"type": "dense", "units": 6, "activation": "tanh"},
        {"type": "add", "inputs": ["inner", "dense_0", "stem", "outer"]},
    )
    stem = {"name": "stem", "type": "dense", "units": 6}
    layers = [stem, repeat("outer", 2, stem, inner), {"type": "add", "inputs": ["outer", "stem"]}]
    inputs, labels = np.random.default_rng(0).normal(size=(2, 9, 6)).astype(np.float32)
    job = train(shared_daemon, save_npy(shared_daemon, "nest", inputs, labels), layers, "mse")
    weights = final_weights(shared_daemon, job)

    def dense(name, x):
        return x @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]

    x = first = dense("stem", inputs)
    for i in range(2):
        entry = x
        x = near = dense(f"outer/{i}/stem", x)
        for j in range(2):
            x = x + np.tanh(dense(f"outer/{i}/inner/{j}/dense_0", x)) + near + entry
    assert_close(predict(shared_daemon, job, {"inputs": inputs.tolist()}), x + first)


def nested(depth, count, name="r"):
    return repeat(name, count, nested(depth - 1, count, name)) if depth else {"type": "relu"}


FAULTS = [
    (repeat("r", 2, {"type": "relu"}, BLOCK | {"heads": 4}), ".layers[1].heads", "which is 6"),
    (repeat("r", 2, BLOCK | {"head": 1}), ".layers[0].head", ""),
    (repeat("r", 2, BLOCK, BLOCK), ".layers[1].name", "is taken"),
    (repeat("r", 2, BLOCK | {"inputs": "block"}), ".layers[0].inputs", "no earlier layer"),
    (
        repeat("r", 2, BLOCK, BLOCK | {"name": "b", "inputs": "block/mlp_in"}),
        ".layers[1].inputs",
        "",
    ),
    (repeat("r", 2, BLOCK | {"inputs": ""}), ".layers[0].inputs", "no earlier layer"),
    (repeat("r", 0, BLOCK), ".count", ""),
    (repeat("r", 2), ".layers", ""),
    (repeat("r", 1000, BLOCK), ".count", "more than 4096"),
    (nested(4, 1024), ".layers[0]" * 3 + ".count", "more than 4096"),
    (nested(5, 1), ".layers[0]" * 4, "at most 4 deep"),
    (nested(3, 1, "r" * 64), ".layers[0]" * 2 + ".name", "more than 160 bytes"),
    (repeat("r", 2, BLOCK, {"type": "sequence_mean"}), ".layers[0]", "[positions, width]"),
    (BLOCK | {"mask_padding": True}, ".mask_padding", "each of the 5 positions"),
    (BLOCK | {"dropout": 1}, ".dropout", ""),
    ({"type": "sequence_mean", "mask_padding": True}, ".mask_padding", "shape [5, 6]"),
    ({"type": "position_embedding", "length": 4}, ".length", "5 positions"),
    ({"type": "patch_embedding", "patch": 2, "width": 4}, ".patch", "5 by 6"),
]


def test_faults_are_named_by_their_place_in_the_users_spec(shared_daemon):
    for layer, place, words in FAULTS:
        error = shared_daemon.refuse(spec_of(layer))
        assert (error["param"], words in error["message"]) == (f"model.layers[0]{place}", True)
    for key in ("patch", "heads"):
        assert shared_daemon.refuse(patched(VIT, {"model": {key: 5}}))["param"] == f"model.{key}"


@pytest.mark.parametrize("causal", [False, True])
def test_planned_memory_is_linear_in_the_length(shared_daemon, causal):
    def planned(length):
        spec = spec_of(BLOCK | {"causal": causal}, {"type": "sequence_mean"}, shape=(length, 8))
        return shared_daemon.dry_run(spec)["plan"]["memory_bytes"]

    short, middle, long = map(planned, (4096, 8192, 16384))
    assert long - middle == pytest.approx(2 * (middle - short), rel=0.02)
    assert long < 4 * 16384**2 / 8  # the scores of one head


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_same_bits_at_any_thread_count_and_after_resuming(start_daemon, precision):
    daemon = start_daemon(threads=3)
    spec = patched(VIT, {"trainer": {"precision": precision}})
    first, *others = (daemon.run(spec | {"threads": threads}) for threads in (1, 2, 3))
    saved = daemon.runs_root / "resumed" / "checkpoints"
    saved.mkdir(parents=True)
    shutil.copy(daemon.model_dir(first) / "checkpoints" / step_file(4), saved)
    others.append(daemon.run(spec | {"model_dir": "resumed", "if_exists": "resume"}))
    for job, begins in zip(others, (0, 0, 4), strict=True):
        assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, first))
        assert history(daemon, job) == [row for row in history(daemon, first) if row[0] > begins]


@pytest.mark.parametrize("shape", [(6, 9, 2), (9, 6)], ids=str)
def test_onnx_of_images(shared_daemon, shape):
    layers = [
        {"type": "patch_embedding", "patch": 3, "width": 6},
        {"type": "position_embedding", "length": 8, "deviation": 1},
        repeat("blocks", 2, BLOCK | {"dropout": 0.1}),
        {"type": "attention", "heads": 3, "causal": True},
        {"type": "sequence_mean"},
    ]
    check_arrays(shared_daemon, "patches", shape, layers)


@pytest.mark.parametrize("causal", [False, True])
def test_onnx_of_padded_ids(shared_daemon, causal):
    ids = np.random.default_rng(0).integers(9, size=(16, 70)).astype(np.float32)
    ids[0], ids[1, :66], ids[2, 3:], ids[3, ::2], ids[4, :5] = -1, -1, -1, -1, -1
    masks = {"causal": causal, "mask_padding": True}
    layers = [
        {"type": "embedding", "vocabulary": 9, "width": 6},
        {"type": "position_embedding", "deviation": 1},
        BLOCK | masks,
        {"name": "mixed", "type": "attention", "heads": 1} | masks,
        {"name": "all", "type": "sequence_mean"},
        {"name": "filled", "type": "sequence_mean", "inputs": "mixed", "mask_padding": True},
        {"type": "concat", "inputs": ["all", "filled"]},
    ]
    job = train(shared_daemon, save_npy(shared_daemon, "ids", ids, ids[:, :12]), layers, "mse")
    expected = predict(shared_daemon, job, {"inputs": ids.tolist()})
    assert_close(Export(shared_daemon, job).run({"inputs": ids}), expected)
    assert not expected[0, 6:].any()


@pytest.fixture
def fashion_daemon(start_daemon):
    if not (DATASETS / "fashion-mnist").is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    return start_daemon(data_roots=[DATASETS])


@pytest.mark.slow
def test_a_short_run_of_the_example_learns(fashion_daemon):
    trainer = {"train_epochs": None, "train_steps": 400, "eval_batches": 20}
    job = fashion_daemon.run(patched(example("vit"), {"trainer": trainer}))
    assert job["metrics"]["val"]["accuracy"] > 0.75


@pytest.mark.full
@pytest.mark.timeout(660)
def test_the_example_reaches_87_percent(fashion_daemon):
    job = fashion_daemon.run(example("vit"), timeout=600)
    assert job["metrics"]["val"]["examples"] == 10000
    assert job["metrics"]["val"]["accuracy"] >= 0.87
