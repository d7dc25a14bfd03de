"""The outputs of frozen layers are computed once for each example, and that changes no bit."""

import numpy as np
import pytest

from support.files import bits, final_weights, history
from support.harness import patched
from support.text import language_spec

TRAIN, EVAL, BATCH, EPOCHS = 50, 21, 12, 6
STEPS = TRAIN * EPOCHS // BATCH
IMAGES = {"format": "synthetic", "examples": TRAIN, "shape": [12, 12, 3], "classes": 4}
FEATURES = 24


def freezing(match):
    return {"type": "adamw", "groups": [{"match": match, "frozen": True}]}


BODY = [
    {"type": "conv2d", "name": "body_stem", "filters": 16, "kernel": 3, "activation": "relu"},
    {"type": "conv2d", "name": "body_conv", "filters": FEATURES, "kernel": 3},
    {"type": "batch_norm", "name": "body_norm", "activation": "relu"},
    {"type": "global_avg_pool"},
]
HEAD = [{"type": "dropout", "rate": 0.1}, {"type": "dense", "name": "head", "units": 4}]

CNN = {
    "data": {"batch_size": BATCH, "train": IMAGES, "eval": IMAGES | {"examples": EVAL}},
    "model": {"layers": BODY + HEAD},
    "optimizer": freezing("body.*"),
    "trainer": {"train_epochs": EPOCHS},
}

BERT = patched(
    CNN,
    {
        "data": {
            "train": dict.fromkeys(IMAGES) | {"path": "train.csv"},
            "eval": dict.fromkeys(IMAGES) | {"path": "eval.csv"},
            "target": "stars",
            "columns": {"review": {"type": "text", "length": 24}},
        },
        "model": {"layers": None, "preset": "bert", "width": 32, "depth": 2, "heads": 2},
        "optimizer": freezing("(tokens|positions|blocks|norm).*"),
    },
)
LOWER_BLOCK = patched(BERT, {"optimizer": freezing("(tokens|positions|blocks/0).*")})

# Each with the floats that it keeps for an example.
SPECS = {
    "images": (CNN, FEATURES),
    "texts": (BERT, 32),
    "a lower block": (LOWER_BLOCK, 24 * 32),
    "bfloat16": (patched(LOWER_BLOCK, {"trainer": {"precision": "mixed_bfloat16"}}), 24 * 32),
    "micro-batches": (patched(CNN, {"trainer": {"micro_batches": 5}}), FEATURES),
}


def write_data(daemon):
    random = np.random.default_rng(0)
    for name, count in ("train", TRAIN), ("eval", EVAL):
        texts = ["".join(random.choice(list("abcxyz"), 1 + 5 * i % 29)) for i in range(count)]
        rows = [f"{text},{'good' if i % 2 else 'bad'}\n" for i, text in enumerate(texts)]
        (daemon.data_root / f"{name}.csv").write_text("review,stars\n" + "".join(rows))
    (daemon.data_root / "cycle.txt").write_text("abcdefgh" * 40)
    return daemon


@pytest.fixture(scope="module")
def roomy(shared_daemon):
    return write_data(shared_daemon)


def planned_bytes(daemon, spec):
    return daemon.dry_run(spec)["plan"]["memory_bytes"]


def cache_of(daemon, job):
    return daemon.get(daemon.path(job, "profile")).expect(200).get("frozen_cache")


def outcome(daemon, job):
    return bits(final_weights(daemon, job)), history(daemon, job), job["post_eval"]


@pytest.mark.parametrize("name", SPECS)
def test_the_cache_takes_what_fits_and_changes_no_bit(roomy, start_daemon, name):
    spec, floats = SPECS[name]
    example_bytes = 4 * floats + 1
    job = roomy.run(spec)
    cache = cache_of(roomy, job)
    assert cache["capacity"] == cache["computed"] == TRAIN + EVAL
    assert cache["bytes"] == cache["capacity"] * example_bytes
    assert cache["reused"] >= (EPOCHS - 1) * (TRAIN + EVAL)

    spec = spec | {"threads": 1}
    least = planned_bytes(roomy, spec) - cache["bytes"]
    for capacity in 0, EVAL + TRAIN // 2:
        tight = write_data(start_daemon(args=["--memory", least + 4 * capacity * example_bytes]))
        assert planned_bytes(tight, spec) == least + capacity * example_bytes
        other = tight.run(spec)
        assert (cache_of(tight, other) or {"capacity": 0})["capacity"] == capacity
        assert outcome(tight, other) == outcome(roomy, job)


@pytest.mark.parametrize("spec", [BERT, LOWER_BLOCK], ids=["a head", "a block"])
def test_it_learns_what_it_would_if_the_frozen_layers_had_a_rate_of_zero(roomy, spec):
    spec = patched(spec, {"optimizer": {"type": "sgd", "learning_rate": 0.1}})
    (group,) = spec["optimizer"]["groups"]
    still = {"optimizer": {"groups": [{"match": group["match"], "lr_mult": 0}]}}
    cached, whole = roomy.run(spec), roomy.run(patched(spec, still))
    assert cache_of(roomy, cached)
    assert not cache_of(roomy, whole)
    wanted = final_weights(roomy, whole)
    for name, values in final_weights(roomy, cached).items():
        np.testing.assert_allclose(values, wanted[name], atol=1e-5, err_msg=name)


def test_a_killed_and_a_paused_run_fill_it_again(start_daemon):
    daemon = write_data(start_daemon())
    never = 10**9
    trainer = {"train_epochs": None, "train_steps": never, "steps_per_epoch": 100}
    spec = patched(
        LOWER_BLOCK, {"model_dir": "broken", "optimizer": {"schedule": {"type": "constant"}}}
    )
    spec = patched(spec, {"trainer": trainer})
    job = daemon.submit(spec)
    daemon.wait_until(job, lambda _: daemon.checkpoints(job))
    daemon.kill()
    daemon.start()
    daemon.wait_until(job, lambda _: len(daemon.events(job, "train_begin")) == 2)
    daemon.post(daemon.path(job, "pause")).expect(200)
    paused_at = daemon.wait_until(job, lambda now: now["state"] == "paused")["step"]
    daemon.post(daemon.path(job, "resume")).expect(200)
    daemon.wait_for_step(job, paused_at + 2)

    spec = patched(spec, {"trainer": {"train_steps": daemon.cancel(job)["step"] + STEPS}})
    resumed = daemon.run(spec | {"if_exists": "resume"})
    unbroken = daemon.run(spec | {"model_dir": "unbroken"})
    assert cache_of(daemon, resumed)["computed"] == TRAIN + EVAL
    assert bits(final_weights(daemon, resumed)) == bits(final_weights(daemon, unbroken))


def test_each_stage_has_its_own(roomy, start_daemon):
    stages = [
        {"train_steps": STEPS},
        {"train_steps": 5, "optimizer": {"groups": []}},
        {"train_steps": STEPS, "optimizer": CNN["optimizer"]},
    ]
    spec = patched(CNN, {"stages": stages, "trainer": {"train_epochs": None}})
    job = roomy.run(spec)
    cache = cache_of(roomy, job)
    assert cache["computed"] == TRAIN + EVAL
    tight = start_daemon(args=["--memory", planned_bytes(roomy, spec) - cache["bytes"]])
    other = tight.run(spec)
    assert not cache_of(tight, other)
    assert outcome(tight, other) == outcome(roomy, job)


def test_each_worker_has_its_own(roomy, start_daemon):
    spec = CNN | {"workers": 2}
    job = roomy.run(spec)
    cache = cache_of(roomy, job)
    assert 0 < cache["computed"] <= cache["capacity"] == TRAIN + EVAL
    assert cache["reused"] > cache["computed"]
    tight = start_daemon(args=["--memory", 2 * (planned_bytes(roomy, spec) - cache["bytes"])])
    assert outcome(tight, tight.run(spec)) == outcome(roomy, job)


def test_a_single_epoch_keeps_only_what_it_evaluates_again(roomy):
    trainer = {"train_epochs": 1, "evals_per_epoch": 2}
    cache = cache_of(roomy, roomy.run(patched(CNN, {"trainer": trainer})))
    assert cache["capacity"] == EVAL
    assert cache["reused"] >= EVAL


UNCACHED = {
    "one epoch": patched(CNN, {"mode": "train", "trainer": {"train_epochs": 1}}),
    "flips": patched(CNN, {"data": {"augment": {"flip": True}}}),
    "mixup": patched(CNN, {"data": {"augment": {"mixup": 0.2}}}),
    "dropout": patched(CNN, {"model": {"layers": [HEAD[0], *BODY, *HEAD]}}),
    "batch statistics": patched(CNN, {"model": {"layers": [{"type": "batch_norm"}, *BODY, *HEAD]}}),
    "a trained first layer": patched(CNN, {"optimizer": freezing("body_(conv|norm).*")}),
    "a cheap part": patched(CNN, {"optimizer": freezing("body_stem.*")}),
    "dropout in blocks": patched(BERT, {"model": {"dropout": 0.1}}),
    "random windows": patched(
        language_spec("gpt", 20), {"model": {"depth": 2}, "optimizer": LOWER_BLOCK["optimizer"]}
    ),
}


@pytest.mark.parametrize("name", UNCACHED)
def test_what_is_not_cached(roomy, name):
    assert cache_of(roomy, roomy.run(UNCACHED[name])) is None
