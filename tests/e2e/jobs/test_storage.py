"""What the store keeps: thinned views, the bounds on rows and events, and what is given back."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.harness import endless_spec, tiny_spec, until

STEPS = 6000
SPIKES = (700, 3333)
ROUTINE = {"loop_begin", "loop_end", "epoch_begin", "epoch_end", "eval"}


def spiky_spec(spec=tiny_spec, **trainer):
    """A row for each step. The learning rate of the rows at SPIKES stands out."""
    schedule = {
        "type": "stair",
        "boundaries_steps": [step for spike in SPIKES for step in (spike - 1, spike)],
        "mults": [50, 1, 40, 1],
    }
    return spec(optimizer={"schedule": schedule}, trainer={"steps_per_loop": 1} | trainer)


def finished_spec():
    return spiky_spec(train_steps=STEPS, steps_per_epoch=STEPS, eval_every_steps=2000)


def steps_of(rows):
    return [row["step"] for row in rows]


def assert_stands_for(thin, rows, name, points):
    """Each row is matched or outdone, up and down, by a thinned one within two stretches of it."""
    assert len(thin) <= points
    steps = set(steps_of(thin))
    assert [row["seq"] for row in thin] == [row["seq"] for row in rows if row["step"] in steps]
    assert {rows[0]["step"], rows[-1]["step"]} <= steps
    reach = 2 * len(rows) // ((points - 2) // 2)
    for row in rows:
        near = [each["values"][name] for each in thin if abs(each["step"] - row["step"]) <= reach]
        assert min(near) <= row["values"][name] <= max(near), row


@pytest.fixture(scope="module")
def long_job(shared_daemon):
    job = shared_daemon.run(finished_spec())
    return job, shared_daemon.metrics(job, split="train")


@pytest.mark.parametrize("name", ["loss", "learning_rate", "steps_per_second"])
@pytest.mark.parametrize(("points", "skipped"), [(20, 0), (100, 0), (40, 701), (300, 37)])
def test_a_view_keeps_the_extremes_of_any_metric(shared_daemon, long_job, name, points, skipped):
    job, rows = long_job
    after = rows[skipped - 1]["seq"] if skipped else 0
    thin = shared_daemon.metrics(job, split="train", names=name, max_points=points, after=after)
    assert_stands_for(thin, rows[skipped:], name, points)
    if name == "learning_rate":
        assert {spike for spike in SPIKES if spike > skipped} <= set(steps_of(thin))


def test_names_choose_the_splits_and_the_metric_to_thin_by(shared_daemon, long_job):
    job, _ = long_job
    assert steps_of(shared_daemon.metrics(job, names="examples")) == [2000, 4000, 6000]
    assert shared_daemon.metrics(job, names="nothing", max_points=10) == []
    thin = shared_daemon.metrics(job, names="examples,learning_rate", max_points=20)
    assert {*SPIKES, 2000, 4000} <= set(steps_of(thin))


def test_a_view_is_right_after_a_rollback(daemon):
    job = daemon.submit(spiky_spec(endless_spec, checkpoint_every_steps=1000))
    for _ in range(2):
        step = daemon.job(job)["step"]
        daemon.wait_for_step(job, step + 2000)
        daemon.kill()
        daemon.start()
    daemon.wait_for_step(job, daemon.job(job)["step"] + 1000)
    daemon.cancel(job)
    rows = daemon.metrics(job, split="train")
    assert steps_of(rows) == list(range(1, len(rows) + 1))
    # A withdrawn row had the same loss as the one that replaced it, but not the same speed.
    for name in ("loss", "steps_per_second"):
        assert_stands_for(daemon.metrics(job, names=name, max_points=50), rows, name, 50)


def test_old_rows_and_events_give_way(start_daemon, long_job):
    daemon = start_daemon(args=["--keep-rows", 1000, "--keep-events", 1000])
    job = daemon.run(finished_spec())
    _, whole = long_job

    rows = daemon.metrics(job, split="train")
    assert 700 <= len(rows) <= 1000
    assert steps_of(rows[-400:]) == list(range(STEPS - 399, STEPS + 1))
    by_loss = sorted(whole, key=lambda row: row["values"]["loss"])
    assert {1, *SPIKES, by_loss[0]["step"], by_loss[-1]["step"]} <= set(steps_of(rows))
    assert {*SPIKES} <= set(steps_of(daemon.metrics(job, names="learning_rate", max_points=30)))
    assert steps_of(daemon.metrics(job, split="val")) == [2000, 4000, 6000]

    events = daemon.events(job)
    assert 900 <= sum(event["type"] in ROUTINE for event in events) <= 1000
    assert steps_of(daemon.events(job, "loop_end")[-400:]) == steps_of(rows[-400:])
    kept = [event.get("state", event["type"]) for event in events if event["type"] not in ROUTINE]
    assert kept == [
        "queued",
        "running",
        "train_begin",
        *["checkpoint"] * 3,
        "train_end",
        "succeeded",
    ]
    assert daemon.download(job, 2000)


def test_a_deleted_job_gives_its_space_back(daemon):
    kept = daemon.run(tiny_spec())
    rows = daemon.metrics(kept)
    job = daemon.run(finished_spec())
    daemon.stop()
    path = daemon.state_dir / "traind.db"
    full = path.stat().st_size
    assert daemon.start().request("DELETE", daemon.path(job)).status < 300
    daemon.restart()  # the sweep goes on where it was
    with closing(sqlite3.connect(path)) as store:
        until(lambda: not store.execute("SELECT * FROM deleted_jobs").fetchall(), "the sweep")
        for table in ("metrics", "events", "series"):
            assert store.execute(f"SELECT DISTINCT job FROM {table}").fetchall() == [(1,)]
        assert store.execute("SELECT * FROM spans").fetchall() == []
    assert daemon.metrics(kept) == rows
    daemon.stop()
    assert path.stat().st_size < full / 10


@pytest.mark.slow
def test_the_log_is_bounded_though_some_reader_always_uses_it(daemon):
    job = daemon.submit(endless_spec(trainer={"steps_per_loop": 1}))
    path = daemon.state_dir / "traind.db"
    log, sizes = path.with_name("traind.db-wal"), [0]
    with closing(sqlite3.connect(path)) as older, closing(sqlite3.connect(path)) as newer:
        readers = [older, newer]

        def take_turns():
            readers[1].execute("BEGIN")
            readers[1].execute("SELECT max(seq) FROM metrics").fetchall()
            readers[0].rollback()
            readers.reverse()
            sizes.append(log.stat().st_size)
            assert sizes[-1] < 40 << 20
            return sizes[-1] < sizes[-2]

        until(take_turns, "the log to start over")
    daemon.cancel(job)


def test_threads_and_descriptors_come_back(daemon):
    def held():
        process = Path(f"/proc/{daemon.process.pid}")
        links = [each for each in (process / "fd").iterdir() if not each.is_socket()]
        return len(list((process / "task").iterdir())), len(links)

    def work(name):
        evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": name})
        jobs = [daemon.submit(tiny_spec(model_dir=name))]
        jobs += [daemon.submit(tiny_spec()) for _ in range(3)]
        for job in [*jobs, evaluator]:
            assert daemon.metrics(daemon.wait(job))
        daemon.cancel(daemon.submit(endless_spec()))
        return held()

    threads, descriptors = work("first")
    for turn in range(4):
        work(f"more{turn}")
    until(lambda: held()[0] <= threads and held()[1] <= descriptors, "all to be released", 5)
