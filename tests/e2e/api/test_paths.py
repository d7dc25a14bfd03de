"""No path in a spec leaves its root."""

import os
import struct

import pytest

from support.harness import Daemon, endless_spec, tiny_spec

INPUTS = struct.pack(">4B2I", 0, 0, 8, 2, 8, 16) + bytes(range(128))
LABELS = struct.pack(">4BI", 0, 0, 8, 1, 8) + bytes([0, 1, 2, 0, 1, 2, 0, 1])


def reading(path):
    source = {"format": "idx", "inputs": str(path), "labels": "labels"}
    return tiny_spec(mode="train") | {"data": {"batch_size": 8, "train": source}}


@pytest.fixture(scope="module")
def daemon(new_shared_folder):
    """Two data roots, `data` and `more`, beside a folder that is out of bounds."""
    top = new_shared_folder().resolve()
    for path in ("data/sub/inputs", "more/second", "data-secret/inputs", "state/runs/old/inputs"):
        (top / path).parent.mkdir(parents=True)
        (top / path).write_bytes(INPUTS)
    (top / "data/labels").write_bytes(LABELS)
    os.mkfifo(top / "data/pipe")
    links = {
        "data/relative": "sub/inputs",
        "data/absolute": top / "data/sub",
        "data/across": "../more/second",
        "data/out": "../data-secret/inputs",
        "data/out-folder": top / "data-secret",
        "data/dangling": "../nothing",
        "data/circle": "circle",
        "state/runs/out": top / "data-secret",
        "state/runs/dangling": top / "nothing",
        "state/runs/alias": "real",
    }
    for link, target in links.items():
        (top / link).symlink_to(target)
    daemon = Daemon(top, data_roots=[top / "more"]).start()
    daemon.top = top
    yield daemon
    daemon.stop()


@pytest.mark.parametrize(
    "path",
    [
        *("sub/inputs", "./sub//../sub/inputs", "{top}/data/sub/inputs", "second"),
        *("relative", "absolute/inputs", "across", "run:old/inputs"),
    ],
)
def test_paths_inside_a_root(daemon, path):
    assert daemon.dry_run(reading(path.format(top=daemon.top)))["plan"]["parameters"] == 51


@pytest.mark.parametrize(
    "path",
    [
        *("../data-secret/inputs", "sub/../../data-secret/inputs", "{top}/data-secret/inputs"),
        *("out", "out-folder/inputs", "absolute/../../data-secret/inputs", "../state/token"),
        *("dangling", "../nothing", "{top}/nothing"),
        *("run:../token", "run:out/inputs", "run:{top}/data/sub/inputs"),
    ],
)
def test_paths_outside_the_roots(daemon, path):
    path = path.format(top=daemon.top)
    error = daemon.refuse(reading(path), 403)
    assert error["param"] == "data.train.inputs"
    assert path in error["message"]


@pytest.mark.parametrize("path", ["sub", ".", "pipe", "circle", "labels/x", "x" * 300, "run:"])
def test_paths_that_are_no_file(daemon, path):
    assert daemon.refuse(reading(path))["param"] == "data.train.inputs"


def test_a_missing_file_names_the_roots(daemon):
    error = daemon.refuse(reading("sub/missing"))
    assert "sub/missing" in error["message"]
    assert f"{daemon.top}/data, {daemon.top}/more" in error["hint"]


def test_the_state_folder_is_closed_even_under_a_data_root(tmp_path):
    daemon = Daemon(tmp_path, data_roots=[tmp_path]).start()
    try:
        (daemon.data_root / "labels").write_bytes(LABELS)
        (daemon.data_root / "link").symlink_to(daemon.state_dir / "token")
        (tmp_path / "inputs").write_bytes(INPUTS)
        daemon.dry_run(reading("inputs"))
        for path in ("state/token", daemon.state_dir / "traind.db", "link", "run:../token"):
            daemon.refuse(reading(path), 403)
    finally:
        daemon.stop()


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, 403) for name in ("..", "../x", "a/../../x", "{top}/x", "out/x", "dangling")),
        *((name, 422) for name in (".", "a/..", "old/inputs", "old/inputs/x", "x" * 256)),
    ],
)
def test_bad_model_dirs(daemon, name, status):
    error = daemon.refuse(tiny_spec(model_dir=name.format(top=daemon.top)), status)
    assert error["param"] == "model_dir"


@pytest.mark.parametrize("mode", ["eval", "continuous_eval"])
def test_evaluating_needs_a_model_dir(daemon, mode):
    assert daemon.refuse(tiny_spec(mode=mode))["param"] == "model_dir"


def test_a_model_dir_has_one_name(daemon):
    job = daemon.submit(endless_spec(model_dir="alias/"))
    assert job["model_dir"] == "real"
    daemon.refuse(tiny_spec(model_dir="real"), 409)
    daemon.cancel(job)


def test_model_dirs_do_not_nest(daemon):
    daemon.run(tiny_spec(model_dir="group/deep/done"))
    waiting = daemon.submit({"mode": "continuous_eval", "model_dir": "later/awaited"})
    for name in ("group", "group/deep/done/checkpoints", "later", "later/awaited/x"):
        error = daemon.refuse(tiny_spec(model_dir=name, if_exists="replace"), 409)
        assert "inside" in error["hint"]
    for name in ("group/deep/done2", "later/awaited2"):
        daemon.run(tiny_spec(model_dir=name))
    daemon.cancel(waiting)
