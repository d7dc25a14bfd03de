"""Each operator of the CUDA engine beside its twin among the CPU's plain kernels. The sizes are
odd, wider than a warp, and have more rows than one block sums."""

import numpy as np
import pytest

from support.files import save_npy
from support.gpus import BFLOAT16, Pair
from support.harness import patched

pytestmark = pytest.mark.exhaustive

ROWS = 13
IMAGE, SEQUENCE, TOKENS = (9, 7, 3), (43, 5), 45
MASKED = {"mask_padding": True}
HEAD = [{"type": "flatten"}, {"type": "dense", "units": 3}]
FIRST = {"name": "first", "type": "dense", "units": 36, "activation": "tanh"}
OTHER = {"name": "other", "type": "dense", "units": 36, "inputs": "inputs"}
BOTH = {"inputs": ["first", "other"]}
RELU = {"activation": "relu"}
CONV = {"type": "conv2d", "filters": 36, "kernel": 3}
OVERLAPPING = {"type": "max_pool", "size": 3, "stride": 2, "padding": "half"}
EMBEDDING = {"type": "embedding", "vocabulary": 50, "width": 36}


def layer(kind, **keys):
    return {"type": kind, **keys}


def on_images(*layers):
    return IMAGE, [FIRST | {"units": 5}, *layers]


def on_vectors(*layers):
    return SEQUENCE, [FIRST, *layers]


def on_tokens(*layers):
    return TOKENS, [EMBEDDING, *layers]


CASES = {
    "dense": on_vectors(layer("dense", units=35), layer("dense", units=1, use_bias=False)),
    "dense with relu": on_vectors(layer("dense", units=40, activation="relu")),
    **{
        name: on_vectors(layer("dense", units=33), layer(name))
        for name in ("gelu", "gelu_erf", "silu", "tanh", "sigmoid")
    },
    "relu": on_vectors(layer("relu")),
    "conv2d": on_images(layer("conv2d", filters=8, kernel=3, activation="relu")),
    "conv2d of the inputs": (IMAGE, [layer("conv2d", filters=4, kernel=[2, 5], use_bias=False)]),
    "conv2d with strides": on_images(layer("conv2d", filters=6, kernel=[4, 3], stride=[2, 3])),
    "conv2d without padding": on_images(layer("conv2d", filters=6, kernel=3, padding="valid")),
    "conv2d of many channels": (IMAGE, [FIRST | {"units": 40}, CONV | {"filters": 7}]),
    "conv2d of pixels": on_images(layer("conv2d", filters=6, kernel=1)),
    "conv2d of some pixels": on_images(layer("conv2d", filters=6, kernel=1, stride=2)),
    "conv2d with a pool": on_images(CONV | RELU, layer("max_pool", size=2)),
    "conv2d with pools": on_images(CONV, OVERLAPPING, layer("relu"), layer("max_pool", size=2)),
    "conv2d of pixels with a pool": on_images(CONV | RELU | {"kernel": 1}, OVERLAPPING),
    "conv2d that a pool cannot hide": on_images(
        CONV | RELU | {"name": "conv"},
        layer("max_pool", name="pool", size=3, stride=1, padding="same"),
        layer("add", inputs=["conv", "pool"]),
    ),
    "direct conv2d": (IMAGE, [CONV | RELU, layer("max_pool", size=2)]),
    "direct conv2d with strides": (
        IMAGE,
        [CONV | {"kernel": [2, 4], "stride": [1, 2], "use_bias": False}, OVERLAPPING],
    ),
    "patch_embedding": ((8, 12, 3), [FIRST, layer("patch_embedding", patch=4, width=10)]),
    "max_pool": on_images(layer("max_pool", size=2)),
    "max_pool that overlaps": on_images(OVERLAPPING),
    "avg_pool": on_images(layer("avg_pool", size=3, stride=2, padding="same")),
    "global_max_pool": on_images(layer("global_max_pool")),
    "global_avg_pool": on_images(layer("global_avg_pool")),
    "batch_norm": on_vectors(layer("batch_norm", momentum=0.5, unbiased=True, activation="relu")),
    **{name: on_vectors(layer(name)) for name in ("layer_norm", "rms_norm", "l2_norm", "scale")},
    "standardize": on_images(layer("standardize", mean=[0, 1, 2, 3, 4], deviation=[5, 4, 3, 2, 1])),
    "dropout": on_vectors(layer("dropout", rate=0.3), layer("dropout", rate=0)),
    "add": on_vectors(OTHER, layer("add", inputs=["first", "other", "first"])),
    "multiply": on_vectors(OTHER, layer("multiply") | BOTH),
    "multiply by itself": on_vectors(layer("multiply", inputs=["first", "first"])),
    "dot": on_vectors(OTHER, layer("dot") | BOTH),
    "concat": on_vectors(OTHER, layer("concat", inputs=["first", "inputs", "other"])),
    "class_token": on_vectors(layer("class_token")),
    "position_embedding": on_vectors(layer("position_embedding", length=50, offset=2)),
    "attention": on_vectors(layer("attention", heads=3)),
    "causal attention": on_vectors(layer("attention", heads=1, causal=True)),
    "unembedding": on_vectors(layer("unembedding", vocabulary=7, use_bias=True)),
    "sequence_mean": on_vectors(layer("sequence_mean", skip=2)),
    "sequence_max": on_vectors(layer("sequence_max")),
    "sequence_first": on_vectors(layer("sequence_first")),
    "embedding": on_tokens(),
    "embedding with unknowns": (TOKENS, [EMBEDDING | {"unknown_rate": 0.3}]),
    "sparse embedding": (TOKENS, [EMBEDDING | {"sparse": True, "vocabulary": 999, "width": 3}]),
    "masked attention": on_tokens(layer("attention", heads=2) | MASKED),
    "padding that is seen": on_tokens(layer("attention", heads=2), layer("sequence_mean") | MASKED),
    **{
        f"trimmed {pool}": on_tokens(
            layer("position_embedding"),
            layer("transformer_block", heads=4, dropout=0.2, layer_scale=True) | MASKED,
            layer(pool) | MASKED,
        )
        for pool in ("sequence_mean", "sequence_max", "sequence_first")
    },
}


def draw_tokens(random, count):
    """Padding at the end and here and there, and one sequence that has nothing else."""
    ids = random.integers(-1, 50, (count, TOKENS))
    ids[np.arange(TOKENS) >= random.integers(1, 36, (count, 1))] = -1
    ids[1] = -1
    return ids


def spec_for(pair, shape, layers, labels=None, **patch):
    random, count = np.random.default_rng(1), 2 * ROWS + 3
    inputs = draw_tokens(random, count) if shape == TOKENS else random.normal(size=(count, *shape))
    labels = random.integers(0, 3, count) if labels is None else labels(random, count)
    source = save_npy(pair.gpu, "case", inputs.astype(np.float32), labels)
    data = {"batch_size": ROWS, "train": source, "eval": source}
    return patched({"data": data, "model": {"layers": [*layers, *HEAD]}}, patch)


@pytest.mark.parametrize("case", CASES)
def test_a_layer_gives_the_plain_outputs_and_gradients(pair, case):
    errors = pair.gradient_errors(spec_for(pair, *CASES[case]))
    assert max(errors.values()) < 2e-5, errors


SMOOTH = ["dense", "patch_embedding", "avg_pool", "layer_norm", "concat", "trimmed sequence_mean"]


@pytest.mark.parametrize(
    "case", [*SMOOTH, "conv2d of many channels", "class_token", "causal attention", "dot"]
)
def test_bfloat16_is_as_close_as_its_eight_bits_allow(pair, case):
    errors = pair.gradient_errors(spec_for(pair, *CASES[case]), BFLOAT16)
    assert 5e-4 < max(errors.values()) < 0.03, errors


def values(random, count):
    return random.normal(size=(count, 3)).astype(np.float32)


def shares(random, count):
    return random.random((count, 3), np.float32)


LOSSES = {
    "smoothed classes": ({"type": "softmax_cross_entropy", "label_smoothing": 0.2}, None),
    "weights of classes": ({"type": "softmax_cross_entropy", "label_smoothing": 0.1}, shares),
    "sigmoid": ({"type": "sigmoid_cross_entropy", "label_smoothing": 0.1}, shares),
    "mse": ("mse", values),
    "mae": ("mae", values),
    "huber": ({"type": "huber", "delta": 0.7}, values),
    "quantile": ({"type": "quantile", "quantile": 0.8}, values),
}


@pytest.mark.parametrize("case", LOSSES)
def test_a_loss_gives_the_plain_value_and_gradient(pair, case):
    loss, labels = LOSSES[case]
    errors = pair.gradient_errors(spec_for(pair, *on_vectors(), labels, loss=loss, metrics=[]))
    assert max(errors.values()) < 2e-5, errors


GROUPS = [{"match": "first/.*", "lr_mult": 3, "weight_decay": 0.5}]
OPTIMIZERS = {
    "sgd": {"type": "sgd", "learning_rate": 0.01, "weight_decay": 0.1},
    "nesterov": {"type": "sgd", "learning_rate": 0.003, "momentum": 0.8, "nesterov": True},
    "adam": {"type": "adam", "beta1": 0.8, "beta2": 0.9, "epsilon": 1e-4, "clip_norm": 0.5},
    "adamw": {"type": "adamw", "weight_decay": 0.3, "groups": GROUPS, "schedule": "cosine"},
    "adagrad": {"type": "adagrad", "initial_accumulator": 0.3, "average": 0.9},
}


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_twenty_updates_leave_the_plain_state(pair, case):
    """The table is sparse, so most of its rows and their state must not change in a step."""
    table = EMBEDDING | {"sparse": True, "vocabulary": 999, "width": 5}
    spec = spec_for(pair, TOKENS, [table, FIRST], optimizer=OPTIMIZERS[case])
    spec = patched(spec, {"data": {"batch_size": 3}, "trainer": {"train_steps": 20}})
    assert pair.assert_alike(spec, 1e-5)["optimizer/updates"] == 20


# The CPU would sum millions of equal terms in float32 for a bias, and be the one that is off.
UNBIASED = CONV | {"filters": 8, "use_bias": False}
LARGE = {
    "more heads than a grid has rows": (
        (8, 4),
        8192,
        [layer("dense", units=48), layer("attention", heads=12), layer("sequence_mean")],
    ),
    "millions of pixels": (
        (224, 224, 1),
        96,
        [UNBIASED, layer("tanh"), UNBIASED, layer("global_avg_pool")],
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("case", LARGE)
def test_large_products_match_the_cpu(start_daemon, case):
    shape, rows, layers = LARGE[case]
    source = {"format": "synthetic", "examples": rows, "shape": shape, "classes": 3}
    spec = {"data": {"batch_size": rows, "train": source}, "model": {"layers": [*layers, *HEAD]}}
    pair = Pair(start_daemon(), start_daemon())
    assert max(pair.gradient_errors(spec).values()) < 1e-4
    assert max(pair.gradient_errors(spec, BFLOAT16).values()) < 0.05
