"""init_from and parameter groups: fine-tuning."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.files import bits, final_weights, save_npy, step_file
from support.harness import patched, tiny_spec

STILL = {"learning_rate": 0}


def model(body, head, classes=3):
    layers = [
        {"type": "dense", "name": body, "units": 8, "activation": "relu"},
        {"type": "dense", "name": head, "units": classes},
    ]
    return {"layers": layers}


@pytest.fixture(scope="module")
def trained(shared_daemon):
    return shared_daemon.run(tiny_spec(model_dir="base", model=model("body", "head")))


def starting_from(**init_from):
    init_from = {"path": "run:base/exports/model.safetensors"} | init_from
    return tiny_spec(model=model("body", "head", 5), trainer={"init_from": init_from})


def test_a_frozen_body_gets_a_new_head(shared_daemon, trained):
    groups = [{"match": "body/.*", "frozen": True}]
    spec = patched(starting_from(only="body/.*"), {"optimizer": {"type": "adam", "groups": groups}})
    assert shared_daemon.dry_run(spec)["plan"]["init_from"] == {
        "loaded": ["body/kernel", "body/bias"],
        "fresh": ["head/kernel", "head/bias"],
    }
    job = shared_daemon.run(spec)
    before, after = (bits(final_weights(shared_daemon, run)) for run in (trained, job))
    assert {name for name in after if after[name] == before[name]} == {"body/bias", "body/kernel"}
    losses = [row["values"]["loss"] for row in shared_daemon.metrics(job, split="train")]
    assert losses[-1] < losses[0]
    saved = load_file(shared_daemon.model_dir(job) / "checkpoints" / step_file(100))
    assert {name.split("/")[2] for name in saved if name.startswith("optimizer/mean/")} == {"head"}


def test_another_tools_file_is_renamed_and_converted(shared_daemon):
    kernel = np.linspace(-1, 1, 128, dtype=np.float16).reshape(16, 8)
    tensors = {"enc.0.weight": kernel, "enc.0.bias": np.arange(8.0), "cls.weight": np.zeros(2)}
    save_file(tensors, shared_daemon.data_root / "theirs.safetensors")
    rules = [[r"enc\.0\.(.*)", "body/$1"], ["(.*)/weight", r"\1/kernel"], [r"cls\..*", None]]
    spec = starting_from(path="theirs.safetensors", rename=rules)
    got = final_weights(shared_daemon, shared_daemon.run(patched(spec, {"optimizer": STILL})))
    assert (got["body/kernel"] == kernel).all()
    assert got["body/bias"].tolist() == list(range(8))


def test_eval_without_a_checkpoint_scores_the_warm_start(shared_daemon, trained):
    spec = starting_from() | {"mode": "eval", "model_dir": "none", "model": model("body", "head")}
    assert shared_daemon.run(spec)["metrics"]["val"] == trained["metrics"]["val"]


def test_a_run_is_not_replaced_by_one_that_cannot_start(shared_daemon):
    old = shared_daemon.run(tiny_spec(model_dir="kept"))
    before = bits(final_weights(shared_daemon, old))
    save_file({"dense_0/bias": np.full(3, np.nan)}, shared_daemon.data_root / "nan.safetensors")
    spec = tiny_spec(
        model_dir="kept", if_exists="replace", trainer={"init_from": {"path": "nan.safetensors"}}
    )
    assert "dense_0/bias" in shared_daemon.run(spec, "failed")["error"]["message"]
    assert bits(final_weights(shared_daemon, old)) == before
    assert len(shared_daemon.checkpoints(old)) == 2


def test_a_given_scale_goes_with_the_weights(shared_daemon):
    daemon, random = shared_daemon, np.random.default_rng(0)
    source = save_npy(daemon, "large", 100 * random.random((32, 16)), np.arange(32) % 3)
    spec = tiny_spec() | {"data": {"train": source | {"scale": 0.01}, "eval": source}}
    job = daemon.run(spec | {"model_dir": "scaled"})
    assert job["spec"]["data"]["eval"]["scale"] == 0.01

    again = daemon.run({"mode": "eval", "model_dir": "scaled", "data": {"eval": source}})
    init_from = {"path": "run:scaled/exports/model.safetensors"}
    spec = tiny_spec(optimizer=STILL, trainer={"init_from": init_from})
    warm = daemon.run(spec | {"data": {"train": source, "eval": source}})
    assert again["metrics"]["val"] == warm["metrics"]["val"] == job["metrics"]["val"]


@pytest.mark.parametrize(
    ("init_from", "param", "words"),
    [
        ({}, "trainer.init_from", "head/bias has shape [3] in the file and [5] in the model"),
        ({"path": "absent"}, "trainer.init_from.path", "absent"),
        ({"path": "run:base/experiment.json"}, "trainer.init_from.path", "experiment.json"),
        ({"only": "body"}, "trainer.init_from.only", 'try "body/.*"'),
        ({"only": "("}, "trainer.init_from.only", "not a regular expression"),
        ({"rename": [[".*", None]]}, "trainer.init_from", "selects no tensor"),
        ({"rename": [["head/.*", "x"]]}, "trainer.init_from.rename", "two tensors"),
        ({"rename": [["head/(.*)", "x/$1"]]}, "trainer.init_from", "no parameter x/bias"),
        ({"rename": [["head", None]]}, "trainer.init_from.rename[0]", 'try "head/.*"'),
        ({"rename": ["head"]}, "trainer.init_from.rename[0]", "[regex, null]"),
    ],
)
def test_a_warm_start_that_does_not_fit(shared_daemon, trained, init_from, param, words):
    error = shared_daemon.refuse(starting_from(**init_from))
    assert error["param"] == param
    assert words in f"{error['message']} {error['hint']}"
