"""Stored data keeps opening. fixtures/release-<commit>/state.tar.xz is a state folder that the
release wrote, with finished, paused and killed jobs of each kind of data, and the answers that the
release gave. Its tables have cells that it encoded wrongly, and its models go on doing so."""

import json
import tarfile

import numpy as np
import onnxruntime
import pytest

from support.files import final_weights, weights
from support.harness import REPOSITORY, Daemon
from support.production import ask_model, put_model

RELEASES = sorted((REPOSITORY / "tests" / "fixtures").glob("release-*"))
# Another processor, or a later kernel, adds in another order.
ROUNDING = 1e-5


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def opened(request, new_shared_folder):
    """A daemon on the release's state folder, the release's record, and its jobs' last weights."""
    folder = new_shared_folder()
    with tarfile.open(request.param / "state.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    daemon = Daemon(folder).start()
    yield daemon, json.loads((folder / "record.json").read_text()), folder / "endings"
    daemon.stop()


def assert_holds(now, then, where, tolerance=0):
    """All that was in an answer is still there. Objects may have gained members."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}", tolerance)
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for i, value in enumerate(then):
            assert_holds(now[i], value, f"{where}[{i}]", tolerance)
    elif isinstance(then, float):
        assert now == pytest.approx(then, abs=tolerance, rel=0), where
    else:
        assert now == then, where


def at_rest(record):
    for left in ("finished", "paused"):
        for name, then in record[left].items():
            yield f"{left} {name}", name, then


def test_it_opens_whole(opened):
    daemon, record, _ = opened
    stored = [
        then["job"]["id"]
        for left in ("finished", "paused", "killed")
        for then in record[left].values()
    ]
    assert sorted(job["id"] for job in daemon.rows("/v1/jobs")) == sorted(stored)
    for where, _, then in at_rest(record):
        job = then["job"]
        assert_holds(daemon.job(job), job, where)
        assert daemon.metrics(job) == then["metrics"], where
        assert_holds(daemon.events(job), then["events"], where)
        assert_holds(daemon.checkpoints(job), then["checkpoints"], where)
    assert [upload["name"] for upload in daemon.rows("/v1/uploads")] == ["odd.csv"]


def test_its_models_predict_as_they_did(opened):
    daemon, record, _ = opened
    for where, name, then in at_rest(record):
        if then["predictions"]:
            now = daemon.predict(then["job"], record["cases"][name]["request"])
            assert_holds(now, then["predictions"], where, ROUNDING)


def test_its_models_can_be_named_and_reported_on(opened):
    daemon, record, _ = opened
    reports = 0
    for name, case in record["cases"].items():
        then = record["finished"][name]
        put_model(daemon, name, job=then["job"]["id"])
        now = ask_model(daemon, name, case["request"])["predictions"]
        assert_holds(now, then["predictions"], name, ROUNDING)
        if "target" in case["spec"]["data"]:
            report = daemon.get(daemon.path(then["job"], "report")).expect(200)
            assert report["metrics"]["loss"] == pytest.approx(
                then["job"]["best"]["value"], rel=1e-5
            )
            reports += 1
    assert reports and daemon.rows("/v1/events")


def test_its_tables_export_as_they_did(opened):
    daemon, record, endings = opened
    random = np.random.default_rng(0)
    words = [
        "",
        "NA",
        "ZA",
        "1",
        "1.0",
        "02131",
        "2131",
        "TRUE",
        "True",
        "pro",
        "mail|app",
        "u1",
        "i3",
    ]
    cells = {
        "tensor(string)": np.array(words * 8, object),
        "tensor(float)": random.choice([0, 1, 37.5, np.nan, 20240111], 8 * len(words)).astype("f"),
        "tensor(double)": 43200.0 * random.integers(36000, 40000, 8 * len(words)),
    }
    files = sorted(endings.glob("*.onnx"))
    assert files
    for file in files:
        then = onnxruntime.InferenceSession(file.read_bytes())
        now = onnxruntime.InferenceSession(
            daemon.export(record["finished"][file.stem]["job"], "onnx")
        )
        feed = {each.name: random.permutation(cells[each.type]) for each in then.get_inputs()}
        np.testing.assert_allclose(now.run(None, feed), then.run(None, feed), rtol=0, atol=ROUNDING)


def test_its_models_score_as_they_did(opened):
    daemon, record, _ = opened
    for name in record["cases"]:
        job = record["finished"][name]["job"]
        now = daemon.run({"mode": "eval", "model_dir": job["model_dir"]})
        assert_holds(now["metrics"]["val"], job["metrics"]["val"], name, ROUNDING)


def meaningful(name, values):
    """A bias on attention's keys shifts all of a query's scores alike, so no output depends on it.
    Its gradient is nothing but rounding, which Adam scales up to whole steps."""
    return values.reshape(3, -1)[::2] if name.endswith("qkv/bias") else values


def test_its_unfinished_jobs_go_on_to_the_weights_that_it_reached(opened):
    daemon, record, endings = opened
    for then in record["paused"].values():
        daemon.post(daemon.path(then["job"], "resume")).expect(200)
    for left in ("paused", "killed"):
        for name in record["cases"]:
            job = daemon.wait(record[left][name]["job"])
            assert 0 < daemon.events(job, "train_begin")[-1]["step"] < job["total_steps"], name
            reached, now = weights(endings / f"{name}.safetensors"), final_weights(daemon, job)
            assert now.keys() == reached.keys()
            for key, values in reached.items():
                pair = meaningful(key, now[key]), meaningful(key, values)
                np.testing.assert_allclose(*pair, 0, ROUNDING, err_msg=f"{left} {name} {key}")
    continuous = daemon.wait(record["killed"]["continuous_eval"]["job"])
    steps = [row["step"] for row in daemon.metrics(continuous)]
    assert (steps, steps[-1]) == (sorted(set(steps)), 12)


def test_its_specs_are_still_taken(opened):
    daemon, record, _ = opened
    for name, case in record["cases"].items():
        for spec in (case["spec"], record["finished"][name]["job"]["spec"]):
            assert daemon.dry_run(spec | {"model_dir": None})["plan"]["total_steps"] == 12
