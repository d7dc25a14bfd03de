"""Server-sent events and Prometheus's text."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest

from support.harness import REPOSITORY, endless_spec, tiny_spec, until

SSE = {"Accept": "text/event-stream"}
IDLE_SPEC = {"mode": "continuous_eval", "model_dir": "nothing-yet"}
AWKWARD_NAME = 'a"b\\c\n} 1\ntraind_forged{x="' + "é" * 60


def open_stream(stack, daemon, job):
    connection = stack.enter_context(closing(daemon.connect()))
    headers = SSE | {"Authorization": f"Bearer {daemon.readonly_token}"}
    connection.request("GET", daemon.path(job, "events"), headers=headers)
    return stack.enter_context(connection.getresponse())


def events_in(text):
    events = []
    for block in text.decode().split("\n\n")[:-1]:
        if block != ":":
            fields = dict(line.split(": ", 1) for line in block.split("\n"))
            event = json.loads(fields["data"])
            assert (int(fields["id"]), fields["event"]) == (event["seq"], event["type"])
            events.append(event)
    return events


def scrape(daemon):
    response = daemon.get("/metrics", token=daemon.readonly_token)
    assert response.status == 200
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    return response.body.decode()


def samples(daemon):
    lines = [line for line in scrape(daemon).split("\n")[:-1] if not line.startswith("#")]
    values = {key: float(value) for key, value in (line.rsplit(" ", 1) for line in lines)}
    assert len(values) == len(lines)
    return values


def test_a_stream_has_every_event_once_and_ends_with_the_job(daemon):
    job = daemon.submit(tiny_spec(trainer={"train_steps": 400, "steps_per_loop": 1}))
    response = daemon.get(daemon.path(job, "events"), headers=SSE)
    assert response.headers["Content-Type"] == "text/event-stream"
    events = events_in(response.body)
    assert len(events) > 800
    assert events == daemon.events(job)
    assert events[-1]["state"] == "succeeded"

    def resume(last, **query):
        return daemon.get(daemon.path(job, "events"), headers=SSE | last, **query)

    assert events_in(resume({}, after=events[9]["seq"]).body) == events[10:]
    assert events_in(resume({"Last-Event-ID": events[-3]["seq"]}, after=1).body) == events[-2:]
    assert resume({"Last-Event-ID": events[-1]["seq"]}).status == 204
    assert resume({"Last-Event-ID": "x"}).error(400)["param"] == "Last-Event-ID"
    daemon.get(daemon.path("nothing", "events"), headers=SSE).error(404)


def test_a_quiet_stream_has_heartbeats_and_outlasts_the_client_timeout(start_daemon):
    daemon = start_daemon(args=["--client-timeout", 1])
    job = daemon.submit(IDLE_SPEC)
    with ExitStack() as stack:
        stream = open_stream(stack, daemon, job)
        for _ in range(5):
            while (line := stream.readline()) != b":\n":
                assert line
        daemon.cancel(job)
        assert events_in(stream.read().lstrip())[-1]["state"] == "cancelled"


def test_a_reader_that_stalls_holds_up_nothing_and_misses_nothing(daemon):
    job = daemon.submit(endless_spec(trainer={"steps_per_loop": 1}))
    with ExitStack() as stack:
        stream = open_stream(stack, daemon, job)
        daemon.wait_for_step(job, 20000)  # more than the sockets' buffers hold
        daemon.cancel(job)
        assert events_in(stream.read()) == daemon.events(job)


def test_streams_are_limited_and_end_when_the_daemon_stops(daemon):
    job = daemon.submit(IDLE_SPEC)
    with ExitStack() as stack:
        kept = open_stream(stack, daemon, job)
        with ExitStack() as others:
            assert {open_stream(others, daemon, job).status for _ in range(127)} == {200}
            assert "128 streams" in open_stream(others, daemon, job).read().decode()
            assert daemon.get(daemon.path(job), wait=0.01).status == 200
        until(lambda: samples(daemon)["traind_http_streams"] == 1, "hang-ups to be noticed")
        daemon.stop()
        assert events_in(kept.read())


def test_prometheus_shows_jobs_and_requests(daemon):
    done = daemon.run(tiny_spec(name="done"))
    running = daemon.wait_for_step(daemon.submit(endless_spec(name="on")), 1)
    for i in range(3):
        daemon.get(f"/no/such/route/{i}").error(404)
    daemon.get("/metrics", token=None).error(401)

    found = samples(daemon)
    counts = {"queued": 0, "running": 1, "paused": 0, "succeeded": 1, "failed": 0, "cancelled": 0}
    assert {state: found[f'traind_jobs{{state="{state}"}}'] for state in counts} == counts
    labels = f'job_id="{done["id"]}",name="done"'
    assert found[f"traind_job_step{{{labels}}}"] == 100
    loss = found[f'traind_job_metric{{{labels},split="val",metric="loss"}}']
    assert loss == done["metrics"]["val"]["loss"]
    assert found[f'traind_job_step{{job_id="{running["id"]}",name="on"}}'] >= running["step"]
    assert found["traind_threads_budget"] == 2
    assert found["traind_threads_in_use"] >= 1
    requests = 'traind_http_requests_total{{method="{}",route="{}",status="{}"}}'.format
    assert found[requests("POST", "/v1/jobs", 201)] == 2
    assert found[requests("other", "other", 404)] == 3
    assert found[requests("GET", "/metrics", 401)] == 1


def test_a_name_stays_one_label_and_promtool_agrees(daemon):
    daemon.run(tiny_spec(name=AWKWARD_NAME))
    text = scrape(daemon)
    label = re.search(r'^traind_job_step\{job_id="\w+",name=(".*")\} 100$', text, re.M)[1]
    assert json.loads(label) == AWKWARD_NAME.encode()[:128].decode(errors="ignore")
    assert "\ntraind_forged" not in text

    path = f"{os.environ['PATH']}:{REPOSITORY}/build-tools"
    if not (promtool := shutil.which("promtool", path=path)):
        pytest.skip("promtool is missing; scripts/test fetches it")
    subprocess.run([promtool, "check", "metrics"], input=text.encode(), check=True)
