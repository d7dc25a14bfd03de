"""init_from with a layout: PyTorch's and Flax's names and shapes, against forward passes in NumPy
that keep PyTorch's order of axes."""

import itertools
import shutil
from argparse import Namespace
from collections import OrderedDict

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from support.files import save_npy
from support.harness import REPOSITORY, tiny_spec

IMAGES = np.random.default_rng(0).normal(size=(6, 6, 4, 3)).astype(np.float32)
FILE_NUMBERS = itertools.count()


def layer(kind, name=None, **keys):
    return {"type": kind} | ({"name": name} if name else {}) | keys


def dense(name, units, **keys):
    return layer("dense", name, units=units, **keys)


def conv(name, filters, kernel=3, **keys):
    return layer("conv2d", name, filters=filters, kernel=kernel, **keys)


FLATTEN = layer("flatten")


def random_tensors(shapes):
    random = np.random.default_rng(1)
    tensors = {name: random.normal(size=shape) / 3 for name, shape in shapes.items()}
    return {
        name: np.asarray(abs(value) + 0.5 if name.endswith("var") else value, np.float32)
        for name, value in tensors.items()
    }


def affine(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def batch_norm_shapes(name, channels):
    statistics = {f"{name}.running_{word}": (channels,) for word in ("mean", "var")}
    return affine(name, channels) | statistics | {f"{name}.num_batches_tracked": ()}


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def conv2d(w, name, x):
    windows = sliding_window_view(x, w[f"{name}.weight"].shape[2:], axis=(2, 3))
    y = np.einsum("nchwij,ocij->nohw", windows, w[f"{name}.weight"])
    return y + w[f"{name}.bias"][:, None, None]


def batch_norm(w, name, x):
    words = ("weight", "bias", "running_mean", "running_var")
    scale, bias, mean, var = (w[f"{name}.{word}"] for word in words)
    return ((x.swapaxes(1, -1) - mean) / np.sqrt(var + 1e-5) * scale + bias).swapaxes(1, -1)


def layer_norm(w, name, x):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * w[f"{name}.weight"] + w[f"{name}.bias"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def flatten(x):
    return x.reshape(len(x), -1)


def spec_for(daemon, layers, path, inputs=IMAGES, **init_from):
    """A job that keeps the weights that it starts from."""
    source = save_npy(daemon, path, inputs, np.arange(len(inputs)) % 3)
    frozen = [{"match": ".*/(mean|var)", "frozen": True}]
    has_statistics = any(each["type"] == "batch_norm" for each in layers)
    return {
        "data": {"train": source, "batch_size": 2},
        "model": {"layers": layers},
        "optimizer": {"type": "sgd", "learning_rate": 0, "groups": frozen * has_statistics},
        "trainer": {"train_steps": 1, "init_from": {"path": path} | init_from},
    }


def starting_from(daemon, layers, tensors, layout="pytorch", **options):
    path = f"theirs-{next(FILE_NUMBERS)}.safetensors"
    save_file({k: np.array(v, order="C") for k, v in tensors.items()}, daemon.data_root / path)
    return spec_for(daemon, layers, path, layout=layout, **options)


def assert_predicts(daemon, spec, logits, inputs=IMAGES):
    predictions = daemon.predict(daemon.run(spec), {"inputs": inputs.tolist()})
    got = [list(each["probabilities"].values()) for each in predictions]
    np.testing.assert_allclose(got, softmax(logits), atol=1e-5)
    assert softmax(logits).std(axis=0).min() > 1e-3


def warnings_of(daemon, spec):
    return "\n".join(daemon.dry_run(spec)["plan"]["warnings"])


CNN = [
    conv("conv", 2, [3, 2], padding="valid"),
    layer("batch_norm", "norm", activation="tanh"),
    FLATTEN,
    layer("dropout", rate=0.5),
    layer("batch_norm", "flat_norm"),
    dense("fc", 24, activation="tanh"),
    dense("head", 3),
]
CNN_WEIGHTS = random_tensors(
    affine("conv", 2, 3, 3, 2)
    | batch_norm_shapes("norm", 2)
    | batch_norm_shapes("flat_norm", 24)
    | affine("fc", 24, 24)
    | affine("head", 3, 24)
)


def cnn_logits(w=CNN_WEIGHTS):
    x = np.tanh(batch_norm(w, "norm", conv2d(w, "conv", IMAGES.transpose(0, 3, 1, 2))))
    x = batch_norm(w, "flat_norm", flatten(x))
    return linear(w, "head", np.tanh(linear(w, "fc", x)))


def test_a_square_dense_layer_after_a_flattened_image(shared_daemon):
    spec = starting_from(shared_daemon, CNN, CNN_WEIGHTS)
    assert "check" not in warnings_of(shared_daemon, spec)
    assert_predicts(shared_daemon, spec, cnn_logits())


def test_images_keep_their_order_through_a_concat(shared_daemon):
    layers = [
        layer("flatten", "raw"),
        conv("conv", 5, inputs="inputs", padding="valid"),
        layer("flatten", "features"),
        layer("global_avg_pool", "pooled", inputs="conv"),
        layer("concat", inputs=["pooled", "features", "raw"]),
        layer("layer_norm", "norm", epsilon=1e-5),
        dense("head", 3),
    ]
    w = random_tensors(affine("conv", 5, 3, 3, 3) | affine("norm", 117) | affine("head", 3, 117))
    images = IMAGES.transpose(0, 3, 1, 2)
    x = conv2d(w, "conv", images)
    x = np.concatenate([x.mean((2, 3)), flatten(x), flatten(images)], axis=1)
    spec = starting_from(shared_daemon, layers, w)
    assert "inputs of shape [6, 4, 3] are taken for images" in warnings_of(shared_daemon, spec)
    assert_predicts(shared_daemon, spec, linear(w, "head", layer_norm(w, "norm", x)))


def test_an_encoder_layer_and_a_flattened_sequence(shared_daemon):
    block = {"mlp_width": 4, "mlp_activation": "relu", "epsilon": 1e-5, "post_norm": True}
    layers = [
        layer("embedding", "tokens", vocabulary=4, width=4),
        layer("position_embedding", "positions"),
        layer("transformer_block", "block", heads=1, **block),
        FLATTEN,
        dense("head", 3),
    ]
    shapes = {"tokens.weight": (4, 4), "pos": (1, 5, 4)} | affine("head", 3, 20)
    shapes |= {"block.self_attn.in_proj_weight": (12, 4), "block.self_attn.in_proj_bias": (12,)}
    for name in ("self_attn.out_proj", "linear1", "linear2"):
        shapes |= affine(f"block.{name}", 4, 4)
    w = random_tensors(shapes | affine("block.norm1", 4) | affine("block.norm2", 4))
    ids = np.random.default_rng(2).integers(4, size=(6, 5))

    x = w["tokens.weight"][ids] + w["pos"]
    qkv = x @ w["block.self_attn.in_proj_weight"].T + w["block.self_attn.in_proj_bias"]
    q, k, v = np.split(qkv, 3, axis=-1)
    attended = softmax(q @ k.swapaxes(1, 2) / 2) @ v
    x = layer_norm(w, "block.norm1", x + linear(w, "block.self_attn.out_proj", attended))
    hidden = np.maximum(linear(w, "block.linear1", x), 0)
    x = layer_norm(w, "block.norm2", x + linear(w, "block.linear2", hidden))

    rename = [["pos", "positions/embedding"]]
    spec = starting_from(shared_daemon, layers, w, inputs=ids, rename=rename)
    assert "check" not in warnings_of(shared_daemon, spec)
    assert_predicts(shared_daemon, spec, linear(w, "head", flatten(x)), ids)


def test_wrappers_are_dropped_and_rules_see_the_files_names(shared_daemon):
    wrapped = {f"model._orig_mod.{k.replace('fc', 'mlp.0')}": v for k, v in CNN_WEIGHTS.items()}
    spec = starting_from(
        shared_daemon,
        CNN,
        wrapped | {"loss.weight": np.ones(3)},
        only=r"model\.(?!.*head).*",
        rename=[[r".*\.mlp\.0\.(.*)", "fc.$1"], [r".*\.(.*norm\..*)", "$1"]],
    )
    plan = shared_daemon.dry_run(spec)["plan"]
    assert plan["init_from"]["fresh"] == ["head/kernel", "head/bias"]
    assert 'without their prefix "model._orig_mod."' in "".join(plan["warnings"])


def test_a_prefix_that_few_names_have_is_no_wrapper(shared_daemon):
    w = random_tensors(affine("a", 3, 3) | affine("b.head", 3, 3) | affine("c", 3, 3))
    layers = [dense("a", 3), dense("c", 3), dense("head", 3)]
    error = shared_daemon.refuse(starting_from(shared_daemon, layers, w, inputs=np.zeros((6, 3))))
    assert "b.head.weight [3, 3]  head/kernel [3, 3]" in error["message"]


def test_a_torch_save_file_has_pytorchs_layout(shared_daemon):
    folder = REPOSITORY / "tests" / "fixtures" / "torch"
    shutil.copy(folder / "trainer.pt", shared_daemon.data_root)
    w, inputs = load_file(folder / "model.safetensors"), IMAGES[:, 0, 0, :2]
    spec = spec_for(shared_daemon, [dense("0", 3), layer("batch_norm", "1")], "trainer.pt", inputs)
    assert "argparse.Namespace" in warnings_of(shared_daemon, spec)
    assert_predicts(shared_daemon, spec, batch_norm(w, "1", linear(w, "0", inputs)), inputs)


@pytest.mark.parametrize("separator", "/.")
def test_flax_collections_and_automatic_names(shared_daemon, separator):
    layers = [conv(None, 2, padding="valid"), layer("batch_norm"), FLATTEN, dense(None, 3)]
    w = random_tensors(affine("conv", 2, 3, 3, 3) | batch_norm_shapes("n", 2) | affine("fc", 3, 16))
    theirs = {
        "params/Conv_0/kernel": w["conv.weight"].transpose(2, 3, 1, 0),
        "params/Conv_0/bias": w["conv.bias"],
        "params/BatchNorm_0/scale": w["n.weight"],
        "params/BatchNorm_0/bias": w["n.bias"],
        "batch_stats/BatchNorm_0/mean": w["n.running_mean"],
        "batch_stats/BatchNorm_0/var": w["n.running_var"],
        "params/Dense_0/kernel": w["fc.weight"].T,
        "params/Dense_0/bias": w["fc.bias"],
        "opt_state/0/count": np.zeros(1),
    }
    theirs = {name.replace("/", separator): value for name, value in theirs.items()}
    x = batch_norm(w, "n", conv2d(w, "conv", IMAGES.transpose(0, 3, 1, 2)))
    spec = starting_from(shared_daemon, layers, theirs, "flax")
    assert "matched by their numbers" in warnings_of(shared_daemon, spec)
    assert_predicts(shared_daemon, spec, linear(w, "fc", flatten(x.transpose(0, 2, 3, 1))))


def test_misfits_are_listed_side_by_side(shared_daemon):
    layers = [dense("body", 8), dense("head", 3)]
    w = random_tensors({"body.weight": (5, 8), "body.bias": (8,), "t": (7,)} | affine("fc", 3, 8))
    spec = starting_from(shared_daemon, layers, w, inputs=np.zeros((6, 5)))
    error = shared_daemon.refuse(spec)
    assert error["param"] == "trainer.init_from"
    assert error["message"].splitlines()[1:] == [
        "  in the file         in the model",
        "  body.weight [5, 8]  body/kernel [8, 5]",
        "  fc.weight [3, 8]    head/kernel [3, 8]",
        "  fc.bias [3]         head/bias [3]",
        "  t [7]               -",
    ]
    assert "`rename`" in error["hint"]


def test_a_long_list_of_misfits_ends_in_a_count(shared_daemon):
    extra = {f"extra.{i}.weight": np.zeros(1) for i in range(100)}
    error = shared_daemon.refuse(starting_from(shared_daemon, CNN, CNN_WEIGHTS | extra))
    _, _, *shown, rest = error["message"].splitlines()
    assert rest == f"  and {100 - len(shown)} more"


def test_without_a_layout_a_safetensors_file_needs_our_names(shared_daemon):
    error = shared_daemon.refuse(starting_from(shared_daemon, CNN, CNN_WEIGHTS, None))
    assert "the model has no parameter conv.bias" in error["message"]


def test_our_own_file_is_not_taken_for_pytorchs(shared_daemon):
    shared_daemon.run(tiny_spec(model_dir="ours"))
    init_from = {"path": "run:ours/exports/model.safetensors", "layout": "pytorch"}
    error = shared_daemon.refuse(tiny_spec(trainer={"init_from": init_from}))
    assert error["param"] == "trainer.init_from.layout"


@pytest.mark.parametrize(
    ("layers", "inputs", "words"),
    [
        ([FLATTEN], IMAGES.transpose(0, 3, 2, 1), "order in PyTorch is unknown"),
        ([conv("c", 2), dense("d", 2), FLATTEN], IMAGES, "order in PyTorch is unknown"),
        (
            [conv("c", 2), layer("flatten", "f"), dense("d", 48), layer("add", inputs=["f", "d"])],
            IMAGES,
            "values in another order",
        ),
    ],
)
def test_an_order_that_cannot_be_known_is_refused(shared_daemon, layers, inputs, words):
    tensors = {"head.bias": np.zeros(3)}
    spec = starting_from(shared_daemon, [*layers, dense("head", 3)], tensors, inputs=inputs)
    error = shared_daemon.refuse(spec)
    assert error["param"] == f"model.layers[{len(layers) - 1}]"
    assert words in error["message"]


@pytest.mark.parametrize(
    ("doubtful", "words"),
    [
        (conv("x", 2, stride=2), '"half"'),
        (layer("layer_norm", "x"), "1e-5"),
        (layer("gelu", "x"), "gelu_erf"),
    ],
)
def test_defaults_that_are_not_pytorchs_draw_a_warning(shared_daemon, doubtful, words):
    layers = [doubtful, layer("global_avg_pool"), dense("head", 3)]
    spec = starting_from(shared_daemon, layers, {"head.bias": np.zeros(3)})
    [warning] = [each for each in warnings_of(shared_daemon, spec).splitlines() if "check" in each]
    assert '"x"' in warning
    assert words in warning


@pytest.mark.peers
def test_a_saved_convolutional_network_predicts_as_in_pytorch(shared_daemon):
    from torch import nn

    def modules():
        return {
            "conv": nn.Conv2d(3, 3, 3, stride=2, padding=1),
            "norm": nn.BatchNorm2d(3),
            "gelu": nn.GELU(),
            "flatten": nn.Flatten(),
            "flat_norm": nn.LayerNorm(18),
            "fc": nn.Linear(18, 18),
            "head": nn.Linear(18, 3),
        }

    layers = [
        conv("conv", 3, stride=2, padding="half"),
        layer("batch_norm", "norm", activation="gelu_erf"),
        FLATTEN,
        layer("layer_norm", "flat_norm", epsilon=1e-5),
        dense("fc", 18),
        dense("head", 3),
    ]
    assert_like_pytorch(shared_daemon, modules, layers, IMAGES, IMAGES.transpose(0, 3, 1, 2))


@pytest.mark.peers
def test_a_saved_transformer_predicts_as_in_pytorch(shared_daemon):
    from torch import nn

    def modules():
        block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        return {
            "tokens": nn.Embedding(8, 8),
            "encoder": nn.TransformerEncoder(block, 2),
            "flatten": nn.Flatten(),
            "head": nn.Linear(40, 3),
        }

    block = {"mlp_width": 8, "mlp_activation": "relu", "epsilon": 1e-5, "post_norm": True}
    block = layer("transformer_block", "block", heads=2, **block)
    layers = [
        layer("embedding", "tokens", vocabulary=8, width=8),
        layer("repeat", "blocks", count=2, layers=[block]),
        FLATTEN,
        dense("head", 3),
    ]
    ids = np.random.default_rng(2).integers(8, size=(6, 5))
    rename = [[r"module\.encoder\.layers\.(\d+)\.(.*)", "blocks.$1.block.$2"]]
    assert_like_pytorch(shared_daemon, modules, layers, ids, ids, rename=rename)


@pytest.mark.peers
def test_saved_patches_and_attention_predict_as_in_pytorch(shared_daemon):
    from torch import nn

    class Patches(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).flatten(2).transpose(1, 2)

    class SelfAttention(nn.MultiheadAttention):
        def forward(self, x):
            return super().forward(x, x, x)[0]

    def modules():
        return {
            "patches": Patches(3, 4, 2, stride=2),
            "attention": SelfAttention(4, 2, batch_first=True),
            "norm": nn.RMSNorm(4, eps=1e-6),
            "flatten": nn.Flatten(),
            "fc": nn.Linear(24, 3),
            "head": nn.Linear(3, 3, bias=False),
        }

    layers = [
        layer("patch_embedding", "patches", patch=2, width=4),
        layer("attention", "attention", heads=2),
        layer("rms_norm", "norm", epsilon=1e-6),
        FLATTEN,
        dense("fc", 3),
        layer("unembedding", "head", vocabulary=3),
    ]
    assert_like_pytorch(shared_daemon, modules, layers, IMAGES, IMAGES.transpose(0, 3, 1, 2))


def assert_like_pytorch(daemon, modules, layers, inputs, their_inputs, **init_from):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(OrderedDict(modules())).eval()
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor += torch.rand_like(tensor) - 0.5
        logits = model(torch.tensor(their_inputs)).numpy()
    path = f"theirs-{next(FILE_NUMBERS)}.pt"
    saved = {"state_dict": model.state_dict(prefix="module."), "options": Namespace(epochs=1)}
    torch.save(saved, daemon.data_root / path)
    spec = spec_for(daemon, layers, path, inputs, **init_from)
    assert "Namespace" in warnings_of(daemon, spec)
    assert_predicts(daemon, spec, logits, inputs)
