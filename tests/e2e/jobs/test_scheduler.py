"""Who runs when, cancelling, and jobs that want the same model directory."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from support.files import names_in, step_file
from support.harness import diverging_spec, endless_spec, patched, tiny_spec, until

WIDE = {
    "data": {"batch_size": 256, "train": {"examples": 512}},
    "model": {"layers": [{"type": "dense", "units": 512}, {"type": "dense", "units": 3}]},
}


def test_priority_then_first_come(start_daemon):
    daemon = start_daemon(threads=1, args=["--min-run", "3600"])
    blocker = daemon.submit(endless_spec())
    jobs = [daemon.submit(tiny_spec(priority=priority)) for priority in (0, 5, -1, 5, 0)]
    assert {(job["state"], job["reason"]) for job in jobs} == {("queued", "waiting_for_threads")}

    daemon.cancel(blocker)
    in_order = [daemon.wait(jobs[i]) for i in (1, 3, 0, 4, 2)]
    for earlier, later in pairwise(in_order):
        assert earlier["finished_at"] <= later["started_at"]
    assert {job["reason"] for job in in_order} == {None}


def test_threads_are_shared_within_the_budget(daemon):
    def wait_for_use(threads):
        until(lambda: daemon.get("/v1/info").json["threads_in_use"] == threads, "a thread count")

    first = daemon.submit(endless_spec(**WIDE))
    wait_for_use(2)
    capped = daemon.wait_for_step(daemon.submit(patched(endless_spec(**WIDE), {"threads": 1})), 1)
    wait_for_use(2)
    third = daemon.submit(endless_spec())
    assert third["reason"] == "waiting_for_threads"
    daemon.cancel(third)
    daemon.cancel(first)
    wait_for_use(1)
    daemon.cancel(capped)
    wait_for_use(0)


def test_cancelling(start_daemon):
    daemon = start_daemon(threads=1)
    done = daemon.run(tiny_spec())
    assert daemon.post(daemon.path(done, "cancel")).error(409)["code"] == "conflict"
    daemon.post("/v1/jobs/unknown/cancel").error(404)

    running = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    queued = daemon.submit(tiny_spec())
    for job in (queued, running):
        answer = daemon.post(daemon.path(job, "cancel")).expect(200)
        assert (answer["state"], answer["done"], answer["error"]) == ("cancelled", True, None)
        assert daemon.post(daemon.path(job, "cancel")).expect(200) == answer
        assert daemon.events(job)[-1]["state"] == "cancelled"
    assert daemon.job(queued)["started_at"] is None


def test_a_cancelled_job_can_be_resumed_at_once(daemon):
    spec = endless_spec(model_dir="relay", if_exists="resume")
    step = 0
    for _ in range(5):
        job = daemon.wait_for_step(daemon.submit(spec), step + 1)
        job = daemon.post(daemon.path(job, "cancel")).expect(200)
        assert [event["step"] for event in daemon.events(job, "train_begin")] == [step]
        step = job["step"]


def test_one_job_trains_in_a_directory(daemon):
    spec = endless_spec(model_dir="taken", if_exists="replace")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: daemon.post("/v1/jobs", spec), range(8)))
    assert sorted(answer.status for answer in answers) == [201] + [409] * 7

    winner = daemon.rows("/v1/jobs")[0]
    error = daemon.refuse(tiny_spec(model_dir="./taken/"), 409)
    assert error["param"] == "model_dir"
    assert winner["id"] in error["message"]


def test_a_job_fails_alone(daemon):
    bystander = daemon.submit(endless_spec())
    job = daemon.run(diverging_spec(), "failed")
    assert job["reason"] == job["error"]["code"] == "diverged"
    daemon.wait_for_step(bystander, daemon.job(bystander)["step"] + 1)


def test_a_flood_of_events_is_stored_whole(daemon):
    steps = 3000  # more events than the store's queue holds
    trainer = {"train_steps": steps, "steps_per_loop": 1, "eval_every_steps": steps}
    jobs = [daemon.submit(tiny_spec(trainer=trainer)) for _ in range(2)]
    for job in jobs:
        rows = daemon.metrics(daemon.wait(job), split="train")
        assert [row["step"] for row in rows] == list(range(1, steps + 1))


def needs(daemon, spec):
    return daemon.dry_run(spec)["plan"]["memory_bytes"]


def limit_memory(daemon, size):
    daemon.args = ["--memory", size, "--min-run", 1]
    daemon.restart()


def states(daemon, job):
    return [(event["state"], event["reason"]) for event in daemon.events(job, "state")]


def test_jobs_wait_for_memory_in_order(daemon):
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert 0 < daemon.get("/v1/info").json["memory_bytes"] <= 0.8 * ram
    big = endless_spec(**WIDE)
    size = needs(daemon, big)
    limit_memory(daemon, size * 3 // 2)
    first = daemon.wait_for_step(daemon.submit(big), 1)
    second, small = daemon.submit(big), daemon.submit(tiny_spec())
    assert [(job["reason"], job["queue_position"]) for job in (second, small)] == [
        ("waiting_for_memory", 1),
        ("waiting_for_memory", 2),
    ]
    info = daemon.get("/v1/info").json
    assert (info["memory_bytes"], info["memory_bytes_in_use"]) == (size * 3 // 2, size)
    daemon.cancel(first)
    daemon.wait(small)

    limit_memory(daemon, size - 1)
    message = daemon.refuse(big)["message"]
    assert f"{size} bytes" in message
    assert f"{size - 1} bytes" in message
    daemon.run(tiny_spec())
    assert daemon.job(second)["reason"] == "waiting_for_memory"


def test_a_higher_priority_preempts_after_a_minimum_run(start_daemon):
    daemon = start_daemon(threads=1, args=["--min-run", "1"])
    low = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    high = daemon.run(tiny_spec(priority=1))
    assert high["started_at"] - low["started_at"] > 0.99
    until(lambda: len(daemon.events(low, "train_begin")) == 2, "the job to go on")
    assert states(daemon, low)[2:] == [("queued", "preempted"), ("running", None)]
    assert daemon.events(low, "train_begin")[1]["step"] > 0
    assert daemon.events(low, "rollback") == []


def test_an_evaluator_and_a_trainer_share_memory_that_holds_one(daemon):
    spec = endless_spec(model_dir="tight", trainer={"checkpoint_every_steps": 200}, **WIDE)
    limit_memory(daemon, needs(daemon, spec))
    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "tight"})
    trainer = daemon.submit(spec)
    until(lambda: daemon.metrics(evaluator), "a score")
    until(lambda: len(daemon.events(trainer, "train_begin")) > 1, "the trainer to go on")
    assert ("queued", "preempted") in states(daemon, trainer)


def test_the_queue_has_a_limit(start_daemon):
    daemon = start_daemon(threads=1, args=["--queue-limit", "2"])
    jobs = [daemon.submit(endless_spec()) for _ in range(2)]
    assert "2 unfinished" in daemon.refuse(tiny_spec(), 429)["message"]
    daemon.cancel(jobs[1])
    daemon.submit(tiny_spec())


def test_run_time_is_limited_across_restarts(daemon):
    job = daemon.submit(endless_spec(timeout_seconds=1))

    def ends_or_is_killed():
        if daemon.get(daemon.path(job), wait=0.8).expect(200)["done"]:
            return True
        daemon.kill()
        daemon.start()
        return False

    until(ends_or_is_killed, "the limit, which no one attempt reaches")
    job = daemon.job(job)
    assert (job["state"], job["reason"], job["error"]["code"]) == ("failed", "timeout", "timeout")
    assert job["attempt"] > 1
    assert names_in(daemon.model_dir(job) / "backup") == [step_file(job["step"])]
