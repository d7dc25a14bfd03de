"""The store's files are removed or replaced under a running daemon, or meet a quota."""

import errno
import os
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.faults import faulty, preloads
from support.harness import endless_spec, tiny_spec, until


def replace(path):
    shutil.copy(path, path.with_name("copy"))
    path.with_name("copy").rename(path)


LOSSES = {
    "removed": lambda state: (state / "traind.db").unlink(),
    "replaced": lambda state: replace(state / "traind.db"),
    "emptied": lambda state: os.truncate(state / "traind.db", 0),
    "log removed": lambda state: (state / "traind.db-wal").unlink(),
    "log replaced": lambda state: replace(state / "traind.db-wal"),
    "folder removed": shutil.rmtree,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_store_refuses_changes_and_fails_the_health_check(daemon, loss):
    keyed = {"headers": {"Idempotency-Key": "once"}}
    job = daemon.wait(daemon.post("/v1/jobs", tiny_spec(), **keyed).expect(201))
    LOSSES[loss](daemon.state_dir)
    assert loss.split()[-1] in daemon.get("/healthz").error(503)["message"]
    assert "restart" in daemon.refuse(tiny_spec(), 503)["hint"]
    daemon.post("/v1/jobs", tiny_spec(), **keyed).error(503)
    daemon.request("PATCH", daemon.path(job), {"priority": 1}).error(503)
    daemon.request("DELETE", daemon.path(job)).error(503)
    assert daemon.log.count("no change to a job would be kept") == 1

    daemon.restart().get("/healthz").expect(200)
    assert daemon.get(daemon.path(job)).status == 200 or "log" not in loss  # the stop saved it
    job = daemon.run(tiny_spec())
    assert daemon.restart().job(job) == job


def test_jobs_run_on_and_a_store_that_is_put_back_has_them(daemon):
    running, cancelled = (daemon.wait_for_step(daemon.submit(endless_spec()), 1) for _ in range(2))
    store = daemon.state_dir / "traind.db"
    away = store.rename(store.with_name("away"))
    daemon.refuse(tiny_spec(), 503)
    daemon.dry_run(tiny_spec())
    daemon.cancel(cancelled)
    daemon.wait_for_step(running, daemon.job(running)["step"] + 4000)
    away.rename(store)
    daemon.get("/healthz").expect(200)
    daemon.cancel(running)
    daemon.kill()
    assert [job["state"] for job in daemon.start().rows("/v1/jobs")] == ["cancelled"] * 2


def test_a_store_that_is_overwritten_in_place_is_told_from_one_that_is_checkpointed(daemon):
    daemon.run(tiny_spec())
    store = daemon.restart().state_dir / "traind.db"
    daemon.run(tiny_spec())
    with closing(sqlite3.connect(store)) as other:
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    daemon.run(tiny_spec())
    daemon.get("/healthz").expect(200)

    store.write_bytes(b"x" * store.stat().st_size)
    daemon.refuse(tiny_spec(), 503)
    assert "overwritten" in daemon.get("/healthz").error(503)["message"]


@pytest.mark.parametrize("left", [0, 0.5])
def test_a_log_that_is_cut_short_in_place_is_a_lost_store(daemon, left):
    daemon.run(tiny_spec())
    log = daemon.state_dir / "traind.db-wal"
    os.truncate(log, int(left * log.stat().st_size))
    daemon.refuse(tiny_spec(), 503)
    assert "traind.db-wal was overwritten" in daemon.get("/healthz").error(503)["message"]


@preloads
def test_a_quota_is_a_full_disk(tmp_path):
    flag = tmp_path / "full"
    daemon = faulty(tmp_path, FAULT_FULL=flag, FAULT_ERRNO=errno.EDQUOT).start()
    try:
        job = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
        flag.write_text("traind.db")
        until(lambda: re.search(f"job {job['id']}: (paused|failed)", daemon.log), "a lost write")
        assert daemon.refuse(tiny_spec(), 507)["code"] == "disk_full"
        flag.unlink()
        daemon.wait_for_step(job, daemon.job(job)["step"] + 10_000)
        steps = [row["step"] for row in daemon.metrics(daemon.cancel(job), split="train")]
        assert steps == [2000 * (i + 1) for i in range(len(steps))]
    finally:
        flag.unlink(missing_ok=True)
        daemon.stop()
