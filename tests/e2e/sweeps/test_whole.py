"""A sweep is one job to whoever submits it: it is scheduled, steered and deleted as a whole."""

import time

import pytest

from support.harness import SLOWDOWN, endless_spec, tiny_spec, until
from support.production import Receiver
from support.sweeps import RATE, UNITS, endless_sweep, sweep_spec, trials_of


def in_state(daemon, sweep, state):
    return daemon.rows("/v1/jobs", parent=sweep["id"], state=state)


def await_running(daemon, sweep, count):
    """Also waits for the one trial that stands ready in the queue."""

    def is_settled():
        states = [job["state"] for job in trials_of(daemon, sweep) if job["state"] != "paused"]
        return sorted(states) == ["queued"] + ["running"] * count

    until(is_settled, f"{count} running trials")


def threads_in_use(daemon):
    return daemon.get("/v1/info").json["threads_in_use"]


@pytest.mark.parametrize("search", ["grid", "random", "tpe"])
def test_trials_fill_the_machine(start_daemon, search):
    daemon = start_daemon(threads=4, args=["--queue-limit", 2])
    sweep = daemon.submit(endless_sweep(search=search))
    await_running(daemon, sweep, 4)
    assert threads_in_use(daemon) == 4
    daemon.submit(tiny_spec())  # the trials take no place in the queue's limit
    daemon.refuse(tiny_spec(), 429)


def test_tpe_runs_as_many_trials_at_once_as_its_concurrency(start_daemon):
    daemon = start_daemon(threads=16)
    sweep = daemon.submit(endless_sweep(search="tpe", concurrency=3))
    for first in range(9):
        newest = max(7, first + 2)  # the first eight depend on no result
        until(lambda n=newest: len(trials_of(daemon, sweep)) > n, "the next trial")
        trials = trials_of(daemon, sweep)
        assert len(trials) == newest + 1
        daemon.cancel(trials[first])


def test_threads_caps_all_trials_together_and_holds_up_nobody(start_daemon):
    daemon = start_daemon(threads=4)
    sweep = daemon.submit(endless_sweep({"threads": 2}))
    await_running(daemon, sweep, 2)
    daemon.run(tiny_spec())
    await_running(daemon, sweep, 2)
    assert threads_in_use(daemon) == 2


def test_trials_have_the_priority_of_their_sweep(start_daemon):
    daemon = start_daemon(threads=1, args=["--min-run", 1])
    sweep = daemon.submit(endless_sweep({"priority": 5}))
    await_running(daemon, sweep, 1)
    other = daemon.submit(tiny_spec(priority=3))
    assert other["reason"] == "waiting_for_threads"
    trial = trials_of(daemon, sweep)[0]
    assert (
        sweep["id"]
        in daemon.request("PATCH", daemon.path(trial), {"priority": 1}).error(422)["hint"]
    )
    daemon.request("PATCH", daemon.path(sweep), {"priority": 1}).expect(200)
    daemon.wait(other)
    assert {job["priority"] for job in trials_of(daemon, sweep)} == {1}


def test_pause_resume_and_cancel_reach_every_trial(daemon):
    sweep = daemon.submit(endless_sweep())
    await_running(daemon, sweep, 2)
    first = trials_of(daemon, sweep)[0]
    daemon.post(daemon.path(first, "pause")).expect(200)
    await_running(daemon, sweep, 2)

    assert daemon.post(daemon.path(sweep, "pause")).expect(200)["state"] == "paused"
    expected = [("paused", None)] + [("paused", "sweep_paused")] * 3
    for _ in range(2):
        assert [(job["state"], job["reason"]) for job in trials_of(daemon, sweep)] == expected
        assert threads_in_use(daemon) == 0
        daemon.kill()
        daemon.start()

    daemon.post(daemon.path(sweep, "resume")).expect(200)
    until(lambda: len(in_state(daemon, sweep, "running")) == 2, "two running trials")
    assert daemon.job(first)["state"] == "paused"
    assert (
        "unfinished sweep"
        in daemon.request("DELETE", daemon.path(daemon.cancel(first))).error(409)["message"]
    )
    assert daemon.post(daemon.path(sweep, "cancel")).expect(200)["state"] == "cancelled"
    assert {job["state"] for job in trials_of(daemon, sweep)} == {"cancelled"}
    assert not list(daemon.model_dir(sweep).rglob("*.safetensors"))
    assert "no trial" in daemon.get(daemon.path(sweep, "export")).error(404)["message"]


def test_a_paused_sweep_can_be_cancelled_and_a_running_one_restarted(daemon):
    sweep = daemon.submit(endless_sweep())
    await_running(daemon, sweep, 2)
    daemon.restart()
    await_running(daemon, sweep, 2)
    daemon.post(daemon.path(sweep, "pause")).expect(200)
    assert daemon.cancel(sweep)["attempt"] == 2
    assert [job["state"] for job in trials_of(daemon, sweep)] == ["cancelled"] * 3


def test_a_trial_waits_at_a_rung_for_an_earlier_one_without_a_thread(daemon):
    lengths = {"trainer.train_steps": {"values": [9 * 10**10, 90]}, RATE: {"min": 0.01, "max": 0.1}}
    spec = sweep_spec(lengths, search="random", trials=40, prune=True)
    spec["trainer"] = {
        "eval_every_percent": 1 / 9,
        "steps_per_epoch": 10**12,
        "steps_per_loop": 10**6,
    }
    sweep = daemon.submit(spec)
    waiting = until(lambda: in_state(daemon, sweep, "paused"), "a waiting trial")[-1]
    assert waiting["reason"] == "waiting_for_trials" and waiting["step"] in (10, 30)

    def cancel_the_long_ones():
        for job in in_state(daemon, sweep, "running"):
            if job["total_steps"] > 90:
                daemon.cancel(job)
        return daemon.job(sweep)["done"]

    until(cancel_the_long_ones, "the sweep to end")
    assert daemon.wait(sweep)["step"] == 40 and daemon.wait(waiting)
    steps = [event["step"] for event in daemon.events(waiting, "rung")]
    assert steps in ([10], [10, 30])


def test_the_time_limit_is_for_the_whole_and_leaves_out_the_queue(start_daemon):
    daemon = start_daemon(threads=1)
    ahead = daemon.submit(endless_spec())
    sweep = daemon.submit(sweep_spec(trials=10000, patch={"timeout_seconds": 1.5 * SLOWDOWN}))
    time.sleep(2 * SLOWDOWN)
    assert not daemon.job(sweep)["done"]
    daemon.cancel(ahead)
    sweep = daemon.wait(sweep, "failed")
    trials = trials_of(daemon, sweep)
    assert sweep["reason"] == "timeout" and all(job["done"] for job in trials)
    best = min(job["best"]["value"] for job in trials if job["state"] == "succeeded")
    assert sweep["best"]["value"] == best and daemon.predict(sweep, {"inputs": [[0] * 16]})


def test_deleting_takes_the_trials_and_purging_their_files(daemon):
    kept, purged = (daemon.run(sweep_spec(trials=5)) for _ in range(2))
    folders = [daemon.model_dir(sweep) for sweep in (kept, purged)]
    assert daemon.rows("/v1/jobs", parent="none") == [purged, kept]
    assert len(daemon.rows("/v1/jobs")) == 12
    (folders[1] / "trial-0/notes.txt").write_text("mine")
    daemon.request("DELETE", daemon.path(kept["best"]["job"])).expect(200)
    assert "has been deleted" in daemon.get(daemon.path(kept, "export")).error(404)["message"]
    daemon.request("DELETE", daemon.path(kept)).expect(200)
    daemon.request("DELETE", daemon.path(purged), purge="true").expect(200)
    assert daemon.rows("/v1/jobs") == []
    assert len(list(folders[0].iterdir())) == 5
    assert [path.name for path in folders[1].rglob("[!.]*")] == ["trial-0", "notes.txt"]


def test_a_model_directory_is_replaced_only_on_request(daemon):
    daemon.run(tiny_spec(model_dir="tuning"))
    for trials in 6, 3:
        spec = sweep_spec(trials=trials, patch={"model_dir": "tuning"})
        assert daemon.refuse(spec, 409)["param"] == "model_dir"
        sweep = daemon.run(spec | {"if_exists": "replace"})
        names = sorted(path.name for path in daemon.model_dir(sweep).iterdir())
        assert names == [f"trial-{number}" for number in range(trials)]
    winner = daemon.job(sweep["best"]["job"])
    scored = daemon.run({"mode": "eval", "model_dir": winner["model_dir"]})
    assert scored["metrics"]["val"] == winner["metrics"]["val"]
    daemon.submit(endless_sweep({"model_dir": "busy"}))
    for name in "busy", "busy/trial-9":
        daemon.refuse(tiny_spec(model_dir=name), 409)


def test_failed_trials_are_counted_and_only_the_sweep_is_notified_of(start_daemon, tmp_path):
    with Receiver(tmp_path) as receiver:
        daemon = start_daemon(**receiver.options)
        parameters = {RATE: {"values": [1e30, 0.1]}, "model.layers[1].units": {"values": [2, 3]}}
        sweep = daemon.run(sweep_spec(parameters, search="grid"))
        lost = daemon.run(
            sweep_spec({RATE: {"values": [1e30]}, UNITS: {"values": [8, 9]}}), "failed"
        )
        until(lambda: len(receiver.jobs) >= 2, "the notifications")
    assert [job["id"] for job in receiver.jobs] == [sweep["id"], lost["id"]]
    reasons = [job["reason"] for job in trials_of(daemon, sweep)]
    assert reasons == ["bad_data", "bad_data", "diverged", None]
    assert "3 of 4 trials failed; the first was trial 0: " in sweep["warnings"][-1]
    assert lost["error"]["code"] == "no_result" and "finite" in lost["error"]["message"]


def test_a_trial_that_fails_through_no_fault_of_its_own_fails_the_sweep(start_daemon):
    daemon = start_daemon(threads=1)
    sweep = daemon.submit(endless_sweep())
    await_running(daemon, sweep, 1)
    first, second = trials_of(daemon, sweep)
    (daemon.model_dir(second) / ".lock").mkdir(parents=True)
    daemon.cancel(first)
    sweep = daemon.wait(sweep, "failed")
    assert sweep["reason"] == "io_error" and sweep["error"]["message"].startswith("trial 1: ")
    assert all(job["done"] for job in trials_of(daemon, sweep))
