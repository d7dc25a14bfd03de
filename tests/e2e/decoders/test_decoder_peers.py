"""Language models beside transformers and PEFT themselves. scripts/check-pretrained runs these."""

import ctypes
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from support.decoders import (
    CONVERSATIONS,
    DECODERS,
    DTYPES,
    PROMPTS,
    chat_spec,
    chat_tokens,
    greedy,
    turns,
    unpack,
    write_chats,
)
from support.harness import BIN_DIR, patched
from support.pretrained import LEARNING_RATE, TEXTS, UPDATES, assert_matches, unchanged
from support.watching import finish, losses, watch_spec, watched

pytestmark = pytest.mark.peers

ADAPTER = "adapter_model.safetensors"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def open_peer():
    from support.decoder_peers import DecoderPeer

    return DecoderPeer


def val_loss(job):
    return np.array(job["metrics"]["val"]["loss"])


@pytest.mark.parametrize("name", DTYPES)
def test_ten_updates_of_the_adapters_match_peft(shared_daemon, open_peer, tmp_path, name):
    daemon, spec = shared_daemon, chat_spec(shared_daemon, name)
    start = unpack(daemon, daemon.run(unchanged(spec)), "peft", tmp_path / "start")
    peer = open_peer(DECODERS / name, start)
    theirs = peer.train(CONVERSATIONS, LEARNING_RATE, UPDATES)
    peer.model.save_pretrained(tmp_path / "theirs", save_embedding_layers=False)

    job = daemon.run(patched(spec, {"trainer": {"steps_per_loop": 1}}))
    rows = daemon.metrics(job, split="train")
    assert theirs[-1] < theirs[0] - 0.1
    assert_matches(np.array([row["values"]["loss"] for row in rows]), theirs, "losses")
    ours = load_file(unpack(daemon, job, "peft", tmp_path / "ours") / ADAPTER)
    trained = load_file(tmp_path / "theirs" / ADAPTER)
    assert ours.keys() == trained.keys() and len(ours) == (16 if name == "gpt2" else 28)
    flat = (np.concatenate([each[key].ravel() for key in ours]) for each in (ours, trained))
    assert_matches(*flat, "adapters")


def assert_exports_agree(daemon, job, open_peer, base, tmp_path, conversations=CONVERSATIONS):
    questions = [said[:-1] for said in conversations]
    ours = greedy(daemon, job, conversations=questions), greedy(daemon, job, prompts=PROMPTS)
    adapter, merged = (
        unpack(daemon, job, each, tmp_path / each) for each in ("peft", "huggingface")
    )
    for folders in (base, adapter), (merged,):
        peer = open_peer(*folders)
        assert (peer.answers(questions), peer.continuations(PROMPTS)) == ours
        assert_matches(val_loss(job), peer.loss(conversations).item())


@pytest.mark.parametrize("name", DTYPES)
def test_the_exports_write_what_predict_does(shared_daemon, open_peer, tmp_path, name):
    job = shared_daemon.run(chat_spec(shared_daemon, name))
    assert_exports_agree(shared_daemon, job, open_peer, DECODERS / name, tmp_path)


def test_a_template_of_ones_own_goes_with_the_exports(shared_daemon, open_peer, tmp_path):
    template = {
        "begin": "#}{{ '\\ é",
        "system": "{content}\n",
        "user": 'Q: "{content}"\n',
        "assistant": "A:\n{content}<|im_end|>",
        "default_system": "{% raw %}\n",
        "trim": True,
    }
    job = shared_daemon.run(chat_spec(shared_daemon, data={"train": {"template": template}}))
    assert_exports_agree(shared_daemon, job, open_peer, DECODERS / "llama", tmp_path)


@pytest.mark.parametrize(("name", "adapts"), [("gpt2", True), ("llama", True), ("qwen2", False)])
def test_a_trainers_checkpoints_are_scored(daemon, open_peer, name, adapts):
    import peft
    import transformers

    peer, theirs = open_peer(DECODERS / name), {}
    if adapts:
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, target_modules="all-linear")
        peer.model = peft.get_peft_model(peer.model, config)

    class Saves(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            theirs[state.global_step] = peer.loss(CONVERSATIONS).item()

    model = chat_spec(daemon, name)["model"]
    job = daemon.submit(watch_spec({"eval": write_chats(daemon)}, model=model))
    arguments = {"learning_rate": 1e-2, "max_steps": 15, "save_steps": 5, "use_cpu": True}
    transformers.Trainer(
        peer.model,
        transformers.TrainingArguments(watched(daemon), per_device_train_batch_size=1, **arguments),
        train_dataset=[peer.example(said) for said in CONVERSATIONS],
        callbacks=[Saves()],
    ).train()
    ours = losses(daemon, finish(daemon, job, watched(daemon)))
    assert ours.keys() == theirs.keys() and theirs[15] < theirs[5] - 0.01
    assert_matches(np.array([*ours.values()]), [*theirs.values()])


# Real models


@pytest.fixture(scope="module", params=["distilbert/distilgpt2", SMOL])
def real(request, tmp_path_factory):
    """From the hub, or from a folder of its name in $TRAIND_TEST_MODELS."""
    if models := os.environ.get("TRAIND_TEST_MODELS"):
        return Path(models, request.param.partition("/")[2]).resolve()
    folder = tmp_path_factory.mktemp("real")
    snapshot_download(
        request.param, allow_patterns=["*.json", "model.safetensors"], local_dir=folder
    )
    return folder


def probabilities(export, ids):
    """Of each next token at each position, from the C library."""
    library, model = ctypes.CDLL(BIN_DIR.parent / "lib/public/libtraind.so"), ctypes.c_void_p()
    library.traind_task_new.restype = ctypes.c_void_p
    task = ctypes.c_void_p(library.traind_task_new())
    assert library.traind_model_open(ctypes.byref(model), task, bytes(export)) == 0
    assert library.traind_model_input_size(model) == len(ids)
    inputs = np.array(ids, np.float32)
    outputs = np.empty(library.traind_model_output_size(model), np.float32)
    library.traind_model_predict(model, outputs.ctypes, inputs.ctypes, ctypes.c_size_t(1))
    library.traind_model_close(model)
    library.traind_task_free(task)
    return outputs.reshape(len(ids), -1)


@pytest.mark.hub
def test_a_real_model_gives_the_same_logits(start_daemon, open_peer, real, tmp_path):
    import torch

    daemon, peer, length = start_daemon(data_roots=[real]), open_peer(real), 96
    (daemon.data_root / "own.txt").write_text(" ".join(TEXTS * 2))
    spec = {
        "mode": "train",
        "data": {"train": {"path": "own.txt", "length": length}, "evals": {}, "batch_size": 1},
        "model": {"pretrained": str(real)},
        "optimizer": {"type": "sgd"},
    }
    export = tmp_path / "model.safetensors"
    export.write_bytes(daemon.export(daemon.run(unchanged(spec)), checkpoint="latest"))
    ids = peer.tokenizer(" ".join(TEXTS)).input_ids[:length]
    theirs = peer.model(torch.tensor([ids])).logits[0].detach().double().log_softmax(-1).numpy()
    distance = abs(np.log(probabilities(export, ids)) - theirs).max()
    print(f"{distance:.1e}")
    assert distance < 1e-3


def random_conversations(count):
    pieces = [*TEXTS, " ", "  ", "\n", "\n\n", "\t", "12345", "'s", "😀", "<|im", "|>", "{content}"]
    choice = random.Random(0)

    def text():
        return "".join(choice.choices(pieces, k=choice.randrange(5)))

    return [
        turns(*(text() for _ in range(choice.randint(1, 6))), system=text() * choice.randrange(2))
        for _ in range(count)
    ]


@pytest.mark.hub
@pytest.mark.parametrize("real", [SMOL], indirect=True)
def test_a_real_template_gives_the_same_tokens(open_peer, real):
    """AutoTokenizer drops the step of tokenizer.json that sets digits apart. That matters only
    after two spaces or line breaks, where traind follows the file, as TokenizersBackend does."""
    import transformers

    auto, exact = open_peer(real), open_peer(real)
    exact.tokenizer = transformers.TokenizersBackend.from_pretrained(real)
    conversations = random_conversations(500)
    ours = chat_tokens(real, exact.tokenizer.chat_template, conversations)
    for said, tokens in zip(conversations, ours, strict=True):
        assert tokens["ids"] == exact.ids(said), said
        if said[-1]["role"] == "assistant":
            assert tokens["learnt"] == exact.learnt(said), said
        if not re.search(r"\s\s\d", auto.tokenizer.apply_chat_template(said, tokenize=False)):
            assert tokens["ids"] == auto.ids(said), said


@pytest.mark.hub
def test_a_real_models_exports_write_what_predict_does(start_daemon, open_peer, real, tmp_path):
    daemon, conversations = start_daemon(data_roots=[real]), CONVERSATIONS[:2]
    source = write_chats(daemon, conversations)
    spec = {
        "data": {"train": source, "eval": source, "batch_size": 2},
        "model": {"pretrained": str(real)},
        "trainer": {"train_steps": 6},
    }
    assert_exports_agree(daemon, daemon.run(spec), open_peer, real, tmp_path, conversations)
