"""traind-worker, and the library as it is installed."""

import json
import os
import pty
import signal
import subprocess

import pytest

from support.files import bits, final_weights, names_in, weights
from support.harness import BIN_DIR, REPOSITORY, endless_spec, tiny_spec


def command(folder, spec, *options):
    path = folder / "job.json"
    path.write_text(json.dumps(spec))
    return [BIN_DIR / "traind-worker", "--runs-root", folder, *options, path]


def run(words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **options)


def test_the_worker_gives_the_daemons_weights_and_events(daemon, tmp_path):
    job = daemon.run(tiny_spec())
    done = run(command(tmp_path, tiny_spec(), "--set", "model_dir=a"), check=True)
    assert json.loads(done.stdout)["metrics"]["val"] == job["metrics"]["val"]
    assert "100/100" in done.stderr
    exported = weights(tmp_path / "a" / "exports" / "model.safetensors")
    assert bits(exported) == bits(final_weights(daemon, job))

    lines = run(command(tmp_path, tiny_spec(model_dir="b"), "--events"), check=True).stdout
    events = [(event["type"], event["step"]) for event in map(json.loads, lines.splitlines())]
    assert events == [(e["type"], e["step"]) for e in daemon.events(job) if e["type"] != "state"]

    continuous = {"mode": "continuous_eval", "model_dir": "a"}
    scored = json.loads(run(command(tmp_path, continuous), check=True).stdout)
    assert (scored["step"], scored["metrics"]["val"]) == (100, job["metrics"]["val"])


def test_it_warns_of_a_time_limit(tmp_path):
    done = run(command(tmp_path, tiny_spec(model_dir="a", timeout_seconds=60)), check=True)
    (warning,) = json.loads(done.stdout)["warnings"]
    assert "timeout_seconds is ignored" in warning
    assert warning in done.stderr


def test_on_a_terminal_the_bar_is_redrawn_in_place(tmp_path):
    ours, theirs = pty.openpty()
    words = command(tmp_path, tiny_spec(model_dir="a"))
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "\r\033[K[####################] 100/100" in shown


def test_a_signal_saves_and_the_lock_keeps_the_daemon_out_until_then(daemon):
    spec = endless_spec(model_dir="shared")
    words = command(daemon.runs_root, spec, "--events")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        try:
            assert any(b"loop_end" in line for line in worker.stdout)
            assert daemon.refuse(spec, 409)["param"] == "model_dir"
        finally:
            worker.terminate()
            worker.communicate()
    assert worker.returncode == 128 + signal.SIGTERM

    job = daemon.submit(spec | {"if_exists": "resume"})
    daemon.wait_for_step(job, 1)
    refused = run(command(daemon.runs_root, spec, "--set", "if_exists=replace"))
    assert (refused.returncode, "another run" in refused.stderr) == (2, True)
    daemon.cancel(job)
    assert daemon.events(job, "train_begin")[0]["step"] >= 2000


def pause(daemon, spec):
    job = daemon.wait_for_step(daemon.submit(spec), 1)
    return daemon.post(daemon.path(job, "pause")).expect(200)


def train_there(daemon, if_exists, steps=100):
    trainer = {"train_steps": steps, "eval_every_steps": steps, "steps_per_loop": steps}
    spec = tiny_spec(model_dir="shared", if_exists=if_exists, trainer=trainer)
    return run(command(daemon.runs_root, spec))


@pytest.mark.parametrize("stop", ["paused", "preempted"])
def test_a_job_that_has_stopped_keeps_the_worker_out(start_daemon, stop):
    daemon = start_daemon(threads=1, args=["--min-run", "1"])
    if stop == "paused":
        job = pause(daemon, endless_spec(model_dir="shared"))
    else:
        job = daemon.wait_for_step(daemon.submit(endless_spec(model_dir="shared")), 1)
        daemon.wait_for_step(daemon.submit(endless_spec(priority=1)), 1)
    assert "another run" in train_there(daemon, "replace").stderr
    daemon.kill()
    assert "another run" in train_there(daemon.start(), "replace").stderr
    daemon.cancel(job)
    assert train_there(daemon, "replace").returncode == 0


def test_only_so_many_locks_are_kept(daemon):
    def locks():
        with os.scandir(f"/proc/{daemon.process.pid}/fd") as entries:
            return sum(os.path.realpath(entry).endswith("/.lock") for entry in entries)

    jobs = [pause(daemon, endless_spec()) for _ in range(66)]
    assert locks() == 64
    daemon.cancel(jobs[0])
    assert locks() == 63
    pause(daemon, endless_spec())
    assert locks() == 64


@pytest.mark.parametrize(("ours", "theirs"), [("resume", "resume"), ("error", "replace")])
def test_a_job_fails_if_the_worker_trained_there_while_the_daemon_was_down(daemon, ours, theirs):
    job = pause(daemon, endless_spec(model_dir="shared", if_exists=ours))
    daemon.stop()
    assert train_there(daemon, theirs, job["step"] + 100).returncode == 0
    saves = names_in(daemon.model_dir(job) / "checkpoints")
    daemon.start().post(daemon.path(job, "resume")).expect(200)
    error = daemon.wait(job, "failed")["error"]
    assert (error["code"], "another run has trained" in error["message"]) == ("conflict", True)
    assert names_in(daemon.model_dir(job) / "checkpoints") == saves


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ([], 2, "model_dir: is required"),
        (["--set", "model_dir"], 2, "KEY=VALUE"),
        (["--set", "model_dir=a", "--threads", "many"], 2, "threads: expected"),
        (["--set", "model_dir=job.json/a"], 1, "job.json"),
    ],
)
def test_exit_statuses(tmp_path, options, status, words):
    done = run(command(tmp_path, tiny_spec(), *options))
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr


@pytest.mark.slow
def test_the_example_builds_against_the_installed_library(tmp_path):
    prefix, example = tmp_path / "prefix", REPOSITORY / "examples" / "custom-task"
    run(["cmake", "--install", BIN_DIR.parent, "--prefix", prefix], check=True)
    library = next(prefix.rglob("libtraind.so"))
    symbols = run(["nm", "-D", "--defined-only", "-j", library], check=True).stdout.split()
    assert "traind_task_run" in symbols
    assert all(symbol.startswith("traind_") for symbol in symbols)

    env = os.environ | {"PKG_CONFIG_PATH": library.parent / "pkgconfig"}
    flags = run(["pkg-config", "--cflags", "--libs", "traind"], env=env, check=True).stdout.split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    rpath = f"-Wl,-rpath,{library.parent}"
    run(["cc", *strict, example / "spiral.c", *flags, rpath, "-lm"], cwd=tmp_path, check=True)
    configure = ["cmake", "-GNinja", "-S", example, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"]
    run(configure, check=True)
    run(["cmake", "--build", tmp_path], check=True)

    for program in "a.out", "spiral":
        lines = run([tmp_path / program], cwd=tmp_path, check=True).stdout.splitlines()
        assert float(lines[-3].split()[3].rstrip(",")) > 0.98
        assert lines[-2:] == [f"a point on arm {arm} is taken for arm {arm}" for arm in (0, 1)]
