"""Which jobs are refused a GPU, and how the others share those that there are."""

import shutil
from pathlib import Path

from support.decoders import chat_spec
from support.gpus import CUDA, simulated
from support.harness import BIN_DIR, endless_spec, tiny_spec, until
from support.pretrained import tuning_spec
from support.ranks import marked, processes
from support.tables import customers, table_spec

MIB = 1 << 20
ONE_JOB, TWO_JOBS = "1500", "2500"  # MiB of a GPU; a small job takes a little over 1,024


def with_gpus(start_daemon, *sizes, **options):
    env = simulated(SIMULATED_GPUS=",".join(sizes))
    return marked(start_daemon(env=env, threads=4, **options)).restart()


def visible_to_workers(daemon):
    """For each process that the daemon has started, the GPUs that it may use."""
    environments = (Path(f"/proc/{pid}/environ").read_text() for pid in processes(daemon).values())
    pairs = (pair.partition("=") for text in environments for pair in text.split("\0"))
    return {value for name, _, value in pairs if name == "CUDA_VISIBLE_DEVICES"}


def in_use(daemon):
    return [each["memory_bytes_in_use"] for each in daemon.get("/v1/info").expect(200)["devices"]]


def waits(daemon, job):
    job = daemon.wait_until(job, lambda now: now["reason"] == "waiting_for_device")
    return job["state"] == "queued"


def test_without_the_module_a_job_is_refused_with_the_reason(start_daemon, tmp_path):
    shutil.copy(BIN_DIR / "traind-worker", tmp_path)
    daemon = start_daemon(program=shutil.copy(BIN_DIR / "traind", tmp_path))
    error = daemon.refuse(tiny_spec(**CUDA))
    assert error["param"] == "device" and "CUDA module cannot be loaded" in error["message"]
    daemon.run(tiny_spec(device="cpu"))


def test_without_a_gpu_a_job_is_refused_with_the_reason(start_daemon):
    """Where the real module is built, that is the one which finds none."""
    env = {} if (BIN_DIR / "libtraind-cuda.so").exists() else simulated()
    error = start_daemon(env=env | {"CUDA_VISIBLE_DEVICES": ""}).refuse(tiny_spec(**CUDA))
    assert error["param"] == "device" and "no GPU can be used: " in error["message"]


def test_without_the_worker_a_job_is_refused(start_daemon, tmp_path):
    alone = shutil.copy(BIN_DIR / "traind", tmp_path)
    error = start_daemon(env=simulated(), program=alone).refuse(tiny_spec(**CUDA))
    assert error["param"] == "device" and "traind-worker, which is missing" in error["message"]


def test_no_program_links_cuda_and_only_a_job_that_asks_loads_it(start_daemon):
    daemon = with_gpus(start_daemon, ONE_JOB)
    maps = Path(f"/proc/{daemon.process.pid}/maps")
    daemon.run(tiny_spec())
    assert in_use(daemon) == [] and "cuda" not in maps.read_text()
    plan = daemon.dry_run(tiny_spec(**CUDA))["plan"]
    assert 1024 * MIB < plan["device_memory_bytes"] < 1100 * MIB
    assert in_use(daemon) == [0] and "cuda" in maps.read_text()


def test_what_a_gpu_cannot_run_is_refused_by_name(start_daemon):
    daemon = with_gpus(start_daemon, ONE_JOB, ONE_JOB)
    table = table_spec(daemon, "customers.csv", customers(60), "churned")
    norm = {"layers": [{"name": "norm", "type": "batch_norm"}, {"type": "dense", "units": 3}]}
    wide = {"layers": [{"type": "dense", "units": 1 << 22}]}
    samples = {"samples": {"prompts": ["a"]}}
    for spec, param, words in [
        (tuning_spec(daemon, "dinov2"), "model.layers[", "the grid_embedding layer"),
        (chat_spec(daemon, "llama"), "model.layers[", "on a GPU"),
        (chat_spec(daemon, "gpt2", trainer=samples), "trainer.samples", "on the CPU"),
        (table | {"model": {"preset": "trees"}}, "device", '"trees" runs only on the CPU'),
        (table | {"model": {"preset": "auto"}}, "device", "runs only on the CPU"),
        (tiny_spec(trainer={"precision": "mixed_float16"}), "trainer.precision", "mixed_float16"),
        (tiny_spec(model=norm, workers=2), "model.layers[0]", 'batch_norm layer "norm"'),
        (tiny_spec(workers=3), "workers", "and it has 2"),
        (tiny_spec(model=wide, data={"batch_size": 512}), "model.layers[0]", "the limit on a GPU"),
        ({"mode": "continuous_eval", "model_dir": "run"}, "device", "continuous_eval"),
    ]:
        error = daemon.refuse(spec | CUDA)
        assert error["param"].startswith(param) and words in error["message"], error
    assert '"cuda"' in daemon.refuse(tiny_spec(device="gpu"))["hint"]
    error = daemon.refuse(tiny_spec(model=wide, **CUDA))
    assert error["code"] == "out_of_memory" and "Simulated GPU has 1500.0 MiB" in error["message"]


def test_jobs_spread_over_the_gpus_and_share_one_while_its_memory_lasts(start_daemon):
    daemon = with_gpus(start_daemon, ONE_JOB, TWO_JOBS)
    need = daemon.dry_run(endless_spec(**CUDA))["plan"]["device_memory_bytes"]
    jobs = []
    for used in ([1, 0], [1, 1], [1, 2]):
        jobs.append(daemon.wait_for_step(daemon.submit(endless_spec(**CUDA)), 1))
        assert in_use(daemon) == [count * need for count in used]
    last = daemon.submit(tiny_spec(**CUDA))
    assert waits(daemon, last)
    daemon.run(tiny_spec())

    daemon.cancel(jobs[1])
    daemon.cancel(jobs[2])
    daemon.wait(last)
    assert visible_to_workers(daemon) == {"GPU-00"}
    assert "device_bytes" not in daemon.job(last)


def test_a_higher_priority_takes_the_gpu_and_spares_the_jobs_on_the_cpu(start_daemon):
    daemon = with_gpus(start_daemon, ONE_JOB, args=["--min-run", 1])
    on_cpu, low = daemon.submit(endless_spec()), daemon.submit(endless_spec(**CUDA))
    daemon.wait_for_step(low, 1)
    high = daemon.submit(endless_spec(priority=1, **CUDA))
    daemon.wait_for_step(high, 1)
    assert daemon.job(low)["reason"] == "preempted"
    daemon.cancel(high)
    daemon.wait_for_step(low, daemon.job(low)["step"] + 1)
    assert [event["state"] for event in daemon.events(on_cpu, "state")].count("running") == 1


def test_each_worker_takes_a_gpu(start_daemon):
    daemon = with_gpus(start_daemon, ONE_JOB, ONE_JOB, ONE_JOB)
    first = daemon.wait_for_step(daemon.submit(endless_spec(**CUDA)), 1)
    both = daemon.wait_for_step(daemon.submit(endless_spec(workers=2, **CUDA)), 1)
    assert all(in_use(daemon)) and waits(daemon, daemon.submit(endless_spec(workers=3, **CUDA)))
    daemon.cancel(first)
    assert visible_to_workers(daemon) == {"GPU-01,GPU-02"}
    daemon.cancel(both)
    until(lambda: all(in_use(daemon)), "the three workers")


def test_a_job_whose_gpu_is_gone_waits_for_it_and_holds_up_nobody(start_daemon):
    daemon = with_gpus(start_daemon, ONE_JOB)
    job = daemon.wait_for_step(daemon.submit(endless_spec(**CUDA)), 1)
    daemon.env["CUDA_VISIBLE_DEVICES"] = ""
    assert waits(daemon.restart(), job)
    until(lambda: "no GPU can be used" in daemon.log, "the reason")
    daemon.run(tiny_spec())
    del daemon.env["CUDA_VISIBLE_DEVICES"]
    daemon.restart().wait_for_step(job, daemon.job(job)["step"] + 1)
