"""A run on a GPU ends with the same bits whatever happens to it, and takes no other job with it."""

import os
import signal

import numpy as np
import pytest

from support.files import bits, history, save_npy, weights
from support.gpus import CUDA, last_save, simulated
from support.harness import SANITIZED, endless_spec, tiny_spec, until
from support.ranks import marked, mpirun, processes

MASKED = {"mask_padding": True}
TRANSFORMER = [
    {"type": "embedding", "vocabulary": 30, "width": 8},
    {"type": "transformer_block", "heads": 2, "mlp_width": 8, "dropout": 0.1} | MASKED,
    {"type": "sequence_mean"} | MASKED,
    {"type": "dense", "units": 3},
]
CNN = [
    {"type": "conv2d", "filters": 8, "kernel": 3},
    {"type": "batch_norm", "activation": "relu"},
    {"type": "max_pool", "size": 2},
    {"type": "flatten"},
    {"type": "dense", "units": 3},
]


def source_for(daemon, layers):
    random = np.random.default_rng(0)
    if layers is CNN:
        inputs = random.random((200, 8, 8, 1), np.float32)
    else:
        inputs = random.integers(0, 30, (200, 24))
        inputs[np.arange(24) >= random.integers(1, 22, (200, 1))] = -1
    return save_npy(daemon, "examples", inputs, random.integers(0, 3, 200))


def worker_of(daemon):
    return until(lambda: processes(daemon), "the worker")[None]


@pytest.mark.parametrize(
    "layers, precision", [(CNN, "float32"), (TRANSFORMER, "mixed_bfloat16")], ids=["cnn", "encoder"]
)
def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one(start_daemon, gpu, layers, precision):
    daemon = marked(start_daemon(env=gpu)).restart()
    source = source_for(daemon, layers)
    # Long enough to be caught. A real GPU gets batches whose sums several blocks share.
    steps, rows = (100 if SANITIZED else 2000, 4) if gpu else (12_000, 100)
    trainer = {"train_steps": steps, "steps_per_epoch": steps // 10, "precision": precision}
    spec = CUDA | {
        "data": {"batch_size": rows, "train": source, "eval": source},
        "model": {"layers": layers},
        "optimizer": {"type": "adamw", "clip_norm": 1, "average": 0.99},
        "trainer": trainer | {"steps_per_loop": steps // 20, "eval_batches": 2},
    }
    unbroken, job = daemon.run(spec | {"threads": 1}), daemon.submit(spec)

    daemon.wait_for_step(job, steps // 8)
    daemon.kill()
    daemon.start()
    daemon.wait_for_step(job, steps // 3)
    os.kill(worker_of(daemon), signal.SIGKILL)
    daemon.wait_until(job, lambda now: now["attempt"] == 3 and now["step"] >= steps // 2)
    daemon.post(daemon.path(job, "pause")).expect(200)
    daemon.wait_until(job, lambda now: now["state"] == "paused")
    daemon.post(daemon.path(job, "resume")).expect(200)

    assert daemon.wait(job)["warnings"] == unbroken["warnings"]
    assert bits(last_save(daemon, job)) == bits(last_save(daemon, unbroken))
    assert history(daemon, job) == history(daemon, unbroken)


def test_a_worker_that_crashes_leaves_the_other_jobs_alone(start_daemon, gpu):
    daemon = marked(start_daemon(env=gpu, args=["--mpi-restarts", 0])).restart()
    on_cpu, on_gpu = daemon.submit(endless_spec()), daemon.submit(endless_spec(**CUDA))
    daemon.wait_for_step(on_gpu, 1)
    os.kill(worker_of(daemon), signal.SIGKILL)
    error = daemon.wait(on_gpu, "failed")["error"]
    assert (
        error["code"] == "worker_lost" and "traind-worker ended with signal 9" in error["message"]
    )
    daemon.run(tiny_spec(**CUDA))
    assert daemon.wait_for_step(on_cpu, daemon.job(on_cpu)["step"] + 1)["attempt"] == 1


def test_a_fault_that_passes_costs_a_restart_and_one_that_stays_fails_the_job(
    start_daemon, tmp_path
):
    fault = tmp_path / "GPU-00.fails"
    env = simulated(SIMULATED_GPUS="4096", SIMULATED_GPU_FAULTS=str(tmp_path))
    daemon = start_daemon(env=env, args=["--mpi-restarts", 2])
    on_cpu = daemon.submit(endless_spec())
    job = daemon.submit(endless_spec(**CUDA))
    daemon.wait_for_step(job, 1)
    fault.touch()
    daemon.wait_until(job, lambda now: now["attempt"] > 1)
    fault.unlink()
    daemon.wait_for_step(job, daemon.job(job)["step"] + 1000)

    fault.touch()
    error = daemon.wait(job, "failed")["error"]
    assert "the Simulated GPU (GPU-00) failed: uncorrectable ECC error" in error["message"]
    assert daemon.wait_for_step(on_cpu, daemon.job(on_cpu)["step"] + 1)["attempt"] == 1


@pytest.mark.parametrize("fault, code", [("fails", "worker_lost"), ("full", "out_of_memory")])
def test_a_job_leaves_a_gpu_that_fails_it_for_another(start_daemon, tmp_path, fault, code):
    env = simulated(SIMULATED_GPU_FAULTS=str(tmp_path))
    daemon = start_daemon(env=env, args=["--mpi-restarts", 1])
    (tmp_path / f"GPU-00.{fault}").touch()
    assert daemon.run(tiny_spec(**CUDA))["attempt"] == 2
    (tmp_path / f"GPU-01.{fault}").touch()
    error = daemon.run(tiny_spec(**CUDA), "failed")["error"]
    assert error["code"] == code and "GPU-01" in error["message"]


def test_a_driver_that_hangs_holds_up_only_the_jobs_on_a_gpu(start_daemon, tmp_path):
    daemon = start_daemon(env=simulated(SIMULATED_GPU_FAULTS=str(tmp_path)))
    job = daemon.wait_for_step(daemon.submit(endless_spec(**CUDA)), 1)
    daemon.stop()
    (tmp_path / "hangs").touch()
    daemon.start().run(tiny_spec())
    assert daemon.job(job)["reason"] == "waiting_for_device"
    (tmp_path / "hangs").unlink()
    daemon.wait_for_step(job, daemon.job(job)["step"] + 1)


def worker_spec(workers):
    table = {"type": "embedding", "vocabulary": 99, "width": 5, "sparse": True}
    return {
        "workers": workers,
        "data": {"batch_size": 7, "train": {"inputs": "ids.npy", "labels": "labels.npy"}},
        "model": {"layers": [table, {"type": "dropout", "rate": 0.2}, *CNN[-2:]]},
        "optimizer": {"type": "adam", "learning_rate": 0.01, "clip_norm": 1},
        "trainer": {"train_steps": 20, "micro_batches": 2},
    }


def write_ids(folder):
    ids = np.random.default_rng(0).integers(0, 99, (50, 4))
    np.save(folder / "ids.npy", ids)
    np.save(folder / "labels.npy", ids[:, 0] % 3)


def test_workers_under_mpirun_match_one_on_the_cpu(gpu, daemon, tmp_path):
    """Where there are fewer GPUs than workers, they share."""
    write_ids(daemon.data_root)
    options = "--data-root", daemon.data_root, *(f"{name}={value}" for name, value in gpu.items())
    done = mpirun(tmp_path, *[(worker_spec(3) | CUDA, *options)] * 3)
    assert done.returncode == 0, done.stderr
    ours = weights(tmp_path / "rank0" / "run" / "exports" / "model.safetensors")
    theirs = last_save(daemon, daemon.run(worker_spec(1)))
    for name, value in ours.items():
        np.testing.assert_allclose(value, theirs[f"params/{name}"], atol=1e-5)


def test_a_fault_in_one_worker_ends_them_all_with_its_reason(daemon, tmp_path):
    write_ids(daemon.data_root)
    variables = [
        f"{name}={value}" for name, value in simulated(SIMULATED_GPU_FAULTS=tmp_path).items()
    ]
    (tmp_path / "GPU-01.fails").touch()
    done = mpirun(
        tmp_path, *[(worker_spec(2) | CUDA, "--data-root", daemon.data_root, *variables)] * 2
    )
    assert done.returncode == 1 and "worker 1: the Simulated GPU (GPU-01) failed" in done.stderr
    assert not list(tmp_path.glob("rank0/run/**/*.safetensors"))
