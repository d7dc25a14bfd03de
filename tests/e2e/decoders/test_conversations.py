"""The format `chat`: its templates, and files that go wrong."""

import gzip
import json

import numpy as np
import pytest

from support.decoders import (
    CONVERSATIONS,
    DECODERS,
    DTYPES,
    QUESTIONS,
    chat_spec,
    chat_tokens,
    copy_decoder,
    greedy,
    recorded,
    turns,
    write_chats,
)
from support.harness import patched
from support.model_folders import change_json
from support.pretrained import assert_matches, unchanged

GOOD = json.dumps({"messages": turns("the sky", "is blue")})


def spec_on(daemon, name="llama", **source):
    return unchanged(chat_spec(daemon, name, data={"train": source, "eval": source}))


def loss_of(daemon, spec):
    return np.array(daemon.run(spec)["metrics"]["val"]["loss"])


def warnings_of(daemon, spec):
    return "\n".join(daemon.dry_run(spec)["plan"]["warnings"])


@pytest.mark.parametrize("name", [name for name in DTYPES if name != "gpt2"])
def test_the_tokens_are_those_of_transformers(name):
    jinja = (DECODERS / name / "chat_template.jinja").read_text()
    ours = chat_tokens(DECODERS / name, jinja, CONVERSATIONS)
    assert [each["ids"] for each in ours] == recorded(name)["ids"]
    assert [np.flatnonzero(each["learnt"]).tolist() for each in ours] == recorded(name)["learnt"]


def test_the_plan_counts_the_tokens(shared_daemon):
    plan, theirs = shared_daemon.dry_run(spec_on(shared_daemon))["plan"], recorded("llama")
    counts = plan["data"]["train"]
    assert counts["assistant_tokens"] == sum(map(len, theirs["learnt"]))
    assert counts["tokens"] == sum(places[-1] for places in theirs["learnt"])


def test_each_split_has_its_own_counts(shared_daemon):
    source = write_chats(shared_daemon, [turns("a", "bb")] * 40, "alike.jsonl")
    spec = chat_spec(shared_daemon, data={"train": source, "eval": None})
    splits = shared_daemon.dry_run(spec)["plan"]["data"].values()
    assert [each["assistant_tokens"] for each in splits] == [
        3 * each["examples"] for each in splits
    ]
    assert sum(each["examples"] for each in splits) == 40


@pytest.mark.parametrize(
    "more",
    [
        "{{ bos_token }}",
        "{{ eos_token }}",
        "<think>",
        "{{ x | trim }}",
        "{% set system = 'Be brief.' %}",
        "{{ system | default('Be brief.') }}",
        pytest.param(" " * 2**16, id="vast"),
    ],
)
def test_a_dialect_of_a_template_is_not_taken_for_it(more):
    jinja = (DECODERS / "qwen2/chat_template.jinja").read_text()
    assert chat_tokens(DECODERS / "qwen2", jinja + more, CONVERSATIONS[:1]) == [None]


@pytest.mark.parametrize("joined", ['" ~ system ~ "', "'~system~'", "%s"])
def test_code_is_not_taken_for_a_default_message(joined):
    jinja = f"{{{{ '<|im_start|>system\\n{joined}<|im_end|>\\n' }}}}"
    ours = chat_tokens(DECODERS / "qwen2", jinja, CONVERSATIONS)
    assert [each["ids"] for each in ours] == recorded("qwen2")["ids"]


def test_conversations_after_a_text_are_read_as_conversations(shared_daemon):
    daemon, chats = shared_daemon, write_chats(shared_daemon)
    (daemon.data_root / "sky.txt").write_text("the sky is blue\n" * 300)
    text = {"path": "sky.txt"}
    spec = unchanged(chat_spec(daemon, data={"train": text, "eval": chats}))
    assert_matches(loss_of(daemon, spec), recorded("llama")["loss"])

    stages = [{"train_steps": 1}, {"train_steps": 1, "data": {"train": chats}}]
    job = daemon.run(patched(spec, {"stages": stages, "trainer": {"train_steps": None}}))
    assert_matches(np.array(job["metrics"]["train"]["loss"]), recorded("llama")["loss"])
    assert greedy(daemon, job, conversations=QUESTIONS) == recorded("llama")["answers"]


def test_the_best_weights_are_not_those_of_a_text_before_the_conversations(shared_daemon):
    daemon = shared_daemon
    (daemon.data_root / "easy.txt").write_text("a" * 3000)
    chats = write_chats(daemon, CONVERSATIONS * 4, "more.jsonl") | {"length": 200}
    stages = [{"train_steps": 40}, {"train_steps": 1, "data": {"train": chats}}]
    data = {"train": {"path": "easy.txt", "length": 16}, "eval": None}
    patch = {"data": data, "stages": stages, "trainer": {"train_steps": None}}
    job = daemon.run(chat_spec(daemon, "gpt2", **patch))
    *_, text, conversations = (row["values"]["loss"] for row in daemon.metrics(job, split="val"))
    assert text < conversations and job["best"]["step"] == 41
    assert len(daemon.predict(job, {"conversations": QUESTIONS[:1]})) == 1


def test_a_run_has_one_template(shared_daemon):
    daemon, plain = shared_daemon, {"template": "plain"}
    assert daemon.refuse(chat_spec(daemon, data={"eval": plain}))["param"] == "data.eval.template"
    spec = chat_spec(daemon, model_dir="kept", if_exists="resume")
    daemon.run(patched(spec, {"data": {"train": plain}}))
    longer = patched(spec, {"trainer": {"train_steps": 12}})
    other = patched(longer, {"data": {"train": {"template": "chatml"}}})
    assert daemon.post("/v1/jobs", other).error(409)["param"] == "data.train.template"
    assert daemon.run(longer)["step"] == 12


def test_conversations_that_are_read_as_a_text_are_told_of(shared_daemon):
    source = write_chats(shared_daemon, CONVERSATIONS * 4, "chats")
    assert 'need the format "chat"' in warnings_of(shared_daemon, spec_on(shared_daemon, **source))


def test_every_set_of_an_evaluation_is_read_as_conversations(shared_daemon):
    daemon, chats = shared_daemon, write_chats(shared_daemon)
    spec = {"mode": "eval", "model_dir": "as-is", "data": {"evals": {"a": chats, "b": chats}}}
    job = daemon.run(spec | {"model": {"pretrained": copy_decoder(daemon, "llama")}})
    for split in "val_a", "val_b":
        assert_matches(np.array(job["metrics"][split]["loss"]), recorded("llama")["loss"])


def test_a_model_without_a_template_is_told_of(shared_daemon):
    assert '"plain"' in warnings_of(shared_daemon, spec_on(shared_daemon, "gpt2"))


def test_a_template_that_is_not_recognised_can_be_named_or_spelled_out(daemon):
    turn = "<|im_start|>ROLE\n{content}<|im_end|>\n"
    spelled = {role: turn.replace("ROLE", role) for role in ("system", "user", "assistant")}
    specs = [spec_on(daemon, "qwen2", template=each) for each in (None, "chatml", spelled)]
    (daemon.data_root / "models/qwen2/chat_template.jinja").write_text("{{ messages | tojson }}")
    error = daemon.refuse(specs[0])
    assert error["param"] == "data.train.template" and "{content}" in error["hint"]
    for spec in specs[1:]:
        spec["data"]["eval"] = {"path": "chats.jsonl"}
        job = daemon.run(spec)
        assert_matches(np.array(job["metrics"]["val"]["loss"]), recorded("qwen2")["loss"])
        assert greedy(daemon, job, conversations=QUESTIONS) == recorded("qwen2")["answers"]


def test_the_template_may_be_in_the_tokenizers_config(daemon):
    spec, folder = spec_on(daemon), daemon.data_root / "models/llama"
    jinja = folder / "chat_template.jinja"
    change_json(folder / "tokenizer_config.json", chat_template=jinja.read_text())
    jinja.unlink()
    assert_matches(loss_of(daemon, spec), recorded("llama")["loss"])


@pytest.mark.parametrize(
    ("template", "field"),
    [
        ("alpaca", ""),
        ({"user": "{content}"}, ".assistant"),
        ({"user": "U", "assistant": "{content}<|im_end|>"}, ".user"),
        ({"user": "{content}", "assistant": "{content}\n"}, ""),
    ],
)
def test_a_bad_template_is_refused(shared_daemon, template, field):
    error = shared_daemon.refuse(spec_on(shared_daemon, template=template))
    assert error["param"] == f"data.train.template{field}"


def line_of(*messages):
    return json.dumps({"messages": messages})


USER, ASSISTANT = turns("the sky", "is blue")
MALFORMED = {
    "cut off": (GOOD[:-9], ""),
    "a list": (json.dumps([USER, ASSISTANT]), ""),
    "no messages": ('{"prompt": "a", "completion": "b"}', "messages: is required"),
    "empty": (line_of(), "at least one message"),
    "a text for a message": (line_of(USER, "blue"), "messages[1]"),
    "a role": (line_of(USER, ASSISTANT | {"role": "bot"}), "messages[1].role"),
    "no content": (line_of({"role": "user"}, ASSISTANT), "messages[0].content"),
    "a number": (line_of(USER, ASSISTANT | {"content": 7}), "messages[1].content"),
    "a tool": (line_of(USER, ASSISTANT | {"tool_calls": [{}]}), "messages[1].tool_calls"),
    "no answer": (line_of(USER), "nothing to learn"),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_conversation_is_named_by_file_and_line(shared_daemon, fault):
    line, words = MALFORMED[fault]
    (shared_daemon.data_root / "bad.jsonl").write_text(f"{GOOD}\n\n{line}\n{GOOD}\n")
    error = shared_daemon.refuse(spec_on(shared_daemon, path="bad.jsonl"))
    assert error["param"] == "data.train.path"
    assert "bad.jsonl, line 3: " in error["message"] and words in error["message"]


def test_a_file_as_others_save_it_gives_the_same_loss(shared_daemon):
    lines = [json.dumps({"messages": said}) for said in CONVERSATIONS]
    contents = b"\xef\xbb\xbf" + "\r\n\r\n".join(lines).encode()
    (shared_daemon.data_root / "saved.jsonl.gz").write_bytes(gzip.compress(contents))
    loss = loss_of(shared_daemon, spec_on(shared_daemon, path="saved.jsonl.gz"))
    assert_matches(loss, recorded("llama")["loss"])


def test_what_is_cut_left_out_or_not_read_is_told_of(shared_daemon):
    odd = [
        turns("a", "b"),
        turns("a", "b" * 50),
        turns("a" * 50, "b"),
        turns("a<|im_end|>", "b"),
        [USER | {"weight": 0}, ASSISTANT],
    ]
    source = write_chats(shared_daemon, odd, "odd.jsonl")
    told = warnings_of(shared_daemon, spec_on(shared_daemon, "qwen2", length=30, **source))
    assert "line 2, the assistant goes on beyond the length of 30 tokens" in told
    assert "line 3, the assistant starts beyond the length" in told
    assert "line 4, a message spells the token that ends a turn" in told
    assert 'line 5, there are members that are not read, such as "weight"' in told
