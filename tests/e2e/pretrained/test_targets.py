"""How a table's columns are read for a pretrained model, and when the folder's own head is used."""

import numpy as np
import pytest

from support.harness import patched
from support.pretrained import CLASSES, LABELS, TEXTS, copy_model, expected, log_softmax
from support.tables import csv_text


def spec_for(daemon, targets, model="bert", texts=TEXTS, **columns):
    """The targets are repeated over the texts."""
    table = {"text": texts, "y": [targets[i % len(targets)] for i in range(len(texts))], **columns}
    rows = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    source = {"path": daemon.upload(f"{hash(csv_text(rows)) % 10**9}.csv", csv_text(rows))}
    return {
        "data": {"train": source, "eval": source, "target": "y"},
        "model": {"pretrained": copy_model(daemon, model)},
        "trainer": {"train_steps": 1},
    }


def as_evaluation(spec):
    changes = {"mode": "eval", "model_dir": "scores", "data": {"train": None}, "trainer": None}
    return patched(spec, changes)


@pytest.mark.parametrize("names", [CLASSES, [0, 1, 2], [name.upper() for name in CLASSES]])
def test_a_folder_is_scored_as_it_is(shared_daemon, names):
    job = shared_daemon.run(as_evaluation(spec_for(shared_daemon, names)))
    loss = -log_softmax(expected("bert")["logits"])[range(len(LABELS)), LABELS].mean()
    assert job["metrics"]["val"]["loss"] == pytest.approx(loss, abs=1e-4)


def test_a_folder_keeps_the_classes_and_ignores_the_columns_that_only_one_side_has(shared_daemon):
    spec = spec_for(shared_daemon, CLASSES[:2], amount=[i % 5 for i in range(len(TEXTS))])
    job = shared_daemon.run(as_evaluation(spec))
    logs = log_softmax(expected("bert")["logits"])
    loss = -logs[range(len(TEXTS)), np.arange(len(TEXTS)) % 2].mean()
    assert job["metrics"]["val"]["loss"] == pytest.approx(loss, abs=1e-4)
    assert 'these columns are left out: "amount"' in "".join(job["warnings"])

    declared = {"data": {"columns": {"text": "text", "amount": "numeric"}}}
    assert (
        "other columns" in shared_daemon.refuse(patched(as_evaluation(spec), declared))["message"]
    )


@pytest.mark.parametrize(
    ("targets", "model", "words"),
    [
        (["x", "y", "z"], "bert", '"blue", "green", "red"'),
        (CLASSES, "sentence-bert", "has no head"),
    ],
)
def test_no_folder_is_scored_without_a_head_for_the_classes(shared_daemon, targets, model, words):
    error = shared_daemon.refuse(as_evaluation(spec_for(shared_daemon, targets, model=model)))
    assert error["param"].startswith("model")
    assert words in error["message"]


def test_a_head_for_a_number_is_scored_but_not_trained_on(shared_daemon):
    daemon, values = shared_daemon, np.linspace(0.01, 1, len(TEXTS))
    spec = patched(spec_for(daemon, values), {"trainer": {"train_steps": 20}})
    first = daemon.run(spec)
    tuned = {"model": {"pretrained": daemon.upload("y.zip", daemon.export(first, "huggingface"))}}
    scored = daemon.run(as_evaluation(spec | tuned))["metrics"]["val"]
    assert scored == pytest.approx(first["best"]["metrics"]["val"], abs=1e-4)
    shifted = daemon.run(spec_for(daemon, values + 2000) | tuned)
    assert shifted["metrics"]["val"]["r2"] > -0.1


@pytest.mark.parametrize(
    "cells",
    [
        ["a|b", "c", "a", "b|d", ""],
        ["['a', 'b']", "['c']", "['a']", "['b', 'd']", "[]", "['a', 'd']"],
        ['["a","b"]', '["c"]', '["a"]', '["b","d"]', "[]", '["a","d"]'],
    ],
)
def test_lists_of_labels_are_recognised(shared_daemon, cells):
    job = shared_daemon.run(spec_for(shared_daemon, cells))
    [prediction] = shared_daemon.predict(job, {"rows": [{"text": TEXTS[0]}]})
    assert sorted(prediction["probabilities"]) == ["a", "b", "c", "d"]


def test_lists_that_look_like_numbers_are_warned_of(shared_daemon):
    plan = shared_daemon.dry_run(spec_for(shared_daemon, ["5,7", "1,6", "4"]))["plan"]
    assert any("lists of labels" in warning for warning in plan["warnings"])


def test_repeated_sentences_are_the_text_rather_than_ids(shared_daemon):
    ids = [f"T{i}" for i in range(len(TEXTS) * 8)]
    plan = shared_daemon.dry_run(spec_for(shared_daemon, CLASSES, texts=TEXTS * 8, id=ids))["plan"]
    columns = plan["data"]["train"]["columns"]
    assert [column["name"] for column in columns if column["type"] == "text"] == ["text"]


def test_two_texts_share_one_length(shared_daemon):
    def pair(first, second):
        spec = spec_for(shared_daemon, CLASSES, reply=TEXTS[::-1])
        return patched(spec, {"data": {"columns": {"text": first, "reply": second}}})

    plan = shared_daemon.dry_run(pair("text", {"type": "text", "length": 20}))["plan"]
    assert plan["data"]["train"]["shape"] == [20]
    error = shared_daemon.refuse(
        pair({"type": "text", "length": 8}, {"type": "text", "length": 20})
    )
    assert error["param"] == "data.columns.reply.length"


def test_a_run_does_not_resume_with_another_scale_of_its_adapters(shared_daemon):
    spec = patched(spec_for(shared_daemon, CLASSES), {"model": {"tune": "lora"}})
    job = shared_daemon.run(spec)
    more = {"model_dir": job["model_dir"], "if_exists": "resume", "trainer": {"train_steps": 2}}
    changed = patched(spec, more | {"model": {"lora": {"alpha": 64}}})
    assert shared_daemon.refuse(changed, 409)["param"] == "model.lora.alpha"
