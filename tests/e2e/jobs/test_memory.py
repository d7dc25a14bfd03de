"""The memory budget holds when a job's needs change, and while jobs are planned."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.footprints import (
    MB,
    allowed,
    arrays,
    categories,
    in_use,
    limit_memory,
    measuring,
    needs,
)
from support.harness import SLOWDOWN, endless_spec, patched, tiny_spec, until
from support.images import encode, folder, listed, noise, spec_for

FOREVER = endless_spec()["trainer"]


def states(daemon, job):
    return [event["state"] for event in daemon.events(job, "state")]


def queue_behind_a_job(daemon, spec):
    """Returns the job that holds the only thread, and that of `spec`."""
    first = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    return first, daemon.submit(spec)


@pytest.mark.parametrize("mode", ["train", "eval", "continuous_eval"])
def test_a_job_whose_data_outgrew_the_budget_fails(start_daemon, mode):
    daemon = start_daemon(threads=1, args=["--memory", "8M"])
    spec = arrays(daemon, "growing", 16, model_dir="model")
    if mode != "train":
        data = {"eval": spec["data"]["train"]}
        daemon.run(patched(spec, {"data": data}))
        spec = {"mode": mode, "model_dir": "model"}
    if mode == "continuous_eval":  # which needs no free thread, so it waits for a checkpoint
        (daemon.runs_root / "model").rename(daemon.runs_root / "later")
        spec["model_dir"] = "watched"
    first, job = queue_behind_a_job(daemon, spec)
    arrays(daemon, "growing", 4096)
    if mode == "continuous_eval":
        (daemon.runs_root / "later").rename(daemon.runs_root / "watched")
    daemon.cancel(first)
    error = daemon.wait(job, "failed")["error"]
    assert error["code"] == "out_of_memory"
    needed, budget = map(int, re.findall(r"(\d+) bytes", error["message"]))
    assert needed > 16 * MB and budget == 8 * MB


def test_a_job_whose_data_grew_waits_for_its_new_size(start_daemon):
    daemon = start_daemon(args=["--memory", "24M"])
    other = daemon.wait_for_step(daemon.submit(arrays(daemon, "other", 3072, trainer=FOREVER)), 1)
    spec = arrays(daemon, "growing", 16, trainer=FOREVER)
    first, job = queue_behind_a_job(daemon, spec)
    arrays(daemon, "growing", 4096)
    daemon.cancel(first)
    daemon.wait_until(job, lambda now: now["reason"] == "waiting_for_memory" or now["step"])
    assert daemon.job(job)["step"] == 0

    starts = states(daemon, job).count("running")
    daemon.restart()  # the new figure is stored
    daemon.wait_until(other, lambda now: now["state"] == "running")
    assert states(daemon, job).count("running") == starts
    daemon.cancel(other)
    daemon.wait_for_step(job, 1)
    assert in_use(daemon) == needs(daemon, spec) > 16 * MB


def test_a_stored_figure_is_corrected_without_a_wait_if_there_is_room(daemon):
    spec = categories(daemon, 2, 30_000, trainer=FOREVER)
    planned = needs(daemon, spec)
    job = daemon.wait_for_step(daemon.submit(spec), 1)
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store, store:
        store.execute("UPDATE jobs SET memory_bytes = 1000")
    daemon.start()
    until(lambda: len(daemon.events(job, "train_begin")) == 2, "the job to go on")
    until(lambda: abs(in_use(daemon) - planned) <= 3 * MB, "its new figure")
    assert states(daemon, job) == ["queued", "running", "queued", "running"]


def test_a_job_resumes_within_the_budget_that_it_started_in(daemon):
    spec = categories(daemon, 2, 30_000, trainer=FOREVER)
    limit_memory(daemon, needs(daemon, spec))
    job = daemon.wait_for_step(daemon.submit(spec), 1)
    daemon.restart()
    daemon.wait_until(job, lambda now: len(daemon.events(job, "train_begin")) == 2)


def test_each_stage_of_an_evaluator_is_admitted(daemon):
    def dense(units):
        return {"layers": [{"type": "dense", "units": size} for size in (units, units, 3)]}

    each = [{"train_steps": 1, "model": dense(units)} for units in (8, 1500)]
    trained = daemon.run(tiny_spec(stages=each, trainer={"train_steps": None}))
    limit_memory(daemon, "4M")
    job = daemon.submit({"mode": "continuous_eval", "model_dir": "watched"})
    daemon.model_dir(trained).rename(daemon.runs_root / "watched")
    job = daemon.wait(job, "failed")
    assert job["error"]["code"] == "out_of_memory"
    assert [row["step"] for row in daemon.metrics(job)] == [1]


def test_a_plan_counts_the_vocabulary_and_is_repeatable(daemon):
    def narrow(count):
        layers = [{"type": "embedding", "inputs": "categories", "width": 1}]
        layers += [{"type": "flatten"}, {"type": "dense", "units": 1}]
        return categories(daemon, 2, count, model={"layers": layers})

    figures = [needs(daemon, narrow(50_000)) for _ in range(3)]
    assert figures == figures[:1] * 3
    assert figures[0] - needs(daemon, narrow(100)) > 100_000 * 64


def test_planning_that_cannot_fit_is_refused(start_daemon):
    daemon = start_daemon(args=["--memory", "2M"])
    error = daemon.refuse(categories(daemon, 2, 50_000))
    assert error["code"] == "out_of_memory"
    assert (
        f"planning the job needs more memory than the budget for all jobs, which is {2 * MB}"
        in (error["message"])
    )
    assert in_use(daemon) == 0
    daemon.run(categories(daemon, 2, 100))


def fill_the_budget(daemon, priority):
    hog = arrays(daemon, "hog", 12_000, trainer=FOREVER, priority=priority)
    limit_memory(daemon, needs(daemon, hog))
    return daemon.wait_for_step(daemon.submit(hog), 1)


def test_a_submission_takes_its_room_from_a_job_and_gives_it_back(daemon):
    job = fill_the_budget(daemon, priority=3)
    daemon.submit(categories(daemon, 2, 50_000, priority=3))
    until(lambda: len(daemon.events(job, "train_begin")) == 2, "the job to go on")
    assert [event["reason"] for event in daemon.events(job, "state")].count("preempted") == 1


def test_neither_a_dry_run_nor_a_lower_priority_stops_a_job(daemon):
    job, table = fill_the_budget(daemon, priority=3), categories(daemon, 2, 50_000)
    for priority, query in (2, {}), (9, {"dry_run": "true"}):
        error = daemon.post("/v1/jobs", table | {"priority": priority}, **query).error(503)
        assert "which other jobs hold" in error["message"]
    daemon.dry_run(categories(daemon, 2, 100))
    assert states(daemon, job) == ["queued", "running"]
    daemon.cancel(job)
    daemon.dry_run(table)


@pytest.mark.slow  # a sanitizer's own memory would be most of the figure
@pytest.mark.parametrize(
    ("words", "at_once"), [(50_000, 8), pytest.param(260_000, 4, marks=pytest.mark.full)]
)
def test_requests_at_once_share_the_budget(daemon, words, at_once):
    spec = categories(daemon, 2, words, model={"preset": "tabular", "embedding_width": 1})
    planned = needs(daemon, spec)
    job = daemon.run(spec)
    with ThreadPoolExecutor(12) as pool:
        with measuring(limit_memory(daemon, planned)) as peak:
            assert (
                list(pool.map(needs, [daemon] * at_once, [spec] * at_once)) == [planned] * at_once
            )
        assert peak.bytes <= allowed(planned)
        with measuring(daemon.restart()) as peak:
            answers = list(pool.map(daemon.predict, [job] * 12, ["c0,c1\nc0w1,c1w1\n"] * 12))
        assert answers == answers[:1] * 12
        assert peak.bytes <= allowed(planned)


@pytest.mark.slow  # a sanitizer's own memory would be most of the figure
@pytest.mark.parametrize("form", ["csv", "json"])
def test_long_cells_count_in_a_prediction(daemon, form):
    job = daemon.run(categories(daemon, 1, 10))
    cells = [f"{i:05}" * 400 for i in range(5000)]  # 10 MB
    rows = {"rows": [{"c0": cell} for cell in cells]}
    body = rows if form == "json" else "\n".join(["c0", *cells]).encode()
    for budget, status in (24 * MB, 422), (64 * MB, 200):
        with measuring(limit_memory(daemon, budget)) as peak:
            daemon.post(daemon.path(job, "predict"), body).expect(status)
        assert peak.bytes <= allowed(budget)


def image_model(daemon):
    """Returns a job, and the memory that its model takes once it is loaded."""
    layers = [{"type": "flatten"}, *({"type": "dense", "units": units} for units in (512, 2))]
    patch = {"data": {"train": {"size": [64, 64]}}, "model": {"layers": layers}}
    job = daemon.run(spec_for(folder(daemon, "photos"), **patch))
    daemon.predict(job, encode(noise(0)))
    return job, in_use(daemon)


def test_images_that_fit_only_without_their_model_are_refused(daemon):
    job, model_bytes = image_model(daemon)
    limit_memory(daemon, model_bytes + 4 * MB)
    many = listed(*[encode(noise(0, 2, 2))] * 600)  # 7 MB at the model's size
    error = daemon.post(daemon.path(job, "predict"), many).error(422)
    assert "decoding the images" in error["message"]
    daemon.predict(job, encode(noise(0)))


@pytest.mark.slow
def test_predictions_that_each_hold_a_model_do_not_wait_for_each_other(daemon):
    job, model_bytes = image_model(daemon)
    limit_memory(daemon, 2 * model_bytes + 4 * MB)
    many = listed(*[encode(noise(0, 2, 2))] * 400)
    with ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda _: daemon.post(daemon.path(job, "predict"), many), range(8))
        assert {answer.status for answer in answers} - {503} == {200}


def test_kills_for_memory_do_not_loop(daemon):
    small = daemon.submit(endless_spec())
    large = daemon.submit(arrays(daemon, "large", 256, trainer=FOREVER))
    note = daemon.state_dir / "last_run"
    for _ in range(3):
        daemon.wait_until(large, lambda now: now["state"] == "running")
        daemon.kill()
        # As if the kernel had killed one more process for memory since the daemon started.
        kills = int(re.search(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())[1])
        note.write_text(f"{note.read_text().splitlines()[0]}\n{kills - 1:012}\n")
        daemon.start()
    error = daemon.wait(large, "failed", timeout=5 * SLOWDOWN)["error"]
    assert error["code"] == "out_of_memory"
    assert "--memory" in error["hint"]
    daemon.wait_until(small, lambda now: now["state"] == "running")
