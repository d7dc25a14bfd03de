"""A job with several workers in the daemon: scheduling, lost workers, and other hosts."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

from support.files import bits, example, final_weights, history, real_data
from support.harness import SLOWDOWN, Daemon, endless_spec, patched, tiny_spec, until
from support.ranks import marked, processes, signal_rank

LONG = tiny_spec(
    workers=2,
    optimizer={"learning_rate": 0.001},
    trainer={
        "train_steps": 300_000,
        "steps_per_epoch": 4000,
        "steps_per_loop": 1000,
        "eval_every_steps": 4000,
        "keep_last": 100,
    },
)


@pytest.fixture
def start(new_folder):
    """Starts daemons that must leave no process behind."""

    def check_alone(daemon):
        daemon.stop()
        assert processes(daemon) == {}

    def start_marked(kind=Daemon, **options):
        daemon = marked(kind(new_folder(), **options))
        stack.callback(check_alone, daemon)
        return daemon.start()

    with ExitStack() as stack:
        yield start_marked


def wait_for(daemon, job, state):
    return daemon.wait_until(job, lambda now: now["state"] == state)


def wait_for_progress(daemon, job, attempt):
    def begun():
        return len(daemon.events(job, "train_begin")) >= attempt

    until(begun, "an attempt to begin")
    return daemon.wait_for_step(job, daemon.job(job)["step"] + 1)


@pytest.mark.slow
def test_no_interruption_changes_a_bit_or_repeats_a_row(start):
    daemon = start(args=["--mpi-timeout", "3"])
    unbroken = daemon.run(LONG)
    job = daemon.submit(LONG)
    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": job["model_dir"]})

    def pause():
        daemon.post(daemon.path(job, "pause")).expect(200)
        wait_for(daemon, job, "paused")
        assert processes(daemon) == {}
        daemon.post(daemon.path(job, "resume")).expect(200)

    def kill_daemon():
        daemon.kill()
        daemon.start()

    interruptions = [
        pause,
        lambda: signal_rank(daemon, 1, signal.SIGKILL),
        kill_daemon,
        lambda: signal_rank(daemon, 0, signal.SIGKILL),
        daemon.restart,
        lambda: signal_rank(daemon, 1, signal.SIGSTOP),
    ]
    for attempt, interrupt in enumerate(interruptions, 1):
        daemon.wait_for_step(wait_for_progress(daemon, job, attempt), 6000 * attempt)
        interrupt()
    job = daemon.wait(job)
    assert job["attempt"] == 6
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, unbroken))
    assert history(daemon, job) == history(daemon, unbroken)
    scored = [row["step"] for row in daemon.metrics(daemon.wait(evaluator))]
    assert scored == list(range(4000, 300_001, 4000))


def test_restarts_are_bounded(start):
    daemon = start(args=["--mpi-restarts", "1"])
    job = daemon.submit(endless_spec(workers=2))
    wait_for_progress(daemon, job, 1)
    signal_rank(daemon, None, signal.SIGKILL)  # mpirun itself
    assert wait_for_progress(daemon, job, 2)["reason"] == "worker_lost"
    signal_rank(daemon, 1, signal.SIGKILL)
    job = daemon.wait(job, "failed")
    assert (job["reason"], job["attempt"]) == ("worker_lost", 2)
    assert "rank 1" in job["error"]["message"]
    assert processes(daemon) == {}


def test_the_count_of_restarts_survives_the_daemon(start):
    daemon = start(args=["--mpi-restarts", "1"])
    job = wait_for_progress(daemon, daemon.submit(endless_spec(workers=2)), 1)
    signal_rank(daemon, 1, signal.SIGKILL)
    assert set(wait_for_progress(daemon, job, 2)) == set(job)
    daemon.restart()
    wait_for_progress(daemon, job, 3)
    signal_rank(daemon, 1, signal.SIGKILL)
    assert daemon.wait(job, "failed", timeout=20 * SLOWDOWN)["reason"] == "worker_lost"


def test_workers_are_not_bound_to_a_core(start):
    daemon = start()
    wait_for_progress(daemon, daemon.submit(endless_spec(workers=2)), 1)
    masks = [os.sched_getaffinity(processes(daemon)[rank]) for rank in (0, 1)]
    assert masks == 2 * [os.sched_getaffinity(0)]


def test_open_mpi_5_is_told_not_to_bind_and_its_complaint_is_found(start, tmp_path):
    stand_in = tmp_path / "mpirun"
    stand_in.write_text(
        "#!/bin/sh\n"
        "echo 'A preamble that every failure has.' >&2\n"
        'echo "prterun noticed the binding $PRTE_MCA_hwloc_default_binding_policy." >&2\n'
        "exit 1\n"
    )
    stand_in.chmod(0o755)
    daemon = start(args=["--mpi-restarts", "0"], env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    message = daemon.run(tiny_spec(workers=2), "failed")["error"]["message"]
    assert "prterun noticed the binding none." in message
    assert "preamble" not in message


def test_pausing_a_hung_job_costs_no_restart(start):
    daemon = start(args=["--mpi-restarts", "0", "--mpi-timeout", 3 * SLOWDOWN])
    job = wait_for_progress(daemon, daemon.submit(endless_spec(workers=2)), 1)
    signal_rank(daemon, 1, signal.SIGSTOP)
    daemon.post(daemon.path(job, "pause")).expect(200)
    wait_for(daemon, job, "paused")
    assert processes(daemon) == {}


@pytest.mark.parametrize("hung", [None, 0, 1])
def test_no_process_outlives_a_killed_daemon(start, hung):
    daemon = start()
    wait_for_progress(daemon, daemon.submit(endless_spec(workers=2)), 1)
    assert set(processes(daemon)) == {None, 0, 1}
    if hung is not None:
        signal_rank(daemon, hung, signal.SIGSTOP)
    daemon.kill()
    until(lambda: processes(daemon) == {}, "the workers to end")


def test_local_workers_count_against_the_budget_and_are_preempted(start):
    daemon = start(threads=3, args=["--min-run", "1"])
    first = wait_for_progress(daemon, daemon.submit(endless_spec(workers=2)), 1)
    second = daemon.submit(endless_spec(workers=2))
    assert (second["state"], second["reason"]) == ("queued", "waiting_for_threads")
    daemon.cancel(second)

    daemon.run(tiny_spec(workers=3, priority=1))
    assert "preempted" in [event["reason"] for event in daemon.events(first, "state")]
    wait_for_progress(daemon, first, 2)
    assert daemon.events(first, "train_begin")[1]["step"] >= first["step"]
    daemon.cancel(first)
    assert processes(daemon) == {}


def test_each_local_worker_needs_its_memory(start):
    need = start().dry_run(tiny_spec(workers=2))["plan"]["memory_bytes"]
    daemon = start(args=["--memory", 2 * need - 1])
    assert f"needs {2 * need} bytes" in daemon.refuse(tiny_spec(workers=2))["message"]


def test_workers_read_what_the_job_was_submitted_with(start):
    daemon = start()
    blocker = daemon.submit(endless_spec())
    source = {"inputs": "upload:x.npy", "labels": "y.npy"}
    np.save(daemon.data_root / "x.npy", np.eye(4, dtype=np.float32))
    np.save(daemon.data_root / "y.npy", [0, 1, 2, 0])
    daemon.upload("x.npy", (daemon.data_root / "x.npy").read_bytes())
    spec = tiny_spec(workers=2) | {"data": {"train": source}}
    kept, confined = daemon.submit(spec), daemon.submit(spec)
    daemon.post(daemon.path(confined, "pause")).expect(200)
    daemon.upload("x.npy", "something else")
    daemon.cancel(blocker)
    daemon.wait(kept)

    outside = (daemon.data_root / "y.npy").rename(daemon.data_root.parent / "y.npy")
    (daemon.data_root / "y.npy").symlink_to(outside)
    daemon.post(daemon.path(confined, "resume")).expect(200)
    assert "outside the data roots" in daemon.wait(confined, "failed")["error"]["message"]


# Other hosts, as network namespaces.

ADDRESSES = ["10.77.0.1", "10.77.0.2"]

# In place of ssh. The name of its own keeps Open MPI from using shared memory.
AGENT = """#!/bin/sh
shift
exec ip netns exec {namespace} unshare --uts sh -c "hostname far; $*"
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def namespaces():
    """Two, joined by a cable that leads nowhere else."""
    names = [f"traind-test-{os.getpid()}-{side}" for side in ("near", "far")]
    with ExitStack() as stack:
        try:
            for name in names:
                ip("netns", "add", name)
                stack.callback(ip, "netns", "delete", name)
            ends = [("cable", "netns", name) for name in names]
            ip("link", "add", *ends[0], "type", "veth", "peer", "name", *ends[1])
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces cannot be made here")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names


@pytest.fixture
def start_on_hosts(namespaces, start, tmp_path):
    near, far = namespaces
    agent = tmp_path / "agent"
    agent.write_text(AGENT.format(namespace=far))
    agent.chmod(0o755)
    door = f"/tmp/{near}.socket"  # its port is out of reach from here

    class Near(Daemon):
        def command(self):
            return [shutil.which("ip"), "netns", "exec", near, *super().command()]

        def connect(self):
            connection = http.client.HTTPConnection("localhost")
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(door)
            return connection

    options = f"--mca plm_rsh_agent {agent} --mca pml ob1 --mca btl self,tcp"
    args = ["--socket", door, "--mpi-hosts", ",".join(ADDRESSES), "--mpi-options", options]
    return lambda *more, **options: start(Near, args=[*args, *more], **options)


def bytes_received(namespace):
    words = ["ip", "netns", "exec", namespace, "cat", "/sys/class/net/cable/statistics/rx_bytes"]
    return int(subprocess.check_output(words))


def test_hosts_serve_one_job_at_a_time_and_a_cut_cable_is_survived(namespaces, start_on_hosts):
    daemon = start_on_hosts("--mpi-timeout", 4 * SLOWDOWN)
    assert "room for 2" in daemon.refuse(tiny_spec(workers=3))["message"]
    first = wait_for_progress(daemon, daemon.submit(endless_spec(workers=2)), 1)
    second = daemon.submit(tiny_spec(workers=2))
    assert second["reason"] == "waiting_for_hosts"
    daemon.run(tiny_spec())

    ip("-n", namespaces[1], "link", "set", "cable", "down")
    until(lambda: "no progress" in daemon.log, "the hang to be noticed")
    ip("-n", namespaces[1], "link", "set", "cable", "up")
    assert wait_for_progress(daemon, first, 2)["attempt"] >= 2
    daemon.cancel(first)
    daemon.wait(second)
    until(lambda: processes(daemon) == {}, "the far worker to end")


def test_embedding_gradients_travel_sparse(namespaces, start_on_hosts):
    daemon = start_on_hosts()
    rows = "".join(f"u{i},{i % 2}\n" for i in range(100))
    columns = {"user": {"type": "categorical", "hash_buckets": 200_000}}
    embedding = {"type": "embedding", "inputs": "categories", "width": 16, "sparse": True}
    spec = tiny_spec(workers=2, model={"layers": [embedding, {"type": "dense", "units": 2}]})
    train = {"path": daemon.upload("users.csv", "user,y\n" + rows)}
    spec["data"] = {"batch_size": 8, "train": train, "target": "y", "columns": columns}
    table_bytes = max(w.nbytes for w in final_weights(daemon, daemon.run(spec)).values())
    assert table_bytes > 10**7
    assert 100 * 4 * 16 * 4 < bytes_received(namespaces[1]) < table_bytes / 10


@pytest.mark.slow
def test_the_mnist_example_here_on_two_hosts_and_with_a_rank_killed(start, start_on_hosts):
    spec = patched(example("mnist"), {"workers": 2})
    results = []
    for starter in start, start_on_hosts:
        daemon = starter(data_roots=[real_data("mnist")])
        job = daemon.submit(spec)
        if starter is start_on_hosts:
            until(lambda: daemon.checkpoints(job), "a checkpoint")  # noqa: B023
            signal_rank(daemon, 1, signal.SIGKILL)
        job = daemon.wait(job)
        assert job["metrics"]["val"]["accuracy"] > 0.95
        results.append((job["attempt"], bits(final_weights(daemon, job))))
    assert results[0][1] == results[1][1]
    assert [attempt for attempt, _ in results] == [1, 2]
