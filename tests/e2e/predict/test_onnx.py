"""ONNX exports, held to ONNX's own checker and run by ONNX Runtime beside the daemon's predict."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.files import example, final_weights, metadata, save_idx, save_npy
from support.onnx_export import Export, assert_close, check_arrays, predict, train


def train_cnn(daemon, **trainer):
    random = np.random.default_rng(0)
    labels = np.arange(20) % 10
    images = random.integers(0, 13 * (1 + np.arange(20))[:, None, None] - 4, (20, 28, 28))
    source = save_idx(daemon, "digits", images, labels)
    job = train(daemon, source, example("mnist")["model"]["layers"], train_steps=2, **trainer)
    return job, images.astype(np.float32)


def numpy_cnn(weights, images):
    x = images[..., None].astype(np.float64) / 255
    for name in ("conv1", "conv2"):
        windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
        x = np.einsum("nhwcij,ijcf->nhwf", windows, weights[f"{name}/kernel"], optimize=True)
        x = np.maximum(x + weights[f"{name}/bias"], 0)
        n, h, w, c = x.shape
        x = x.reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))
    x = np.maximum(x.reshape(len(x), -1) @ weights["hidden/kernel"] + weights["hidden/bias"], 0)
    odds = np.exp(x @ weights["head/kernel"] + weights["head/bias"])
    return odds / odds.sum(axis=1, keepdims=True)


def test_the_cnn_agrees_with_predict_and_with_numpy(shared_daemon):
    job, images = train_cnn(shared_daemon)
    export = Export(shared_daemon, job)
    assert export.inputs == {"inputs": ("tensor(float)", ["N", 28, 28])}
    assert (export.output.name, export.output.shape) == ("probabilities", ["N", 10])
    assert export.operator_sets == {"": 18}
    assert export.metadata["step"] == 2
    assert export.metadata["spec"]["model"] == job["spec"]["model"]

    outputs = export.run({"inputs": images})
    assert_close(outputs, numpy_cnn(final_weights(shared_daemon, job), images))
    assert_close(outputs, predict(shared_daemon, job, {"inputs": images.tolist()}))
    np.testing.assert_allclose(export.run({"inputs": images[:1]}), outputs[:1], atol=1e-6)


@pytest.mark.parametrize(("precision", "bits"), [("mixed_float16", 11), ("mixed_bfloat16", 8)])
def test_a_mixed_precision_run_is_exported_as_float32(shared_daemon, precision, bits):
    """Predict rounds between layers and the export does not, so they differ by that rounding."""
    job, images = train_cnn(shared_daemon, precision=precision)
    outputs = Export(shared_daemon, job).run({"inputs": images})
    assert_close(outputs, numpy_cnn(final_weights(shared_daemon, job), images))
    assert_close(outputs, predict(shared_daemon, job, {"inputs": images.tolist()}), 2.0**-bits)


EVERY_LAYER = [
    {"name": "stem", "type": "conv2d", "filters": 6, "kernel": 3, "activation": "gelu"},
    {"type": "conv2d", "filters": 6, "kernel": [1, 2], "use_bias": False},
    {"name": "norm", "type": "batch_norm", "momentum": 0.5, "epsilon": 0.1, "activation": "silu"},
    {"name": "sum", "type": "add", "inputs": ["norm", "stem", "norm"], "activation": "relu"},
    {"type": "max_pool"},
    {"type": "layer_norm", "epsilon": 0.1},
    {"type": "dense", "units": 5, "use_bias": False},
    {"type": "rms_norm", "epsilon": 0.1},
    {"name": "largest", "type": "global_max_pool"},
    {"type": "avg_pool", "inputs": "sum"},
    {"type": "dropout", "rate": 0.5},
    {"type": "tanh"},
    {"name": "mean", "type": "global_avg_pool"},
    {"type": "flatten", "inputs": "inputs"},
    {"name": "value", "type": "dense", "units": 4},
    *[{"type": kind} for kind in ("gelu", "silu", "relu")],
    {"name": "gate", "type": "sigmoid"},
    {"name": "gated", "type": "multiply", "inputs": ["gate", "value"]},
    {"type": "dot", "inputs": ["norm", "stem"]},
    {"name": "dots", "type": "flatten"},
    {"type": "standardize", "inputs": "inputs", "mean": [0.5, 0, -1], "deviation": [2, 0.5, 1]},
    {"type": "patch_embedding", "patch": 2, "width": 4},
    {"type": "class_token"},
    {"type": "grid_embedding", "grid": [3, 5]},
    {"type": "position_embedding", "offset": 2},
    {"type": "transformer_block", "heads": 2, "post_norm": True, "layer_scale": True},
    {"name": "sequence", "type": "gelu_erf"},
    {"name": "first", "type": "sequence_first"},
    {"name": "rest", "type": "sequence_mean", "inputs": "sequence", "skip": 1},
    {"type": "sequence_max", "inputs": "sequence"},
    {"type": "scale"},
    {"name": "unit", "type": "l2_norm"},
    {"type": "concat", "inputs": ["largest", "mean", "gated", "dots", "first", "rest", "unit"]},
]


def test_a_model_with_every_layer_but_embedding(shared_daemon):
    check_arrays(shared_daemon, "every", (8, 6, 3), EVERY_LAYER)


def test_a_glu_with_each_gate(shared_daemon):
    gates = ["gelu", "gelu_erf", "silu", "sigmoid"]
    layers = [
        {"name": "halves", "type": "dense", "units": 10},
        *[{"name": gate, "type": "glu", "gate": gate, "inputs": "halves"} for gate in gates],
        {"type": "concat", "inputs": gates},
    ]
    check_arrays(shared_daemon, "gates", (3, 4), layers)


STRETCHED = {"theta": 30, "original_length": 32, "factor": 8, "low_turns": 1, "high_turns": 4}
ATTENTIONS = {
    "rotary": {"heads": 2, "rotary": {}},
    "stretched": {"heads": 2, "rotary": STRETCHED, "causal": True},
    "grouped": {"heads": 6, "kv_heads": 2},
    "normalised": {"heads": 2, "head_width": 5, "qk_norm": True, "epsilon": 0.1},
    "block": {
        "type": "transformer_block",
        "heads": 4,
        "kv_heads": 2,
        "head_width": 6,
        "causal": True,
        "rotary": {"theta": 100},
        "qk_norm": True,
        "use_bias": False,
        "qkv_bias": True,
        "norm": "rms_norm",
        "gated": True,
        "mlp_activation": "silu",
    },
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_the_attention_of_language_models(shared_daemon, name):
    check_arrays(shared_daemon, name, (7, 12), [{"type": "attention"} | ATTENTIONS[name]])


@pytest.mark.parametrize("kind", ["conv2d", "max_pool", "avg_pool"])
@pytest.mark.parametrize("shape", [(7, 10, 3), (9, 5)], ids=str)
def test_odd_windows_strides_and_paddings(shared_daemon, kind, shape):
    """Windows may be larger than the image, and strides than the window."""
    random = np.random.default_rng(len(shape))
    layers = []
    for i in range(16):
        padding = ("valid", "same", "half", "same")[i % 4]
        size = random.integers(1, 12 if i % 4 == 1 else 6, 2).tolist()
        window = {"filters": 2, "kernel": size} if kind == "conv2d" else {"size": size}
        window |= {"stride": random.integers(1, 5, 2).tolist(), "padding": padding}
        layers += [
            {"type": kind, "inputs": "inputs"} | window,
            {"name": f"w{i}", "type": "flatten"},
        ]
    layers.append({"type": "concat", "inputs": [f"w{i}" for i in range(16)]})
    check_arrays(shared_daemon, "windows", shape, layers)


def test_an_embedding_of_tokens(shared_daemon):
    tokens = np.random.default_rng(3).integers(0, 11, (16, 4, 2)).astype(np.float32)
    source = save_npy(shared_daemon, "tokens", tokens, np.arange(16) % 3)
    layers = [
        {"name": "words", "type": "embedding", "vocabulary": 11, "width": 3},
        {"type": "global_avg_pool"},
    ]
    job = train(shared_daemon, source, layers)
    export = Export(shared_daemon, job)
    expected = predict(shared_daemon, job, {"inputs": tokens.tolist()})
    assert_close(export.run({"inputs": tokens}), expected)

    tokens[tokens == 0] = np.resize([11, -2, 1e30, np.nan], (tokens == 0).sum())
    assert_close(export.run({"inputs": tokens}), expected)


def test_pooling_leaves_out_padding_wherever_it_is(shared_daemon):
    tokens = np.random.default_rng(4).integers(-1, 4, (16, 5)).astype(np.float32)
    tokens[0], tokens[1, :2] = -1, -1
    source = save_npy(shared_daemon, "padded", tokens, np.arange(16) % 3)
    layers = [
        {"name": "words", "type": "embedding", "vocabulary": 4, "width": 3},
        {"name": "first", "type": "sequence_first", "mask_padding": True},
        {"name": "max", "type": "sequence_max", "inputs": "words", "mask_padding": True},
        {
            "name": "rest",
            "type": "sequence_mean",
            "inputs": "words",
            "mask_padding": True,
            "skip": 2,
        },
        {"type": "concat", "inputs": ["first", "max", "rest"]},
    ]
    job = train(shared_daemon, source, layers)
    expected = predict(shared_daemon, job, {"inputs": tokens.tolist()})
    assert_close(Export(shared_daemon, job).run({"inputs": tokens}), expected)


@pytest.mark.parametrize("units", [1, 3])
def test_yes_or_no_outputs_and_a_given_scale(shared_daemon, units):
    random = np.random.default_rng(2)
    inputs = random.normal(size=(16, 5)).astype(np.float32)
    source = save_npy(shared_daemon, "tags", inputs, (inputs[:, :units] > 0).astype(np.float32))
    layers = [{"name": "head", "type": "dense", "units": units}]
    job = train(shared_daemon, source | {"scale": 0.25}, layers, "sigmoid_cross_entropy")
    outputs = Export(shared_daemon, job).run({"inputs": inputs})
    weights = final_weights(shared_daemon, job)
    logits = 0.25 * inputs @ weights["head/kernel"] + weights["head/bias"]
    yes = 1 / (1 + np.exp(-logits))
    assert_close(outputs, np.hstack([1 - yes, yes]) if units == 1 else yes)
    assert_close(outputs, predict(shared_daemon, job, {"inputs": inputs.tolist()}))


CATEGORIES = ["red", "dark green", "Zürich", "東京", "🙂", "7", "8", "8.0", "a,b"]
TAGS = ["x", "y y", "ü", "12", "NA"]
COLUMNS = {
    "word": "categorical",
    "hashed": {"type": "categorical", "hash_buckets": 37},
    "tags": {"type": "categorical", "separator": "|"},
    "hashed tags": {"type": "categorical", "separator": "::", "hash_buckets": 11},
    "one tag": {"type": "categorical", "separator": ";"},
    "size": {"type": "numeric", "bins": 8},
    "big": {"type": "numeric", "bins": 5},
    "flag": "boolean",
    "when": {"type": "date", "bins": 4},
}
MISSING_CELLS = [None, "", " ", "NA", "na", "null", "NaN", "None", "?", "-", " NA ", "not asked"]
ODD_CATEGORIES = ["unseen", "Red", "zürich", "  red ", " dark  green", "7.0", "7.00", "9.0", ".0"]
ODD_TAGS = ["|", " | ", "|x", "x||ü|", " y y | 12.0", "new|x", "x|x|x|x|x|ü", "||||||ü", "NA|x"]
DAY = 86400


def date_text(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def table_rows(count, seed):
    """Raw rows with a few holes, in which dates are Unix seconds."""
    random = np.random.default_rng(seed)

    def tags(separator):
        return separator.join(random.choice(TAGS, random.integers(1, 4), replace=False))

    rows = []
    for _ in range(count):
        row = {
            "word": str(random.choice(CATEGORIES)),
            "hashed": "é" * random.integers(3) + "abcdefghi"[: random.integers(1, 10)],
            "tags": tags("|"),
            "hashed tags": tags("::"),
            "one tag": str(random.choice(TAGS)),
            "size": round(random.normal(), 1),
            "big": int(random.integers(2**24, 2**24 + 40)),
            "flag": bool(random.integers(2)),
            "when": int(random.integers(-400 * DAY, 20000 * DAY)),
        }
        rows.append({name: None if random.random() < 0.1 else cell for name, cell in row.items()})
    return rows


def with_date_text(rows):
    return [
        row if row.get("when") is None else row | {"when": date_text(row["when"])} for row in rows
    ]


def train_table(daemon, rows, targets, columns, **spec):
    with (daemon.data_root / "table.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*rows[0], "target"])
        for row, target in zip(with_date_text(rows), targets, strict=True):
            writer.writerow([*row.values(), target])
    data = {
        "train": {"path": "table.csv", "missing": ["not asked"]},
        "target": "target",
        "columns": columns,
    }
    optimizer = {"type": "adam", "learning_rate": 0.03}
    trainer = {"train_steps": 8}
    return daemon.run(
        {"mode": "train", "data": data, "optimizer": optimizer, "trainer": trainer} | spec
    )


def check_table(daemon, job, rows):
    """Rows are also run one by one, since the shapes inside the graph depend on their cells."""
    export = Export(daemon, job)
    expected = predict(daemon, job, {"rows": with_date_text(rows)}, export.metadata.get("labels"))
    assert_close(export.run_rows(rows), expected)
    alone = [export.run_rows([row])[0] for row in rows]
    assert_close(np.array(alone), expected)
    assert len(export.run_rows([])) == 0
    return export


def awkward_rows(daemon, job):
    """Ordinary rows, and others that each have one awkward cell."""
    stored = metadata(daemon.model_dir(job) / "exports" / "model.safetensors")
    features = json.loads(stored["preprocessing"])["table"]["features"]
    edges = {feature["name"]: feature.get("edges") for feature in features}
    assert all(edges[name] for name in ("size", "big", "when"))
    sizes = np.float32(edges["size"])
    midnights = [day * DAY + nudge for day in range(-8, 8) for nudge in (-1, 0, 3600)]
    cells = {
        "word": CATEGORIES + ODD_CATEGORIES + MISSING_CELLS,
        "hashed": CATEGORIES + ODD_CATEGORIES + MISSING_CELLS,
        "tags": ODD_TAGS + MISSING_CELLS,
        "hashed tags": [tags.replace("|", "::") for tags in ODD_TAGS] + [":::a", "NA"],
        "one tag": [tags.replace("|", ";") for tags in ODD_TAGS],
        "size": [
            *np.concatenate([sizes, np.nextafter(sizes, -9), np.nextafter(sizes, 9)]).tolist(),
            *np.round(edges["size"], 1).tolist(),
            *(1e30, -1e300, 0),
        ],
        "big": [int(edge) + nudge for edge in edges["big"] for nudge in (-2, -1, 0, 1)],
        "when": [int(edge) + nudge for edge in edges["when"] for nudge in (-1, 0)] + midnights,
    }
    changes = [{name: cell} for name in cells for cell in cells[name]] + [dict.fromkeys(COLUMNS)]
    rows = table_rows(40 + len(changes), seed=1)
    return rows[:40] + [row | change for row, change in zip(rows[40:], changes, strict=True)]


TARGETS = {
    "two classes": (["no", "sí"], "probabilities", 2),
    "three classes": (["b", "ß", "c"], "probabilities", 3),
    "a number": ((np.arange(150) * 0.037 + 5).round(3).tolist(), "value", 1),
}


@pytest.mark.parametrize(
    ("preset", "target"),
    [
        *[("tabular", target) for target in TARGETS],
        ("dlrm", "two classes"),
        ("dlrm", "three classes"),
        ("matrix_factorization", "two classes"),
        ("matrix_factorization", "a number"),
    ],
)
def test_a_table_agrees_with_predict(shared_daemon, preset, target):
    values, output, width = TARGETS[target]
    model = {"preset": preset}
    if preset == "matrix_factorization":
        model |= {"user": "HASHED", "item": "tags"}
    targets = np.resize(values, 300)
    job = train_table(shared_daemon, table_rows(300, seed=0), targets, COLUMNS, model=model)
    export = check_table(shared_daemon, job, awkward_rows(shared_daemon, job))

    types = {"size": "float", "big": "double", "flag": "float", "when": "double"}
    assert export.inputs == {
        name: (f"tensor({types.get(name, 'string')})", ["N"]) for name in COLUMNS
    }
    assert (export.output.name, export.output.shape) == (output, ["N", width])
    assert export.operator_sets == {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}
    if output == "probabilities":
        assert sorted(export.metadata["labels"]) == sorted(values)


def test_columns_may_have_the_names_of_other_tensors(shared_daemon):
    names = ["value", "value_", "probabilities", "inputs", "head/kernel", "größe 1", "N", "a"]
    names += [f"a/{i}" for i in range(200, 1000, 7)]
    cells = np.random.default_rng(4).normal(size=(40, len(names))).round(3)
    rows = [dict(zip(names, row, strict=True)) for row in cells.tolist()]
    job = train_table(shared_daemon, rows, cells.sum(axis=1), dict.fromkeys(names, "numeric"))
    export = check_table(shared_daemon, job, rows)
    assert export.output.name == "value"
    assert export.metadata["columns"] == {"value__": "value"} | {name: name for name in names[1:]}
    assert export.operator_sets == {"": 18}
