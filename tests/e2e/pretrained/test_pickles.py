"""A model's folder may have its weights in pickles, which are read as data."""

import json
import pickle
import shutil
import zipfile
from unittest import mock

import pytest
from safetensors.numpy import load_file

from support.archives import zip_of
from support.harness import endless_spec
from support.model_folders import files_of
from support.pretrained import (
    FIXTURES,
    TEXTS,
    assert_matches,
    copy_model,
    log_softmax,
    predicted_logs,
    tuning_spec,
    unchanged,
)
from support.torch_files import Call, pickle_of, torch_file

PICKLE = "pytorch_model.bin"
WEIGHTS = load_file(FIXTURES / "bert/model.safetensors")


def folder_with(daemon, name, files):
    """The tiny BERT, with these files in place of its weights."""
    path = copy_model(daemon, "bert", f"pickles/{name}")
    (daemon.data_root / path / "model.safetensors").unlink()
    for file, contents in files.items():
        (daemon.data_root / path / file).write_bytes(contents)
    return path


def spec_for(daemon, path):
    return unchanged(tuning_spec(daemon, "bert", model={"pretrained": path}))


def assert_is_bert(daemon, job):
    logits = load_file(FIXTURES / "expected/bert.safetensors")["logits"]
    assert_matches(predicted_logs(daemon, job, TEXTS), log_softmax(logits))


def shards():
    places = {name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(WEIGHTS)}
    files = {
        file: torch_file({name: WEIGHTS[name] for name in WEIGHTS if places[name] == file})
        for file in set(places.values())
    }
    return files | {f"{PICKLE}.index.json": json.dumps({"weight_map": places}).encode()}


def test_a_job_keeps_the_shards_that_it_was_given(start_daemon):
    daemon = start_daemon(threads=1)
    path = folder_with(daemon, "shards", shards())
    blocker = daemon.submit(endless_spec())
    job = daemon.submit(spec_for(daemon, path))
    shutil.rmtree(daemon.data_root / path)
    daemon.cancel(blocker)
    assert_is_bert(daemon, daemon.wait(job))


def test_a_pickle_in_an_archive_with_the_fields_of_a_large_file(shared_daemon):
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        files = files_of("bert") | {PICKLE: torch_file(WEIGHTS)}
    del files["model.safetensors"]
    path = shared_daemon.upload("pickled.zip", zip_of(files))
    assert_is_bert(shared_daemon, shared_daemon.run(spec_for(shared_daemon, path)))


def test_a_changed_weight_fails_the_job(shared_daemon):
    file = bytearray(torch_file(WEIGHTS))
    file[file.index(WEIGHTS["classifier.weight"].tobytes())] ^= 1
    path = folder_with(shared_daemon, "changed", {PICKLE: file})
    error = shared_daemon.run(spec_for(shared_daemon, path), "failed")["error"]
    assert f"{PICKLE} is damaged" in error["message"]


def test_compressed_entries_are_refused(shared_daemon):
    path = folder_with(shared_daemon, "packed", {PICKLE: torch_file(WEIGHTS, zipfile.ZIP_DEFLATED)})
    assert "compressed" in shared_daemon.refuse(spec_for(shared_daemon, path))["message"]


@pytest.mark.parametrize(
    ("function", "argument"),
    [("os.system", "touch '{}'"), ("builtins.eval", "open('{}', 'w').close()")],
)
def test_a_callable_is_named_and_never_called(shared_daemon, tmp_path, function, argument):
    marker = tmp_path / "called"
    call = Call(function, (argument.format(marker),))

    path = folder_with(shared_daemon, f"{function}-alone", {PICKLE: torch_file({"weight": call})})
    assert function in shared_daemon.refuse(spec_for(shared_daemon, path))["message"]
    beside = torch_file({"hook": call, "state_dict": WEIGHTS})
    path = folder_with(shared_daemon, f"{function}-beside", {PICKLE: beside})
    job = shared_daemon.run(spec_for(shared_daemon, path))
    assert_is_bert(shared_daemon, job)
    assert function in "".join(job["warnings"])
    assert not marker.exists()

    pickle.loads(pickle_of(call, []))
    assert marker.exists(), "Python itself would have made the call"


@pytest.mark.peers
@pytest.mark.parametrize("zipped", [True, False])
def test_what_torch_saves_of_a_transformers_model(shared_daemon, zipped):
    import torch
    from transformers import AutoModelForSequenceClassification

    path = folder_with(shared_daemon, f"torch-{zipped}", {})
    weights = AutoModelForSequenceClassification.from_pretrained(FIXTURES / "bert").state_dict()
    file = shared_daemon.data_root / path / PICKLE
    torch.save(weights, file, _use_new_zipfile_serialization=zipped)
    assert_is_bert(shared_daemon, shared_daemon.run(spec_for(shared_daemon, path)))
