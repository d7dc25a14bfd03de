"""The scores that a job shows first are those of the weights that it serves."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest

from support.faults import unfinish
from support.files import step_file
from support.harness import BIN_DIR, DEADLINE_SECONDS, patched, tiny_spec
from support.overshooting import overshooting
from support.tables import customers, save_csv, without
from support.trainctl import Trainctl

BEST_STEP, LAST_STEP = 3, 6


def scores_at(step):
    errors = {"val_near": abs(step - 3.25), "val_far": abs(step - 10)}
    return {split: {"loss": e, "rmse": e, "examples": 4} for split, e in errors.items()}


def best_at(step, split="val_near"):
    value = scores_at(step)[split]["loss"]
    return {"step": step, "metric": f"{split}/loss", "value": value, "metrics": scores_at(step)}


def served_step(daemon, job):
    (prediction,) = daemon.predict(job, {"inputs": [[0]]})
    return np.ravel(next(iter(prediction.values())))[0]


@pytest.fixture(scope="module")
def stopped(shared_daemon):
    return shared_daemon.run(overshooting(shared_daemon, "stopped", run_post_eval=True))


def test_best_has_every_metric_of_the_served_weights(shared_daemon, stopped):
    assert served_step(shared_daemon, stopped) == BEST_STEP
    assert stopped["best"] == best_at(BEST_STEP)
    assert stopped["metrics"]["val_near"] == scores_at(LAST_STEP)["val_near"]
    assert stopped["post_eval"] == scores_at(LAST_STEP)
    summary = shared_daemon.model_dir(stopped) / "logs/training_summary.json"
    assert json.loads(summary.read_text())["best"] == best_at(BEST_STEP)

    samples = shared_daemon.get("/metrics").body.decode().splitlines()
    labels = f'job_id="{stopped["id"]}",name="stopped"'
    assert f"traind_job_total_steps{{{labels}}} 20" in samples
    assert f"traind_job_progress_ratio{{{labels}}} 1.0" in samples
    assert f"traind_job_best_step{{{labels}}} {BEST_STEP}" in samples
    assert f'traind_job_best_metric{{{labels},split="val_near",metric="rmse"}} 0.25' in samples


def test_the_best_outlasts_a_crash_and_passes_to_a_longer_run(daemon):
    spec = overshooting(daemon, "run")
    job = daemon.run(spec)
    unfinish(daemon)
    (daemon.model_dir(job) / "checkpoints" / step_file(LAST_STEP)).unlink()
    assert daemon.start().wait(job)["best"] == best_at(BEST_STEP)
    longer = daemon.run(spec | {"if_exists": "resume"})
    assert (longer["step"], longer["best"]) == (9, best_at(BEST_STEP))


def test_the_best_of_an_earlier_stage_keeps_that_stages_sets(shared_daemon):
    spec = overshooting(shared_daemon, "staged", train_steps=None, early_stopping=None)
    spec["stages"] = [{"train_steps": 4}, {"train_steps": 2, "data": {"evals": {"far": None}}}]
    job = shared_daemon.run(spec)
    assert (served_step(shared_daemon, job), job["best"]) == (BEST_STEP, best_at(BEST_STEP))


def test_a_best_whose_weights_are_lost_gives_way(daemon):
    job = daemon.run(overshooting(daemon, "run"))
    unfinish(daemon)
    for lost in f"checkpoints/{step_file(LAST_STEP)}", "exports/best.safetensors":
        (daemon.model_dir(job) / lost).unlink()
    job = daemon.start().wait(job)
    assert "of step 3, are no longer on the disk" in job["warnings"][0]
    assert (served_step(daemon, job), job["best"]) == (5, best_at(5))


def test_a_run_without_a_best_does_not_serve_an_earlier_runs(shared_daemon):
    spec = overshooting(shared_daemon, "unchecked", early_stopping=None, train_steps=4)
    shared_daemon.run(spec)
    longer = {"mode": "train", "if_exists": "resume", "trainer": {"train_steps": 8}}
    job = shared_daemon.run(patched(spec, longer))
    assert (served_step(shared_daemon, job), job["best"]) == (8, None)


def test_a_job_whose_best_has_passed_on_says_so(shared_daemon):
    spec = overshooting(shared_daemon, "passed", keep_last=9)
    path = shared_daemon.path(shared_daemon.run(spec), "predict")

    def ask(**query):
        answer = shared_daemon.post(path, {"inputs": [[0]]}, **query).expect(200)
        return answer["step"], answer["warnings"]

    assert ask() == (BEST_STEP, [])
    shared_daemon.run(spec | {"if_exists": "resume"})
    step, (warning,) = ask()
    assert step == LAST_STEP
    assert "best scores are of step 3" in warning and "is from step 6" in warning
    assert ask(checkpoint="latest") == (LAST_STEP, [])


def test_a_best_that_was_stored_without_metrics_gets_them_from_its_rows(daemon):
    spec = overshooting(daemon, "run")
    jobs = [daemon.run(spec), daemon.run(spec | {"if_exists": "resume"})]
    daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store, store:
        store.execute("UPDATE jobs SET results = json_remove(results, '$.best.metrics')")
        store.execute("UPDATE metrics SET best = json_remove(best, '$.metrics')")
    daemon.start()
    assert [daemon.job(job)["best"] for job in jobs] == [best_at(BEST_STEP)] * 2


def test_an_evaluator_names_its_best_across_a_kill_and_a_rewind(daemon):
    spec = overshooting(daemon, "run", early_stopping=None, train_steps=12, keep_last=9)
    spec["trainer"]["best"] = {"metric": "val_far/loss"}
    source, watched = daemon.model_dir(daemon.run(spec)), daemon.runs_root / "watched"
    (watched / "checkpoints").mkdir(parents=True)
    watch = {"mode": "continuous_eval", "model_dir": "watched"}
    by_far = daemon.submit(watch)
    by_near = daemon.submit(watch | {"trainer": {"best": {"metric": "val_near/loss"}}})

    def add(*steps):
        for step in steps:
            shutil.copy(source / "checkpoints" / step_file(step), watched / "arriving")
            (watched / "arriving").rename(watched / "checkpoints" / step_file(step))
        return [daemon.wait_for_step(job, steps[-1])["best"] for job in (by_far, by_near)]

    assert add(2, 4, 6) == [best_at(6, "val_far"), best_at(4)]
    daemon.kill()
    daemon.start()
    assert add(8, 10) == [best_at(10, "val_far"), best_at(4)]

    for step in 8, 10:
        (watched / "checkpoints" / step_file(step)).unlink()
    again = {"model_dir": "watched", "if_exists": "resume", "trainer": {"train_steps": 7}}
    daemon.run(patched(spec, again))
    ended = [daemon.wait(job)["best"] for job in (by_far, by_near)]
    assert ended == [best_at(7, "val_far"), best_at(4)]


def evaluation(checkpoint, model_dir="stopped"):
    return {"mode": "eval", "model_dir": model_dir, "trainer": {"checkpoint": checkpoint}}


@pytest.mark.parametrize(
    ("checkpoint", "step"), [("best", BEST_STEP), ("latest", LAST_STEP), (None, LAST_STEP), (4, 4)]
)
def test_eval_scores_the_chosen_checkpoint(shared_daemon, stopped, checkpoint, step):
    job = shared_daemon.run(evaluation(checkpoint))
    assert (job["step"], job["metrics"]) == (step, scores_at(step))


def test_eval_refuses_a_checkpoint_that_is_not_there(shared_daemon, stopped):
    error = shared_daemon.refuse(evaluation(5))
    assert "no checkpoint of step 5" in error["message"]
    assert error["hint"].endswith("6, 4, 2")
    assert "no best weights" in shared_daemon.refuse(evaluation("best", "empty"))["message"]
    for wrong in 5, "newest", "", 0, -1, 2.5, 1e30, True, [], {}:
        assert shared_daemon.refuse(evaluation(wrong))["param"] == "trainer.checkpoint"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, None),
        ({"data": {"evals": {}}}, "data.evals is empty"),
        ({"mode": "train"}, 'the mode "train"'),
        ({"mode": "train", "trainer": {"train_steps": 5}}, None),
    ],
)
def test_training_without_validation_draws_a_warning(shared_daemon, change, words):
    rows = without(customers(200), "spend", "joined")
    data = {"train": save_csv(shared_daemon, "customers.csv", rows), "target": "churned"}
    spec = patched({"data": data}, change)
    planned = shared_daemon.dry_run(spec)["plan"]["warnings"]
    assert shared_daemon.run(spec)["warnings"] == planned
    assert len(planned) == bool(words)
    for warning in planned:
        assert words in warning
        assert "nothing checks for overfitting, and the last weights are served" in warning


def test_an_evaluator_that_scored_nothing_says_so(daemon):
    spec = {"mode": "continuous_eval", "trainer": {"continuous_eval_timeout": 0.01}}
    job = daemon.run(spec | {"model_dir": "empty"})
    assert job["warnings"] == ["no checkpoint was scored, since none appeared in model_dir"]

    stages = [{"train_steps": 50, "data": {"eval": None}}] * 2
    daemon.run(tiny_spec(model_dir="unscored", stages=stages))
    (warning,) = daemon.run(spec | {"model_dir": "unscored"})["warnings"]
    assert warning.startswith("no checkpoint was scored, of 2 in model_dir")


def test_trainctl_shows_the_served_scores(shared_daemon, stopped, tmp_path):
    ctl = Trainctl(tmp_path, shared_daemon.state_dir)
    (row,) = [line for line in ctl("list").stdout.splitlines() if stopped["id"] in line]
    assert row.endswith("val_near loss 0.25, rmse 0.25 at step 3")
    assert "6/20" not in row

    shown = ctl("show", "stopped").stdout
    assert "step 3, by val_near/loss; predict and export use these weights" in shown
    assert shown.index("loss 0.25, rmse 0.25") < shown.index("last val_near loss 2.75")

    summary = ctl("watch", "stopped").stdout
    assert summary.startswith("succeeded (early_stopped): step 6 (complete")
    assert "best at step 3: val_near (loss 0.25, rmse 0.25" in summary
    assert "%" not in summary and "2.75" not in summary


def test_the_worker_ends_with_the_best_scores(shared_daemon, tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps(overshooting(shared_daemon, "alone")))
    words = [BIN_DIR / "traind-worker", "spec.json", "--data-root", shared_daemon.data_root]
    done = subprocess.run(
        words, cwd=tmp_path, capture_output=True, text=True, check=True, timeout=DEADLINE_SECONDS
    )
    assert json.loads(done.stdout)["best"] == best_at(BEST_STEP)
    assert done.stderr.splitlines()[-3:] == [
        "step 6: complete, as it had stopped improving",
        "best, at step 3: val_near  loss 0.25  rmse 0.25  examples 4",
        "best, at step 3: val_far  loss 7  rmse 7  examples 4",
    ]
