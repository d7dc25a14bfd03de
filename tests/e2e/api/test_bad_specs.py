"""Each mistake in a spec or a data file is answered with the field, and the file, at fault."""

import gzip
import random

import numpy as np
import pytest

from support.files import idx_bytes, save_idx, save_npy
from support.harness import TINY_SPEC, patched, tiny_spec

HEAD = {"type": "dense", "units": 3}
IMAGES = {"shape": [4, 4]}


def layers(*items):
    return {"model": {"layers": list(items)}}


def on_images(*items):
    return {"data": {"train": IMAGES, "eval": IMAGES}} | layers(*items)


def trainer(**keys):
    return {"trainer": keys}


def optimizer(**keys):
    return {"optimizer": keys}


def schedule(**keys):
    return optimizer(schedule=keys)


def second_stage(**keys):
    return {"stages": [{"train_steps": 1}, {"train_steps": 1, **keys}]}


STOPPING = trainer(early_stopping={"patience": 1})
FROZEN = {"match": ".*", "frozen": True}

# A patch to the tiny spec, the field that is blamed, and words of the message or the hint.
MISTAKES = [
    ({"mode": "infer"}, "mode", "continuous_eval"),
    ({"seeed": 1}, "seeed", '"seed"'),
    ({"seed": "1"}, "seed", "whole number"),
    ({"labels": {"team": 1}}, "labels.team", "string"),
    ({"data": None}, "data", "required"),
    ({"data": {"train": None}}, "data.train", "required"),
    ({"data": {"batch_size": 0}}, "data.batch_size", "from 1"),
    ({"data": {"batch_size": 1.5}}, "data.batch_size", "whole"),
    ({"data": {"evals": {"a": {"fraction": 0.5}}}}, "data.evals", "keep one"),
    ({"data": {"eval": None, "evals": {"../a": {}}}}, "data.evals.../a", "letters"),
    ({"data": {"eval": {"shape": [15]}}}, "data.eval", "[15]"),
    ({"data": {"train": {"classes": 4}}}, "data.train.classes", "4 classes"),
    (layers(), "model.layers", "0 items"),
    (layers("dense"), "model.layers[0]", "object"),
    (layers({"type": "dens"}), "model.layers[0].type", 'did you mean "dense"'),
    (layers(HEAD, {"type": "dense", "unit": 3}), "model.layers[1].unit", '"units"'),
    (layers(HEAD, {"type": "dense"}), "model.layers[1].units", "required"),
    (layers(HEAD, HEAD, HEAD | {"units": "3"}), "model.layers[2].units", '"3"'),
    (layers(HEAD | {"name": "a"}, HEAD | {"name": "a"}), "model.layers[1].name", "taken"),
    (layers(HEAD | {"inputs": ["nobody"]}), "model.layers[0].inputs", "nobody"),
    (layers(HEAD, HEAD | {"inputs": ["inputs"]}), "model.layers[0]", "nothing reads"),
    (layers(HEAD | {"units": 1}), "model.layers[0]", "one output"),
    (layers({"type": "conv2d", "filters": 1, "kernel": 3}, HEAD), "model.layers[0]", "[16]"),
    (on_images(HEAD), "model.layers[0]", "flatten"),
    (on_images({"type": "max_pool", "size": 5}, HEAD), "model.layers[0].size", "[4, 4]"),
    (layers(*[HEAD | {"units": 2**24}] * 2, HEAD), "model.layers[1]", "too large"),
    (layers({"type": "batch_norm"}, HEAD) | {"data": {"batch_size": 1}}, "data.batch_size", "norm"),
    ({"loss": "hinge"}, "loss", "softmax_cross_entropy"),
    ({"metrics": ["accuracy", "acuracy"]}, "metrics[1]", 'did you mean "accuracy"'),
    ({"optimizer": {"lr": 0.1}}, "optimizer.lr", "unknown"),
    ({"optimizer": {"learning_rate": -1}}, "optimizer.learning_rate", "-1"),
    ({"trainer": {"train_steps": None}}, "trainer.train_steps", "required"),
    ({"trainer": {"train_epochs": 1}}, "trainer.train_epochs", "train_steps"),
    ({"trainer": {"steps_per_loop": 0}}, "trainer.steps_per_loop", "from 1"),
    ({"trainer": {"evals_per_epoch": 2}}, "trainer.evals_per_epoch", "eval_every_steps"),
    (trainer(eval_every_steps=None, evals_per_epoch=9), "trainer.evals_per_epoch", "only 8 steps"),
    (trainer(train_steps=None, train_percent=1), "trainer.train_percent", "itself"),
    (trainer(keep_every_percent=10), "trainer.keep_every_percent", "up to 1"),
    (trainer(precision="float16"), "trainer.precision", "mixed_float16"),
    (trainer(best={"metric": "val/auc"}), "trainer.best.metric", "val/accuracy"),
    (trainer(early_stopping={}), "trainer.early_stopping.patience", "required"),
    (STOPPING | {"mode": "train"}, "trainer.early_stopping", "makes none"),
    (STOPPING | {"data": {"eval": None}}, "trainer.early_stopping", "data.eval"),
    (trainer(exports={"best": ".*"}), "trainer.exports.best", "another export"),
    (trainer(exports={"part": "dense_0"}), "trainer.exports.part", "dense_0/.*"),
    (optimizer(nesterov=True), "optimizer.nesterov", "momentum"),
    (optimizer(type="adam", momentum=0.9), "optimizer.momentum", "unknown"),
    (optimizer(clip_norm=0), "optimizer.clip_norm", "above 0"),
    (optimizer(groups=[{"match": "x.*"}]), "optimizer.groups[0].match", "dense_0/kernel"),
    (optimizer(groups=[FROZEN]), "optimizer.groups", "every parameter"),
    (optimizer(groups=[FROZEN | {"lr_mult": 2}]), "optimizer.groups[0].lr_mult", "frozen"),
    (schedule(warmup_epochs=20), "optimizer.schedule.warmup_epochs", "160 steps"),
    (schedule(warmup_power=2), "optimizer.schedule.warmup_power", "polynomial"),
    (schedule(type="cosine", power=2), "optimizer.schedule.power", "unknown"),
    (schedule(type="stair", boundaries_steps=[5]), "optimizer.schedule.mults", "each of the 1"),
    (
        schedule(type="stair", boundaries_steps=[5, 5]),
        "optimizer.schedule.boundaries_steps",
        "rise",
    ),
    ({"metrics": ["rmse"]}, "metrics[0]", "softmax_cross_entropy"),
    ({"metrics": ["ndcg", {"type": "ndcg", "k": 2}]}, "metrics[1]", "taken"),
    ({"metrics": [{"type": "f1", "threshold": 0.3}]}, "metrics[0].threshold", "3 classes"),
    ({"loss": "mse"}, "model.layers[0]", "1 label"),
    (layers(HEAD | {"units": 1}) | {"loss": "sigmoid_cross_entropy"}, "data.eval.classes", "3"),
    ({"stages": [{"train_steps": 60}] * 2}, "trainer.train_steps", "add up to 120"),
    (layers(*[HEAD] * 1000) | {"stages": [{"train_steps": 1}] * 3}, "stages", "2048 layers"),
    ({"stages": [{}]}, "stages[0].train_steps", "required"),
    ({"stages": [{"train_steps": 1, "loss": "mse"}]}, "stages[0].loss", "unknown"),
    (second_stage(optimizer={"beta1": 0.5}), "stages[1].optimizer.beta1", "unknown"),
    (second_stage(rename=[[".*", "a"]]), "stages[1].rename", "two tensors"),
]


@pytest.mark.parametrize(("patch", "param", "words"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake_in_the_spec(shared_daemon, patch, param, words):
    error = shared_daemon.refuse(tiny_spec(**patch))
    assert error["param"] == param
    assert words in f"{error['message']} {error['hint']}"


def error_for(daemon, source):
    """The refusal or, for what shows only when the whole file is read, the job's failure."""
    response = daemon.post("/v1/jobs", tiny_spec() | {"data": {"train": source}})
    if response.status == 201:
        return daemon.wait(response.json, "failed")["error"]
    return response.error(422)


INPUTS, LABELS = np.arange(320).reshape(20, 16) % 251, np.arange(20) % 3
WHOLE = idx_bytes(INPUTS)

BAD_FILES = {
    "missing": ("inputs", None),
    "empty": ("inputs", b""),
    "text": ("inputs", b"a,b\n1,2\n"),
    "truncated": ("inputs", WHOLE[:-1]),
    "truncated_gzip": ("inputs", gzip.compress(WHOLE)[:-20]),
    "too_few_labels": ("labels", idx_bytes(LABELS[:-1])),
    "label_out_of_range": ("labels", idx_bytes(np.where(np.arange(20) == 17, 3, LABELS))),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_data_file(shared_daemon, name):
    field, contents = BAD_FILES[name]
    source = save_idx(shared_daemon, name, INPUTS, LABELS)
    path = shared_daemon.data_root / source[field]
    path.unlink()
    if contents is not None:
        path.write_bytes(contents)
    error = error_for(shared_daemon, source)
    assert error["param"] == f"data.train.{field}"
    assert source[field] in error["message"]


def test_an_input_that_is_not_a_number(shared_daemon):
    inputs = INPUTS.astype(np.float32)
    inputs[5, 2] = np.nan
    source = save_npy(shared_daemon, "nan", inputs, LABELS)
    assert source["inputs"] in error_for(shared_daemon, source)["message"]


def test_a_later_stages_labels_are_checked_before_the_first_step(shared_daemon):
    good = save_npy(shared_daemon, "bits", INPUTS, np.ones((20, 3)))
    bad = save_npy(shared_daemon, "sixes", INPUTS, np.full((20, 3), 6))
    spec = tiny_spec(loss="sigmoid_cross_entropy", **second_stage(data={"train": bad}))
    job = shared_daemon.run(spec | {"data": {"train": good}}, "failed")
    assert (job["step"], job["error"]["param"]) == (0, "stages[1].data.train.labels")


def places(value, path=()):
    yield path
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def test_no_value_in_any_place_harms_the_daemon(shared_daemon):
    conv = {"type": "conv2d", "filters": 2, "kernel": 2, "activation": "relu"}
    start = patched(TINY_SPEC, on_images(conv, {"type": "max_pool"}, {"type": "flatten"}, HEAD))
    resolved = shared_daemon.dry_run(start)["spec"]
    odd = [None, True, -1, 0, 1, 0.5, 1e-300, 1024, 2**31, 2**63 - 1, 1e308, "", "é", [], {}, [[1]]]
    choose = random.Random(1)
    statuses = set()
    for path in list(places(resolved))[1:]:
        for value in choose.sample(odd, 6):
            spec = holder = patched({}, resolved)
            for key in path[:-1]:
                holder = holder[key]
            holder[path[-1]] = value
            statuses.add(shared_daemon.post("/v1/jobs", spec, dry_run="true").status)
    assert statuses == {200, 422}
    shared_daemon.run(start)
