"""trainctl with language models: samples, conversations, and training on them in one command."""

import json
import os
import pty
import re
import shlex
import zipfile
from contextlib import suppress

import pytest

from support.decoders import CONVERSATIONS, QUESTIONS, chat_spec, copy_decoder, write_chats
from support.harness import patched
from support.text import language_spec
from support.trainctl import REFUSED, Trainctl

CYCLE = "ab\x1b\a\ncd\r"
SAMPLE = """\
  prompt     d\\x0da
  model      b\\x1b\\x07
             cd\\x0dab

"""


@pytest.fixture
def ctl(shared_daemon, tmp_path):
    return Trainctl(tmp_path, shared_daemon.state_dir)


@pytest.fixture
def cycle_spec(shared_daemon):
    """A model that has learnt the cycle by its first evaluation."""
    (shared_daemon.data_root / "cycle.txt").write_bytes(CYCLE.encode() * 125)
    samples = {"prompts": ["d\ra"], "max_tokens": 9, "temperature": 0}
    trainer = {"eval_every_steps": 60, "samples": samples}
    return patched(language_spec("gpt", steps=180), {"trainer": trainer})


def sampled_steps(output):
    return [int(step) for step in re.findall(r"^samples at step (\d+)$", output, re.M)]


def test_following_prints_each_evaluation_and_watching_starts_at_the_latest(ctl, cycle_spec):
    followed = ctl("submit", "-", "--follow", stdin=cycle_spec).stdout
    assert sampled_steps(followed) == [60, 120, 180] and followed.count(SAMPLE) == 3
    job = followed.split()[0]
    watched = ctl("watch", job).stdout
    assert sampled_steps(watched) == [180] and SAMPLE in watched
    assert json.loads(ctl("watch", job, "--json").stdout)["state"] == "succeeded"
    events = ctl("events", job).stdout
    assert events.count(SAMPLE) == 3 and "samples" not in events
    body = cycle_spec["trainer"]["samples"]
    assert ctl("predict", job, "-", stdin=body).stdout == "b\\x1b\\x07\ncd\\x0dab\n"


def test_samples_stay_above_the_frame_on_a_terminal(ctl, cycle_spec):
    path = ctl.folder / "spec.json"
    path.write_text(json.dumps(cycle_spec))
    ours, theirs = pty.openpty()
    printed = b""
    with ctl.start("submit", path, "--follow", stdout=theirs, TERM="xterm") as watch:
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                printed += piece
        assert watch.wait() == 0, watch.stderr.read()
    os.close(ours)
    screen = []
    for line in re.sub(r"\x1b\[\?7[lh]", "", printed.decode()).split("\r\n"):
        if erased := re.match(r"\x1b\[(\d+)F\x1b\[J", line):
            del screen[-int(erased[1]) :]
        screen.append(line[erased.end() :] if erased else line)
    samples = "".join(f"samples at step {step}\n{SAMPLE}" for step in (60, 120, 180))
    assert "\n".join(screen[1:]).startswith(samples)


def test_conversations_are_shown_and_answered(ctl, shared_daemon):
    body = {"conversations": QUESTIONS[:2], "max_tokens": 2, "temperature": 0}
    job = shared_daemon.run(chat_spec(shared_daemon, trainer={"train_steps": 1, "samples": body}))
    watched = ctl("watch", job["id"]).stdout
    roles = ["user", "model", "system", "user", "assistant", "user", "model"]
    assert re.findall(r"^  ([a-z]+) ", watched, re.M) == roles
    assert "(cut off after 2 tokens)" in watched

    answers = shared_daemon.predict(job, body)
    (ctl.folder / "asked.json").write_text(json.dumps(body))
    done = ctl("predict", job["id"], "asked.json")
    assert done.stdout == "\n".join(f"{each['text']}\n" for each in answers)
    assert f"{sum(each['finish_reason'] == 'length' for each in answers)} of 2 cut" in done.stderr
    assert ctl.json("predict", job["id"], "asked.json")["predictions"] == answers


def test_training_on_conversations_in_one_command(ctl, shared_daemon):
    path = (
        shared_daemon.data_root / write_chats(shared_daemon, CONVERSATIONS * 4, "c.jsonl")["path"]
    )
    train = ["train", path, "--set", f"model.pretrained={copy_decoder(shared_daemon, 'llama')}"]
    split = ctl.json(*train, "--dry-run")["plan"]["data"]["train"]
    plan = ctl(*train, "--dry-run").stdout
    assert f"{split['tokens']}, of which {split['assistant_tokens']} are the assistant's" in plan
    assert json.dumps(split["template"]["user"]) in plan

    output = ctl(*train, "--set", "trainer.train_steps=1").stdout
    ctl(*shlex.split(re.search(r"^to export +trainctl (.*)", output, re.M)[1]))
    assert "config.json" in zipfile.ZipFile(ctl.folder / "model.zip").namelist()
    assert "to export" in ctl(*train, "--effort", "quick").stdout
    assert "model.pretrained=" in ctl("train", path, status=REFUSED).stderr
