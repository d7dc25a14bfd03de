"""Pausing, changing and deleting jobs, and submitting one only once."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.files import bits, final_weights, history, names_in, step_file
from support.harness import endless_spec, tiny_spec, until


def ask(daemon, job, verb):
    return daemon.post(daemon.path(job, verb))


def patch(daemon, job, body):
    return daemon.request("PATCH", daemon.path(job), body)


def delete(daemon, job, **query):
    return daemon.request("DELETE", daemon.path(job), **query)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_pausing_saves_and_outlasts_a_kill(daemon):
    job = daemon.wait_for_step(daemon.submit(endless_spec()), 100)
    paused = ask(daemon, job, "pause").expect(200)
    assert (paused["state"], paused["reason"], paused["done"]) == ("paused", None, False)
    assert ask(daemon, job, "pause").expect(200) == paused
    assert daemon.get("/v1/info").json["threads_in_use"] == 0
    daemon.kill()
    assert daemon.start().job(job) == paused

    for _ in range(2):
        assert ask(daemon, job, "resume").expect(200)["state"] in ("queued", "running")
    until(lambda: len(daemon.events(job, "train_begin")) == 2, "the job to go on")
    assert daemon.events(job, "train_begin")[1]["step"] == paused["step"]
    ask(daemon, job, "pause").expect(200)
    assert daemon.cancel(job)["attempt"] == 1
    for verb in "pause", "resume":
        assert "cancelled" in ask(daemon, job, verb).error(409)["message"]
        ask(daemon, "unknown", verb).error(404)


def test_a_paused_evaluator_loses_the_scores_of_a_run_that_is_replaced(daemon):
    old = daemon.run(tiny_spec(model_dir="again"))
    (daemon.model_dir(old) / "marker.txt").unlink()
    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "again"})
    until(lambda: len(daemon.metrics(evaluator)) == 2, "both scores")
    ask(daemon, evaluator, "pause").expect(200)
    new = daemon.run(
        tiny_spec(model_dir="again", if_exists="replace", optimizer={"learning_rate": 0.5})
    )
    ask(daemon.restart(), evaluator, "resume").expect(200)
    scores = [row for row in history(daemon, new) if row[1] == "val"]
    assert history(daemon, daemon.wait(evaluator)) == scores


def test_priority_and_labels_can_be_changed(start_daemon):
    daemon = start_daemon(threads=1, args=["--min-run", "3600"])
    daemon.submit(endless_spec())
    first, second = (daemon.submit(tiny_spec(labels={"a": "1", "b": "2"})) for _ in range(2))
    assert (first["queue_position"], second["queue_position"]) == (1, 2)
    job = patch(daemon, second, {"priority": 3, "labels": {"a": None, "c": "3"}}).expect(200)
    assert (job["priority"], job["labels"], job["queue_position"]) == (3, {"b": "2", "c": "3"}, 1)
    assert [job["queue_position"] for job in daemon.rows("/v1/jobs")] == [1, 2, None]
    daemon.kill()
    daemon.start()
    assert [job["id"] for job in daemon.rows("/v1/jobs", label="a=1")] == [first["id"]]
    assert [job["priority"] for job in daemon.rows("/v1/jobs", label="c=3")] == [3]

    for body, param in ({"priority": "x"}, "priority"), ({"labels": {"a": 1}}, "labels.a"):
        assert patch(daemon, first, body).error(422)["param"] == param
    assert patch(daemon, first, {"name": "x"}).error(422)["param"] == "name"
    patch(daemon, first, "{").error(400)
    patch(daemon, "unknown", {}).error(404)


def test_changes_to_a_done_job_do_not_undo_each_other(daemon):
    job = daemon.run(tiny_spec())
    labels = {f"key{i}": "x" for i in range(16)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: patch(daemon, job, {"labels": {key: "x"}}).expect(200), labels))
    assert daemon.job(job) == job | {"labels": labels}


def test_a_change_just_before_a_deletion_is_acknowledged(daemon):
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            job = daemon.run(tiny_spec())
            change = pool.submit(patch, daemon, job, {"priority": 1, "labels": {"a": "b"}})
            pool.submit(delete, daemon, job).result().expect(200)
            assert change.result().status in (200, 404)


def test_deleting_keeps_files_unless_asked(daemon):
    running = daemon.submit(endless_spec())
    assert "cancel" in delete(daemon, running).error(409)["message"]
    kept, purged = daemon.run(tiny_spec()), daemon.run(tiny_spec(trainer={"exports": {"a": ".*"}}))
    before = files_in(daemon.model_dir(kept))
    with ThreadPoolExecutor(4) as pool:
        assert (
            sorted(pool.map(lambda _: delete(daemon, kept).status, range(4))) == [200] + [404] * 3
        )
    assert files_in(daemon.model_dir(kept)) == before
    delete(daemon, purged, purge="true").expect(200)
    assert not daemon.model_dir(purged).exists()
    daemon.get(daemon.path(purged, "metrics")).error(404)
    assert [job["id"] for job in daemon.rows("/v1/jobs")] == [running["id"]]


def test_purging_removes_only_what_the_job_wrote(daemon):
    folder = daemon.runs_root / "shared"
    first = daemon.run(tiny_spec(model_dir="shared"))
    (folder / "exports/notes.txt").write_text("mine")
    firsts = files_in(folder)
    scoring = daemon.run({"mode": "eval", "model_dir": "shared"})
    delete(daemon, scoring, purge="true").expect(200)
    assert files_in(folder) == firsts

    second = daemon.submit(endless_spec(model_dir="shared", if_exists="resume"))
    daemon.wait_for_step(second, 5000)
    assert second["id"] in delete(daemon, first, purge="true").error(409)["message"]
    ask(daemon, second, "pause").expect(200)
    assert daemon.restart().cancel(second)["best"] == first["best"]
    delete(daemon, second, purge="true").expect(200)
    replaced = {"marker.txt", "logs/profile.json"}
    assert {str(path) for path in files_in(folder) ^ firsts} == replaced

    third = daemon.run(
        tiny_spec(
            model_dir="shared", if_exists="resume", trainer={"train_steps": 900, "keep_last": 99}
        )
    )
    delete(daemon, first, purge="true").expect(200)
    assert min(names_in(folder / "checkpoints")) == step_file(150)
    assert (folder / "marker.txt").exists()
    assert final_weights(daemon, third)
    assert (folder / "exports/notes.txt").exists()


def test_a_key_makes_one_job(daemon):
    def submit(spec, key="a key"):
        return daemon.post("/v1/jobs", spec, headers={"Idempotency-Key": key})

    spec = tiny_spec(model_dir="once")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(submit, [spec] * 8))
    assert sorted(answer.status for answer in answers) == [200] * 7 + [201]
    assert len({answer.json["id"] for answer in answers}) == 1
    job = daemon.wait(answers[0].json)
    daemon.kill()
    daemon.start()
    assert submit(spec).expect(200) == job
    assert job["id"] in submit(tiny_spec()).error(409)["message"]
    submit(spec, "x" * 256).error(400)
    delete(daemon, job, purge="true").expect(200)
    submit(spec).expect(201)


def test_a_job_keeps_its_warm_start(start_daemon):
    daemon = start_daemon(threads=1)
    file = daemon.data_root / "first.safetensors"
    shutil.copy(daemon.model_dir(daemon.run(tiny_spec(seed=1))) / "exports/model.safetensors", file)
    spec = tiny_spec(trainer={"init_from": {"path": file.name}})
    expected = daemon.run(spec)

    blocker = daemon.submit(endless_spec(model_dir="taken"))
    job = daemon.submit(spec)
    daemon.refuse(spec | {"model_dir": "taken"}, 409)
    file.write_text("replaced")
    pins = daemon.state_dir / "pins"
    until(lambda: list(names_in(pins)) == [job["id"]], "the other copies to go")
    daemon.kill()
    (pins / "orphan").write_text("")
    daemon.start().cancel(blocker)
    assert bits(final_weights(daemon, daemon.wait(job))) == bits(final_weights(daemon, expected))
    until(lambda: not names_in(pins), "the copy to go")


def test_a_resume_succeeds_though_the_job_then_ends_at_once(daemon):
    marker = daemon.model_dir(daemon.run(tiny_spec(model_dir="scored"))) / "marker.txt"
    marker.unlink()
    evaluators = [
        daemon.submit({"mode": "continuous_eval", "model_dir": "scored"}) for _ in range(8)
    ]
    for job in evaluators:
        until(lambda job=job: len(daemon.metrics(job)) == 2, "both scores")
        ask(daemon, job, "pause").expect(200)
    marker.write_text("")
    for job in evaluators:
        ask(daemon, job, "resume").expect(200)
        ask(daemon, daemon.wait(job), "resume").error(409)


def test_purging_spares_what_was_written_while_the_job_waited(start_daemon):
    daemon = start_daemon(threads=1)
    source = daemon.model_dir(daemon.run(tiny_spec()))
    blocker, late = daemon.submit(endless_spec()), daemon.submit(tiny_spec(model_dir="taken"))
    folder = shutil.copytree(source, daemon.model_dir(late), copy_function=shutil.copy)
    copied_at = time.time()
    until(lambda: time.time() > copied_at + 0.1, "the files to be older than the job's start")
    daemon.cancel(blocker)
    assert daemon.wait(late, "failed")["reason"] == "conflict"
    delete(daemon, late, purge="true").expect(200)
    assert files_in(folder) == files_in(source)


def test_going_on_under_another_instruction_set_warns(daemon):
    if daemon.get("/v1/info").json["kernels"] == "portable":
        pytest.skip("this processor has only the portable kernels")
    job = daemon.wait_for_step(daemon.submit(endless_spec()), 1)
    daemon.env["TRAIND_KERNELS"] = "portable"
    (warning,) = daemon.restart().wait_until(job, lambda now: now["warnings"])["warnings"]
    assert "portable" in warning
