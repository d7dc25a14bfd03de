"""Language models on the format `text`, classifiers of a text column, and their predictions."""

import gzip
import math
import shutil
import subprocess

import numpy as np
import pytest

from support.files import bits, example, final_weights, history, real_data, step_file, weights
from support.harness import REPOSITORY, patched
from support.onnx_export import Export, assert_close, predict
from support.text import SMALL, language_spec

ALPHABET = "abcdefgh"
ENCODER = "(tokens|positions|blocks|norm).*"


@pytest.fixture(scope="module")
def daemon(shared_daemon):
    root = shared_daemon.data_root
    (root / "cycle.txt").write_text(ALPHABET * 125)
    (root / "cycle.txt.gz").write_bytes(gzip.compress((ALPHABET * 125).encode()))
    np.save(root / "ids.npy", np.tile([300, 7, 0, 12], 100).astype(">i2"))
    random = np.random.default_rng(0)
    rows = ["review,stars,shop,share"]
    for i in range(200):
        text = "".join(random.choice(list("xyz" if i % 2 else "abc"), 1 + i % 10))
        rows.append(f"{text},{'good' if i % 2 else 'bad'},{i % 3},{i % 2 * 10}")
    (root / "reviews.csv").write_text("\n".join(rows) + "\n")
    return shared_daemon


def review_spec(**patch):
    columns = {"review": {"type": "text", "length": 8}}
    spec = {
        "data": {"train": {"path": "reviews.csv"}, "target": "stars", "columns": columns},
        "model": {"preset": "bert"} | SMALL,
        "trainer": {"train_steps": 40, "eval_every_steps": 40},
    }
    return patched(spec, patch)


@pytest.fixture(scope="module")
def gpt(daemon):
    return daemon.run(language_spec("gpt", 100))


@pytest.fixture(scope="module")
def bert(daemon):
    spec = language_spec("bert", 300, mask_rate=0.25, path="ids.npy", vocabulary=301)
    return daemon.run(spec)


def test_a_continuation_runs_past_the_window(daemon, gpt):
    assert gpt["metrics"]["val"]["accuracy"] == 1
    body = {"prompts": ["c", "zzzzz" + 2 * ALPHABET], "max_tokens": 19, "temperature": 0}
    cycle = 4 * ALPHABET
    assert daemon.predict(gpt, body) == [{"text": cycle[3:22]}, {"text": cycle[:19]}]


def test_sampling_follows_its_seed_and_is_always_text(daemon, gpt):
    body = {"prompts": ["a", "a"], "max_tokens": 200, "temperature": 100}
    first, second = daemon.predict(gpt, body)
    assert first != second
    assert len(first["text"].encode()) == 200
    assert len(set(first["text"])) > 50
    assert daemon.predict(gpt, body) == [first, second]
    assert daemon.predict(gpt, body | {"seed": 1})[0] != first


def test_token_ids_are_continued(daemon):
    job = daemon.run(language_spec("gpt", 60, path="ids.npy", vocabulary=301))
    body = {"prompts": [[300, 7]], "max_tokens": 5, "temperature": 0}
    assert daemon.predict(job, body) == [{"tokens": [0, 12, 300, 7, 0]}]


def test_masks_are_filled_in(daemon, bert):
    (answer,) = daemon.predict(bert, {"prompts": [[7, "[MASK]", 12, 300, 7, 0, "[MASK]", 300]]})
    assert answer["tokens"] == [7, 0, 12, 300, 7, 0, 12, 300]
    assert len(answer["probabilities"]) == 2
    assert all(0.5 < probability <= 1 for probability in answer["probabilities"])


@pytest.mark.parametrize(
    ("model", "body", "param", "words"),
    [
        ("gpt", {"prompts": ["a", ""]}, "prompts[1]", "empty"),
        ("gpt", {"prompts": [[1]]}, "prompts[0]", "expected text"),
        ("gpt", {"prompts": ["a"] * 2, "max_tokens": 4096}, "prompts", "4096"),
        ("gpt", {"prompts": ["a"], "max_token": 4}, "max_token", "max_tokens"),
        ("gpt", {"prompts": ["a"], "temperature": -1}, "temperature", "0"),
        ("bert", {"prompts": [[7, 301]]}, "prompts[0][1]", "0 to 300"),
        ("bert", {"prompts": [[7]]}, "prompts[0]", "no [MASK]"),
        ("bert", {"prompts": [["[MASK]"] * 9]}, "prompts[0]", "9 tokens"),
    ],
)
def test_bad_prompts(daemon, request, model, body, param, words):
    error = daemon.post(daemon.path(request.getfixturevalue(model), "predict"), body).error(422)
    assert error["param"] == param
    assert words in f"{error['message']} {error['hint']}"


def test_evaluation_sources_inherit_and_gzip_makes_no_difference(daemon):
    spec = language_spec("bert", mask_rate=0.5)
    spec["data"]["evals"] = {"plain": {"path": "cycle.txt"}, "packed": {"path": "cycle.txt.gz"}}
    job = daemon.run(spec)
    source = job["spec"]["data"]["train"] | {"path": "cycle.txt.gz"}
    assert job["spec"]["data"]["evals"]["packed"] == source
    assert job["metrics"]["val_plain"] == job["metrics"]["val_packed"]
    assert daemon.dry_run(job["spec"])["spec"] == job["spec"]

    data = {"eval": {"path": "cycle.txt"}}
    again = daemon.run({"mode": "eval", "model_dir": job["model_dir"], "data": data})
    assert again["metrics"]["val"] == job["metrics"]["val_plain"]


def test_the_last_tenth_is_never_trained_on(daemon):
    (daemon.data_root / "tail.txt").write_text("ab" * 45 + "z" * 10)
    job = daemon.run(language_spec("gpt", 60, path="tail.txt"))
    assert job["metrics"]["val"]["accuracy"] < 1
    assert job["metrics"]["val"]["perplexity"] == pytest.approx(
        math.exp(job["metrics"]["val"]["loss"])
    )
    (daemon.data_root / "other-tail.txt").write_text("ab" * 45 + "y" * 10)
    other = daemon.run(language_spec("gpt", 60, path="other-tail.txt"))
    assert bits(final_weights(daemon, other)) == bits(final_weights(daemon, job))


def test_masking_has_the_same_bits_at_any_thread_count_and_when_resumed(start_daemon):
    daemon = start_daemon(threads=3)
    (daemon.data_root / "noise").write_bytes(np.random.default_rng(0).bytes(3000))
    stages = [{"train_steps": 6}, {"train_steps": 6, "model": {"depth": 2}, "deepen": "blocks"}]
    spec = patched(
        language_spec("bert", path="noise", length=24),
        {
            "data": {"batch_size": 21},
            "model": {"dropout": 0.1},
            "stages": stages,
            "trainer": {"train_steps": None, "eval_every_steps": 4},
        },
    )
    first, *others = (daemon.run(spec | {"threads": threads}) for threads in (1, 2, 3))
    for job in others:
        assert history(daemon, job) == history(daemon, first)
    for step in 4, 8:
        folder = daemon.runs_root / f"from-{step}" / "checkpoints"
        folder.mkdir(parents=True)
        shutil.copy(daemon.model_dir(first) / "checkpoints" / step_file(step), folder)
        others.append(daemon.run(spec | {"model_dir": f"from-{step}", "if_exists": "resume"}))
    for job in others:
        assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, first))


@pytest.mark.parametrize(
    ("patch", "param", "words"),
    [
        ({"train": {"length": 900}}, "data.train.path", "cycle.txt has 900 tokens before those"),
        ({"train": {"path": "absent.txt"}}, "data.train.path", "absent.txt"),
        ({"train": {"path": "ids.npy"}}, "data.train.path", "vocabulary"),
        ({"train": {"vocabulary": 9}}, "data.train.path", "cycle.txt is not an npy file"),
        ({"train": {"objective": "masked"}}, "model.preset", "next_token"),
        ({"eval": {"path": "cycle.txt", "objective": "masked"}}, "data.eval.objective", "next_"),
        ({"eval": {"path": "ids.npy", "vocabulary": 301}}, "data.eval.vocabulary", "256"),
        ({"eval": {"path": "cycle.txt", "length": 9}}, "data.eval", "[9]"),
    ],
)
def test_bad_sources(daemon, patch, param, words):
    error = daemon.refuse(patched(language_spec("gpt"), {"data": patch}))
    assert error["param"] == param
    assert words in f"{error['message']} {error['hint']}"


@pytest.mark.parametrize("token", [10, -1, 2.5])
def test_a_token_out_of_range_is_named(daemon, token):
    np.save(daemon.data_root / "bad.npy", np.array([1] * 37 + [token] + [1] * 20))
    error = daemon.run(language_spec("gpt", path="bad.npy", vocabulary=10), "failed")["error"]
    assert f"bad.npy has the token {token} at position 37" in error["message"]


@pytest.mark.parametrize("sizes", [(100, 256), (256, 100)])
def test_layers_of_ones_own_must_know_every_token(daemon, sizes):
    layers = [
        {"type": "embedding", "width": 8, "vocabulary": sizes[0]},
        {"type": "unembedding", "vocabulary": sizes[1]},
    ]
    spec = language_spec("gpt") | {"model": {"layers": layers}}
    assert "256" in daemon.refuse(spec)["message"]


def test_a_table_may_be_called_txt(daemon):
    shutil.copy(daemon.data_root / "reviews.csv", daemon.data_root / "reviews.txt")
    plan = daemon.dry_run({"data": {"train": {"path": "reviews.txt"}, "target": "stars"}})
    assert plan["spec"]["data"]["train"]["format"] == "csv"


def test_a_text_column_is_classified_and_exported(daemon):
    job = daemon.run(review_spec())
    assert job["metrics"]["val"]["accuracy"] == 1
    warnings = " ".join(job["warnings"])
    assert 'in 40 of 200 rows "review" has more than 8 bytes' in warnings
    assert 'leaves out 2 other columns, such as "shop"' in warnings

    texts = ["abca", "zyx", "xxxxxxxxaaaaaaaaaaaa", "é", ""]
    body = {"rows": [{"review": text} for text in texts]}
    assert [row["label"] for row in daemon.predict(job, body)[:3]] == ["bad", "good", "good"]
    ids = [[*text.encode(), *[-1] * 8][:8] for text in texts]
    outputs = Export(daemon, job).run({"review": np.array(ids, np.float32)})
    assert_close(outputs, predict(daemon, job, body, ["bad", "good"]))


def test_a_text_column_is_regressed_by_bert_unless_another_model_is_named(daemon):
    spec = review_spec(data={"target": "share"}, loss="mse")
    assert daemon.run(spec)["metrics"]["val"]["r2"] > 0.8
    layers = daemon.dry_run(patched(spec, {"model": None}))["spec"]["model"]["layers"]
    assert [layer["name"] for layer in layers[-2:]] == ["mean", "head"]


@pytest.mark.parametrize(
    ("patch", "param"),
    [
        ({"model": {"preset": "tabular"} | dict.fromkeys(SMALL)}, "model.preset"),
        ({"model": {"preset": "gpt"}}, "model.preset"),
        ({"model": {"heads": 5}}, "model.heads"),
        ({"data": {"columns": None}}, "model.preset"),
        ({"data": {"columns": {"shop": "text"}}}, "data.columns.shop"),
        ({"data": {"columns": {"review": None, "stars": "text"}}}, "data.columns.stars"),
    ],
)
def test_bad_text_columns(daemon, patch, param):
    assert daemon.refuse(review_spec(**patch))["param"] == param


def test_a_classifier_starts_from_a_masked_models_encoder(daemon):
    base = daemon.run(patched(language_spec("bert"), {"trainer": {"exports": {"body": ENCODER}}}))
    (answer,) = daemon.predict(base, {"prompts": ["ab[MASK]d"]})
    assert answer["text"][:2] + answer["text"][3:] == "abd"

    start = {"path": f"run:{base['model_dir']}/exports/body.safetensors"}
    frozen = {"groups": [{"match": ENCODER, "frozen": True}]}
    job = daemon.run(review_spec(trainer={"init_from": start}, optimizer=frozen))
    encoder = bits(weights(daemon.model_dir(base) / "exports" / "body.safetensors"))
    tuned = bits(final_weights(daemon, job))
    assert {name for name in tuned if tuned[name] != encoder.get(name)} == {
        "head/kernel",
        "head/bias",
    }


@pytest.fixture
def shakespeare_daemon(start_daemon):
    root = real_data("shakespeare")
    daemon = start_daemon(data_roots=[root])
    command = ["awk", "-f", REPOSITORY / "examples/questions.awk", root / "shakespeare/input.txt"]
    daemon.upload("questions.csv", subprocess.check_output(command))
    return daemon


@pytest.mark.slow
def test_short_forms_of_the_examples_learn(shakespeare_daemon):
    short = {"train_steps": 100, "eval_batches": 20}
    job = shakespeare_daemon.run(patched(example("gpt"), {"trainer": short}))
    assert job["metrics"]["val"]["loss"] < 2.8  # the frequencies of the bytes alone give 3.35

    spec = patched(example("bert"), {"trainer": {"eval_batches": 20}})
    spec["stages"] = [stage | {"train_steps": 40} for stage in spec["stages"]]
    assert shakespeare_daemon.run(spec)["metrics"]["val"]["loss"] < 3.5
    job = shakespeare_daemon.run(
        patched(example("bert-classifier"), {"trainer": {"train_epochs": 1}})
    )
    assert job["metrics"]["val"]["auc"] > 0.55


@pytest.mark.full
@pytest.mark.timeout(660)
def test_the_gpt_example(shakespeare_daemon):
    assert shakespeare_daemon.run(example("gpt"), timeout=600)["metrics"]["val"]["loss"] <= 1.9


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_bert_examples(shakespeare_daemon):
    assert shakespeare_daemon.run(example("bert"), timeout=600)["metrics"]["val"]["loss"] < 1.7
    assert (
        shakespeare_daemon.run(example("bert-classifier"), timeout=240)["metrics"]["val"]["auc"]
        > 0.8
    )
