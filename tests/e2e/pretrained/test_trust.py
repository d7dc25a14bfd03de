"""A job on a pretrained model is as dependable as any other, and needs its folder only once."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.archives import zip_of
from support.files import bits, history, names_in, step_file, weights
from support.harness import SANITIZED, endless_spec, patched, until
from support.model_folders import change_json, change_weights, files_of, wide_bert, write_hub_cache
from support.pretrained import CLASSES, FIXTURES, TEXTS, copy_model, tuning_spec
from support.resuming import kill_midway, outcome, starts, weights_in

TUNINGS = ["full", "head", "lora"]
ROWS = {"rows": [{"text": text} for text in TEXTS]}


def spec_for(daemon, tune="full", name="bert", **patch):
    """Shuffled batches, AdamW and dropout, so that a resumed run has state to get wrong."""
    base = {
        "data": {"batch_size": 5},
        "model": {"tune": tune},
        "optimizer": {"type": "adamw", "learning_rate": 0.003},
        "trainer": {"train_steps": 20, "eval_every_steps": 10},
    }
    spec = tuning_spec(daemon, name, **patched(base, patch))
    if name == "bert":
        change_json(daemon.data_root / "models/bert/config.json", hidden_dropout_prob=0.1)
    return spec


def long_spec(daemon, tune, name="bert", **patch):
    """Long enough to be caught on its way."""
    steps = (200 if SANITIZED else 2000) * (10 if tune == "head" else 1)
    trainer = {"train_steps": steps, "eval_every_steps": steps // 10, "steps_per_loop": steps // 10}
    return spec_for(daemon, tune, name, trainer=trainer | {"steps_per_epoch": steps}, **patch)


def pause_midway(daemon, spec):
    while True:
        job = daemon.submit(spec)
        until(lambda job=job: daemon.checkpoints(job), "a save")
        if daemon.post(daemon.path(job, "pause")).json.get("state") == "paused":
            return job


def remove_models(daemon):
    shutil.rmtree(daemon.data_root / "models")


def wait_for_pins_to_go(daemon):
    until(lambda: not list(daemon.state_dir.glob("pins/*")), "the pins to go")


def checkpoint_file(daemon, job, step=20):
    return daemon.model_dir(job) / "checkpoints" / step_file(step)


def their_words(name="bert"):
    tensors = load_file(FIXTURES / name / "model.safetensors")
    return next(values for key, values in tensors.items() if "word_embeddings" in key)


def holding(tensors, values):
    return [name for name, tensor in tensors.items() if np.array_equal(tensor, values)]


# The same bits


def test_the_bits_do_not_depend_on_the_threads(start_daemon):
    daemon = start_daemon(threads=3)
    counts, steps = ([2, 3], 2) if SANITIZED else ([1, 2, 3], 4)
    for tune in TUNINGS:
        model = {"pretrained": wide_bert(daemon)}
        spec = spec_for(daemon, tune, model=model, trainer={"train_steps": steps})
        jobs = [daemon.run(spec | {"threads": threads}) for threads in counts]
        assert [daemon.get(daemon.path(job, "profile")).json["threads"] for job in jobs] == counts
        first, *others = (outcome(daemon, job) for job in jobs)
        assert all(other == first for other in others), tune


@pytest.mark.parametrize(("tune", "name"), [*((t, "bert") for t in TUNINGS), ("head", "vit")])
def test_a_killed_job_goes_on_without_its_folder(daemon, tune, name):
    spec = long_spec(daemon, tune, name)
    unbroken = daemon.run(spec)
    job = kill_midway(daemon, spec)
    remove_models(daemon)
    shutil.rmtree(daemon.state_dir / "pins")
    job = daemon.start().wait(job)
    assert job["attempt"] == 2 and starts(daemon, job)[-1] > 0
    assert outcome(daemon, job) == outcome(daemon, unbroken)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.threaded
def test_a_paused_job_keeps_its_base(daemon, workers):
    spec = long_spec(daemon, "lora", workers=workers)
    unbroken = daemon.run(spec)
    job = pause_midway(daemon, spec)
    change_weights(daemon.data_root / "models/bert", lambda _, values: -values)
    (daemon.data_root / "models/bert/tokenizer.json").unlink()
    daemon.restart().post(daemon.path(job, "resume")).expect(200)
    assert outcome(daemon, daemon.wait(job)) == outcome(daemon, unbroken)


# A job that waits


def as_folder(daemon, name):
    return copy_model(daemon, name, "models/folder") + "/"


def as_hub_cache(daemon, name):
    write_hub_cache(daemon.data_root / "models/models--tiny--model", name)
    return "models/models--tiny--model"


def as_snapshot(daemon, name):
    return str(write_hub_cache(daemon.data_root / "models/models--tiny--other", name))


def as_zip(daemon, name):
    (daemon.data_root / "models/model.zip").write_bytes(zip_of(files_of(name)))
    return "models/model.zip"


def as_folder_in_zip(daemon, name):
    files = {f"inner/{file}": contents for file, contents in files_of(name).items()}
    (daemon.data_root / "models/bundle.zip").write_bytes(zip_of(files | {"notes.txt": b""}))
    return "models/bundle.zip/inner"


def as_upload(daemon, name):
    return daemon.upload("model.zip", zip_of(files_of(name)))


FORMS = [as_folder, as_hub_cache, as_snapshot, as_zip, as_folder_in_zip, as_upload]


@pytest.mark.parametrize("name", ["sentence-bert", "xlm-roberta"])
@pytest.mark.threaded
def test_a_queued_job_keeps_its_base_in_any_form(start_daemon, name):
    daemon = start_daemon(threads=1)
    spec = spec_for(daemon, "lora", name)
    expected = outcome(daemon, daemon.run(spec))
    blocker = daemon.submit(endless_spec())
    paths = [form(daemon, name) for form in FORMS]
    jobs = [daemon.submit(patched(spec, {"model": {"pretrained": path}})) for path in paths]
    remove_models(daemon)
    daemon.request("DELETE", "/v1/uploads/model.zip").expect(200)
    daemon.kill()
    daemon.start().cancel(blocker)
    for path, job in zip(paths, jobs, strict=True):
        assert outcome(daemon, daemon.wait(job)) == expected, path
    wait_for_pins_to_go(daemon)


def test_a_queued_job_sees_no_changed_file_and_no_new_one(start_daemon):
    daemon = start_daemon(threads=1)
    spec = spec_for(daemon)
    expected = outcome(daemon, daemon.run(spec))
    blocker = daemon.submit(endless_spec())
    job = daemon.submit(spec)
    folder = daemon.data_root / "models/bert"
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(-4000, 2)
        file.write(bytes(4000))
    (folder / "modules.json").write_text("not JSON")
    assert "modules.json" in daemon.refuse(spec)["message"]
    daemon.cancel(blocker)
    assert outcome(daemon, daemon.wait(job)) == expected


def test_only_a_job_has_pins_and_only_of_what_it_reads(start_daemon):
    daemon = start_daemon(threads=1)
    spec = spec_for(daemon)
    folder = daemon.data_root / "models/bert"
    read = sorted(path.read_bytes() for path in folder.iterdir())
    (folder / "pytorch_model.bin").write_text("the same weights again")
    shutil.move(daemon.data_root / "texts.csv", folder)
    source = {"path": "models/bert/texts.csv"}
    spec = patched(spec, {"data": {"train": source, "eval": source}})

    daemon.submit(endless_spec(model_dir="taken"))
    daemon.dry_run(spec)
    daemon.refuse(spec | {"model_dir": "taken"}, 409)
    job = daemon.submit(spec)
    pins = daemon.state_dir / "pins"
    until(lambda: names_in(pins) == [f"{job['id']}.files"], "the other copies to go")
    assert sorted(filter(None, (path.read_bytes() for path in pins.glob("*/*")))) == read
    daemon.cancel(job)
    wait_for_pins_to_go(daemon)


@pytest.mark.threaded
def test_workers_read_the_base_that_was_submitted(daemon):
    spec = spec_for(daemon, "head", workers=2)
    expected = outcome(daemon, daemon.run(spec))
    blocker = daemon.submit(endless_spec())
    job = daemon.submit(spec)
    remove_models(daemon)
    assert daemon.job(job)["state"] == "queued"
    daemon.cancel(blocker)
    assert outcome(daemon, daemon.wait(job)) == expected


# A finished job


@pytest.mark.parametrize("tune", TUNINGS)
def test_a_model_is_used_without_its_folder(daemon, tune):
    job = daemon.run(spec_for(daemon, tune))
    before = daemon.predict(job, ROWS), daemon.export(job), daemon.export(job, "onnx")
    remove_models(daemon)
    daemon.restart()
    assert (daemon.predict(job, ROWS), daemon.export(job), daemon.export(job, "onnx")) == before

    scored = daemon.run({"mode": "eval", "model_dir": job["model_dir"]})
    assert scored["metrics"]["val"] == job["metrics"]["val"]
    further = {"model_dir": job["model_dir"], "if_exists": "resume", "trainer": {"train_steps": 30}}
    assert starts(daemon, daemon.run(patched(job["spec"], further))) == [20]


@pytest.mark.parametrize("tune", ["head", "lora"])
def test_frozen_weights_are_stored_once(shared_daemon, tune):
    daemon = shared_daemon
    job = daemon.run(spec_for(daemon, tune))
    folder = daemon.model_dir(job)
    (base,) = folder.glob("base/*")
    assert holding(load_file(base), their_words())
    for step in 10, 20:
        stored = weights(checkpoint_file(daemon, job, step))
        assert any(name.startswith("head/") for name in stored)
        assert all(name.startswith(("head", "pooler")) or "/lora_" in name for name in stored)
    assert holding(weights_in(daemon.export(job)), their_words())

    daemon.request("DELETE", daemon.path(job), purge="true").expect(200)
    assert not folder.exists()
    assert (daemon.data_root / "models/bert/model.safetensors").exists()


def test_a_new_run_in_a_directory_replaces_its_base(shared_daemon):
    daemon = shared_daemon
    daemon.run(spec_for(daemon, "head", model_dir="reused"))
    spec = spec_for(daemon, "head", "roberta")
    job = daemon.run(spec | {"model_dir": "reused", "if_exists": "replace"})
    assert len(names_in(daemon.model_dir(job) / "base")) == 1
    assert outcome(daemon, job) == outcome(daemon, daemon.run(spec))


@pytest.mark.parametrize("tune", ["head", "lora"])
def test_a_warm_start_takes_the_frozen_weights_too(start_daemon, tune):
    daemon = start_daemon(threads=1)
    first = daemon.run(spec_for(daemon, tune))
    trained = bits(weights_in(daemon.export(first, checkpoint="latest")))
    init = {"path": f"run:{first['model_dir']}/checkpoints/{step_file(20)}"}
    still = {"type": "sgd", "learning_rate": 0}
    spec = spec_for(daemon, tune, optimizer=still, trainer={"init_from": init})
    change_weights(daemon.data_root / "models/bert", lambda _, values: -values)
    assert daemon.dry_run(spec)["plan"]["init_from"]["fresh"] == []

    blocker = daemon.submit(endless_spec())
    job = daemon.submit(spec)
    daemon.request("DELETE", daemon.path(first), purge="true").expect(200)
    daemon.cancel(blocker)
    assert outcome(daemon, daemon.wait(job))[0] == trained
    wait_for_pins_to_go(daemon)


# Other kinds of run


def test_a_head_and_then_the_whole_model(daemon):
    stages = [
        {"train_steps": 10, "model": {"tune": "head"}},
        {"train_steps": 10, "model": {"tune": "full"}},
    ]
    spec = spec_for(daemon, stages=stages, trainer={"train_steps": 20})
    assert daemon.dry_run(spec)["plan"]["stages"][1]["fresh"] == []
    job = daemon.run(spec)
    head_only = daemon.run(spec_for(daemon, "head", trainer={"train_steps": 10}))
    first, second = (weights_in(daemon.export(job, checkpoint=step)) for step in (10, 20))
    assert bits(first) == outcome(daemon, head_only)[0]
    assert holding(first, their_words()) and not holding(second, their_words())


@pytest.mark.parametrize("tunings", [("head", "full"), ("full", "head"), ("full", "lora")])
def test_a_job_is_killed_in_a_later_stage(daemon, tunings):
    """Weights that are frozen in the second stage are no longer those of the folder."""
    spec = long_spec(daemon, tunings[1])
    steps = spec["trainer"].pop("train_steps")
    spec["stages"] = [
        {"train_steps": length, "model": {"tune": tune}}
        for length, tune in zip((10, steps), tunings, strict=True)
    ]
    unbroken = daemon.run(spec)
    job = kill_midway(daemon, spec, after_step=10)
    remove_models(daemon)
    job = daemon.start().wait(job)
    assert starts(daemon, job)[-1] > 10
    assert outcome(daemon, job) == outcome(daemon, unbroken)
    assert not holding(weights_in(daemon.export(job, checkpoint="latest")), their_words())


@pytest.mark.parametrize("tunings", [("head", "full"), ("full", "lora"), ("lora", "lora")])
@pytest.mark.threaded
def test_continuous_evaluation_gives_the_trainers_metrics(daemon, tunings):
    stages = [{"train_steps": 10, "model": {"tune": tune}} for tune in tunings]
    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "watched"})
    job = daemon.run(spec_for(daemon, stages=stages, model_dir="watched"))
    remove_models(daemon)
    scores = [row for row in history(daemon, job) if row[1] == "val"]
    assert len(scores) == 2 and history(daemon, daemon.wait(evaluator)) == scores


def test_an_encoder_goes_on_learning_masked_tokens(daemon):
    """The three words are equally frequent, so only their order gets the loss below log(3)."""
    (daemon.data_root / "own.txt").write_text("red green blue " * 1000)
    source = {"path": "own.txt", "length": 8}
    spec = {
        "data": {"train": source, "batch_size": 8},
        "model": {"pretrained": copy_model(daemon, "bert-masked")},
        "optimizer": {"type": "adamw", "learning_rate": 0.003},
        "trainer": {"train_steps": 1000, "eval_every_steps": 100, "steps_per_loop": 100},
    }
    unbroken = daemon.run(spec)
    losses = [row["values"]["loss"] for row in daemon.metrics(unbroken, split="train")]
    assert losses[-1] < 0.8 * np.log(3) < losses[0]

    job = kill_midway(daemon, spec)
    remove_models(daemon)
    job = daemon.start().wait(job)
    assert starts(daemon, job)[-1] > 0 and outcome(daemon, job) == outcome(daemon, unbroken)


@pytest.mark.parametrize("tune", ["head", "full"])
def test_other_columns_join_the_text(shared_daemon, tune):
    """A change to the text, the category or the number alone always changes the label."""
    daemon = shared_daemon
    cases = [
        {"text": text, "shop": shop, "price": price}
        for text in TEXTS[:2]
        for shop in ("north", "south")
        for price in (10, 90)
    ]
    labels = [CLASSES[bin(index).count("1") % 3] for index in range(len(cases))]
    lines = [
        f"{json.dumps(case['text'])},{case['shop']},{case['price']},{label}\n"
        for case, label in zip(cases, labels, strict=True)
    ]
    source = {"path": daemon.upload("mixed.csv", "text,shop,price,label\n" + "".join(lines * 8))}
    data = {"train": source, "eval": source, "batch_size": 16}
    trainer = {"train_steps": 400, "eval_every_steps": 400}
    job = daemon.run(spec_for(daemon, tune, data=data, trainer=trainer))
    assert [row["label"] for row in daemon.predict(job, {"rows": cases})] == labels
