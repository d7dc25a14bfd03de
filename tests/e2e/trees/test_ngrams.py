"""Free text as hashed n-grams, and a frozen encoder's output, beside a table's other columns."""

import json

import numpy as np
import pytest
import tokenizers

from support.files import bits, final_weights
from support.forests import TEST, TRAIN, answers, assert_onnx_agrees, customer_spec
from support.harness import patched
from support.onnx_export import Export, predict
from support.pretrained import CLASSES, LABELS, TEXTS, copy_model
from support.tables import answer_for, table_spec, warnings_with

NETWORK = {"preset": "mlp", "hidden": [16], "text_width": 8}
TREES = {"preset": "trees", "rounds": 30, "learning_rate": 0.3, "depth": 3}
ONLY_NOTES = dict.fromkeys(set(TRAIN[0]) - {"note", "churned"}, "ignore")


def notes_spec(daemon, model):
    trainer = {"train_steps": 100} if model is NETWORK else {}
    return customer_spec(daemon, "churned", model, data={"columns": ONLY_NOTES}, trainer=trainer)


@pytest.fixture(scope="module")
def network(shared_daemon):
    return shared_daemon.run(notes_spec(shared_daemon, NETWORK))


def with_notes(*notes):
    return [TEST[0] | {"note": note} for note in notes]


@pytest.mark.parametrize("model", [NETWORK, TREES], ids=["network", "trees"])
def test_a_telling_word_is_found_in_any_script(shared_daemon, model):
    job = shared_daemon.run(notes_spec(shared_daemon, model))
    assert warnings_with(job, '"note" is read as free text')
    says_yes = answers(shared_daemon, job)[:, 1] > 0.5
    assert np.mean(says_yes == [row["churned"] == "yes" for row in TEST]) > 0.88


def test_case_and_punctuation_change_nothing_but_letters_and_order_do(shared_daemon, network):
    spaced = "  ärger\tüber\u00a0" + "хорошо. "
    same = with_notes("ärger über хорошо", "ÄRGER, Über—ХОРОШО!", spaced)
    others = with_notes("arger über хорошо", "über ärger хорошо")
    first, *rest = answers(shared_daemon, network, same + others)[:, 1]
    assert [chance == first for chance in rest] == [True, True, False, False]


def test_onnx_runtime_hashes_random_texts_alike(shared_daemon, network):
    random = np.random.default_rng(0)
    alphabet = list("aZé ÉŁŽßΩжЯ,.'\t7—青🙂。") + [" "] * 4
    notes = ["".join(random.choice(alphabet, random.integers(1, 150))) for _ in range(100)]
    edge_cases = [None, "", "NA", "...", "a", "a " * 200, "b" * 3000]
    assert_onnx_agrees(shared_daemon, network, TEST + with_notes(*notes, *edge_cases))
    assert Export(shared_daemon, network).run_rows(with_notes(None)).shape == (1, 2)


def test_a_text_that_is_cut_is_reported(shared_daemon):
    spec = notes_spec(shared_daemon, TREES)
    note = {"type": "ngrams", "length": 70, "hash_buckets": 64}
    plan = shared_daemon.dry_run(patched(spec, {"data": {"columns": {"note": note}}}))["plan"]
    (column,) = [each for each in plan["data"]["train"]["columns"] if each["name"] == "note"]
    assert column.items() >= note.items()
    job = shared_daemon.run(patched(spec, {"data": {"columns": {"note": note}}}))
    assert not warnings_with(answer_for(shared_daemon, job, with_notes("é" * 70)), "not read")
    assert warnings_with(answer_for(shared_daemon, job, with_notes("é" * 71)), "70 characters")


def test_a_spec_that_does_not_ask_for_ngrams_leaves_the_text_out(shared_daemon):
    plan = shared_daemon.dry_run(customer_spec(shared_daemon, "churned", None))["plan"]
    assert warnings_with(plan, '"note" looks like an id or free text')


@pytest.mark.parametrize("preset", ["trees", "auto"])
def test_a_frozen_encoder_feeds_the_model(shared_daemon, preset):
    """Only the text tells the class. ONNX Runtime's embeddings differ in their last bits, but no
    threshold is near one of twelve texts."""
    rows = [
        {"text": text, "size": (i * 7 + copy) % 5, "shop": "ab"[copy % 2], "label": CLASSES[label]}
        for copy in range(6)
        for i, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]
    spec = table_spec(shared_daemon, "encoded.csv", rows, "label", columns={"text": "text"})
    options = {"rounds": 40, "learning_rate": 0.5} if preset == "trees" else {"effort": "quick"}
    folder = copy_model(shared_daemon, "sentence-bert")
    spec["model"] = {"preset": preset, "pretrained": folder} | options
    job = shared_daemon.run(spec)
    assert job["best"]["metrics"]["val"]["accuracy"] == 1
    assert not any("encoder" in name for name in final_weights(shared_daemon, job))
    alone = shared_daemon.run(spec | {"threads": 1})
    assert bits(final_weights(shared_daemon, alone)) == bits(final_weights(shared_daemon, job))
    again = shared_daemon.run({"mode": "eval", "model_dir": job["model_dir"]})
    assert again["metrics"]["val"] == pytest.approx(job["metrics"]["val"])

    export, asked = Export(shared_daemon, job), rows[:5]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(export.metadata["tokenizer"]))
    encodings = tokenizer.encode_batch([row["text"] for row in asked])
    feed = {
        "input_ids": np.array([each.ids for each in encodings]),
        "attention_mask": np.array([each.attention_mask for each in encodings]),
        "token_type_ids": np.array([each.type_ids for each in encodings]),
        "size": np.array([row["size"] for row in asked], np.float32),
        "shop": np.array([row["shop"] for row in asked], object),
    }
    exported = export.run({name: feed[name] for name in export.inputs})
    expected = predict(shared_daemon, job, {"rows": asked}, CLASSES)
    np.testing.assert_allclose(exported, expected, atol=1e-5)
