"""Generating text: where it stops, what it chooses from, and the samples of an evaluation."""

import collections

import numpy as np
import pytest
from tokenizers import Tokenizer

from support.decoders import (
    DECODERS,
    GREEDY,
    NEW_TOKENS,
    POSITIONS,
    PROMPTS,
    QUESTIONS,
    chat_spec,
    greedy,
    recorded,
    short_chats,
)
from support.harness import patched
from support.model_folders import wide_llama
from support.pretrained import unchanged
from support.text import language_spec


@pytest.fixture(scope="module")
def job(shared_daemon):
    return shared_daemon.run(unchanged(chat_spec(shared_daemon, "llama3")))


@pytest.fixture(scope="module")
def preset_job(shared_daemon):
    """After an "a" it has seen "b", "c" and "d" in the ratios 6 to 3 to 1."""
    letters = np.random.default_rng(0).choice(list("bcd"), 6000, p=[0.6, 0.3, 0.1])
    (shared_daemon.data_root / "cycle.txt").write_text("".join(f"a{each}." for each in letters))
    return shared_daemon.run(patched(language_spec("gpt", 200), {"data": {"batch_size": 32}}))


def test_an_answer_says_why_it_ended(shared_daemon, job):
    answers = shared_daemon.predict(job, {"conversations": QUESTIONS[:2]} | GREEDY)
    assert [each["text"] for each in answers] == recorded("llama3")["answers"][:2]
    assert [each["finish_reason"] for each in answers] == ["stop", "length"]
    assert answers[0]["token_count"] < answers[1]["token_count"] == NEW_TOKENS


def test_an_answer_ends_before_the_first_stop(shared_daemon, job):
    """The stop starts within one token and ends within another."""
    whole = recorded("llama3")["continuations"][0]
    body = {"prompts": PROMPTS[:1], "stop": ["never", "te, o", "system"]} | GREEDY
    (answer,) = shared_daemon.predict(job, body)
    assert (answer["text"], answer["finish_reason"]) == (whole[: whole.index("te, o")], "stop")


def test_a_stop_that_spells_a_special_token_is_that_token(shared_daemon, job):
    token = "<|start_header_id|>"
    id = Tokenizer.from_file(str(DECODERS / "llama3/tokenizer.json")).token_to_id(token)
    body = {"prompts": ["a"] * 40, "temperature": 100}
    spelled, numbered, without = (
        shared_daemon.predict(job, body | {"stop": stop}) for stop in ([token], [id], [])
    )
    assert spelled == numbered != without


def test_an_answer_ends_with_the_models_positions(shared_daemon):
    job = shared_daemon.run(unchanged(chat_spec(shared_daemon, "gpt2")))
    (answer,) = shared_daemon.predict(job, {"prompts": ["x" * (POSITIONS - 2)]} | GREEDY)
    assert (answer["token_count"], answer["finish_reason"]) == (3, "length")
    response = shared_daemon.post(shared_daemon.path(job, "predict"), {"prompts": ["x" * 999]})
    assert f"reads at most {POSITIONS}" in response.error(422)["message"]


def test_an_answer_does_not_depend_on_its_company(shared_daemon, job):
    theirs = recorded("llama3")["continuations"]
    assert greedy(shared_daemon, job, prompts=PROMPTS * 7) == theirs * 7
    assert greedy(shared_daemon, job, prompts=PROMPTS[1:2]) == theirs[1:2]


def test_a_seed_gives_the_same_text_at_any_thread_count(start_daemon):
    def texts(threads):
        daemon = start_daemon(threads=threads)
        model = {"pretrained": wide_llama(daemon)}
        job = daemon.run(unchanged(chat_spec(daemon, data=short_chats(daemon), model=model)))
        body = {"prompts": PROMPTS[:2], "max_tokens": 8, "top_p": 0.9}
        return [daemon.predict(job, body | {"seed": seed}) for seed in (1, 2)]

    first, second = texts(1)
    assert first != second and texts(3) == [first, second]


@pytest.mark.parametrize(("top_p", "letters"), [(0.3, "b"), (0.8, "bc"), (0.98, "bcd")])
def test_top_p_chooses_among_the_likeliest(shared_daemon, preset_job, top_p, letters):
    body = {"prompts": [".a"] * 400, "max_tokens": 1, "top_p": top_p}
    counts = collections.Counter(each["text"] for each in shared_daemon.predict(preset_job, body))
    assert "".join(letter for letter, _ in counts.most_common()) == letters


def test_the_preset_stops_when_asked_and_else_goes_beyond_its_window(shared_daemon, preset_job):
    body = {"prompts": [".a"], "temperature": 0, "max_tokens": 30}
    assert shared_daemon.predict(preset_job, body) == [{"text": "b.a" * 10}]
    stopped = shared_daemon.predict(preset_job, body | {"stop": ["a"]})
    assert stopped == [{"text": "b.", "finish_reason": "stop", "token_count": 3}]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"prompts": ["a"], "top_p": 0}, "top_p"),
        ({"prompts": ["a"], "stop": [""]}, "stop[0]"),
        ({"prompts": ["a"], "stop": [10**6]}, "stop[0]"),
        ({"prompts": ["a"], "stop": ["a", "<|eot_id|>\n"]}, "stop[1]"),
        ({"conversations": ["a"]}, "conversations[0]"),
        ({"conversations": [[{"role": "user"}]]}, "conversations[0][0].content"),
        ({"conversations": [[{"role": "assistant", "content": "a"}]]}, "conversations[0][0].role"),
    ],
)
def test_a_bad_request_names_its_field(shared_daemon, job, body, field):
    assert shared_daemon.post(shared_daemon.path(job, "predict"), body).error(422)["param"] == field


def test_each_evaluation_has_the_samples_of_its_weights(shared_daemon):
    daemon, request = shared_daemon, {"conversations": QUESTIONS, "max_tokens": 9, "seed": 3}
    job = daemon.run(chat_spec(daemon, trainer={"eval_every_steps": 5, "samples": request}))
    first, last = daemon.events(job, "eval")
    assert first["samples"] != last["samples"]
    for event in first, last:
        assert event["samples"] == daemon.predict(job, request, checkpoint=event["step"])


def test_samples_are_checked_with_the_spec(shared_daemon):
    spec = chat_spec(shared_daemon, trainer={"samples": {"conversations": [[{"role": "user"}]]}})
    assert shared_daemon.refuse(spec)["param"] == "trainer.samples.conversations[0][0].content"
