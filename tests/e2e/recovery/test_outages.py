"""Files that cannot be read for a while: only bad contents are damage, and the rest is retried."""

import errno
import json
import resource
import shutil
from contextlib import closing, contextmanager

import pytest

from support.faults import faulty, preloads, unfinish
from support.files import bits, final_weights, history, names_in, step_file
from support.harness import patched, tiny_spec, until
from support.tables import customers, save_csv, without

RETRYING = "trying again for up to 10 minutes"
OUTAGES = [
    ("open", errno.EACCES, "/run/"),
    pytest.param("open", errno.EMFILE, step_file(20), marks=pytest.mark.full),
    ("read", errno.EIO, step_file(20)),
    pytest.param("read", errno.EIO, "customers.csv", marks=pytest.mark.full),
]


def table_spec(daemon):
    rows = without(customers(200), "spend", "joined")
    return {
        "model_dir": "run",
        "data": {"train": save_csv(daemon, "customers.csv", rows), "target": "churned"},
        "trainer": {"train_steps": 30, "eval_every_steps": 10},
    }


@pytest.fixture
def shaky(tmp_path):
    daemon = faulty(tmp_path, FAULT_OUTAGE=tmp_path / "outage")
    yield daemon.start()
    daemon.stop()


@contextmanager
def outage(tmp_path, call, cause, part):
    (tmp_path / "outage").write_text(f"{call} {cause} {part}")
    yield
    (tmp_path / "outage").unlink()


def wait_for_retries(daemon, job):
    return daemon.wait_until(job, lambda now: RETRYING in str(now["warnings"]))


def val_rows(daemon, job):
    return [row for row in history(daemon, job) if row[1] == "val"]


@preloads
@pytest.mark.parametrize(("call", "cause", "part"), OUTAGES)
def test_an_evaluator_waits_out_an_outage(shaky, tmp_path, call, cause, part):
    trainer = shaky.run(table_spec(shaky) | {"model_dir": "source"})
    spec = {"mode": "continuous_eval", "model_dir": "run"}
    evaluator = shaky.submit(spec)
    with outage(tmp_path, call, cause, part):
        shutil.copytree(shaky.model_dir(trainer), shaky.runs_root / "copy")
        (shaky.runs_root / "copy").rename(shaky.runs_root / "run")
        wait_for_retries(shaky, evaluator)
    assert len(shaky.wait(evaluator)["warnings"]) == 1
    assert val_rows(shaky, evaluator) == val_rows(shaky, trainer)
    assert shaky.events(evaluator, "checkpoint_skipped") == []


@preloads
@pytest.mark.parametrize(("call", "cause", "part"), OUTAGES)
def test_a_trainer_that_resumes_waits_out_an_outage(shaky, tmp_path, call, cause, part):
    job = shaky.run(table_spec(shaky) | {"if_exists": "replace"})
    before = history(shaky, job), bits(final_weights(shaky, job)), job["best"]
    unfinish(shaky)
    (shaky.model_dir(job) / "checkpoints" / step_file(30)).unlink()
    with outage(tmp_path, call, cause, part):
        wait_for_retries(shaky.start(), job)
    job = shaky.wait(job)
    assert (history(shaky, job), bits(final_weights(shaky, job)), job["best"]) == before
    assert [event["step"] for event in shaky.events(job, "train_begin")] == [0, 20]
    assert len(job["warnings"]) == 1


@preloads
@pytest.mark.full
def test_several_workers_wait_together(shaky, tmp_path):
    job = shaky.run(table_spec(shaky) | {"workers": 2})
    before = bits(final_weights(shaky, job))
    unfinish(shaky)
    (shaky.model_dir(job) / "checkpoints" / step_file(30)).unlink()
    with outage(tmp_path, "read", errno.EIO, step_file(20)):
        wait_for_retries(shaky.start(), job)
    assert bits(final_weights(shaky, shaky.wait(job))) == before


@preloads
def test_a_job_that_waits_can_be_cancelled(shaky, tmp_path):
    job = shaky.run(tiny_spec())
    unfinish(shaky)
    with outage(tmp_path, "read", errno.EIO, step_file(100)):
        shaky.cancel(wait_for_retries(shaky.start(), job))
    assert names_in(shaky.model_dir(job) / "checkpoints") == [step_file(50), step_file(100)]


@preloads
def test_an_older_checkpoint_is_not_served_in_place_of_an_unreadable_one(shaky, tmp_path):
    path = shaky.path(shaky.run(tiny_spec(mode="train")), "predict")
    body = {"inputs": [[0] * 16]}
    with outage(tmp_path, "read", errno.EIO, step_file(100)):
        assert shaky.post(path, body).error(500)["code"] == "io_error"
    assert shaky.post(path, body).expect(200)["step"] == 100


@preloads
@pytest.mark.parametrize(("call", "cause"), [("open", errno.EACCES), ("read", errno.EIO)])
def test_an_unreadable_checkpoint_fails_only_the_requests_for_it(shaky, tmp_path, call, cause):
    spec = tiny_spec(model_dir="run", trainer={"train_steps": 150})
    job = shaky.run(spec)
    best = job["best"]["step"]

    def served():
        def step(**query):
            answer = shaky.post(shaky.path(job, "predict"), {"inputs": [[0] * 16]}, **query)
            return answer.json.get("step") or answer.json["error"]["code"]

        listed = [row["step"] for row in shaky.checkpoints(job)]
        return listed, step(), [step(checkpoint=each) for each in (50, 100, "latest")]

    with outage(tmp_path, call, cause, step_file(100)):
        assert served() == ([50, 150], best, [50, "io_error", 150])
    with outage(tmp_path, call, cause, step_file(150)):
        assert served() == ([50, 100], best, [50, 100, "io_error"])
    with outage(tmp_path, call, cause, "step-"):
        assert served() == ([], "io_error", ["io_error"] * 3)
    shaky.run(patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 200}}))
    with outage(tmp_path, call, cause, step_file(200)):
        assert served() == ([50, 100, 150], 150, [50, 100, 150])


@preloads
@pytest.mark.parametrize("part", [step_file(150), "best.safetensors"])
def test_a_purge_spares_what_a_later_job_needs_though_it_cannot_be_read(shaky, tmp_path, part):
    spec = tiny_spec(model_dir="run", optimizer={"learning_rate": 0})
    first = shaky.run(spec)
    second = shaky.run(patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 150}}))
    best = shaky.download(second, "best")
    with outage(tmp_path, "read", errno.EIO, part):
        shaky.request("DELETE", shaky.path(first), purge="true").expect(200)
    assert shaky.download(second, "best") == best


def test_an_idle_evaluator_outlasts_a_lack_of_descriptors(daemon):
    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "run"})
    with closing(daemon.connect()) as connection:

        def look():
            headers = {"Authorization": f"Bearer {daemon.token}"}
            connection.request("GET", daemon.path(evaluator), headers=headers)
            return json.loads(connection.getresponse().read())

        until(lambda: look()["state"] == "running", "the evaluator to start")
        limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            until(lambda: look()["warnings"] or look()["done"], "the evaluator to notice")
        finally:
            resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)
    assert f"Too many open files; {RETRYING}" in str(daemon.job(evaluator)["warnings"])
    trainer = daemon.run(tiny_spec(model_dir="run"))
    assert val_rows(daemon, daemon.wait(evaluator)) == val_rows(daemon, trainer)


@preloads
def test_freeing_an_evaluator_does_not_hold_up_requests(tmp_path):
    stall = tmp_path / "stall"
    daemon = faulty(tmp_path, FAULT_STALL=stall).start()
    try:
        (daemon.model_dir(daemon.run(tiny_spec(model_dir="run"))) / "marker.txt").unlink()
        evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "run"})
        daemon.wait_for_step(evaluator, 100)
        stall.write_text("tfevents")
        connection = daemon.connect()
        connection.timeout = 10
        with closing(connection):
            headers = {"Authorization": f"Bearer {daemon.token}"}
            connection.request("POST", daemon.path(evaluator, "cancel"), headers=headers)
            connection.getresponse().read()
            until(lambda: "stalled-close" in (tmp_path / "calls").read_text(), "the freeing")
            connection.request("GET", "/healthz")
            assert connection.getresponse().status == 200
    finally:
        stall.unlink(missing_ok=True)
        daemon.stop()
