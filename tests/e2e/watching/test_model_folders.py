"""Another trainer's Hugging Face folders, adapters and state_dicts, against the logits that
transformers gave for the tiny models. A checkpoint differs from those by a shift of its logits."""

import csv
import json
import shutil
import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.model_folders import change_json, change_weights
from support.pretrained import (
    CLASSES,
    FIXTURES,
    LABELS,
    TEXTS,
    assert_matches,
    copy_model,
    expected,
    log_softmax,
    request_for,
    write_photos,
)
from support.watching import finish, loss_of, losses, scored_steps, skips, watch_spec, watched

SHIFT = np.float32([0.3, -0.2, 0.1])
LOGITS = expected("bert")["logits"]
LOSS = loss_of(LOGITS, LABELS)
ALL_ROWS = range(len(TEXTS))


@pytest.fixture
def run(shared_daemon, request):
    return watched(shared_daemon, "".join(c for c in request.node.name if c.isalnum()))


def save_folder(run, step, name="bert", shift=0, without=(), **state):
    """As the Trainer would."""
    folder = run / f"checkpoint-{step}"
    shutil.copytree(FIXTURES / name, folder, ignore=shutil.ignore_patterns(*without))
    if np.any(shift):
        change_weights(
            folder, lambda key, value: value + shift if key == "classifier.bias" else value
        )
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": step} | state))
    return folder


def spec_for(run, labels=None, rows=ALL_ROWS, **patch):
    labels = labels or [CLASSES[label] for label in LABELS]
    with run.with_suffix(".csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "y"), *((TEXTS[i], labels[i]) for i in rows)])
    data = {"eval": {"path": f"{run.name}.csv"}, "target": "y", "columns": {"text": "text"}}
    return watch_spec(data, run.name, **patch)


def warnings_of(job):
    """All but that of the texts which are longer than the tiny models' positions."""
    return [each for each in job["warnings"] if "the rest is not read" not in each]


def score(daemon, run, spec):
    return finish(daemon, daemon.submit(spec), run)


def test_the_best_is_served_and_exported_after_it_was_pruned(shared_daemon, run):
    shifts = {10: 3 * SHIFT, 20: 0 * SHIFT, 30: -4 * SHIFT}
    for step, shift in shifts.items():
        save_folder(run, step, shift=shift)
    job = score(shared_daemon, run, spec_for(run))
    wanted = {step: loss_of(LOGITS + shift, LABELS) for step, shift in shifts.items()}
    assert losses(shared_daemon, job) == pytest.approx(wanted, abs=1e-5)
    assert (job["best"]["step"], warnings_of(job)) == (min(wanted, key=wanted.get), [])

    shutil.rmtree(run)
    predictions = shared_daemon.predict(job, request_for(TEXTS))
    logs = np.log([[each["probabilities"][name] for name in CLASSES] for each in predictions])
    assert_matches(logs, log_softmax(LOGITS + shifts[job["best"]["step"]]))
    export = shared_daemon.upload("best.zip", shared_daemon.export(job, "huggingface"))
    again = spec_for(run, mode="eval", checkpoints=None, model={"pretrained": export})
    assert shared_daemon.run(again | {"model_dir": "again"})["metrics"] == job["best"]["metrics"]


@pytest.mark.parametrize(
    ("id2label", "spellings"),
    [
        (["red", "blue", "green"], ["red", "blue", "green"]),
        (["RED", "BLUE", "GREEN"], ["red", "blue", "green"]),
        (["red", "blue", "green"], ["0", "1", "2"]),
        (["5", "3", "1"], ["5.0", "3.0", "1.0"]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], ["0", "1", "2"]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], ["LABEL_0", "LABEL_1", "LABEL_2"]),
    ],
)
def test_labels_go_by_name_and_the_data_may_lack_one(shared_daemon, run, id2label, spellings):
    change_json(save_folder(run, 1) / "config.json", id2label=dict(enumerate(id2label)))
    rows = [row for row, label in enumerate(LABELS) if label != 1]
    job = score(shared_daemon, run, spec_for(run, [spellings[each] for each in LABELS], rows))
    wanted = loss_of(LOGITS[rows], np.array(LABELS)[rows])
    assert (losses(shared_daemon, job), warnings_of(job)) == ({1: pytest.approx(wanted, 1e-5)}, [])


@pytest.mark.parametrize("positive", [None, "cat", "dog"])
def test_outputs_without_names_are_the_sorted_classes(shared_daemon, run, positive):
    folder = save_folder(run, 1)
    change_json(folder / "config.json", id2label={})
    change_weights(folder, lambda key, value: value[:2] if "classifier" in key else value)
    labels = [int(row > 2) for row in range(len(TEXTS))]
    spec = spec_for(run, [["cat", "dog"][each] for each in labels])
    spec["data"]["positive_label"] = positive
    job = score(shared_daemon, run, spec)
    assert losses(shared_daemon, job) == {1: pytest.approx(loss_of(LOGITS[:, :2], labels), 1e-5)}
    assert 'in sorted order: "cat", "dog"' in warnings_of(job)[0]


def test_a_checkpoint_in_place_of_its_run_is_pointed_out(shared_daemon, run):
    spec = spec_for(run, checkpoints={"path": f"{run.name}/{save_folder(run, 1).name}"})
    assert "give the folder above it" in shared_daemon.dry_run(spec)["plan"]["warnings"][0]


def test_a_class_that_the_model_lacks_is_refused(shared_daemon, run):
    save_folder(run, 1)
    error = shared_daemon.refuse(spec_for(run, ["blue", "pink"] * 6))
    assert 'it has no class "pink"; its id2label has "blue"' in error["message"]
    error = shared_daemon.refuse(spec_for(run, ["blue", "Blue", "red"] * 4))
    assert 'has both "Blue" and "blue"' in error["message"]


def test_several_labels_and_a_number(shared_daemon, run):
    folder = save_folder(run, 1)
    change_json(folder / "config.json", problem_type="multi_label_classification")
    job = score(shared_daemon, run, spec_for(run, ["red", "red|blue"] * 6))
    signs = np.array([[-1, -1, 1], [1, -1, 1]] * 6)
    wanted = np.logaddexp(0, -signs * LOGITS).mean()
    assert losses(shared_daemon, job) == {1: pytest.approx(wanted, 1e-5)}

    change_json(folder / "config.json", problem_type="regression", id2label={"0": "LABEL_0"})
    change_weights(folder, lambda key, value: value[:1] if "classifier" in key else value)
    job = score(shared_daemon, run, spec_for(run, LABELS))
    rmse = np.sqrt(((LOGITS[:, 0] - LABELS) ** 2).mean())
    assert job["metrics"]["val"]["rmse"] == pytest.approx(rmse, 1e-5)


def test_the_spec_can_ask_for_sigmoids(shared_daemon, run):
    folder = save_folder(run, 1)
    spec = spec_for(run, ["red", "red|blue"] * 6)
    spec["data"]["columns"]["y"] = {"type": "categorical", "separator": "|"}
    wanted = np.logaddexp(0, -np.array([[-1, -1, 1], [1, -1, 1]] * 6) * LOGITS).mean()
    assert losses(shared_daemon, score(shared_daemon, run, spec)) == {
        1: pytest.approx(wanted, 1e-5)
    }

    change_weights(folder, lambda key, value: value[:1] if "classifier" in key else value)
    job = score(shared_daemon, run, spec_for(run, ["0", "1"] * 6, loss="sigmoid_cross_entropy"))
    wanted = np.logaddexp(0, np.array([1, -1] * 6) * LOGITS[:, 0]).mean()
    assert losses(shared_daemon, job) == {1: pytest.approx(wanted, 1e-5)}


def test_an_entry_for_another_task_does_not_fail_the_job(daemon):
    run = watched(daemon)
    save_folder(run, 1)
    job = daemon.wait_for_step(daemon.submit(spec_for(run, ["red"] * len(TEXTS))), 1)
    assert job["metrics"]["val"]["loss"] == pytest.approx(loss_of(LOGITS, [2] * len(TEXTS)), 1e-5)
    odd = save_folder(daemon.data_root, 2)
    change_weights(odd, lambda key, value: value[:1] if "classifier" in key else value)
    odd.rename(run / odd.name)
    assert not daemon.get(daemon.path(job), wait=1).json["done"]
    save_folder(run, 3)
    shutil.rmtree(run / odd.name)
    assert scored_steps(daemon, finish(daemon, job, run)) == [1, 3]


@pytest.mark.slow  # it waits ten seconds for the odd folders to change
def test_entries_for_other_tasks_are_skipped_wherever_they_stand(shared_daemon, run):
    first, _, third, _ = (save_folder(run, step) for step in (1, 2, 3, 4))
    change_weights(first, lambda key, value: value[:1] if "classifier" in key else value)
    others = {"problem_type": "multi_label_classification", "id2label": dict(enumerate("xyz"))}
    change_json(third / "config.json", **others)
    job = score(shared_daemon, run, spec_for(run))
    assert skips(shared_daemon, job) == [(1, "mismatch"), (3, "mismatch")]
    assert scored_steps(shared_daemon, job) == [2, 4]
    number, labels = warnings_of(job)
    assert 'it predicts a number, but "y" holds text' in number
    assert 'its outputs are "x", "y", "z"' in labels


def test_outputs_that_share_a_name_are_pointed_out(shared_daemon, run):
    change_json(save_folder(run, 1) / "config.json", id2label=dict(enumerate("aba")))
    plan = shared_daemon.dry_run(spec_for(run, ["a", "b"] * 6))["plan"]
    assert 'several of the model\'s outputs are named "a"' in warnings_of(plan)[0]


def test_a_folder_that_lacks_its_config_for_a_while_is_not_completed_from_the_base(daemon):
    """That happens while it is copied, and again while it is removed."""
    run, base = watched(daemon), copy_model(daemon, "bert")
    change_json(daemon.data_root / base / "config.json", id2label=dict(enumerate(CLASSES[::-1])))
    job = daemon.submit(spec_for(run, model={"pretrained": base}))
    folder = save_folder(run, 1, without=["config.json"])
    time.sleep(0.7)  # longer than a whole folder is left alone
    shutil.copy(FIXTURES / "bert/config.json", folder)
    daemon.wait_for_step(job, 1)
    daemon.kill()
    (folder / "config.json").unlink()
    job = finish(daemon.start(), job, run)
    assert losses(daemon, job) == {1: pytest.approx(LOSS, 1e-5)}


def test_a_mistyped_target_is_refused_before_there_is_a_checkpoint(shared_daemon, run):
    spec = spec_for(run)
    spec["data"]["target"] = "z"
    assert shared_daemon.refuse(spec)["param"] == "data.target"


def test_photos_of_two_of_three_classes(shared_daemon, run):
    save_folder(run, 5, "vit")
    data = {"eval": write_photos(shared_daemon)["eval"]}
    shutil.rmtree(shared_daemon.data_root / "photos" / CLASSES[0])
    rows = np.array(LABELS) > 0
    wanted = loss_of(expected("vit")["logits"][rows], np.array(LABELS)[rows])
    job = score(shared_daemon, run, watch_spec(data, run.name))
    assert losses(shared_daemon, job) == {5: pytest.approx(wanted, abs=1e-5)}


def test_the_tokenizer_comes_from_the_base_but_not_its_pooling(shared_daemon, run):
    save_folder(run, 1, without=["tokenizer.json"])
    [warning] = shared_daemon.dry_run(spec_for(run))["plan"]["warnings"]
    assert "checkpoint-1 has no tokenizer.json" in warning
    assert "model.pretrained" in warning
    base = copy_model(shared_daemon, "sentence-bert")
    early = (run / "checkpoint-1").rename(run / "not-yet")
    job = shared_daemon.submit(spec_for(run, model={"pretrained": base}))
    shutil.rmtree(shared_daemon.data_root / base)  # the job has its own copy
    early.rename(run / "checkpoint-1")
    job = finish(shared_daemon, job, run)
    assert losses(shared_daemon, job) == {1: pytest.approx(LOSS, 1e-5)}


def test_a_state_dict_has_to_fit_whole(shared_daemon, run):
    tensors = load_file(FIXTURES / "bert/model.safetensors")
    head = {"model.fc.weight": tensors["classifier.weight"]}
    head["model.fc.bias"] = tensors["classifier.bias"] + SHIFT
    save_file(head, run / "epoch_3.bin")
    spec = spec_for(run, model={"pretrained": copy_model(shared_daemon, "bert")})
    assert "model.fc.weight [3, 16]" in shared_daemon.refuse(spec)["message"]
    spec["checkpoints"]["rename"] = [[r"model\.fc(.*)", "classifier$1"]]
    job = score(shared_daemon, run, spec)
    assert losses(shared_daemon, job) == {3: pytest.approx(loss_of(LOGITS + SHIFT, LABELS), 1e-5)}
    classes, tensors = warnings_of(job)
    assert 'those of model.pretrained, in its order: "blue", "green", "red"' in classes
    assert "which are taken from model.pretrained" in tensors


def test_an_adapter_is_added_to_its_base(shared_daemon, run):
    module, random = "bert.encoder.layer.1.attention.self.value", np.random.default_rng(0)
    a, b = random.normal(size=(4, 16)), random.normal(size=(16, 4)) / 4
    folder = run / "checkpoint-1"
    folder.mkdir()
    factors = {f"base_model.model.{module}.lora_{k}.weight": v for k, v in {"A": a, "B": b}.items()}
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 1, "alpha_pattern": {"value": 3}}
    config |= {"use_rslora": True, "base_model_name_or_path": "org/tiny"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    [warning] = shared_daemon.dry_run(spec_for(run))["plan"]["warnings"]
    assert "lacks the weights of its base, org/tiny" in warning

    # The base is the tiny model less the update.
    base = copy_model(shared_daemon, "bert", "models/less")
    change_weights(
        shared_daemon.data_root / base,
        lambda key, value: (
            value - np.float32(3 / 2 * b @ a) if key == f"{module}.weight" else value
        ),
    )
    spec = spec_for(run, model={"pretrained": base})
    assert losses(shared_daemon, score(shared_daemon, run, spec)) == {1: pytest.approx(LOSS, 1e-5)}

    change_json(folder / "adapter_config.json", use_dora=True)
    assert "use_dora" in shared_daemon.dry_run(spec)["plan"]["warnings"][0]


def test_shards_are_waited_for_and_unseen_steps_reported(shared_daemon, run):
    state = {"save_steps": 10, "max_steps": 45, "epoch": 0.5}
    save_folder(run, 10, "xlm-roberta", **state)
    job = shared_daemon.wait_for_step(shared_daemon.submit(spec_for(run)), 10)
    shard = sorted((FIXTURES / "xlm-roberta").glob("model-*"))[-1]
    folder = save_folder(run, 45, "xlm-roberta", without=[shard.name], **state)
    assert not warnings_of(shared_daemon.get(shared_daemon.path(job), wait=1).json)
    shutil.copy(shard, folder)
    job = finish(shared_daemon, job, run)
    assert scored_steps(shared_daemon, job) == [10, 45]
    assert skips(shared_daemon, job) == [(20, "removed"), (30, "removed"), (40, "removed")]
    wanted = loss_of(expected("xlm-roberta")["logits"], LABELS)
    assert losses(shared_daemon, job) == pytest.approx({10: wanted, 45: wanted}, 1e-5)


def test_unseen_steps_are_reported_when_only_the_latest_is_scored(daemon):
    run, state = watched(daemon), {"save_steps": 5, "max_steps": 100, "epoch": 0.3}
    save_folder(run, 5, **state)
    job = daemon.submit(spec_for(run, trainer={"evaluate_checkpoints": "latest"}))
    daemon.wait_for_step(job, 5)
    daemon.kill()
    for step in 20, 25:
        save_folder(run, step, **state)
    job = finish(daemon.start(), job, run)
    assert scored_steps(daemon, job) == [5, 25]
    assert skips(daemon, job) == [(step, "superseded") for step in (10, 15, 20)]
