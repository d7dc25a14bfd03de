"""The preset `auto` on data that is no table."""

import numpy as np
import pytest

from support import kinds
from support.files import save_npy
from support.harness import patched
from support.pretrained import tuning_spec

RANDOM = np.random.default_rng(0)


def auto(source, **patch):
    return patched({"data": {"train": source}, "model": {"preset": "auto"}}, patch)


def arrays(daemon, shape, labels=kinds.CLASSES):
    return save_npy(daemon, "arrays", RANDOM.random((len(labels), *shape)), labels)


def text(daemon):
    return {"path": kinds.text(daemon)["data"]["train"]["path"]}


# A source, words of the warning, and a layer of the model.
CASES = {
    "images": (
        lambda daemon: {"path": kinds.images(daemon)["data"]["train"]["path"]},
        '"resnet"',
        "pooled",
    ),
    "text": (text, '"gpt"', "unembedding"),
    "masked": (lambda daemon: text(daemon) | {"objective": "masked"}, '"bert"', "unembedding"),
    "interactions": (lambda daemon: kinds.interactions(daemon)["data"]["train"], "sasrec", "items"),
    "image arrays": (lambda daemon: arrays(daemon, (8, 8)), '"resnet"', "pooled"),
    "flat arrays": (lambda daemon: arrays(daemon, (5,)), "MLP", "hidden_0"),
}


@pytest.mark.parametrize("case", CASES)
def test_it_picks_a_model_and_a_length(shared_daemon, case):
    make, words, layer = CASES[case]
    source = make(shared_daemon)
    plans = [
        shared_daemon.dry_run(auto(source, model={"effort": effort}))["plan"]
        for effort in ("quick", None, "thorough")
    ]
    quick, normal, thorough = (plan["total_steps"] for plan in plans)
    assert (quick, thorough) == pytest.approx((normal / 4, normal * 3), abs=3)
    assert plans[0]["layers"] == plans[2]["layers"]
    assert layer in [each["name"] for each in plans[0]["layers"]]
    assert "val" in plans[0]["data"]
    assert '"auto" picked' in plans[0]["warnings"][0] and words in plans[0]["warnings"][0]


@pytest.mark.parametrize("case", ["images", "text", "interactions", "image arrays", "flat arrays"])
def test_one_spec_trains_resumes_and_evaluates(shared_daemon, case):
    spec = auto(
        CASES[case][0](shared_daemon),
        model_dir=case.replace(" ", "-"),
        data={"batch_size": 2},
        trainer={"train_steps": 1},
    )
    first = shared_daemon.run(spec)
    assert (first["step"], first["spec"]["data"]["batch_size"]) == (1, 2)
    resumed = shared_daemon.run(
        patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 2}})
    )
    assert shared_daemon.events(resumed, "train_begin")[0]["step"] == 1
    for mode in "eval", "continuous_eval":
        scored = shared_daemon.run(spec | {"mode": mode})
        assert scored["metrics"]["val"]["loss"] == pytest.approx(resumed["metrics"]["val"]["loss"])


def test_flat_arrays_are_learned_with_no_other_key(shared_daemon):
    inputs = RANDOM.normal(500, 100, (400, 3))
    source = save_npy(shared_daemon, "line", inputs, (inputs[:, 0] - inputs[:, 1]) / 100)
    job = shared_daemon.run(auto(source, model={"effort": "quick"}))
    assert job["best"]["metrics"]["val"]["r2"] > 0.9


def test_beside_pretrained_it_is_that_model(shared_daemon):
    spec = tuning_spec(shared_daemon, "vit")
    spec = {"data": {"train": spec["data"]["train"]}, "model": spec["model"]}
    plain = shared_daemon.dry_run(spec)
    assert (
        shared_daemon.dry_run(patched(spec, {"model": {"preset": "auto"}}))["spec"] == plain["spec"]
    )
    quick = shared_daemon.dry_run(patched(spec, {"model": {"preset": "auto", "effort": "quick"}}))
    assert quick["plan"]["total_steps"] == pytest.approx(plain["plan"]["total_steps"] / 4, abs=1)
    assert "model.pretrained" in quick["plan"]["warnings"][0]


def test_refusals_name_the_field(shared_daemon):
    for key, value in ("effort", "hard"), ("width", 8):
        refusal = shared_daemon.refuse(auto(text(shared_daemon), model={key: value}))
        assert refusal["param"] == f"model.{key}"
    wide = arrays(shared_daemon, (5,), RANDOM.random((40, 2)))
    assert shared_daemon.refuse(auto(wide))["param"] == "loss"
    plan = shared_daemon.dry_run(auto(wide, loss="mse"))["plan"]
    assert plan["layers"][-1]["output_shape"] == [2]
    named = auto(text(shared_daemon), model={"preset": "gpt"})
    assert shared_daemon.refuse(named)["param"] == "trainer.train_steps"


def test_beside_pretrained_one_spec_trains_and_evaluates(shared_daemon):
    spec = tuning_spec(shared_daemon, "vit")
    spec = patched(spec, {"model": {"preset": "auto"}, "model_dir": "tuned"})
    loss = shared_daemon.run(spec)["metrics"]["val"]["loss"]
    scored = shared_daemon.run(spec | {"mode": "eval"})
    assert scored["metrics"]["val"]["loss"] == pytest.approx(loss, rel=1e-4)
