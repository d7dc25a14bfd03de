"""A language model's run gives the same bits whatever happens, and saves only its adapters."""

import shutil

import pytest
from safetensors.numpy import load

from support.decoders import QUESTIONS, chat_spec, short_chats
from support.harness import SANITIZED, patched
from support.model_folders import wide_llama
from support.resuming import kill_midway, outcome, starts

SAMPLES = {"conversations": QUESTIONS[:2], "max_tokens": 6, "top_p": 0.9}


def spec_for(daemon, name="llama", **patch):
    """Shuffled batches, AdamW and dropout, so that a resumed run has state to get wrong."""
    base = {
        "data": {"batch_size": 3},
        "model": {"lora": {"dropout": 0.1}},
        "optimizer": {"type": "adamw", "learning_rate": 0.003},
        "trainer": {"train_steps": 2, "samples": SAMPLES},
    }
    return chat_spec(daemon, name, **patched(base, patch))


def wide_spec(daemon, **patch):
    data = short_chats(daemon) if SANITIZED else {}
    return spec_for(daemon, data=data, model={"pretrained": wide_llama(daemon)}, **patch)


def samples(daemon, job):
    return {event["step"]: event["samples"] for event in daemon.events(job, "eval")}


def whole_outcome(daemon, job):
    return outcome(daemon, job), samples(daemon, job)


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_the_bits_do_not_depend_on_the_threads(start_daemon, precision):
    daemon, counts = start_daemon(threads=3), [2, 3] if SANITIZED else [1, 2, 3]
    spec = wide_spec(daemon, trainer={"precision": precision})
    jobs = [daemon.run(spec | {"threads": threads}) for threads in counts]
    assert [daemon.get(daemon.path(job, "profile")).json["threads"] for job in jobs] == counts
    first, *others = (whole_outcome(daemon, job) for job in jobs)
    assert all(other == first for other in others)


def test_16_bits_save_memory_and_change_nothing(daemon):
    narrow = wide_spec(daemon)
    wide = patched(narrow, {"model": {"frozen_dtype": "float32"}})
    plans = [daemon.dry_run(spec)["plan"] for spec in (narrow, wide)]
    saved = plans[1]["memory_bytes"] - plans[0]["memory_bytes"]
    largest_while_loading = 4 * 512 * 2 * 1536
    assert saved > 0.95 * 2 * plans[0]["parameters"] - largest_while_loading
    assert whole_outcome(daemon, daemon.run(narrow)) == whole_outcome(daemon, daemon.run(wide))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_killed_job_goes_on_without_its_folder(daemon, name):
    steps = 60 if SANITIZED else 400
    every = dict.fromkeys(["eval_every_steps", "steps_per_loop"], steps // 10)
    spec = spec_for(daemon, name, trainer=every | {"train_steps": steps})
    unbroken = daemon.run(spec)
    job = kill_midway(daemon, spec)
    shutil.rmtree(daemon.data_root / "models")
    job = daemon.start().wait(job)
    assert job["attempt"] == 2 and starts(daemon, job)[-1] > 0
    assert whole_outcome(daemon, job) == whole_outcome(daemon, unbroken)


def test_a_checkpoint_holds_only_the_adapters_and_their_moments(daemon):
    tensors = load(daemon.download(daemon.run(spec_for(daemon))))
    widths = [(24, 24), (24, 12), (24, 12), (24, 24), (24, 20), (24, 20), (20, 24)]
    adapted = 2 * sum(8 * (inputs + outputs) for inputs, outputs in widths)
    assert sum(values.size for name, values in tensors.items() if "lora_" in name) == 3 * adapted
    assert sum(values.nbytes for name, values in tensors.items() if "lora_" not in name) < 200


def test_activations_are_recomputed_to_fit_the_budget(start_daemon):
    roomy = start_daemon()
    plan = roomy.dry_run(wide_spec(roomy))["plan"]
    tight = start_daemon(args=["--memory", plan["memory_bytes"] - 1])
    leaner = tight.dry_run(wide_spec(tight))["plan"]
    assert leaner["memory_bytes"] < plan["memory_bytes"]
    assert ["comput" in str(each["warnings"]) for each in (plan, leaner)] == [False, True]
    first, second = (whole_outcome(each, each.run(wide_spec(each))) for each in (roomy, tight))
    assert first == second
