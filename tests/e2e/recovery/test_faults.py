"""Writes that fail, and disks that fill."""

import errno
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.faults import UNSHARE, faulty, preloads, run_with_own_mounts
from support.files import bits, final_weights, history
from support.harness import DEADLINE_SECONDS, Daemon, endless_spec, tiny_spec, until

TRAINER = {"train_steps": 20, "eval_every_steps": 10, "keep_last": 1}
SPEC = tiny_spec(model_dir="run", trainer=TRAINER | {"init_from": {"path": "first.safetensors"}})


def converse(daemon):
    """Starts the daemon and submits, changes and follows a job. Returns what it acknowledged."""
    try:
        daemon.start().get("/healthz")
    except (AssertionError, OSError):
        assert daemon.process.wait(DEADLINE_SECONDS) == 1, daemon.log
        daemon.process = None
        return None, {}
    answer = daemon.post("/v1/jobs", SPEC, headers={"Idempotency-Key": "once"})
    if answer.status != 201:
        assert answer.status in (500, 507), answer.body
        return None, {}
    patch = daemon.request("PATCH", daemon.path(answer.json), {"labels": {"kept": "yes"}})
    return daemon.wait(answer.json, None), {"kept": "yes"} if patch.status == 200 else {}


def check_fault(folder, template, at, cause, unbroken):
    """Fails call number `at`, kills the daemon, and checks what the next one has."""
    shutil.copytree(template, folder, ignore=shutil.ignore_patterns("reserve"))
    daemon = faulty(folder, FAULT_AT=at, FAULT_ERRNO=cause)
    try:
        seen, labels = converse(daemon)
        rows = seen and daemon.metrics(seen)
        daemon.kill()
        daemon.env = {}
        daemon.start()
        if seen:
            assert daemon.job(seen) == seen
            assert daemon.metrics(seen) == rows
            assert daemon.rows("/v1/jobs", label="kept=yes") or not labels
        job = daemon.post("/v1/jobs", SPEC, headers={"Idempotency-Key": "once"})
        assert job.status == 200 or (job.status == 201 and not seen)
        job = daemon.wait(job.json, None)
        if job["state"] == "failed":
            assert job["reason"] == "io_error", job["error"]
            again = daemon.post("/v1/jobs", SPEC | {"if_exists": "resume"})
            if again.status != 409 or not (daemon.runs_root / "run/marker.txt").exists():
                daemon.wait(again.expect(201))
        else:
            assert history(daemon, job) == unbroken["history"]
        assert bits(final_weights(daemon, job)) == unbroken["weights"]
        assert not list(daemon.state_dir.rglob("*.tmp"))
        until(lambda: not list(daemon.state_dir.glob("pins/*")), "the pins to go")
    except AssertionError as error:
        failed = [line for line in (folder / "calls").read_text().splitlines() if line[0] == "f"]
        raise AssertionError(f"call {at}, errno {cause}: {failed}\n{daemon.log}") from error
    finally:
        daemon.kill()
    injected = "failed " in (folder / "calls").read_text()
    shutil.rmtree(folder)
    return injected


@preloads
@pytest.mark.parametrize("sample", [4, pytest.param(None, marks=pytest.mark.full)])
def test_a_failure_at_each_call_loses_nothing_acknowledged(tmp_path, sample):
    template = Daemon(tmp_path / "template").start()
    try:
        first = template.model_dir(template.run(tiny_spec(seed=1)))
        shutil.copy(first / "exports/model.safetensors", template.data_root / "first.safetensors")
    finally:
        template.stop()

    shutil.copytree(tmp_path / "template", tmp_path / "unbroken")
    daemon = faulty(tmp_path / "unbroken")
    try:
        job, _ = converse(daemon)
        unbroken = {"weights": bits(final_weights(daemon, job)), "history": history(daemon, job)}
    finally:
        daemon.kill()
    calls = [line.split()[1] for line in (tmp_path / "unbroken/calls").read_text().splitlines()]

    rng = random.Random(7)
    faults = []
    for kind in "write", "sync", "rename":
        numbers = [at for at, call in enumerate(calls, 1) if call == kind]
        for at in rng.sample(numbers, sample or len(numbers)):
            faults.append((at, rng.choice([errno.EIO, errno.ENOSPC])))

    def check(fault):
        return check_fault(tmp_path / str(fault[0]), tmp_path / "template", *fault, unbroken)

    with ThreadPoolExecutor(6) as pool:
        injected = sum(pool.map(check, faults))
    print(f"{injected} faults injected in {len(faults)} runs")
    assert injected > 0.7 * len(faults)  # how many writes share a commit varies


def wait_for_pause(daemon, job):
    job = daemon.wait_until(job, lambda now: now["state"] == "paused")
    assert job["reason"] == "disk_full"


@preloads
def test_a_full_disk_pauses_a_job_until_there_is_room(tmp_path):
    flag = tmp_path / "full"
    flag.write_text("/runs/broken/checkpoints/")
    daemon = faulty(tmp_path, FAULT_FULL=flag).start()
    try:
        unbroken = daemon.run(tiny_spec())
        job = daemon.submit(tiny_spec(model_dir="broken"))
        wait_for_pause(daemon, job)
        daemon.restart()
        flag.unlink()
        job = daemon.wait(job)
        assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, unbroken))
        assert history(daemon, job) == history(daemon, unbroken)
    finally:
        daemon.stop()


def fill(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))


def live_on_a_full_disk(folder):
    """Runs in a mount namespace of its own."""
    daemon = Daemon(folder)
    daemon.state_dir.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", daemon.state_dir], check=True)
    filler = daemon.state_dir / "filler"
    daemon.start()
    try:
        done = daemon.run(tiny_spec())
        rows = daemon.metrics(done)
        spec = endless_spec(trainer={"checkpoint_every_steps": 20_000})
        kept, cancelled = (daemon.wait_for_step(daemon.submit(spec), 1) for _ in range(2))
        fill(filler)
        for job in kept, cancelled:
            wait_for_pause(daemon, job)
        daemon.kill()
        fill(filler)
        daemon.start()

        assert daemon.refuse(tiny_spec(), 507)["code"] == "disk_full"
        assert daemon.metrics(done) == rows
        fill(filler)
        daemon.cancel(cancelled)
        fill(filler)
        daemon.request("DELETE", daemon.path(done), purge="true").expect(200)
        step = daemon.job(kept)["step"]
        assert daemon.job(kept)["reason"] == "disk_full"

        filler.unlink()
        daemon.wait_for_step(kept, step + 40_000)
        steps = [row["step"] for row in daemon.metrics(daemon.cancel(kept), split="train")]
        assert steps == [2000 * (i + 1) for i in range(len(steps))]
        daemon.run(tiny_spec())
        assert (daemon.state_dir / "reserve").stat().st_size == 24 * 2**20 // 16
    finally:
        daemon.stop()


def test_a_reserve_keeps_the_daemon_working_on_a_full_disk(tmp_path):
    probe = [*UNSHARE, "mount", "-t", "tmpfs", "none", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, check=False).returncode != 0:
        pytest.skip("a tmpfs cannot be mounted in a user namespace here")
    run_with_own_mounts(__file__, tmp_path)


if __name__ == "__main__":
    live_on_a_full_disk(Path(sys.argv[1]))
