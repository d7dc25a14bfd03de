"""A warm start carries classes and items over by name, and tells what is new or dropped."""

import json
import struct

import numpy as np
import pytest

from support.files import final_weights
from support.harness import patched, tiny_spec
from support.images import encode, noise, write_tree
from support.tables import customers, save_csv

# Steps so small that they leave the first weights as they are.
STILL = {"optimizer": {"type": "sgd", "learning_rate": 1e-30}, "trainer": {"train_steps": 1}}


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


def start_from(daemon, first, spec):
    """Runs `spec` from the job's weights, and returns it with its one warning about them."""
    path = f"run:{first['model_dir']}/exports/model.safetensors"
    spec = patched(spec | STILL, {"trainer": {"init_from": {"path": path}}})
    job = daemon.run(spec)
    (warning,) = (text for text in job["warnings"] if text.startswith("trainer.init_from"))
    assert warning in daemon.dry_run(spec)["plan"]["warnings"]
    return job, warning


def table_of(daemon, classes, **data):
    values = np.random.default_rng(len(classes)).normal(size=60).round(4)
    rows = [{"x": x, "y": classes[i % len(classes)]} for i, x in enumerate(values)]
    source = save_csv(daemon, f"{''.join(classes)}.csv", rows)
    return {"data": {"train": source, "target": "y"} | data, "trainer": {"train_steps": 20}}


def images_of(daemon, classes):
    files = {
        f"{name}/{i}.png": encode(noise(9 * ord(name) + i, 4, 4))
        for name in classes
        for i in range(5)
    }
    write_tree(daemon.data_root / classes, files)
    layers = [{"type": "flatten"}, {"name": "head", "type": "dense", "units": len(classes)}]
    return {
        "data": {"train": {"path": classes}},
        "model": {"layers": layers},
        "trainer": {"train_steps": 20},
    }


@pytest.mark.parametrize("kind", [table_of, images_of])
@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (
            "abc",
            "2 of the 3 classes are the file's, and go by name. "
            'New, with fresh weights: 1 ("a"). Dropped: 1 ("d")',
        ),
        (
            "abcd",
            '3 of the 4 classes are the file\'s, and go by name. New, with fresh weights: 1 ("a")',
        ),
    ],
    ids=["replaced", "added"],
)
def test_a_head_follows_its_classes(daemon, kind, classes, words):
    first = daemon.run(kind(daemon, "bcd"))
    job, warning = start_from(daemon, first, kind(daemon, classes))
    assert warning.endswith(words)
    before, after = final_weights(daemon, first), final_weights(daemon, job)
    fresh = final_weights(
        daemon,
        daemon.run(patched(job["spec"], {"model_dir": None, "trainer": {"init_from": None}})),
    )
    for name in "head/kernel", "head/bias":
        np.testing.assert_array_equal(after[name][..., 1:], before[name][..., : len(classes) - 1])
        np.testing.assert_allclose(after[name][..., 0], fresh[name][..., 0], atol=1e-20)


def test_two_classes_keep_their_odds(daemon):
    def odds(job):
        chances = daemon.predict(job, {"rows": [{"x": 0.3}]}, checkpoint="latest")[0][
            "probabilities"
        ]
        return chances["q"] / chances["p"]

    first = daemon.run(table_of(daemon, "pq", positive_label="q"))
    assert abs(np.log(odds(first))) > 0.01
    flipped, _ = start_from(daemon, first, table_of(daemon, "pq", positive_label="p"))
    three, _ = start_from(daemon, first, table_of(daemon, "opq"))
    assert [odds(flipped), odds(three)] == pytest.approx([odds(first)] * 2, rel=1e-4)
    assert final_weights(daemon, flipped)["head/bias"] == -final_weights(daemon, first)["head/bias"]


@pytest.mark.parametrize("classes", ["qr", "oq", "op", "pr"])
def test_one_of_two_classes_keeps_its_chance(daemon, classes):
    def chance(job):
        (answer,) = daemon.predict(job, {"rows": [{"x": 0.3}]}, checkpoint="latest")
        return answer["probabilities"]["q" if "q" in classes else "p"]

    first = daemon.run(table_of(daemon, "pq"))
    job, warning = start_from(daemon, first, table_of(daemon, classes))
    assert "1 of the 2 classes are the file's, and go by name. New: 1" in warning
    assert chance(job) == pytest.approx(chance(first), rel=1e-5)


def test_a_head_for_another_target_is_warned_of(daemon):
    source = save_csv(daemon, "two-targets.csv", customers(100))
    spec = {"data": {"train": source, "target": "churned", "columns": {"spend": "ignore"}}}
    first = daemon.run(spec | STILL)
    _, warning = start_from(daemon, first, {"data": {"train": source, "target": "spend"}})
    assert 'predicts the class "churned", and is taken for the number "spend"' in warning


@pytest.mark.parametrize("way", ["init_from", "resume", "stage"])
def test_new_columns_and_categories_are_counted(daemon, way):
    old = [{"id": f"r{i}", "city": "xyz"[i % 3], "y": "abc"[i % 7 % 3]} for i in range(100)]
    new = [{"id": f"s{i}", "city": "wx"[i % 2], "age": i, "y": "ab"[i % 3 % 2]} for i in range(80)]
    spec = {"data": {"train": save_csv(daemon, "old.csv", old), "target": "y"}} | STILL
    later = {"data": {"train": save_csv(daemon, "new.csv", new)}}
    folder = daemon.run(spec)["model_dir"]
    patch = {
        "init_from": later
        | {"trainer": {"init_from": {"path": f"run:{folder}/exports/model.safetensors"}}},
        "resume": later
        | {"model_dir": folder, "if_exists": "resume", "trainer": {"train_steps": 2}},
        "stage": {"trainer": None, "stages": [{"train_steps": 1}, {"train_steps": 1} | later]},
    }[way]
    plan = daemon.dry_run(patched(spec, patch))["plan"]
    for warnings in plan["warnings"], daemon.run(patched(spec, patch))["warnings"]:
        text = "\n".join(warnings)
        assert 'does not read 1 of the 4 columns: "age"' in text
        assert 'in 40 of 80 rows "city" has a category that is unknown to the model' in text
        assert 'no row has 1 of them: "c"' in text


def log_of(daemon, name, items):
    rows = [
        {"user": f"{name}{user}", "item": items[(user + at) % len(items)]}
        for user in range(20)
        for at in range(5)
    ]
    data = {"train": save_csv(daemon, f"{name}.csv", rows) | {"length": 8}}
    return {"data": data, "model": {"preset": "sasrec"}, "trainer": {"train_steps": 5}}


def test_new_items_are_added_behind_the_old(daemon):
    first = daemon.run(log_of(daemon, "first", "abcdef"))
    job, warning = start_from(daemon, first, log_of(daemon, "second", "zyfedx"))
    assert "6 of the 9 items are the file's, and go by name. New, with fresh weights: 3" in warning
    before, after = (final_weights(daemon, each)["items/embedding"] for each in (first, job))
    np.testing.assert_array_equal(after[:6], before)
    assert len(after) == 9
    assert after[6:].std() == pytest.approx(0.02, rel=0.3)
    assert job["metrics"]["val"]["examples"] == 20


def test_only_a_tensor_that_is_needed_must_be_readable(daemon):
    bias = np.array([1, 2, 3], "f")
    header = {
        "head/bias": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]},
        "head/kernel": {"dtype": "F8_E4M3", "shape": [16, 3], "data_offsets": [12, 60]},
    }
    text = json.dumps(header).encode()
    path = daemon.upload("f8", struct.pack("<Q", len(text)) + text + bias.tobytes() + bytes(48))
    spec = tiny_spec(model={"layers": [{"name": "head", "type": "dense", "units": 3}]}) | STILL
    error = daemon.refuse(patched(spec, {"trainer": {"init_from": {"path": path}}}))
    assert '"head/kernel" has the unknown dtype "F8_E4M3"' in error["message"]
    job = daemon.run(patched(spec, {"trainer": {"init_from": {"path": path, "only": ".*bias"}}}))
    np.testing.assert_array_equal(final_weights(daemon, job)["head/bias"], bias)


def test_stages_on_two_kinds_of_data_each_keep_their_preprocessor(daemon):
    table, images = table_of(daemon, "abc"), images_of(daemon, "def")
    first = daemon.run(table)
    path = f"run:{first['model_dir']}/exports/model.safetensors"
    more = table_of(daemon, "cba")["data"]["train"]
    stages = [
        {"train_steps": 1},
        {"train_steps": 1, "model": images["model"] | {"preset": None}},
        {"train_steps": 1, "model": {"preset": "tabular", "layers": None}},
    ]
    stages[1]["data"] = {"train": {"path": "def", "format": "images"}}
    stages[2]["data"] = {"train": more | {"format": "csv"}}
    spec = {
        "mode": "train",
        "data": {"train": table["data"]["train"]},
        "trainer": {"init_from": {"path": path}},
        "stages": stages,
    }
    job = daemon.run(spec)
    (prediction,) = daemon.predict(job, {"rows": [{"x": 0.5}]})
    assert list(prediction["probabilities"]) == ["a", "b", "c"]
