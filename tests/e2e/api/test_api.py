"""The HTTP API: tokens, refusals, the shape of a job, lists and downloads."""

import csv
import io
import json
import random
import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin

import pytest

from support.harness import endless_spec, tiny_spec, until

JOB_KEYS = {
    *(
        "id",
        "name",
        "published",
        "parent",
        "trial",
        "parameters",
        "state",
        "reason",
        "queue_position",
        "done",
        "attempt",
        "step",
        "total_steps",
        "stage",
    ),
    *("eta_seconds", "model_dir", "metrics", "best", "post_eval", "error", "warnings"),
    *("folds", "members"),
    *("priority", "labels", "created_at", "started_at", "finished_at", "spec"),
}


@pytest.fixture(scope="module")
def finished(shared_daemon):
    """A job with 200 train rows and 10 val rows, of whose 10 checkpoints the last 3 remain."""
    trainer = {"train_steps": 200, "steps_per_loop": 1, "eval_every_steps": 20, "keep_last": 3}
    return shared_daemon.run(tiny_spec(name="näme", labels={"team": "a"}, trainer=trainer))


def test_health_needs_no_token(shared_daemon):
    assert shared_daemon.get("/healthz", token=None).expect(200) == {"status": "ok"}
    head = shared_daemon.request("HEAD", "/healthz", token=None)
    assert (head.status, head.body) == (200, b"")


def test_info(shared_daemon):
    info = shared_daemon.get("/v1/info").expect(200)
    assert re.fullmatch(r"\d+\.\d+\.\d+", info["version"])
    assert info["kernels"] and info["blas"]
    assert info["threads"] == 2
    assert info["data_roots"] == [str(shared_daemon.data_root.resolve())]


def test_tokens(shared_daemon, finished):
    daemon, token = shared_daemon, shared_daemon.token
    for wrong in (None, "x", token[:-1], token + "x", token.upper(), "x" * 1000):
        response = daemon.get("/v1/jobs", token=wrong)
        assert response.error(401)["code"] == "unauthorized"
        assert response.headers["WWW-Authenticate"] == "Bearer"

    readonly = daemon.readonly_token
    assert daemon.get(daemon.path(finished), token=readonly).expect(200) == finished
    assert daemon.post("/v1/jobs", tiny_spec(), token=readonly).error(403)["code"] == "forbidden"
    daemon.post(daemon.path(finished, "cancel"), token=readonly).error(403)

    for name in ("token", "token.readonly", "traind.db"):
        assert stat.S_IMODE((daemon.state_dir / name).stat().st_mode) == 0o600
    assert token not in daemon.log and readonly not in daemon.log


@pytest.mark.parametrize(
    "path",
    ["/nope", "/v1/jobs/", "/v1/jobs/%ff", "/v1/jobs/" + "x" * 500]
    + [f"/v1/jobs/x{rest}" for rest in ("", "/metrics", "/events", "/checkpoints/best", "/nope")],
)
def test_unknown_paths(shared_daemon, path):
    error = shared_daemon.get(path).error(404)
    assert error.keys() == {"code", "message", "param", "hint"}
    assert error["code"] == "not_found"


def test_wrong_method(shared_daemon):
    response = shared_daemon.request("PUT", "/v1/jobs", "{}")
    assert response.error(405)["code"] == "method_not_allowed"
    assert set(response.headers["Allow"].split(", ")) == {"GET", "HEAD", "POST"}


@pytest.mark.parametrize(
    ("path", "param"),
    [
        ("?colour=red", "colour"),
        ("?wait=1", "wait"),
        ("?limit=0", "limit"),
        ("?limit=ten", "limit"),
        ("?limit", "limit"),
        ("?limit=1&limit=2", "limit"),
        ("?limit=1%002", "limit"),
        ("?after=-1", "after"),
        ("?after=99999999999999999999", "after"),
        ("?state=done", "state"),
        ("?label=team", "label"),
        ("?label=team=%ff", "label"),
        ("?" + "&".join(f"label=k{i}=v" for i in range(9)), "label"),
        ("/x?wait=nan", "wait"),
        ("/x?wait=-1", "wait"),
        ("/x/metrics?names=a,,b", "names"),
        ("/x/metrics?names=a%0Ab", "names"),
        ("/x/metrics?split=%ff", "split"),
        ("/x/metrics?format=xml", "format"),
        ("/x/metrics?max_points=0", "max_points"),
    ],
)
def test_bad_parameters_are_named(shared_daemon, path, param):
    error = shared_daemon.get("/v1/jobs" + path).error(400)
    assert (error["code"], error["param"]) == ("bad_parameter", param)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "line 1"),
        (b'{\n  "seed": 1,\n  oops\n}', "line 3, column 6"),
        (b'{"seed": 1, "seed": 2}', "duplicate"),
        (b'{"name": "\xff"}', "line 1"),
        (b"[" * 5000, "depth"),
    ],
    ids=["empty", "syntax", "duplicate", "not UTF-8", "deep"],
)
def test_bad_json(shared_daemon, body, words):
    error = shared_daemon.refuse(body, 400)
    assert error["code"] == "bad_json"
    assert words in error["message"]


@pytest.mark.parametrize("body", ["[]", "3", "null", '"job"'])
def test_a_spec_is_an_object(shared_daemon, body):
    assert shared_daemon.refuse(body)["code"] == "bad_spec"


@pytest.mark.parametrize("chunked", [False, True])
def test_body_size_is_capped(shared_daemon, chunked):
    def post(size):
        body = json.dumps(tiny_spec()).encode().ljust(size)
        connection = shared_daemon.connect()
        headers = {"Authorization": f"Bearer {shared_daemon.token}"}
        connection.request(
            "POST", "/v1/jobs?dry_run=true", iter([body]) if chunked else body, headers
        )
        status = connection.getresponse().status
        connection.close()
        return status

    assert [post(2**20), post(2**20 + 1), post(2**23)] == [200, 413, 413]


def test_a_connection_is_kept_alive(shared_daemon, finished):
    connection = shared_daemon.connect()
    for path in ("/healthz", "/v1/jobs", "/nope", shared_daemon.path(finished, "events")):
        connection.request("GET", path, headers={"Authorization": f"Bearer {shared_daemon.token}"})
        response = connection.getresponse()
        assert json.loads(response.read())
        assert not response.will_close
    connection.close()


def test_a_finished_job(shared_daemon, finished):
    assert finished.keys() == JOB_KEYS
    expected = {
        "name": "näme",
        "state": "succeeded",
        "reason": None,
        "attempt": 1,
        "step": 200,
        "total_steps": 200,
        "eta_seconds": None,
        "model_dir": finished["id"],
        "error": None,
        "post_eval": {},
        "priority": 0,
        "labels": {"team": "a"},
    }
    assert {key: finished[key] for key in expected} == expected
    assert (
        finished["created_at"] <= finished["started_at"] <= finished["finished_at"] <= time.time()
    )
    assert "model_dir" not in finished["spec"]

    rows = shared_daemon.metrics(finished)
    assert finished["metrics"] == {row["split"]: row["values"] for row in rows}
    loss, step = min((row["values"]["loss"], row["step"]) for row in rows if row["split"] == "val")
    served = {"val": next(r["values"] for r in rows if (r["split"], r["step"]) == ("val", step))}
    assert finished["best"] == {
        "step": step,
        "metric": "val/loss",
        "value": loss,
        "metrics": served,
    }


def test_submitting_as_plain_curl_does(shared_daemon, finished):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = shared_daemon.post("/v1/jobs", finished["spec"], headers=form)
    job = response.expect(201)
    assert job.keys() == JOB_KEYS
    location = urljoin("/prefix/v1/jobs", response.headers["Location"])
    assert location == f"/prefix/v1/jobs/{job['id']}"
    assert shared_daemon.wait(job)["spec"] == finished["spec"]


def test_a_dry_run_leaves_nothing(daemon):
    answer = daemon.dry_run(tiny_spec(model_dir="dry"))
    assert answer.keys() == {"spec", "plan"}
    assert (answer["plan"]["total_steps"], answer["plan"]["parameters"]) == (100, 16 * 3 + 3)
    assert daemon.get("/v1/jobs").expect(200) == {"data": [], "next": 0, "has_more": False}
    assert not list(daemon.runs_root.iterdir())


def test_listing_jobs(daemon):
    def listed(query):
        return [job["id"] for job in daemon.get(f"/v1/jobs?{query}").expect(200)["data"]]

    labels = [{"team": team, "try": f"x={i % 2}'"} for i, team in enumerate("aabba")]
    ids = [daemon.run(tiny_spec(labels=each))["id"] for each in labels]
    live = daemon.wait_until(daemon.submit(endless_spec()), lambda job: job["eta_seconds"])

    jobs = daemon.rows("/v1/jobs", limit=2)
    assert [job["id"] for job in jobs] == [live["id"], *reversed(ids)]
    assert jobs[0]["step"] >= live["step"] > 0
    assert jobs[1] == daemon.job(ids[-1])
    assert listed("state=running") == [live["id"]]
    assert listed("state=paused") == []
    assert listed("label=team=a") == [ids[4], ids[1], ids[0]]
    assert listed("label=team=a&label=try=x=0'&state=succeeded") == [ids[4], ids[0]]


@pytest.mark.parametrize("resource", ["metrics", "events", "checkpoints"])
def test_pages_join_up(shared_daemon, finished, resource):
    path = shared_daemon.path(finished, resource)
    whole = shared_daemon.get(path, limit=10**9).expect(200)
    assert not whole["has_more"]
    count = len(whole["data"])
    for limit in (count, count - 1, random.Random(1).randrange(count // 10 + 1, count)):
        assert shared_daemon.get(path, limit=limit).expect(200)["has_more"] == (limit < count)
        assert shared_daemon.rows(path, limit=limit) == whole["data"]
    tail = shared_daemon.get(path, after=whole["next"]).expect(200)
    assert tail == {"data": [], "next": whole["next"], "has_more": False}


def test_metrics_filters(shared_daemon, finished):
    train = shared_daemon.metrics(finished, split="train")
    assert [row["step"] for row in train] == list(range(1, 201))
    assert train[0].keys() == {"seq", "step", "time", "split", "values"}
    val = shared_daemon.metrics(finished, split="val")
    assert [row["step"] for row in val] == list(range(20, 201, 20))
    examples = shared_daemon.metrics(finished, names="examples,unheard_of", limit=3)
    assert examples == [row | {"values": {"examples": 32}} for row in val]


@pytest.mark.parametrize("points", [1, 2, 3, 7, 19, 30, 101, 209, 210, 5000])
def test_thinning_keeps_ends_and_extremes(shared_daemon, finished, points):
    rows = shared_daemon.metrics(finished)
    thin = shared_daemon.metrics(finished, max_points=points)
    assert 0 < len(thin) <= points
    assert thin == [row for row in rows if row in thin]
    assert (thin == rows) == (points >= len(rows))
    if points >= 19:
        train = [row for row in rows if row["split"] == "train"]
        by_loss = sorted(train, key=lambda row: row["values"]["loss"])
        assert all(row in thin for row in (train[0], train[-1], by_loss[0], by_loss[-1]))


def test_metrics_as_csv(shared_daemon, finished):
    response = shared_daemon.get(shared_daemon.path(finished, "metrics"), format="csv")
    assert response.headers["Content-Type"].startswith("text/csv")
    lines = csv.DictReader(io.StringIO(response.body.decode()))
    for line, row in zip(lines, shared_daemon.metrics(finished), strict=True):
        assert line.pop("split") == row.pop("split")
        expected = row.pop("values") | row
        assert {name: float(cell) for name, cell in line.items() if cell != ""} == expected


def test_events_are_framed_by_states(shared_daemon, finished):
    events = shared_daemon.events(finished)
    names = [event.get("state", event["type"]) for event in events]
    assert names[:3] == ["queued", "running", "train_begin"]
    assert names[-2:] == ["train_end", "succeeded"]
    assert [event["seq"] for event in events] == sorted({event["seq"] for event in events})


def test_downloads(shared_daemon, finished):
    daemon, folder = shared_daemon, shared_daemon.model_dir(finished)
    listed = daemon.checkpoints(finished)
    assert [row["step"] for row in listed] == [160, 180, 200]
    for row in listed:
        stored = (folder / f"checkpoints/step-{row['step']:09}.safetensors").read_bytes()
        assert daemon.download(finished, row["step"]) == stored
        assert (row["bytes"], row["permanent"]) == (len(stored), False)
    assert daemon.download(finished, "latest") == daemon.download(finished, 200)
    assert daemon.download(finished, "best") == (folder / "exports/best.safetensors").read_bytes()

    assert daemon.get(daemon.path(finished, "checkpoints", 20)).error(410)["code"] == "gone"
    for never in (21, 0, "newest", "..%2Fmarker.txt"):
        daemon.get(daemon.path(finished, "checkpoints", never)).error(404)


def test_a_job_serves_only_its_own_checkpoints(shared_daemon):
    daemon = shared_daemon
    first = daemon.run(tiny_spec(model_dir="reused"))
    longer = tiny_spec(model_dir="reused", if_exists="resume", trainer={"train_steps": 150})
    second = daemon.run(longer)
    assert [row["step"] for row in daemon.checkpoints(first)] == [50, 100]
    assert [row["step"] for row in daemon.checkpoints(second)] == [150]
    daemon.get(daemon.path(second, "checkpoints", 50)).error(404)

    daemon.run(tiny_spec(model_dir="reused", if_exists="replace"))
    assert daemon.checkpoints(first) == []
    for name in (50, "latest", "best"):
        daemon.get(daemon.path(first, "checkpoints", name)).error(410)


def test_long_polls(start_daemon):
    daemon = start_daemon(threads=1)
    daemon.submit(endless_spec())
    job = daemon.submit(tiny_spec())
    events = daemon.path(job, "events")
    cursor = daemon.get(events).expect(200)["next"]

    began = time.monotonic()
    assert not daemon.get(daemon.path(job), wait=0.1).expect(200)["done"]
    assert daemon.get(events, after=cursor, wait=0.1).expect(200)["data"] == []
    assert time.monotonic() - began >= 0.2

    with ThreadPoolExecutor(20) as pool:
        pages = [pool.submit(daemon.get, events, after=cursor, wait=600) for _ in range(10)]
        jobs = [pool.submit(daemon.get, daemon.path(job), wait=600) for _ in range(10)]
        daemon.get(daemon.path(job), wait=0.1)
        assert not any(answer.done() for answer in pages + jobs)
        daemon.cancel(job)
        assert {page.result().json["data"][0]["state"] for page in pages} == {"cancelled"}
        assert {each.result().json["state"] for each in jobs} == {"cancelled"}

    cursor = daemon.get(events).expect(200)["next"]
    assert daemon.get(events, after=cursor, wait=600).expect(200)["data"] == []


def test_clients_that_hang_up(daemon):
    job = daemon.submit(endless_spec())
    headers = {"Authorization": f"Bearer {daemon.token}"}
    for method, path, length in (
        ("GET", daemon.path(job) + "?wait=600", 0),
        ("GET", "/v1/jobs", 0),
        ("POST", "/v1/jobs", 1000),
    ):
        connection = daemon.connect()
        connection.request(method, path, headers=headers | {"Content-Length": length})
        connection.close()
    daemon.cancel(job)
    assert len(daemon.rows("/v1/jobs")) == 1


def test_best_follows_the_job_that_saved_last_even_between_checkpoints(daemon):
    first = daemon.run(tiny_spec(model_dir="run", trainer={"train_steps": 2}))
    often = {"eval_every_steps": 5, "checkpoint_every_steps": 10**12}
    second = daemon.submit(endless_spec(model_dir="run", if_exists="resume", trainer=often))
    daemon.wait_until(second, lambda now: now["best"] and now["best"]["step"] > 2)
    daemon.cancel(second)
    assert daemon.checkpoints(second) == []
    exported = (daemon.model_dir(second) / "exports/best.safetensors").read_bytes()
    assert daemon.download(second, "best") == exported
    assert daemon.get(daemon.path(first, "checkpoints", "best")).status == 410


def test_clients_that_hang_up_stop_counting_as_waiting(daemon):
    job = daemon.submit({"mode": "continuous_eval", "model_dir": "later"})
    headers = {"Authorization": f"Bearer {daemon.token}"}
    connections = [daemon.connect() for _ in range(520)]
    for connection in connections:
        connection.request("GET", daemon.path(job) + "?wait=3600", headers=headers)
    until(lambda: daemon.get(daemon.path(job), wait=0.05).status == 429, "the places to fill")
    for connection in connections:
        connection.close()
    until(lambda: daemon.get(daemon.path(job), wait=0.05).status == 200, "a free place")
