"""Tiny language models give what transformers gave, as tests/fixtures/make_decoders.py recorded."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.decoders import (
    DECODERS,
    DTYPES,
    GREEDY,
    PROMPTS,
    QUESTIONS,
    chat_spec,
    copy_decoder,
    greedy,
    recorded,
    unpack,
    write_chats,
)
from support.harness import patched
from support.model_folders import change_json
from support.pretrained import assert_matches, copy_model, unchanged, write_texts
from support.watching import finish, losses, skips, watch_spec, watched


@pytest.mark.parametrize("name", DTYPES)
def test_the_loss_and_the_greedy_texts(shared_daemon, name):
    daemon, theirs = shared_daemon, recorded(name)
    job = daemon.run(unchanged(chat_spec(daemon, name)))
    assert job["spec"]["model"]["frozen_dtype"] == DTYPES[name]
    assert_matches(np.array(job["metrics"]["val"]["loss"]), theirs["loss"])
    assert greedy(daemon, job, conversations=QUESTIONS) == theirs["answers"]
    assert greedy(daemon, job, prompts=PROMPTS) == theirs["continuations"]


@pytest.mark.parametrize("name", DTYPES)
def test_ten_updates_of_all_weights(shared_daemon, name):
    spec = chat_spec(shared_daemon, name, model={"tune": "full"}, trainer={"steps_per_loop": 1})
    rows = shared_daemon.metrics(shared_daemon.run(spec), split="train")
    assert_matches(np.array([row["values"]["loss"] for row in rows]), recorded(name)["losses"])


@pytest.mark.parametrize("name", ["gpt2", "llama", "qwen3"])
@pytest.mark.parametrize("format", ["huggingface", "peft"])
def test_an_export_is_scored_like_another_trainers_checkpoint(daemon, name, format):
    trained = daemon.run(chat_spec(daemon, name))
    run = watched(daemon)
    unpack(daemon, trained, format, run / "checkpoint-10")
    if format == "huggingface":
        shutil.copytree(DECODERS / name, run / "checkpoint-1")
    spec = watch_spec(
        {"eval": write_chats(daemon)},
        model={"pretrained": f"models/{name}"} if format == "peft" else None,
        trainer={"samples": {"conversations": QUESTIONS} | GREEDY},
    )
    job = finish(daemon, daemon.submit(spec), run)
    scores = losses(daemon, job)
    assert_matches(np.array(scores.pop(10)), trained["metrics"]["val"]["loss"])
    assert scores == ({} if format == "peft" else {1: pytest.approx(recorded(name)["loss"], 1e-5)})
    answers = greedy(daemon, trained, conversations=QUESTIONS)
    assert [each["text"] for each in daemon.events(job, "eval")[-1]["samples"]] == answers
    best = daemon.predict(job, {"conversations": QUESTIONS} | GREEDY)
    assert [each["text"] for each in best] == answers


@pytest.mark.parametrize("name", ["gpt2", "llama2"])
def test_a_plain_text_is_learnt_with_nothing_but_its_path(shared_daemon, name):
    daemon = shared_daemon
    (daemon.data_root / "cycle.txt").write_text("red green blue " * 3000)
    spec = {
        "data": {"train": {"path": "cycle.txt"}},
        "model": {"pretrained": copy_decoder(daemon, name)},
    }
    source = daemon.dry_run(spec)["spec"]["data"]["train"]
    assert (source["format"], source["length"]) == ("text", 256)
    quicker = {"data": {"train": {"length": 8}}, "optimizer": {"learning_rate": 0.01}}
    job = daemon.run(patched(spec, quicker | {"trainer": {"train_steps": 400}}))
    assert greedy(daemon, job, prompts=[" red green"])[0].startswith(" blue red green")


def test_an_older_config_says_the_same(shared_daemon):
    """transformers 4 has the theta outside the rest of the rotary positions' settings."""
    daemon = shared_daemon
    path = copy_decoder(daemon, "llama3", "models/older")
    file = daemon.data_root / path / "config.json"
    config = json.loads(file.read_text())
    rope = config.pop("rope_parameters")
    file.write_text(
        json.dumps(config | {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope})
    )
    job = daemon.run(unchanged(chat_spec(daemon, model={"pretrained": path})))
    assert_matches(np.array(job["metrics"]["val"]["loss"]), recorded("llama3")["loss"])


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "rope_parameters.rope_type"),
        ({"attention_bias": True}, "attention_bias"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"num_key_value_heads": 4}, "k_proj"),
        ({"tie_word_embeddings": False}, "lm_head"),
        ({"num_hidden_layers": 3}, "layers.2."),
    ],
)
def test_what_would_give_other_numbers_is_refused(shared_daemon, change, word):
    spec = chat_spec(shared_daemon)
    change_json(shared_daemon.data_root / "models/llama/config.json", **change)
    assert word in shared_daemon.refuse(spec)["message"]


def test_a_task_for_another_kind_of_model_is_refused(shared_daemon):
    daemon = shared_daemon
    table = {"data": write_texts(daemon), "model": {"pretrained": copy_decoder(daemon, "llama")}}
    assert "is a language model" in daemon.refuse(table)["message"]
    assert daemon.refuse(chat_spec(daemon, model={"tune": "head"}))["param"] == "model.tune"
    encoder = {"model": {"pretrained": copy_model(daemon, "bert-masked")}}
    chats = {"data": {"train": write_chats(daemon) | {"format": "chat"}}}
    assert "needs a language model" in daemon.refuse(chats | encoder)["message"]


def test_weights_are_never_rounded_to_fit_16_bits(shared_daemon):
    spec = chat_spec(shared_daemon, "qwen3", model={"frozen_dtype": "bfloat16"})
    assert "bfloat16" in shared_daemon.run(spec, "failed")["error"]["message"]


def test_adapters_on_a_fully_tuned_body_can_be_evaluated(shared_daemon):
    """The folder is in bfloat16, and the body no longer is."""
    stages = [{"train_steps": 2}, {"train_steps": 2, "model": {"tune": "lora"}}]
    patch = {"model": {"tune": "full"}, "stages": stages, "trainer": {"train_steps": None}}
    job = shared_daemon.run(chat_spec(shared_daemon, **patch))
    scored = shared_daemon.run({"mode": "eval", "model_dir": job["model_dir"]})
    assert scored["metrics"]["val"] == job["metrics"]["val"]


@pytest.mark.parametrize("limit", [512, int(1e30)])
def test_an_export_has_the_tokenizers_limit_as_a_number_or_none(shared_daemon, tmp_path, limit):
    spec = chat_spec(shared_daemon)
    config = shared_daemon.data_root / "models/llama/tokenizer_config.json"
    change_json(config, model_max_length=limit)
    folder = unpack(shared_daemon, shared_daemon.run(spec), "peft", tmp_path)
    assert (
        json.loads((folder / config.name).read_text()).get("model_max_length", int(1e30)) == limit
    )


def add_table(file, name, factor):
    table = load_file(DECODERS / "gpt2/model.safetensors")["transformer.wte.weight"]
    save_file(load_file(file) | {name: np.float32(factor) * table}, file)


def test_both_halves_of_a_tied_table_have_to_agree(shared_daemon):
    daemon = shared_daemon
    path = copy_decoder(daemon, "gpt2", "models/twins")
    spec = unchanged(chat_spec(daemon, model={"pretrained": path}))
    add_table(daemon.data_root / path / "model.safetensors", "lm_head.weight", 1)
    assert_matches(np.array(daemon.run(spec)["metrics"]["val"]["loss"]), recorded("gpt2")["loss"])
    add_table(daemon.data_root / path / "model.safetensors", "lm_head.weight", 2)
    assert "the two differ" in daemon.run(spec, "failed")["error"]["message"]


def test_an_adapter_that_breaks_the_tie_is_not_scored(daemon):
    trained, run = daemon.run(chat_spec(daemon, "gpt2")), watched(daemon)
    saved = [("transformer.wte", 1), ("transformer.wte", 2), ("lm_head", 2)]
    for step, (module, factor) in enumerate(saved, 1):
        folder = unpack(daemon, trained, "peft", run / f"checkpoint-{step}")
        add_table(folder / "adapter_model.safetensors", f"base_model.model.{module}.weight", factor)
    spec = watch_spec({"eval": write_chats(daemon)}, model={"pretrained": "models/gpt2"})
    job = finish(daemon, daemon.submit(spec), run)
    assert losses(daemon, job) == {1: pytest.approx(trained["metrics"]["val"]["loss"], 1e-5)}
    assert skips(daemon, job) == [(2, "mismatch"), (3, "mismatch")]
