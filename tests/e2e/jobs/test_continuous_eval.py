"""The continuous evaluator: what it scores, when it waits and when it ends."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.files import names_in, step_file
from support.harness import diverging_spec, endless_spec, tiny_spec, until

STEPS = list(range(10, 101, 10))
TEN_CHECKPOINTS = {"eval_every_steps": 10, "keep_last": 10}


def watch(daemon, model_dir="watched", **trainer):
    spec = {"mode": "continuous_eval", "model_dir": model_dir}
    job = daemon.submit(spec | ({"trainer": trainer} if trainer else {}))
    return daemon.wait_until(job, lambda now: now["done"] or now["state"] == "running")


def scores(daemon, job):
    return [(row["step"], row["values"]) for row in daemon.metrics(job, split="val")]


def assert_still_waiting(daemon, job):
    assert daemon.get(daemon.path(job), wait=0.2).expect(200)["state"] == "running"


@pytest.fixture(scope="module")
def source(shared_daemon):
    """A finished run's directory, and the scores that its trainer found."""
    job = shared_daemon.run(tiny_spec(trainer=TEN_CHECKPOINTS))
    return shared_daemon.model_dir(job), scores(shared_daemon, job)


def copy_in(source, daemon, steps, size=None):
    folder = daemon.runs_root / "watched/checkpoints"
    folder.mkdir(parents=True, exist_ok=True)
    for step in steps:
        name = f"step-{step:09}.safetensors"
        (folder / name).write_bytes((source[0] / "checkpoints" / name).read_bytes()[:size])


def mark_complete(source, daemon):
    shutil.copy(source[0] / "marker.txt", daemon.runs_root / "watched")


@pytest.mark.parametrize("threads", [1, 2])
def test_started_first_it_scores_every_checkpoint_once(start_daemon, threads):
    daemon = start_daemon(threads=threads)
    evaluator = watch(daemon, "not/there/yet")
    # Retention would keep one, were it not for the evaluator.
    trainer = tiny_spec(model_dir="not/there/yet", trainer={"eval_every_steps": 10, "keep_last": 1})
    trainer = daemon.run(trainer)
    evaluator = daemon.wait(evaluator)
    assert (evaluator["reason"], evaluator["step"]) == (None, 100)
    assert [step for step, _ in scores(daemon, evaluator)] == STEPS
    assert scores(daemon, evaluator) == scores(daemon, trainer)


def test_it_scores_while_trainers_hold_every_thread(start_daemon, source):
    daemon = start_daemon(threads=1)
    daemon.wait_for_step(daemon.submit(endless_spec(priority=100)), 1)
    shutil.copytree(source[0], daemon.runs_root / "watched")
    for evaluator in [watch(daemon) for _ in range(3)]:
        assert scores(daemon, daemon.wait(evaluator)) == source[1]


def test_checkpoints_copied_in_by_another_process(daemon, source):
    evaluator = watch(daemon)
    copy_in(source, daemon, [10, 20])
    daemon.wait_for_step(evaluator, 20)

    copy_in(source, daemon, [30], size=-8)
    mark_complete(source, daemon)
    assert_still_waiting(daemon, evaluator)
    with (daemon.runs_root / "watched/checkpoints/step-000000030.safetensors").open("ab") as file:
        file.write((source[0] / "checkpoints/step-000000030.safetensors").read_bytes()[-8:])
    assert scores(daemon, daemon.wait(evaluator)) == source[1][:3]


def test_a_directory_that_is_removed_and_made_again(daemon, source):
    evaluator = watch(daemon)
    for step in STEPS[:3]:
        copy_in(source, daemon, [step])
        daemon.wait_for_step(evaluator, step)
        until(lambda: daemon.get("/v1/info").json["threads_in_use"] == 0, "the evaluator to rest")
        shutil.rmtree(daemon.runs_root / "watched")
    assert scores(daemon, daemon.cancel(evaluator)) == source[1][:3]


def test_idle_evaluators_hold_no_thread(daemon, source):
    def job_threads():
        tasks = Path(f"/proc/{daemon.process.pid}/task")
        try:
            return sum(path.read_text().startswith("td:") for path in tasks.glob("*/comm"))
        except OSError:  # one ended just now
            return None

    copy_in(source, daemon, [10])
    for evaluator in [watch(daemon) for _ in range(4)]:
        daemon.wait_for_step(evaluator, 10)
    until(lambda: job_threads() == 0, "the evaluators' threads to end")
    daemon.wait_for_step(daemon.submit(endless_spec(threads=1)), 1)
    assert job_threads() == 1
    assert len(daemon.rows("/v1/jobs", state="running")) == 5


def test_it_ends_when_its_trainer_is_cancelled(daemon):
    trainer = daemon.submit(endless_spec(model_dir="watched", trainer={"eval_every_steps": 5000}))
    evaluator = watch(daemon, continuous_eval_timeout=0.01)
    daemon.wait_for_step(evaluator, 1)
    assert_still_waiting(daemon, evaluator)
    daemon.cancel(trainer)
    evaluator = daemon.wait(evaluator)
    assert evaluator["reason"] == "trainer_stopped"
    assert evaluator["step"] == daemon.checkpoints(trainer)[-1]["step"]


def test_it_ends_when_its_trainer_fails(daemon):
    evaluator = watch(daemon)
    daemon.run(diverging_spec(model_dir="watched"), "failed")
    assert daemon.wait(evaluator)["reason"] == "trainer_stopped"


def test_post_eval(daemon, source):
    shutil.copytree(source[0], daemon.runs_root / "watched")
    assert daemon.wait(watch(daemon))["post_eval"] == {}
    evaluator = daemon.wait(watch(daemon, run_post_eval=True))
    assert evaluator["post_eval"] == {"val": source[1][-1][1]}
    assert scores(daemon, evaluator) == source[1]


def test_one_that_cannot_keep_up_lets_others_score(start_daemon, source):
    daemon = start_daemon(threads=1)
    data = {"eval": {"format": "synthetic", "examples": 200_000, "shape": [16], "classes": 3}}
    slow = daemon.submit({"mode": "continuous_eval", "model_dir": "busy", "data": data})
    daemon.submit(endless_spec(model_dir="busy", trainer={"eval_every_steps": 1}))
    daemon.wait_for_step(slow, 2)
    shutil.copytree(source[0], daemon.runs_root / "watched")
    assert scores(daemon, daemon.wait(watch(daemon))) == source[1]


def test_timeout(daemon, source):
    copy_in(source, daemon, [10])
    evaluator = daemon.wait(watch(daemon, continuous_eval_timeout=0.3))
    assert evaluator["reason"] == "timeout"
    (row,) = daemon.metrics(evaluator)
    assert evaluator["finished_at"] - row["time"] >= 0.3


def test_no_timeout_while_another_process_trains_there(start_daemon):
    trainers = start_daemon()
    watchers = start_daemon(args=["--runs-root", trainers.runs_root])
    trainer = trainers.wait_for_step(trainers.submit(endless_spec(model_dir="watched")), 1)
    evaluator = watch(watchers, continuous_eval_timeout=0.01)
    assert_still_waiting(watchers, evaluator)
    trainers.cancel(trainer)
    assert watchers.wait(evaluator)["reason"] == "timeout"


@pytest.mark.parametrize("if_exists", ["replace", "resume"])
def test_it_waits_for_a_queued_trainer(start_daemon, source, if_exists):
    daemon = start_daemon(threads=1)
    shutil.copytree(source[0], daemon.runs_root / "watched")
    blocker = daemon.submit(endless_spec())
    changes = {"seed": 7} if if_exists == "replace" else {}
    longer = {"train_steps": 120, "eval_every_steps": 10, "keep_last": 20}
    trainer = tiny_spec(model_dir="watched", if_exists=if_exists, trainer=longer, **changes)
    trainer = daemon.submit(trainer)
    evaluator = watch(daemon)
    old = source[1] if if_exists == "resume" else []
    until(lambda: scores(daemon, evaluator) == old, "the checkpoints that will stay")
    assert_still_waiting(daemon, evaluator)
    assert scores(daemon, evaluator) == old

    daemon.cancel(blocker)
    daemon.wait(evaluator)
    assert scores(daemon, evaluator) == old + scores(daemon, daemon.wait(trainer))
    assert daemon.events(evaluator, "rollback") == []


def test_scores_of_a_replaced_run_are_withdrawn(daemon, source):
    copy_in(source, daemon, STEPS[:3])
    evaluator = daemon.wait_for_step(watch(daemon), 30)
    spec = tiny_spec(model_dir="watched", if_exists="replace", seed=7, trainer=TEN_CHECKPOINTS)
    trainer = daemon.run(spec)
    assert scores(daemon, daemon.wait(evaluator)) == scores(daemon, trainer) != source[1]
    assert [event["rows"] for event in daemon.events(evaluator, "rollback")] == [3]


def alter_store(daemon, script):
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store:
        store.executescript(script)


@pytest.mark.parametrize("cut_short", [False, True])
def test_the_score_of_a_damaged_checkpoint_is_withdrawn(daemon, source, cut_short):
    copy_in(source, daemon, STEPS[:3])
    evaluator = daemon.wait_for_step(watch(daemon), 30)
    daemon.post(daemon.path(evaluator, "pause")).expect(200)
    (daemon.runs_root / "watched/checkpoints" / step_file(30)).write_text("damaged")
    # These undo the withdrawal, which leaves the store as a kill just before it would.
    tables = ["metrics", "accounted", "rewinds"] if cut_short else []
    trigger = "CREATE TRIGGER keep_{0} BEFORE DELETE ON {0} BEGIN SELECT RAISE(IGNORE); END;"
    alter_store(daemon, "".join(map(trigger.format, tables)))

    slower = {"optimizer": {"learning_rate": 0.01}, "trainer": TEN_CHECKPOINTS}
    trainer = daemon.run(tiny_spec(model_dir="watched", if_exists="resume", **slower))
    assert scores(daemon, evaluator) == source[1][: 3 if cut_short else 2]
    daemon.kill()
    alter_store(daemon, "".join(f"DROP TRIGGER keep_{table};" for table in tables))
    assert scores(daemon.start(), evaluator) == source[1][:2]

    daemon.post(daemon.path(evaluator, "resume")).expect(200)
    daemon.wait(evaluator)
    assert scores(daemon, evaluator) == source[1][:2] + scores(daemon, trainer)
    assert scores(daemon, evaluator)[2] != source[1][2]
    assert [(e["step"], e["rows"]) for e in daemon.events(evaluator, "rollback")] == [(20, 1)]


def test_scores_made_after_a_trainer_began_outlast_a_kill(daemon):
    evaluator = watch(daemon)
    trainer = daemon.submit(endless_spec(model_dir="watched", trainer={"eval_every_steps": 5000}))
    daemon.wait_for_step(evaluator, 1)
    daemon.post(daemon.path(trainer, "pause")).expect(200)
    before = daemon.metrics(evaluator)
    daemon.kill()
    assert daemon.start().metrics(evaluator)[: len(before)] == before


def test_retention_spares_twenty_checkpoints_at_most(daemon):
    evaluator = watch(daemon)
    daemon.post(daemon.path(evaluator, "pause")).expect(200)
    every_step = {"train_steps": 30, "eval_every_steps": 1, "keep_last": 2}
    daemon.run(tiny_spec(model_dir="watched", trainer=every_step))
    kept = list(range(9, 31))
    assert names_in(daemon.runs_root / "watched/checkpoints") == list(map(step_file, kept))
    daemon.post(daemon.path(evaluator, "resume")).expect(200)
    assert [step for step, _ in scores(daemon, daemon.wait(evaluator))] == kept


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_repeats_nothing(daemon, source, end):
    copy_in(source, daemon, STEPS[:4])
    damaged = daemon.runs_root / "watched/checkpoints/step-000000020.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-4] + b"oops")
    evaluator = daemon.wait_for_step(watch(daemon), 40)
    getattr(daemon, end)()
    copy_in(source, daemon, STEPS[4:])
    mark_complete(source, daemon)

    assert daemon.start().wait(evaluator)["attempt"] == 2
    assert scores(daemon, evaluator) == [score for score in source[1] if score[0] != 20]
    assert [event["step"] for event in daemon.events(evaluator, "checkpoint_skipped")] == [20]


def test_an_error_fails_the_evaluator(daemon, source):
    other_shape = {"format": "synthetic", "examples": 8, "shape": [5], "classes": 3}
    spec = {"mode": "continuous_eval", "model_dir": "watched", "data": {"eval": other_shape}}
    evaluator = daemon.submit(spec)
    copy_in(source, daemon, [10])
    evaluator = daemon.wait(evaluator, "failed")
    assert evaluator["reason"] == evaluator["error"]["code"]
    assert "trained on [16]" in evaluator["error"]["message"]


def test_each_stage_is_admitted_with_its_own_memory(daemon):
    wide = {"layers": [{"type": "dense", "units": 200_000}, {"type": "dense", "units": 3}]}
    stages = [{"train_steps": 1}, {"train_steps": 1, "model": wide}]
    daemon.run(tiny_spec(model_dir="staged", stages=stages, trainer={"train_steps": None}))
    daemon.args = ["--memory", "8M"]
    evaluator = watch(daemon.restart())
    (daemon.runs_root / "staged").rename(daemon.runs_root / "watched")
    evaluator = daemon.wait(evaluator, "failed")
    assert evaluator["reason"] == "out_of_memory"
    assert [step for step, _ in scores(daemon, evaluator)] == [1]
    assert daemon.events(evaluator, "checkpoint_skipped") == []
