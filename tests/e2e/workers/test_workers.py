"""What several workers compute, against one process."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest

from support.files import bits, example, final_weights, history, names_in, save_npy, weights
from support.harness import BIN_DIR, Daemon, endless_spec, patched, tiny_spec
from support.ranks import mpirun, mpirun_command
from support.tables import csv_text, customers
from support.uneven import masked_tokens, weighted_clicks

SOURCE = {"format": "synthetic", "examples": 300, "shape": [8, 8, 2], "classes": 4}
SMOOTH = {
    "data": {
        "batch_size": 24,
        "train": SOURCE,
        "eval": SOURCE | {"examples": 49},
        "augment": {"flip": True, "pad": 1},
    },
    "model": {
        "layers": [
            {"type": "conv2d", "filters": 8, "kernel": 3, "use_bias": False},
            {"type": "batch_norm", "activation": "tanh"},
            {"type": "flatten"},
            {"type": "dropout", "rate": 0.2},
            {"type": "dense", "units": 70, "activation": "tanh"},
            {"type": "dense", "units": 4},
        ]
    },
    "metrics": ["accuracy", "auc"],
    "optimizer": {"type": "sgd", "learning_rate": 0.01, "momentum": 0.9},
    "trainer": {"train_steps": 50, "steps_per_loop": 10, "eval_every_steps": 25},
}


@pytest.fixture(scope="module")
def daemon(new_shared_folder):
    daemon = Daemon(new_shared_folder(), threads=4).start()
    yield daemon
    daemon.stop()


def compare(daemon, spec, workers, tolerance=1e-4):
    single, several = daemon.run(spec), daemon.run(spec | {"workers": workers})
    got = final_weights(daemon, several)
    for name, wanted in final_weights(daemon, single).items():
        np.testing.assert_allclose(got[name], wanted, atol=tolerance, rtol=0, err_msg=name)
    for ours, theirs in zip(history(daemon, several), history(daemon, single), strict=True):
        assert ours[:2] == theirs[:2]
        assert ours[2] == pytest.approx(theirs[2], abs=tolerance, rel=tolerance)
    return single, several


@pytest.mark.parametrize(
    ("workers", "batch_size"),
    [(3, 4), *(pytest.param(w, b, marks=pytest.mark.slow) for w in (2, 3) for b in (24, 23))],
)
def test_fifty_updates_of_a_smooth_model(daemon, workers, batch_size):
    spec = patched(SMOOTH, {"data": {"batch_size": batch_size}})
    spec["optimizer"]["learning_rate"] *= batch_size / 24
    single, several = compare(daemon, spec, workers)
    assert several["metrics"]["val"]["examples"] == 49
    events = [[(e["type"], e["step"]) for e in daemon.events(job)] for job in (single, several)]
    assert events[0] == events[1]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [2, 3])
def test_one_update_of_the_cnn(daemon, workers):
    source = {"format": "synthetic", "examples": 64, "shape": [28, 28, 1], "classes": 10}
    spec = {key: example("mnist")[key] for key in ("model", "optimizer")}
    spec |= {"data": {"batch_size": 32, "train": source}, "trainer": {"train_steps": 1}}
    compare(daemon, spec, workers)


@pytest.mark.slow
@pytest.mark.parametrize(
    "patch",
    [
        {"optimizer": {"clip_norm": 0.3}, "trainer": {"micro_batches": 2}},
        {"data": {"augment": {"mixup": 0.8}}, "metrics": ["mean_input"]},
        {"trainer": {"early_stopping": {"patience": 1, "min_delta": 9}, "eval_every_steps": 5}},
    ],
    ids=["passes", "mixup", "early_stopping"],
)
def test_other_settings(daemon, patch):
    single, several = compare(daemon, patched(SMOOTH, patch), 3)
    assert (several["reason"], several["step"]) == (single["reason"], single["step"])


def test_an_overflow_in_one_shard_skips_the_update_for_all(daemon):
    inputs = np.random.default_rng(0).normal(scale=0.1, size=(32, 4)).astype(np.float32)
    targets = np.zeros((32, 1), np.float32)
    targets[7] = 1000
    train = save_npy(daemon, "outlier", inputs, targets)
    layers = [{"type": "dense", "units": 8}, {"type": "dense", "units": 1}]
    spec = tiny_spec(model={"layers": layers}, loss="mse", optimizer={"learning_rate": 1e-3})
    spec["data"] = {"batch_size": 8, "train": train, "shuffle": False}
    spec["trainer"] = {"train_steps": 12, "steps_per_loop": 1, "precision": "mixed_float16"}
    _, several = compare(daemon, spec, 2)
    scales = [values["loss_scale"] for _, _, values in history(daemon, several)]
    assert scales == [2**14] * 4 + [2**13] * 4 + [2**12] * 4


@pytest.mark.parametrize("workers", [2, 3])
def test_sparse_embeddings_and_row_weights(daemon, workers):
    spec = weighted_clicks(daemon, sparse=True, batch_size=31)
    spec["trainer"] = {"train_steps": 50, "micro_batches": workers - 1}
    compare(daemon, spec, workers)


def test_tokens_count_alike_however_the_workers_share_them(daemon):
    source, model = masked_tokens(daemon)
    data = {"batch_size": 13, "train": source, "eval": source}
    compare(daemon, SMOOTH | {"data": data, "model": model, "metrics": []}, 3)


@pytest.mark.parametrize("examples", [2, 49, 50])
def test_evaluation_counts_every_example_once(daemon, examples):
    """Each input is another power of two, so their mean tells exactly which were counted."""
    inputs = 2.0 ** -np.arange(examples, dtype=np.float32).reshape(-1, 1)
    source = save_npy(daemon, f"powers{examples}", inputs, np.arange(examples) % 2)
    spec = tiny_spec(workers=3, metrics=["mean_input", "accuracy", "auc"])
    spec["data"] = {"batch_size": 8, "train": source, "eval": source}
    job = daemon.run(patched(spec, {"trainer": {"train_steps": 2}}))
    values = job["metrics"]["val"]
    assert values["examples"] == examples
    assert values["mean_input"] == inputs.sum(dtype=np.float64) / examples

    alone = daemon.run(job["spec"] | {"mode": "eval", "model_dir": job["model_dir"]})
    assert alone["metrics"]["val"] == pytest.approx(values, rel=1e-6)


def test_a_resumed_run_is_the_unbroken_one_and_any_number_can_go_on(daemon):
    train = {"path": daemon.upload("customers.csv", csv_text(customers()))}
    spec = {
        "workers": 3,
        "data": {"batch_size": 20, "train": train, "target": "churned"},
        "optimizer": {"type": "adamw", "schedule": {"type": "constant"}},
        "stages": [{"train_steps": 10}, {"train_steps": 20, "data": {"batch_size": 31}}],
        "trainer": {"checkpoint_every_steps": 5, "keep_last": 10},
    }
    unbroken = daemon.run(spec)
    wanted = final_weights(daemon, unbroken)
    folder = daemon.model_dir(unbroken)
    for workers, step in (3, 5), (3, 20), (2, 25), (1, 25):
        (folder / "marker.txt").unlink()
        for name in names_in(folder / "checkpoints")[step // 5 :]:
            (folder / "checkpoints" / name).unlink()
        again = {"workers": workers, "model_dir": unbroken["model_dir"], "if_exists": "resume"}
        job = daemon.run(spec | again)
        assert daemon.events(job, "train_begin")[0]["step"] == step
        got = final_weights(daemon, job)
        assert workers != 3 or bits(got) == bits(wanted)
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], atol=1e-4, rtol=0, err_msg=name)


def test_a_failure_is_the_jobs_own(daemon):
    layers = [{"type": "dense", "units": 8}, {"type": "dense", "units": 3}]
    spec = tiny_spec(workers=2, model={"layers": layers}, optimizer={"learning_rate": 1e30})
    job = daemon.run(spec, "failed")
    assert (job["reason"], job["attempt"]) == ("diverged", 1)
    assert "learning_rate" in job["error"]["hint"]


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ({"workers": 5}, "budget for all jobs is 4"),
        ({"workers": 3, "data": {"batch_size": 2}}, "only 2 examples"),
        ({"workers": 3, "trainer": {"micro_batches": 3}}, "micro-batch has only 2"),
        ({"workers": 0}, "1"),
    ],
)
def test_refusals(daemon, patch, words):
    error = daemon.refuse(tiny_spec(**patch))
    assert error["param"] == "workers"
    assert words in error["message"]


def test_without_mpirun_only_one_worker_runs(start_daemon):
    daemon = start_daemon(env={"PATH": "/nowhere"})
    assert "openmpi-bin" in daemon.refuse(tiny_spec(workers=2))["hint"]
    daemon.run(tiny_spec(workers=1))


# Under the user's own mpirun.


def test_only_rank_0_writes_and_speaks_and_the_bits_are_the_daemons(daemon, tmp_path):
    half = patched(SMOOTH, {"trainer": {"train_steps": 25}})
    assert mpirun(tmp_path, *[(half, "--threads", 1)] * 3).returncode == 0
    done = mpirun(tmp_path, *[(SMOOTH | {"if_exists": "resume"}, "--threads", 2)] * 3)
    assert done.returncode == 0, done.stderr
    assert names_in(tmp_path / "rank1" / "run") == names_in(tmp_path / "rank2" / "run") == []

    job = daemon.run(SMOOTH | {"workers": 3})
    assert json.loads(done.stdout)["metrics"]["val"] == job["metrics"]["val"]
    exported = weights(tmp_path / "rank0" / "run" / "exports" / "model.safetensors")
    assert bits(exported) == bits(final_weights(daemon, job))


def test_workers_that_differ_do_not_start(tmp_path):
    def complaint(*ranks):
        done = mpirun(tmp_path, *ranks)
        assert done.returncode == 2
        assert names_in(tmp_path / "rank0" / "run") in ([], [".lock"])
        (line,) = [line for line in done.stderr.splitlines() if line.startswith("traind-worker:")]
        return line

    for root, labels in ("a", [0, 1, 2, 0]), ("b", [0, 1, 2, 1]):
        (tmp_path / root).mkdir()
        np.save(tmp_path / root / "x.npy", np.eye(4, dtype=np.float32))
        np.save(tmp_path / root / "y.npy", labels)
    spec = tiny_spec() | {"data": {"train": {"inputs": "x.npy", "labels": "y.npy"}}}
    first, other, missing = ((spec, "--data-root", tmp_path / root) for root in "abc")
    assert "worker 2: data.train: holds other examples" in complaint(first, first, other)
    assert "worker 1: data.train" in complaint(first, missing)
    assert "worker 1: optimizer" in complaint(
        (tiny_spec(),), (tiny_spec(optimizer={"momentum": 0.5}),)
    )
    assert "TRAIND_KERNELS" in complaint((tiny_spec(),), (tiny_spec(), "TRAIND_KERNELS=plain"))
    assert "workers: is 3, but 2" in complaint(*[(tiny_spec(workers=3),)] * 2)


def test_workers_with_other_weights_do_not_start(daemon, tmp_path):
    for seed in 0, 1:
        (tmp_path / f"{seed}").mkdir()
        (tmp_path / f"{seed}" / "start").write_bytes(
            daemon.export(daemon.run(tiny_spec(seed=seed)))
        )
    spec = tiny_spec(trainer={"init_from": {"path": "start"}})
    done = mpirun(tmp_path, *[(spec, "--data-root", tmp_path / f"{seed}") for seed in (0, 1)])
    assert "worker 1: its weights are not worker 0's" in done.stderr


def test_without_a_launcher_it_says_what_to_do(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(tiny_spec(workers=2, model_dir="run")))
    words = [BIN_DIR / "traind-worker", "job.json"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "mpirun -n 2 traind-worker" in done.stderr

    unjoined = os.environ | {"SLURM_STEP_NUM_TASKS": "2"}
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, env=unjoined)
    assert done.returncode == 1
    assert "srun --mpi=pmix" in done.stderr


def test_sigusr1_saves_and_stops(tmp_path):
    words = mpirun_command(tmp_path, *[(endless_spec(), "--events")] * 2)
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as launcher:
        try:
            assert any(b"loop_end" in line for line in launcher.stdout)
        finally:
            launcher.send_signal(signal.SIGUSR1)
            launcher.communicate()
    assert launcher.returncode > 128
    assert len(names_in(tmp_path / "rank0" / "run" / "backup")) == 1
