"""The dashboard's card of a language model's samples, in Chromium."""

import pytest
from playwright.sync_api import expect

from support.browser import MARKUP, button, open_job, section
from support.decoders import chat_spec, turns
from support.harness import patched, tiny_spec, until
from support.text import language_spec

pytestmark = pytest.mark.slow
LINES = "<b>\n a</b>\n"


def samples_by_step(daemon, job):
    return {event["step"]: event["samples"] for event in daemon.events(job, "eval")}


def shown_step(card):
    return int(card.locator(".title p").inner_text().split()[1].replace(",", ""))


def written(card):
    return card.locator(".written dd:not(.note)").all_text_contents()


def test_conversations_and_their_answers_at_each_evaluation(daemon, visit):
    asked = [turns(MARKUP, system="Two\nlines"), turns("a", "b", "c" * 100)]
    samples = {"conversations": asked, "max_tokens": 12}
    trainer = {"train_steps": 3, "eval_every_steps": 1, "samples": samples}
    job = daemon.run(chat_spec(daemon, trainer=trainer))
    expected = samples_by_step(daemon, job)
    page = visit(daemon, daemon.readonly_token)
    open_job(page, daemon, job)
    card = section(page, "Samples")
    expect(button(card, "Later")).to_be_disabled()
    messages = [message for conversation in asked for message in conversation]
    assert card.locator(".asked dt").all_inner_texts() == [each["role"] for each in messages]
    assert card.locator(".asked dd").all_inner_texts() == [each["content"] for each in messages]
    for label, step in ("Earlier", 2), ("First", 1), ("Later", 2), ("Latest", 3):
        button(card, label).click()
        assert (shown_step(card), written(card)) == (step, [s["text"] for s in expected[step]])
    expect(card.locator(".note").first).to_contain_text(f"{expected[3][0]['token_count']} token")
    expect(page.locator("main img, main b")).to_have_count(0)
    expect(page.get_by_role("link", name="Report")).to_have_count(0)
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")

    open_job(page, daemon, daemon.run(tiny_spec()))
    expect(section(page, "Events")).to_be_visible()
    expect(card).to_have_count(0)


def test_the_card_follows_a_running_job_until_an_evaluation_is_chosen(daemon, visit):
    (daemon.data_root / "cycle.txt").write_text(LINES * 100)
    samples = {"prompts": ["</b>\n", "a"], "max_tokens": len(LINES), "temperature": 0}
    trainer = {"eval_every_steps": 500, "samples": samples}
    job = daemon.submit(patched(language_spec("gpt", steps=10**7), {"trainer": trainer}))
    page = visit(daemon)
    open_job(page, daemon, job)
    card = section(page, "Samples")
    expect(button(card, "First")).to_be_enabled()
    assert card.locator(".asked dd").all_inner_texts() == ["</b>\n", "a"]
    answer = card.locator(".written dd").first
    until(lambda: answer.inner_text() == LINES, "the model to learn its lines")
    expect(page.locator("main b")).to_have_count(0)

    button(card, "First").click()
    heading = card.locator(".title .muted")
    expect(heading).not_to_have_text(heading.text_content())
    assert shown_step(card) == 500
    button(card, "Latest").click()
    latest = shown_step(card)
    until(lambda: shown_step(card) > latest, "a later evaluation")
    daemon.cancel(job)
