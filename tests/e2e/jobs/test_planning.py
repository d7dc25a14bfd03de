"""Plans that take long: they end with their client, and hold up no others."""

import json
import os
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support.footprints import arrays, categories, limit_memory, needs, table_spec
from support.harness import SLOWDOWN, endless_spec, tiny_spec, until


def slow_spec(daemon, copies=1000, name="rows.csv"):
    """One file listed many times, which at a thousand takes a minute to convert."""
    if not (daemon.data_root / name).exists():
        write_rows(daemon, name, 400_000)
    return table_spec([name] * copies)


def write_rows(daemon, name, count):
    (daemon.data_root / name).write_text("a,b,y\n" + "1.5,2,0\n2.5,1,1\n" * (count // 2))


def send(daemon, spec, query="?dry_run=true", **headers):
    """Returns the connection without waiting for the answer."""
    connection = daemon.connect()
    headers["Authorization"] = f"Bearer {daemon.token}"
    connection.request("POST", f"/v1/jobs{query}", json.dumps(spec), headers)
    return connection


def cpu_seconds(daemon):
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def await_work(daemon, seconds=0.1):
    before = cpu_seconds(daemon)
    until(lambda: cpu_seconds(daemon) >= before + seconds, "planning to be under way")


def is_idle(daemon):
    before = cpu_seconds(daemon)
    time.sleep(0.3)
    return cpu_seconds(daemon) - before < 0.02


@pytest.mark.parametrize("query", [pytest.param("?dry_run=true", marks=pytest.mark.full), ""])
def test_planning_stops_when_its_client_leaves(daemon, query):
    with closing(send(daemon, slow_spec(daemon), query)):
        await_work(daemon)
    until(lambda: is_idle(daemon), "planning to stop", timeout=10 * SLOWDOWN)
    assert daemon.rows("/v1/jobs") == []


def test_a_submission_with_a_key_goes_on_without_its_client(daemon):
    table, hog = categories(daemon, 2, 50_000), arrays(daemon, "hog", 12_000)
    hog["trainer"] = endless_spec()["trainer"]
    limit_memory(daemon, needs(daemon, hog), min_run=2)  # which keeps the plan waiting
    daemon.wait_for_step(daemon.submit(hog), 1)
    key = {"Idempotency-Key": "once"}
    with closing(send(daemon, table, "", **key)):
        await_work(daemon)
    job = until(lambda: [job for job in daemon.rows("/v1/jobs") if job["step"] == 0], "the job")[0]
    assert daemon.post("/v1/jobs", table, headers=key).expect(200)["id"] == job["id"]


def test_a_small_request_passes_large_ones(daemon):
    with ExitStack() as stack:
        for copies in range(990, 1000):
            stack.enter_context(closing(send(daemon, slow_spec(daemon, copies))))
        await_work(daemon)
        with closing(send(daemon, tiny_spec(), "")) as small:
            small.sock.settimeout(15 * SLOWDOWN)
            assert small.getresponse().status == 201
        began = time.monotonic()
        daemon.stop()
        assert time.monotonic() - began < 10 * SLOWDOWN


def test_a_plan_that_made_way_is_still_answered(daemon):
    spec = slow_spec(daemon, 4)
    spec["data"]["train"]["path"][0] = daemon.upload("rows.csv", "a,b,y\n1.5,2,0\n")
    with ExitStack() as stack:
        for copies in (999, 1000):
            stack.enter_context(closing(send(daemon, slow_spec(daemon, copies))))
        await_work(daemon)
        job = daemon.submit(spec)
    assert daemon.wait(job)["step"] == 4
    assert len(daemon.rows("/v1/jobs")) == 1


def start_planning_again(daemon, **patch):
    """Returns a job whose data grew while it was queued, once it is converting that."""
    first = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    write_rows(daemon, "growing.csv", 2)
    job = daemon.submit(slow_spec(daemon, name="growing.csv") | patch)
    write_rows(daemon, "growing.csv", 400_000)
    daemon.cancel(first)
    daemon.wait_until(job, lambda now: now["state"] == "running")
    await_work(daemon)
    return job


@pytest.mark.parametrize(
    ("action", "state"),
    [pytest.param("cancel", "cancelled", marks=pytest.mark.full), ("pause", "paused")],
)
def test_a_job_can_be_stopped_while_it_is_planned_again(start_daemon, action, state):
    daemon = start_daemon(threads=1)
    job = start_planning_again(daemon)
    daemon.post(daemon.path(job, action)).expect(200)
    until(lambda: daemon.job(job)["state"] == state, "the job to stop", timeout=10 * SLOWDOWN)


@pytest.mark.full
def test_a_job_is_preempted_and_times_out_while_it_is_planned_again(start_daemon):
    daemon = start_daemon(threads=1, args=["--min-run", "1"])
    job = start_planning_again(daemon, timeout_seconds=5)
    daemon.run(tiny_spec(priority=1), timeout=10)
    assert daemon.wait(job, "failed", timeout=15)["reason"] == "timeout"
    assert "preempted" in [event["reason"] for event in daemon.events(job, "state")]
