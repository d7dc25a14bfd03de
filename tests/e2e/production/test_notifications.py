"""Notifications, the events of all jobs, and finding jobs by name and by score."""

import json
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from support.harness import Daemon, diverging_spec, endless_spec, tiny_spec, until
from support.production import Receiver


@pytest.fixture
def receiver(new_folder):
    with Receiver(new_folder()) as receiver:
        yield receiver


def pending(daemon):
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store:
        return store.execute("SELECT count(*) FROM notifications").fetchone()[0]


def test_each_job_that_ends_is_posted_once_and_signed(receiver, start_daemon):
    daemon = start_daemon(**receiver.options)
    jobs = [daemon.run(tiny_spec(name="é")), daemon.run(diverging_spec(), "failed")]
    jobs.append(daemon.cancel(daemon.submit(endless_spec())))
    daemon.request("PATCH", daemon.path(jobs[0]), {"labels": {"a": "b"}}).expect(200)
    until(lambda: len(receiver.jobs) == 3 and not pending(daemon), "the notifications")
    assert receiver.tries == jobs


def test_it_is_kept_until_it_is_delivered(receiver, start_daemon):
    receiver.statuses = [500, 302, 404]
    daemon = start_daemon(**receiver.options)
    job = daemon.run(tiny_spec())
    daemon.request("DELETE", daemon.path(job)).expect(200)
    until(lambda: daemon.log.count("will be sent again") == 2, "a second try")
    daemon.kill()
    daemon.start()
    until(lambda: receiver.jobs, "the notification")
    assert receiver.tries == [job] * 4
    assert "in-the-url" not in daemon.log


def test_it_is_given_up_in_the_end(receiver, start_daemon):
    receiver.statuses = [500] * 100
    daemon = start_daemon(**receiver.options)
    daemon.run(tiny_spec())
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store, store:
        store.execute("UPDATE notifications SET tries = 83")
    daemon.start()
    until(lambda: not pending(daemon), "it to be given up")
    assert "given up after 84 tries: the receiver answered with the status 500" in daemon.log


def test_a_receiver_that_hangs_holds_nothing_up(receiver, start_daemon):
    receiver.is_answering.clear()
    daemon = start_daemon(**receiver.options)
    jobs = [daemon.run(tiny_spec())]
    until(lambda: receiver.tries, "the first try")
    jobs += [daemon.run(tiny_spec()) for _ in range(3)]
    daemon.stop()
    assert len(receiver.tries) == 1 and "sent again" not in daemon.log  # it has not timed out
    receiver.is_answering.set()
    daemon.start()
    until(lambda: len(receiver.jobs) == 4, "the notifications")
    assert receiver.jobs == jobs


def test_without_a_url_nothing_is_kept(daemon):
    daemon.run(tiny_spec())
    assert pending(daemon) == 0
    assert daemon.refuse(tiny_spec(notify_url="x"))["param"] == "notify_url"


def test_bad_options_keep_the_daemon_from_starting(receiver, new_folder):
    daemon = Daemon(folder := new_folder())
    (folder / "empty").touch()
    (daemon.data_root / "secret").write_text("x")
    for url, secret, words in [
        ("hook", folder / "empty", "expected a URL"),
        (receiver.url, folder / "empty", "must hold a secret"),
        (receiver.url, folder / "absent", "absent"),
        (receiver.url, daemon.data_root / "secret", "where jobs could read it"),
    ]:
        command = [*daemon.command(), "--notify-url", url, "--notify-secret-file", secret]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode in (1, 2) and words in done.stderr


def test_the_events_of_all_jobs(daemon):
    jobs = [daemon.run(tiny_spec(name="first")), daemon.run(diverging_spec(), "failed")]
    expected = [
        event | {"job": job["id"], "name": job["name"]}
        for job in jobs
        for event in daemon.events(job, "state")
    ]
    assert daemon.rows("/v1/events", limit=2) == expected

    with closing(daemon.connect()) as connection:
        headers = {"Authorization": f"Bearer {daemon.token}", "Accept": "text/event-stream"}
        connection.request(
            "GET", "/v1/events", None, headers | {"Last-Event-ID": expected[-2]["seq"]}
        )
        lines = connection.getresponse()
        events = (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
        assert next(events) == expected[-1]
        threading.Timer(0.1, daemon.submit, [tiny_spec(name="third")]).start()
        polled = daemon.get("/v1/events", after=expected[-1]["seq"], wait=3600).expect(200)
        assert polled["data"][0]["name"] == "third"
        assert [next(events)["state"] for _ in range(3)] == ["queued", "running", "succeeded"]
        daemon.stop()


def test_jobs_are_found_by_name_and_sorted_by_a_metric(daemon):
    metrics = ["accuracy", {"type": "top_k_accuracy", "k": 2, "name": "two"}]
    jobs = [
        daemon.run(tiny_spec(name="rate", metrics=metrics, optimizer={"learning_rate": rate}))
        for rate in (0.001, 0.3, 0.02, 30)
    ]
    unscored = daemon.run(tiny_spec(mode="train"))

    def listed(**query):
        return [job["id"] for job in daemon.rows("/v1/jobs", limit=2, **query)]

    assert listed(name="rate") == [job["id"] for job in jobs[::-1]]
    for name, sign in ("loss", 1), ("accuracy", -1), ("two", -1):
        values = {job["id"]: sign * job["best"]["metrics"]["val"][name] for job in reversed(jobs)}
        assert listed(sort=f"val/{name}") == [*sorted(values, key=values.get), unscored["id"]]
    assert listed(sort="val/loss", name="other") == []
    assert daemon.get("/v1/jobs", sort="auc").error(400)["param"] == "sort"
