"""Labels for a folder of images from its metadata.csv."""

import numpy as np
import pytest
from PIL import Image

from support.archives import zip_of
from support.files import bits, final_weights
from support.harness import endless_spec, patched
from support.images import encode, expected, folder, listed, noise, spec_for, write_tree
from support.onnx_export import Export, assert_close, predict
from support.pretrained import FIXTURES

CHANNELS = ["blue", "green", "red"]
COLOURS = np.random.default_rng(0).choice([20, 50, 200, 230], size=(80, 3))
SWATCHES = [encode(Image.new("RGB", (4, 4), tuple(colour))) for colour in COLOURS]
PIXELS = np.stack([expected(file, 4, 4) for file in SWATCHES])
TAGS = [[name for name, on in zip(CHANNELS, c[::-1] > 128, strict=True) if on] for c in COLOURS]
HEADER = "file_name,label\n"


def swatches(labels):
    rows = "".join(f"img/{i}.png,{label}\n" for i, label in enumerate(labels))
    files = {f"img/{i}.png": SWATCHES[i] for i in range(len(labels))}
    return files | {"metadata.csv": (HEADER + rows).encode()}


def labelled(daemon, name, files, outputs=2, **patch):
    write_tree(daemon.data_root / name, files)
    return patched(spec_for(name, outputs, data={"target": "label"}), patch)


def test_classes_train_as_folders_of_them_do(shared_daemon):
    by_folders = spec_for(folder(shared_daemon, "same", counts=(9, 9)))
    rows = [f"{label}/{i}.png,x,{label}" for label in ("cat", "dog") for i in range(9)[::-1]]
    text = "\n".join(["file_name,note,label", *rows])
    by_rows = labelled(shared_daemon, "same", {"metadata.csv": text.encode()})
    split = {"data": {"evals": {}}}
    jobs = [shared_daemon.run(patched(spec, split)) for spec in (by_folders, by_rows)]
    assert bits(final_weights(shared_daemon, jobs[0])) == bits(
        final_weights(shared_daemon, jobs[1])
    )

    # Either model can be evaluated on either kind of labels.
    for job, target in zip(jobs, ("label", None), strict=True):
        data = {"eval": {"path": "same"}, "target": target, "evals": None}
        spec = {"mode": "eval", "model_dir": job["model_dir"], "data": data}
        plan = shared_daemon.dry_run(spec)["plan"]
        assert plan["data"]["val"]["classes"] == {"cat": 9, "dog": 9}


def test_lists_of_labels_from_an_archive(shared_daemon):
    files = {f"top/{name}": data for name, data in swatches(list(map("|".join, TAGS))).items()}
    spec = spec_for(shared_daemon.upload("tags.zip", zip_of(files)), 3, data={"target": "label"})
    spec = patched(spec, {"trainer": {"train_steps": 300}, "optimizer": {"learning_rate": 0.05}})
    data = shared_daemon.dry_run(spec)["plan"]["data"]
    for name in CHANNELS:
        count = data["train"]["classes"][name] + data["val"]["classes"][name]
        assert count == sum(name in tags for tags in TAGS)

    job = shared_daemon.run(spec)
    assert job["metrics"]["val"]["f1"] == 1
    assert [each["label"] for each in shared_daemon.predict(job, listed(*SWATCHES))] == TAGS
    export = Export(shared_daemon, job)
    assert export.metadata["labels"] == CHANNELS
    answers = predict(shared_daemon, job, listed(*SWATCHES), CHANNELS)
    assert_close(export.run({"inputs": PIXELS}), answers)


@pytest.mark.parametrize("base", [5000, 1e12])
def test_numbers_are_predicted_in_their_own_units(shared_daemon, base):
    values = base + COLOURS @ [1.5, -0.25, 0.125]
    spec = labelled(shared_daemon, f"numbers{base:.0f}", swatches(values), 1)
    spec["optimizer"] |= {"learning_rate": 0.05, "schedule": "cosine"}
    job = shared_daemon.run(patched(spec, {"trainer": {"train_steps": 600}}))
    assert job["metrics"]["val"]["rmse"] < 3
    answers = predict(shared_daemon, job, listed(*SWATCHES))
    np.testing.assert_allclose(answers[:, 0], values, rtol=0, atol=6)
    assert_close(Export(shared_daemon, job).run({"inputs": PIXELS}), answers, 0.01)

    later = {"mode": "eval", "model_dir": job["model_dir"], "data": {"eval": spec["data"]["train"]}}
    error = np.sqrt(np.mean((answers[:, 0] - values) ** 2))
    assert shared_daemon.run(later)["metrics"]["val"]["rmse"] == pytest.approx(error, abs=0.01)


@pytest.mark.parametrize(
    ("labels", "columns", "loss", "outputs"),
    [
        (["a", "b", "c"], None, "softmax_cross_entropy", 3),
        ([0, 1, 2, 7], None, "softmax_cross_entropy", 4),
        ([0, 1, 2, 7], {"label": "numeric"}, "mse", 1),
        ([0.5, 1, 2], None, "mse", 1),
        (["a", "b", "a;b", ""], None, "sigmoid_cross_entropy", 2),
        (["a", "b", "a;b"], {"label": "categorical"}, "softmax_cross_entropy", 3),
        (
            ["a b", "c"],
            {"label": {"type": "categorical", "separator": " "}},
            "sigmoid_cross_entropy",
            3,
        ),
    ],
)
def test_the_default_model_follows_the_target(shared_daemon, labels, columns, loss, outputs):
    files = zip_of(swatches(labels * 5))
    data = {"train": {"path": shared_daemon.upload("kinds.zip", files)}, "target": "label"}
    spec = shared_daemon.dry_run({"data": data | {"columns": columns}})["spec"]
    assert (spec["loss"], spec["model"]["layers"][-1]["units"]) == (loss, outputs)
    assert spec["data"]["augment"]["flip"] == (loss != "mse")
    assert shared_daemon.dry_run(spec)["spec"] == spec


@pytest.mark.parametrize("task", ["lists", "numbers"])
def test_a_pretrained_model_learns_either(shared_daemon, task):
    base = {file.name: file.read_bytes() for file in (FIXTURES / "resnet-basic").iterdir()}
    values = 5000.5 + COLOURS[:, 0]
    files = swatches(list(map("|".join, TAGS)) if task == "lists" else values)
    spec = {
        "data": {"train": {"path": shared_daemon.upload(f"{task}.zip", zip_of(files))}},
        "model": {"pretrained": shared_daemon.upload("base.zip", zip_of(base)), "tune": "full"},
        "optimizer": {"learning_rate": 0.01},
    }
    job = shared_daemon.run(patched(spec, {"data": {"target": "label"}}))
    answers = shared_daemon.predict(job, listed(*SWATCHES))
    if task == "lists":
        assert np.mean([a["label"] == tags for a, tags in zip(answers, TAGS, strict=True)]) > 0.9
    else:
        assert np.abs([answer["value"] for answer in answers] - values).mean() < values.std() / 4


def test_what_is_left_out_is_named(shared_daemon):
    text = "file_name;label\r\n./img/0.png;a\r\nimg\\1.png;a\r\n;\r\nimg/2.png;\r\n"
    text += "img/3.png;b\r\ncaf\u00e9.png;b\r\ngone.png;b\r\nbad.png;b\r\n"
    files = swatches("abcdef") | {"metadata.csv": text.encode("utf-16"), "bad.png": b"no"}
    files["cafe\u0301.png"] = files.pop("img/4.png")
    source = {"train": {"skip_unreadable": True}}
    plan = shared_daemon.dry_run(labelled(shared_daemon, "gaps", files, data=source))["plan"]
    assert (plan["data"]["train"]["examples"], plan["data"]["val"]["examples"]) == (3, 1)
    missing, unlisted, unlabelled, unreadable = plan["warnings"]
    assert missing.endswith('1 in all: "gone.png" in gaps/metadata.csv, line 8')
    assert unlisted.endswith("does not list are left out, 1 in all: gaps/img/5.png")
    assert unlabelled.endswith('"label" are left out, 1 in all: gaps/metadata.csv, line 5')
    assert "gaps/bad.png" in unreadable


ROWS = "img/0.png,a\nimg/1.png,a\nimg/2.png,b\nimg/3.png,b\n"
PATH = "data.train.path"
FAULTS = {
    "absent": (None, {}, PATH, "absent/metadata.csv"),
    "empty": ("", {}, PATH, "empty/metadata.csv"),
    "missing": (
        HEADER + ROWS + "4.png,a\n",
        {},
        PATH,
        '1 in all: "4.png" in missing/metadata.csv, line 6',
    ),
    "outside": (HEADER + ROWS + "../outside/img/0.png,a\n", {}, PATH, "name no image"),
    "nameless": (HEADER + ",a\n" + ROWS, {}, PATH, '"" in nameless/metadata.csv, line 2'),
    "twice": (
        HEADER + ROWS + "./img/1.png,b\n",
        {},
        PATH,
        "twice/metadata.csv, line 3 and in twice/metadata.csv, line 6",
    ),
    "names": ("image,label\n" + ROWS, {}, PATH, '"file_name"'),
    "column": (HEADER + ROWS, {"target": "lable"}, "data.target", '"lable"'),
    "itself": (HEADER + ROWS, {"target": "file_name"}, "data.target", "names the images"),
    "constant": (HEADER + ROWS.replace(",b", ",a"), {}, "data.target", "the same value"),
    "blank": (HEADER + "img/0.png,\n", {}, PATH, '"label" of blank/metadata.csv is empty'),
    "unlabelled": (
        HEADER + "img/0.png,\n9.png,a\n",
        {"train": {"skip_unreadable": True}},
        PATH,
        "gives no image a value",
    ),
    "input": (HEADER + ROWS, {"columns": {"age": "numeric"}}, "data.columns.age", "but the target"),
    "weights": (HEADER + ROWS, {"class_weights": "balanced"}, "data.class_weights", "tables only"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_located(shared_daemon, name):
    text, data, param, message = FAULTS[name]
    files = swatches("aabb")
    del files["metadata.csv"]
    files |= {} if text is None else {"metadata.csv": text.encode()}
    error = shared_daemon.refuse(labelled(shared_daemon, name, files, data=data))
    assert error["param"] == param
    assert message in error["message"]


def test_an_evaluation_set_may_not_add_a_label(shared_daemon):
    write_tree(shared_daemon.data_root / "more", swatches(["a", "a|c"]))
    files = swatches(["a", "b", "a|b"])
    spec = labelled(shared_daemon, "few", files, data={"eval": {"path": "more"}})
    error = shared_daemon.refuse(spec)
    assert error["param"] == "data.eval.path"
    assert 'more/metadata.csv, line 3: "a|c"' in error["message"]


def test_without_a_target_the_file_is_not_read_but_mentioned(shared_daemon):
    path = folder(shared_daemon, "ignored", {"metadata.csv": b'"'})
    assert shared_daemon.dry_run(spec_for(path))["plan"]["warnings"] == []
    for name, files in ("nested", swatches("ab")), ("flat", {"0.png": encode(noise(0))}):
        write_tree(shared_daemon.data_root / name, files)
        assert "data.target" in shared_daemon.refuse(spec_for(name))["hint"]


def test_a_job_notices_that_the_file_changed(daemon):
    files = {"metadata.csv": b"file_name,label,note\n" + ROWS.replace("\n", ",old\n").encode()}
    spec = labelled(daemon, "notes", swatches("aabb") | files)
    job = daemon.wait_for_step(daemon.submit(spec | {"trainer": endless_spec()["trainer"]}), 1)
    daemon.stop()
    write_tree(daemon.data_root / "notes", files)
    daemon.wait_for_step(job, daemon.start().job(job)["step"] + 4000)
    daemon.stop()
    (daemon.data_root / "notes/metadata.csv").write_bytes(
        files["metadata.csv"].replace(b"old", b"new")
    )
    assert daemon.start().wait(job, "failed")["reason"] == "data_changed"
