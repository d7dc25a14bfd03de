"""Small disks, and quotas. Such a case runs this file in a mount namespace of its own."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.faults import faulty, preloads, run_with_own_mounts
from support.harness import Daemon, tiny_spec, until
from support.images import folder, spec_for

MIB = 2**20
DISK_MIB = 32
SPARE_MIB = DISK_MIB / 16  # what the cache leaves free, as the reserve holds
IMAGE_MIB = 3


@contextmanager
def on_small_disk(path, *args):
    daemon = Daemon(path, args=args)
    daemon.state_dir.mkdir()
    options = f"size={DISK_MIB}m"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", daemon.state_dir], check=True)
    try:
        yield daemon.start()
    finally:
        daemon.stop()


def grow(daemon, mib):
    subprocess.run(["mount", "-o", f"remount,size={mib}m", daemon.state_dir], check=True)


def images_spec(daemon, name, count, **data):
    """`count` images that take IMAGE_MIB each in the cache."""
    source = {"path": folder(daemon, name, counts=(count - 1, 1)), "size": 1024}
    spec = spec_for(name, data={"batch_size": 1, "train": source, "evals": {}} | data)
    spec["model"]["layers"][0] = {"type": "global_avg_pool"}
    return spec | {"trainer": {"train_steps": 1}}


def attempts(daemon, job):
    return [event["state"] for event in daemon.events(job, "state")].count("running")


def needed_mib(daemon, job):
    job = daemon.wait_until(job, lambda now: now["state"] == "paused")
    assert job["reason"] == "disk_full"
    return float(re.search(r"at least ([\d.]+) MiB free in the state", job["warnings"][-1])[1])


def a_job_says_what_room_it_needs_and_waits_for_it(path):
    with on_small_disk(path) as daemon:
        job = daemon.submit(images_spec(daemon, "a", 12))
        assert needed_mib(daemon, job) == pytest.approx(12 * IMAGE_MIB + SPARE_MIB, abs=0.11)
        daemon.run(tiny_spec())
        time.sleep(1.5)  # past the first retry of a job that does not know
        assert attempts(daemon, job) == 1
        grow(daemon, 48)
        daemon.wait(job)
        assert attempts(daemon, job) == 2


def idle_entries_make_way(path):
    with on_small_disk(path) as daemon:
        for name in "ab":
            assert attempts(daemon, daemon.run(images_spec(daemon, name, 6))) == 1
        assert len(list((daemon.state_dir / "cache").iterdir())) == 1


def a_table_leaves_the_reserve_its_room(path):
    with on_small_disk(path) as daemon:
        rows = "".join(f"{i}.5,{i % 2}\n" for i in range(150_000))
        (daemon.data_root / "t.csv").write_text("x,y\n" + rows)
        disk = os.statvfs(daemon.state_dir)
        filler = disk.f_bavail * disk.f_frsize - int((SPARE_MIB + 0.5) * MIB)
        (daemon.state_dir / "filler").write_bytes(bytes(filler))
        error = daemon.refuse({"data": {"train": {"path": "t.csv"}, "target": "y"}}, 507)
        assert "needs at least" in error["message"]
        daemon.run(tiny_spec())


def two_sources_that_fit_only_alone_do_not_take_turns(path):
    with on_small_disk(path, "--cache-limit", "1M") as daemon:
        other = {"path": folder(daemon, "b", counts=(5, 1))}
        job = daemon.submit(images_spec(daemon, "a", 6, evals=None, eval=other))
        daemon.wait_until(
            job, lambda now: len(now["warnings"]) > 1 and "MiB" in now["warnings"][-2]
        )
        time.sleep(2.5)
        assert attempts(daemon, job) == 2
        grow(daemon, 48)
        daemon.wait(job)


@pytest.mark.parametrize(
    "case",
    [
        a_job_says_what_room_it_needs_and_waits_for_it,
        idle_entries_make_way,
        a_table_leaves_the_reserve_its_room,
        pytest.param(two_sources_that_fit_only_alone_do_not_take_turns, marks=pytest.mark.full),
    ],
)
def test_on_a_small_disk(tmp_path, case):
    run_with_own_mounts(__file__, case.__name__, tmp_path)


@preloads
def test_a_daemon_that_starts_over_its_quota_draws_on_the_reserve(tmp_path):
    flag = tmp_path / "quota"
    daemon = faulty(tmp_path, FAULT_QUOTA=flag).start()
    try:
        reserve = daemon.state_dir / "reserve"
        whole = reserve.stat().st_size
        flag.touch()
        daemon.restart()
        assert reserve.stat().st_size < whole
        assert daemon.refuse(tiny_spec(), 507)["code"] == "disk_full"
        flag.unlink()
        until(lambda: "has room again" in daemon.log, "the reserve to be refilled")
        assert reserve.stat().st_size == whole
        daemon.run(tiny_spec())
    finally:
        daemon.stop()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
