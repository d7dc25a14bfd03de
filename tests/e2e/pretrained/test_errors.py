"""What is wrong with a pretrained model, or with a run's copy of it, is named in the error."""

import shutil

import numpy as np
import pytest

from support.archives import zip_of
from support.faults import faulty, preloads
from support.files import step_file
from support.harness import patched, until
from support.model_folders import change_json, change_weights, files_of, wide_bert, write_hub_cache
from support.pretrained import (
    CLASSES,
    FIXTURES,
    TEXTS,
    as_png,
    copy_model,
    photo,
    tuning_spec,
    write_photos,
    write_texts,
)

QUERY = "bert.encoder.layer.1.attention.self.query.weight"
ROWS = {"rows": [{"text": TEXTS[0]}]}


def without(file):
    return lambda folder: (folder / file).unlink()


def with_text(file, text):
    return lambda folder: (folder / file).write_text(text)


def with_config(**changes):
    return lambda folder: change_json(folder / "config.json", **changes)


def with_query(change):
    return lambda folder: change_weights(folder, lambda k, v: change(v) if k == QUERY else v)


def as_module(folder):
    (folder / "model.safetensors").unlink()
    shutil.copy(FIXTURES.parent / "torch/module.pt", folder / "pytorch_model.bin")


def cut_short(folder, file="model.safetensors"):
    (folder / file).write_bytes((folder / file).read_bytes()[:-100])


SHARD = "model-00002-of-00002.safetensors"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
KNOWN = "bert, distilbert, roberta, xlm-roberta, gpt2, llama, qwen2, qwen3, vit, dinov2, resnet"

# The model, what is done to its folder, and words of the error or its hint.
FAULTS = {
    "no folder": ("bert", shutil.rmtree, ["config.json", "trainctl pull"]),
    "no config": ("bert", without("config.json"), ["has no config.json"]),
    "no weights": ("bert", without("model.safetensors"), ["has no model.safetensors"]),
    "no tokenizer": ("bert", without("tokenizer.json"), ["has no tokenizer.json"]),
    "no shard": ("xlm-roberta", without(SHARD), [f"has no {SHARD}"]),
    "no processor": ("vit", without("preprocessor_config.json"), ["preprocessor_config.json"]),
    "bad config": ("bert", with_text("config.json", "{"), ["config.json"]),
    "bad tokenizer": ("bert", with_text("tokenizer.json", "{}"), ["tokenizer.json"]),
    "module": ("bert", as_module, ["pytorch_model.bin", "nn.Module", "state_dict()"]),
    "pointer": ("bert", with_text("model.safetensors", POINTER), ["model.safetensors", "Git LFS"]),
    "cut weights": ("bert", cut_short, ["model.safetensors"]),
    "shape": ("bert", with_query(lambda v: v[:8]), [QUERY, "[8, 16]", "[16, 16]"]),
    "type": ("bert", with_query(lambda v: v.astype(np.int32)), [QUERY, "int32"]),
    "no tensor": ("bert", with_query(lambda _: None), ["layer.1.attention.self.query.weight"]),
    "architecture": ("bert", with_config(model_type="mamba"), ['"mamba"', KNOWN]),
    "activation": ("bert", with_config(hidden_act="mish"), ["hidden_act", "mish", "gelu"]),
    "option": (
        "bert",
        with_config(position_embedding_type="relative_key"),
        ["position_embedding_type", "relative_key", "absolute"],
    ),
}


def assert_names(error, *words):
    text = f"{error['message']} {error['hint']}"
    assert [word for word in words if word not in text] == [], text


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_folder_is_refused(shared_daemon, fault):
    name, damage, words = FAULTS[fault]
    path = copy_model(shared_daemon, name, "faulty/" + fault.replace(" ", "-"))
    damage(shared_daemon.data_root / path)
    error = shared_daemon.refuse(tuning_spec(shared_daemon, name, model={"pretrained": path}))
    assert error["param"] == "model.pretrained"
    assert_names(error, path, *words)


def test_a_weight_that_is_not_a_number_fails_the_job(shared_daemon):
    path = copy_model(shared_daemon, "bert", "faulty/nan")
    with_query(lambda values: values * np.nan)(shared_daemon.data_root / path)
    spec = tuning_spec(shared_daemon, "bert", model={"pretrained": path})
    assert_names(shared_daemon.run(spec, "failed")["error"], QUERY, "NaN")


def test_an_archive_with_a_changed_byte_fails_the_job(shared_daemon):
    files = files_of("bert")
    archive = bytearray(zip_of(files, method=0))
    archive[archive.index(files["model.safetensors"][-64:])] ^= 1
    model = {"pretrained": shared_daemon.upload("flipped.zip", bytes(archive))}
    job = shared_daemon.run(tuning_spec(shared_daemon, "bert", model=model), "failed")
    assert_names(job["error"], "flipped.zip/model.safetensors", "checksum")


def test_a_snapshot_whose_links_leave_the_roots_is_refused(start_daemon, tmp_path):
    snapshot = write_hub_cache(tmp_path / "models--tiny--bert", "bert")
    daemon = start_daemon(data_roots=[snapshot])
    spec = tuning_spec(daemon, "bert", model={"pretrained": str(snapshot)})
    assert_names(daemon.refuse(spec, 403), "config.json", "hub's cache")


def upload_photos(daemon):
    files = {f"{label}/0.png": as_png(photo(0)) for label in CLASSES}
    return {"train": {"path": daemon.upload("photos.zip", zip_of(files))}}


def write_prose(daemon):
    return {"train": {"path": daemon.upload("prose.txt", "\n".join(TEXTS * 20))}}


@pytest.mark.parametrize(
    ("name", "write_data", "words"),
    [
        ("vit", write_texts, ["model of images", "folder of images"]),
        ("vit", write_prose, ["model of images", "folder of images"]),
        ("bert", write_photos, ["model of text", "column of text"]),
        ("bert", upload_photos, ["model of text", "column of text"]),
    ],
)
def test_data_of_the_other_kind_is_refused(shared_daemon, name, write_data, words):
    model = {"pretrained": copy_model(shared_daemon, name)}
    assert_names(shared_daemon.refuse({"data": write_data(shared_daemon), "model": model}), *words)


@pytest.mark.parametrize(
    ("name", "model", "param", "words"),
    [
        ("bert", {"tune": "adapter"}, "model.tune", ["full", "head", "lora"]),
        ("bert", {"tune": "lora", "lora": {"ranks": 4}}, "model.lora.ranks", ["rank"]),
        ("bert", {"tune": "lora", "lora": {"match": "nothing"}}, "model.lora.match", []),
        ("resnet-basic", {"tune": "lora"}, "model.tune", ["transformers"]),
    ],
)
def test_a_bad_option_is_refused(shared_daemon, name, model, param, words):
    error = shared_daemon.refuse(tuning_spec(shared_daemon, name, model=model))
    assert error["param"] == param
    assert_names(error, *words)


def test_a_model_too_large_for_the_budget_is_refused(start_daemon):
    daemon = start_daemon(args=["--memory", "48M"])
    model = {"pretrained": wide_bert(daemon)}
    spec = tuning_spec(daemon, "bert", model=model, optimizer={"type": "adamw"})
    assert_names(daemon.refuse(spec), "48", "budget", "tune")
    until(lambda: not list(daemon.state_dir.glob("pins/*")), "the pins to go")
    daemon.run(patched(spec, {"model": {"tune": "head"}}))


@preloads
def test_a_base_that_does_not_fit_on_the_disk_is_refused(tmp_path):
    flag = tmp_path / "full"
    flag.write_text(".files/")
    daemon = faulty(tmp_path, FAULT_FULL=flag).start()
    try:
        spec = tuning_spec(daemon, "bert")
        error = daemon.refuse(spec, 507)
        assert error["code"] == "disk_full"
        assert_names(error, "copy of models/bert/", "state folder")
        until(lambda: not list(daemon.state_dir.glob("pins/*")), "the pins to go")
        flag.unlink()
        daemon.run(spec)
    finally:
        daemon.stop()


def remove(base, _):
    base.unlink()


def cut(base, _):
    cut_short(base.parent, base.name)


def flip(base, _):
    contents = bytearray(base.read_bytes())
    contents[len(contents) // 2] ^= 1
    base.write_bytes(contents)


def swap(base, daemon):
    """For the base of a model with the same names and shapes."""
    path = copy_model(daemon, "bert", "models/negated")
    change_weights(daemon.data_root / path, lambda _, values: -values)
    other = daemon.run(tuning_spec(daemon, "bert", model={"pretrained": path, "tune": "head"}))
    shutil.copy(*daemon.model_dir(other).glob("base/*"), base)


@pytest.mark.parametrize("damage", [remove, cut, flip, swap])
def test_a_run_without_its_base_says_so(shared_daemon, damage):
    daemon = shared_daemon
    spec = tuning_spec(daemon, "bert", model={"tune": "head"}, model_dir=damage.__name__)
    job = daemon.run(spec)
    (base,) = daemon.model_dir(job).glob("base/*")
    damage(base, daemon)
    saved = {path: path.read_bytes() for path in daemon.model_dir(job).glob("checkpoints/*")}

    def failure_of(spec):
        """Damage that only reading the whole file shows is found by the job itself."""
        response = daemon.post("/v1/jobs", spec)
        ended = daemon.wait(response.json, "failed") if response.status == 201 else response.json
        return ended["error"]

    init = {"path": f"run:{job['model_dir']}/checkpoints/{step_file(job['step'])}"}
    errors = {
        "predict": daemon.post(daemon.path(job, "predict"), ROWS, checkpoint="latest").json,
        "export": daemon.get(daemon.path(job, "export"), format="onnx", checkpoint="latest").json,
    }
    errors = {use: body["error"] for use, body in errors.items()} | {
        "eval": failure_of({"mode": "eval", "model_dir": job["model_dir"]}),
        "init": failure_of(patched(spec, {"model_dir": None, "trainer": {"init_from": init}})),
        "resume": failure_of(
            patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 20}})
        ),
    }
    assert {use: e for use, e in errors.items() if f"base/{base.name}" not in e["message"]} == {}
    assert {path: path.read_bytes() for path in saved} == saved
