"""trainctl pull, against the real daemon and a stand-in for the hub."""

import json
import os
import pty
import random
import subprocess

import pytest

from support.archives import uploaded_files
from support.harness import DEADLINE_SECONDS
from support.hub import COMMIT, Hub, serving
from support.trainctl import REFUSED, TRAINCTL, UNREACHABLE, USAGE, Trainctl

WEIGHTS = random.Random(0).randbytes(200_000)
MODULES = [{"path": path} for path in ("", "1_Pooling", "2 Dense", "3_Normalize", "../up")]
WANTED = {
    "config.json": b"{}",
    "model.safetensors": WEIGHTS,
    "tokenizer.json": b"{}",
    "chat_template.jinja": b"",
    "modules.json": json.dumps(MODULES).encode(),
    "1_Pooling/config.json": b'{"pooling": 1}',
    "2 Dense/model.safetensors": b"dense",
}
UNWANTED = ["README.md", "pytorch_model.bin", "onnx/config.json", "../up/config.json"]


@pytest.fixture
def hub():
    hub = Hub()
    hub.files = dict.fromkeys(UNWANTED, b"no") | WANTED
    with serving(hub) as hub.url, serving(hub) as hub.storage_url:
        yield hub


@pytest.fixture
def variables(shared_daemon, hub, tmp_path):
    return {
        "TRAIND_STATE_DIR": shared_daemon.state_dir,
        "HF_ENDPOINT": hub.url + "/",
        "HF_TOKEN": "",
        "XDG_CACHE_HOME": tmp_path,
        "no_proxy": "127.0.0.1",
        "TERM": "xterm",
    }


@pytest.fixture
def pull(variables, tmp_path):
    def run(*words, status=0, **more):
        return Trainctl(tmp_path, None)("pull", *words, status=status, env=variables | more)

    return run


def ranges(hub):
    weights = f"{COMMIT}/model.safetensors"
    return [h["Range"] for at_hub, path, h in hub.requests if weights in path and not at_hub]


def test_it_stores_what_traind_reads_and_gives_only_the_hub_its_token(
    shared_daemon, hub, pull, tmp_path
):
    hub.token = "hf_secret"
    done = pull("org/model", HF_TOKEN=hub.token)
    assert done.stdout == "upload:model.zip\n"
    assert "\x1b" not in done.stderr
    assert uploaded_files(shared_daemon, "model.zip") == WANTED
    tokens = {(at_hub, headers["Authorization"]) for at_hub, _, headers in hub.requests}
    assert tokens == {(True, "Bearer hf_secret"), (False, None)}
    assert not list((tmp_path / "trainctl").iterdir())


def test_shards_a_revision_and_a_name(shared_daemon, hub, pull):
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}
    wanted = {"config.json": b"{}", "model.safetensors.index.json": json.dumps(index).encode()}
    wanted |= {"1.safetensors": b"1", "2.safetensors": b"2"}
    hub.files = wanted | {"other.safetensors": b"3"}
    shown = json.loads(pull("org/model@refs/pr/1", "sharded", "--json").stdout)
    assert [shown["path"], shown["commit"], *shown["files"]] == [
        "upload:sharded.zip",
        COMMIT,
        *wanted,
    ]
    assert uploaded_files(shared_daemon, "sharded.zip") == wanted
    del hub.files["2.safetensors"]
    assert "has no 2.safetensors" in pull("org/model", status=REFUSED).stderr


def test_pickles_are_taken_where_they_are_the_only_form(shared_daemon, hub, pull):
    index = json.dumps({"weight_map": {"a": "1.bin"}}).encode()
    for weights in (
        {"pytorch_model.bin": b"0"},
        {"pytorch_model.bin.index.json": index, "1.bin": b"1"},
    ):
        wanted = {"config.json": b"{}"} | weights
        hub.files = wanted | {"training_args.bin": b"no"}
        pull("org/model", "pickled")
        assert uploaded_files(shared_daemon, "pickled.zip") == wanted


def test_it_resumes_within_a_run_and_in_the_next(shared_daemon, hub, pull):
    hub.cuts = [1000, 500, 0, 0, 0]
    assert "resumes the download" in pull("org/model", "resumed", status=UNREACHABLE).stderr
    pull("org/model", "resumed")
    assert ranges(hub) == [None, "bytes=1000-", *["bytes=1500-"] * 4]
    assert uploaded_files(shared_daemon, "resumed.zip") == WANTED


def test_a_server_that_ignores_ranges(shared_daemon, hub, pull):
    hub.cuts, hub.honours_ranges = [1000], False
    pull("org/model", "whole")
    assert uploaded_files(shared_daemon, "whole.zip") == WANTED


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_file_that_is_not_the_listed_one_is_refused(shared_daemon, hub, pull, name):
    hub.tampered = {name: WANTED[name][::-1]}
    assert f"{name} does not match its hash" in pull("org/model", "bad", status=REFUSED).stderr
    hub.tampered = {name: WANTED[name] * 2}
    assert f"{name} is larger than" in pull("org/model", "bad", status=REFUSED).stderr
    assert shared_daemon.get("/v1/uploads/bad.zip").status == 404


def test_refusals_say_what_to_do(hub, pull, tmp_path):
    assert "is not the name of a model" in pull("org/../model", status=USAGE).stderr
    pull("org/model", "--socket", tmp_path / "none", status=UNREACHABLE)
    assert not hub.requests
    error = json.loads(pull("org/model@v2", "--json", status=REFUSED).stdout)["error"]
    assert (error["code"], error["hint"]) == ("not_found", "check the model's name and revision")
    for weights in "model.safetensors", "pytorch_model.bin", "2 Dense/model.safetensors":
        del hub.files[weights]
    assert (
        "has no model.safetensors or pytorch_model.bin" in pull("org/model", status=REFUSED).stderr
    )
    hub.token = "hf_secret"
    assert "needs HF_TOKEN" in pull("org/model", status=REFUSED).stderr
    assert "accept the model's terms" in pull("org/model", status=REFUSED, HF_TOKEN="a").stderr


def test_a_terminal_gets_a_progress_bar(variables, tmp_path):
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0), open(theirs, "wb", 0):
        environment = Trainctl(tmp_path, None).environment(variables)
        command = [TRAINCTL, "pull", "org/model"]
        subprocess.run(
            command, stderr=theirs, env=environment, timeout=DEADLINE_SECONDS, check=True
        )
        shown = b""
        while not shown.endswith(b"\r\x1b[K"):
            shown += os.read(ours, 4096)
    assert b"% of 195.4 KiB" in shown
