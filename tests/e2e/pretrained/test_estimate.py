"""A dry run's estimate of the time. A daemon measures its processor once, so ratios are exact."""

import re

import pytest

from support.harness import patched, tiny_spec
from support.model_folders import wide_bert
from support.pretrained import CLASSES, tuning_spec
from support.trainctl import Trainctl

LONG, SHORT = " ".join(["blue"] * 30), " ".join(["blue"] * 14)  # 32 and 16 tokens


def spec_for(daemon, text=LONG, **patch):
    """Ten epochs over 600 texts, which are all as long as `text` but one."""
    rows = [f"{text if index else LONG},{CLASSES[index % 3]}\n" for index in range(600)]
    source = {"path": daemon.upload(f"{len(text)}.csv", "text,label\n" + "".join(rows))}
    base = {
        "mode": "train",
        "data": {"train": source, "eval": source, "batch_size": 60},
        "model": {"pretrained": wide_bert(daemon)},
        "trainer": {"train_steps": 100},
    }
    return tuning_spec(daemon, "bert", **patched(base, patch))


def seconds(daemon, *text, **patch):
    return daemon.dry_run(spec_for(daemon, *text, **patch))["plan"]["estimated_seconds"]


def test_the_estimate_follows_the_work(shared_daemon):
    daemon = shared_daemon
    whole = seconds(daemon)
    assert seconds(daemon, trainer={"train_steps": 300}) == pytest.approx(3 * whole)
    assert seconds(daemon, threads=1) == pytest.approx(2 * whole)
    assert seconds(daemon, workers=2) == pytest.approx(whole, rel=0.1)
    assert seconds(daemon, SHORT) == pytest.approx(whole / 2, rel=0.1)
    # A forward pass is a third of a step, and LoRA saves the third that is for the weights.
    assert seconds(daemon, model={"tune": "lora"}) == pytest.approx(whole * 2 / 3, rel=0.2)
    evaluating = {"mode": "train_and_eval", "trainer": {"eval_every_steps": 10}}
    assert seconds(daemon, **evaluating) == pytest.approx(whole * 4 / 3, rel=0.1)


def test_a_frozen_body_counts_once(shared_daemon):
    daemon = shared_daemon
    head = seconds(daemon, model={"tune": "head"})
    assert head == pytest.approx(seconds(daemon) / 30, rel=0.2)
    assert head < 1.2 * seconds(daemon, model={"tune": "head"}, trainer={"train_steps": 10})

    stages = [{"train_steps": 100, "model": {"tune": tune}} for tune in ("head", "full")]
    staged = seconds(daemon, stages=stages, trainer={"train_steps": 200})
    assert staged == pytest.approx(head + seconds(daemon))


def test_a_small_model_has_no_estimate(shared_daemon):
    for spec in tiny_spec(), tuning_spec(shared_daemon, "bert"):
        assert shared_daemon.dry_run(spec)["plan"]["estimated_seconds"] is None


def test_trainctl_shows_it(shared_daemon, tmp_path):
    def shown(spec):
        ctl = Trainctl(tmp_path, shared_daemon.state_dir)
        return ctl("submit", "-", "--dry-run", stdin=spec).stdout

    assert re.search(r"^time +about \d", shown(spec_for(shared_daemon)), re.M)
    assert not re.search("^time|estimated", shown(tiny_spec()), re.M)


@pytest.mark.full
def test_the_estimate_is_near_the_time_taken(shared_daemon):
    short = {"trainer": {"train_steps": 20, "steps_per_epoch": 20}}
    job = shared_daemon.run(spec_for(shared_daemon, **short))
    assert 1 / 3 < (job["finished_at"] - job["started_at"]) / seconds(shared_daemon, **short) < 3
