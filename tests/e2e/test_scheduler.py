"""Who runs when, cancelling, and jobs that want the same model directory."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from harness import diverging_spec, endless_spec, patched, tiny_spec, until

WIDE = {
    "data": {"batch_size": 256, "train": {"examples": 512}},
    "model": {"layers": [{"type": "dense", "units": 512}, {"type": "dense", "units": 3}]},
}


def test_priority_then_first_come(start_daemon):
    daemon = start_daemon(threads=1)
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
