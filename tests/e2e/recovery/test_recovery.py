"""Starting, stopping and killing the daemon."""

import random
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.harness import (
    BIN_DIR,
    DEADLINE_SECONDS,
    REPOSITORY,
    Daemon,
    endless_spec,
    tiny_spec,
    until,
)


def run_traind(*words):
    return subprocess.run(
        words, capture_output=True, text=True, timeout=DEADLINE_SECONDS, check=False
    )


def assert_refuses_to_start(daemon, words):
    result = run_traind(*daemon.command())
    assert result.returncode == 1
    assert words in result.stderr
    assert "Sanitizer" not in result.stderr


def losses(daemon, job):
    return [(row["split"], row["step"], row["values"]["loss"]) for row in daemon.metrics(job)]


def test_help_and_version():
    assert "--data-root DIR" in run_traind(BIN_DIR / "traind", "--help").stdout
    assert run_traind(BIN_DIR / "traind", "--version").stdout.startswith("traind 0.")


@pytest.mark.parametrize(
    "words", ["--state-dir", "--stat-dir x", "--threads 0", "--threads=2x", "--listen 8470"]
)
def test_bad_options_are_named(words):
    result = run_traind(BIN_DIR / "traind", *words.split())
    assert result.returncode == 2
    assert words.replace("=", " ").split()[0] in result.stderr


def test_start_up_refusals(daemon, tmp_path):
    assert_refuses_to_start(daemon, "another traind")
    assert (daemon.state_dir / "address").read_text().strip() == daemon.url
    taken = ["--listen", daemon.url.removeprefix("http://")]
    assert_refuses_to_start(Daemon(tmp_path, args=taken), "cannot listen")
    assert_refuses_to_start(Daemon(tmp_path, data_roots=[tmp_path / "typo"]), "typo")
    (tmp_path / "state/token").write_text("\n")
    assert_refuses_to_start(Daemon(tmp_path), "state/token")


def test_a_newer_store_is_refused_untouched(daemon):
    daemon.stop()
    path = daemon.state_dir / "traind.db"
    with closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA user_version = 999")
    before = path.read_bytes()
    assert_refuses_to_start(daemon, "newer traind")
    assert path.read_bytes() == before


def test_a_migration_that_fails_changes_nothing(tmp_path):
    def contents():
        with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store:
            return store.execute("PRAGMA user_version").fetchone(), list(store.iterdump())

    daemon = Daemon(tmp_path)
    daemon.state_dir.mkdir()
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store:
        store.execute("CREATE TABLE accounted (other)")  # the first migration's last table
    before = contents()
    assert_refuses_to_start(daemon, "accounted already exists")
    assert contents() == before


def test_a_store_of_version_1_is_read(daemon):
    daemon.stop()
    (daemon.state_dir / "traind.db").unlink()
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store:
        store.executescript((REPOSITORY / "tests/fixtures/store-v1.sql").read_text())
    queued, done = daemon.start().rows("/v1/jobs", label="from=v1")
    assert (done["name"], done["state"], done["step"]) == ("done", "succeeded", 2)
    assert [row["split"] for row in daemon.metrics(done)] == ["train", "val"]
    assert daemon.events(done)[-1]["state"] == "succeeded"
    assert daemon.wait(queued)["step"] == 2


def test_done_jobs_and_tokens_survive(daemon):
    job = daemon.run(tiny_spec(labels={"a": "b"}))
    before = daemon.token, job, daemon.metrics(job), daemon.events(job)
    daemon.kill()
    daemon.start()
    assert (daemon.token, daemon.job(job), daemon.metrics(job), daemon.events(job)) == before


def test_sigterm_saves_and_answers_those_who_wait(daemon):
    job = daemon.wait_for_step(daemon.submit(endless_spec()), 100)
    waiting = daemon.connect()
    headers = {"Authorization": f"Bearer {daemon.token}"}
    waiting.request("GET", daemon.path(job) + "?wait=600", headers=headers)
    daemon.get(daemon.path(job), wait=0.05)
    daemon.stop()
    assert waiting.getresponse().status == 200
    waiting.close()
    assert not (daemon.state_dir / "address").exists()

    daemon.start()
    until(lambda: len(daemon.events(job, "train_begin")) == 2, "the job to go on")
    now = daemon.job(job)
    assert (now["state"], now["reason"], now["attempt"]) == ("running", "daemon_restart", 2)
    assert now["started_at"] == job["started_at"]
    assert daemon.events(job, "train_begin")[1]["step"] >= job["step"]
    assert daemon.events(job, "rollback") == []


def test_rows_past_the_restored_step_are_withdrawn(daemon):
    job = daemon.wait_until(daemon.submit(endless_spec()), lambda now: now["metrics"])
    old = daemon.metrics(job)
    daemon.kill()
    daemon.start()
    (rollback,) = until(lambda: daemon.events(job, "rollback"), "the rollback")
    assert rollback["step"] == 0
    assert rollback["rows"] >= len(old)

    new = until(lambda: daemon.metrics(job), "new rows")
    assert [row["step"] for row in new] == [2000 * (i + 1) for i in range(len(new))]
    assert new[0]["seq"] > old[-1]["seq"]


def test_queued_and_cancelled_jobs_stay_so(start_daemon):
    daemon = start_daemon(threads=1)
    blocker = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    cancelled = daemon.cancel(daemon.submit(tiny_spec()))
    queued = daemon.submit(tiny_spec())
    daemon.kill()
    daemon.start()
    assert daemon.job(cancelled) == cancelled
    assert daemon.job(queued) == queued
    daemon.cancel(blocker)
    assert daemon.wait(queued)["attempt"] == 1


def test_kills_at_random_moments_change_nothing(daemon):
    trainer = {"train_steps": 4000, "steps_per_loop": 50, "eval_every_steps": 100, "keep_last": 40}
    spec = tiny_spec(trainer=trainer | {"steps_per_epoch": 1000})
    unbroken = daemon.run(spec)

    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "broken"})
    job = daemon.submit(spec | {"model_dir": "broken"})
    for step in sorted(random.Random(4).sample(range(3000), 6)):
        until(lambda step=step: daemon.job(job)["step"] >= step, "a step")
        daemon.kill()
        daemon.start()

    job = daemon.wait(job)
    assert job["attempt"] > 1
    assert job["best"] == unbroken["best"]
    expected = losses(daemon, unbroken)
    assert losses(daemon, job) == expected
    assert losses(daemon, daemon.wait(evaluator)) == [row for row in expected if row[0] == "val"]


@pytest.mark.parametrize("next_write", ["the retry", "new labels"])
def test_a_store_that_cannot_be_written(daemon, next_write):
    def limit_file_size(size):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    job = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    limit_file_size(20_000)  # below the size of the write-ahead log, and above the daemon's own
    assert daemon.refuse(tiny_spec(), 500)["code"] == "io_error"
    until(lambda: f"{job['id']}: failed" in daemon.log, "the job to stop")
    assert [each["state"] for each in daemon.rows("/v1/jobs")] == ["running"]

    limit_file_size(resource.RLIM_INFINITY)
    if next_write == "new labels":
        daemon.request("PATCH", daemon.path(job), {"labels": {"a": "b"}}).expect(200)
    assert "traind.db" in daemon.wait(job, "failed")["error"]["message"]
    assert [e["state"] for e in daemon.events(job, "state")] == ["queued", "running", "failed"]
    daemon.run(tiny_spec())


def test_a_job_whose_checkpoints_are_gone_fails_and_keeps_its_rows(daemon):
    job = daemon.submit(endless_spec(trainer={"checkpoint_every_steps": 2000}))
    until(lambda: daemon.events(job, "checkpoint"), "a checkpoint")
    daemon.stop()
    shutil.rmtree(daemon.model_dir(job))
    job = daemon.start().wait(job, "failed")
    assert "are gone" in job["error"]["message"]
    assert daemon.metrics(job)[0]["step"] == 2000
    assert daemon.events(job, "rollback") == []
