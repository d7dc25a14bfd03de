"""Watching another trainer's folder: which entries count, and how each of them ends."""

import os
import random
import shutil
import time

import numpy as np
import pytest
from safetensors.numpy import save, save_file

from support.archives import zip_of
from support.files import names_in, scalars, step_file
from support.harness import Daemon, tiny_spec, until
from support.pretrained import log_softmax
from support.torch_files import Call, torch_file
from support.trainctl import REFUSED, Trainctl
from support.watching import (
    INPUTS,
    TRUTH,
    finish,
    linear_file,
    linear_logits,
    linear_loss,
    linear_spec,
    losses,
    scored_steps,
    skips,
    watched,
)

# A line of the ledger, as it is stored for a checkpoint that has only been seen.
RELEASED_LINE = (
    '{"name":"model_2.pt","late":false,"stamp":"0000000000000000","digest":"0000000000000000",'
    '"data":"0000000000000000","time":0.0}'
)


def write(folder, step, quality):
    (folder / f"model_{step}.safetensors").write_bytes(linear_file(quality))


def expect(qualities):
    return pytest.approx({step: linear_loss(each) for step, each in qualities.items()}, abs=1e-5)


def assert_serves(daemon, job, quality):
    predictions = daemon.predict(job, {"inputs": INPUTS.tolist()})
    logs = np.log([list(each["probabilities"].values()) for each in predictions])
    np.testing.assert_allclose(logs, log_softmax(linear_logits(quality)), atol=1e-4)


def charted(daemon, job):
    return scalars(daemon.model_dir(job) / "logs" / f"eval-{job['id']}" / "val")["loss"]


def test_the_best_outlives_its_file(daemon):
    job, qualities = daemon.submit(linear_spec(daemon)), {0: 0.5, 10: 2, 20: 1}
    folder = watched(daemon)
    for step, quality in qualities.items():
        write(folder, step, quality)
    daemon.wait_for_step(job, 20)
    sample = f'traind_job_best_step{{job_id="{job["id"]}",name=""}} 10'
    assert sample in daemon.get("/metrics").body.decode()
    assert names_in(folder) == [f"model_{step}.safetensors" for step in qualities]
    shutil.rmtree(folder)
    job = finish(daemon, job, watched(daemon))

    assert (job["reason"], job["warnings"], job["best"]["step"]) == (None, [], 10)
    assert losses(daemon, job) == expect(qualities)
    assert charted(daemon, job) == expect(qualities)
    assert names_in(daemon.model_dir(job) / "checkpoints") == [step_file(10)]
    assert_serves(daemon, job, 2)
    assert daemon.export(job, "onnx")
    again = {"mode": "eval", "model_dir": job["model_dir"], "trainer": {"checkpoint": "best"}}
    assert daemon.run(again)["metrics"] == job["best"]["metrics"]

    daemon.request("DELETE", daemon.path(job), purge="true").expect(200)
    assert not list(daemon.model_dir(job).rglob("*.safetensors"))


def test_slow_truncated_and_broken_files_do_not_stop_later_ones(daemon):
    job, folder = daemon.submit(linear_spec(daemon)), watched(daemon)
    (folder / "model_10.safetensors").write_bytes(linear_file(1)[:-8])
    (folder / "model_15.safetensors").write_bytes(b"not weights at all")
    (folder / "model_16").mkdir()
    write(folder, 40, 4)
    not_numbers = {"fc.weight": TRUTH * np.nan, "fc.bias": np.zeros(3, np.float32)}
    save_file(not_numbers, folder / "model_50.safetensors")
    with (folder / "model_20.safetensors").open("wb", buffering=0) as file:
        for piece in np.array_split(np.frombuffer(linear_file(2), np.uint8), 3):
            time.sleep(2.5)  # longer than a file is left alone before it is read
            file.write(piece.tobytes())
    daemon.wait_until(job, lambda _: len(skips(daemon, job)) == 4 and 20 in losses(daemon, job))

    reasons = [(10, "corrupt"), (15, "corrupt"), (16, "incomplete"), (50, "diverged")]
    assert sorted(skips(daemon, job)) == reasons
    assert any("model_10.safetensors is truncated" in each for each in daemon.job(job)["warnings"])

    write(folder, 10, 1)
    job = finish(daemon, job, folder)
    assert sorted(scored_steps(daemon, job)) == [10, 20, 40]
    assert losses(daemon, job) == expect({10: 1, 20: 2, 40: 4})
    assert list(charted(daemon, job)) == [10, 20, 40]


def test_a_step_that_is_written_again_replaces_its_scores(daemon):
    job, folder = daemon.submit(linear_spec(daemon)), watched(daemon)
    for step, quality in {1: 3, 2: 4, 3: 2, 4: 1}.items():
        write(folder, step, quality)
    daemon.wait_for_step(job, 4)
    daemon.kill()

    before = (folder / "model_2.safetensors").stat()
    write(folder, 2, 0.5)
    os.utime(folder / "model_2.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "model_1.safetensors").unlink()
    write(folder, 4, 1)  # the same weights
    job = finish(daemon.start(), job, folder)

    assert scored_steps(daemon, job) == [1, 2, 3, 4, 2]
    assert losses(daemon, job) == expect({1: 3, 2: 0.5, 3: 2, 4: 1})
    assert charted(daemon, job) == expect({1: 3, 2: 0.5, 3: 2, 4: 1})
    assert job["warnings"] == [
        "step 2 was written again, as model_2.safetensors, and its new scores replace the old"
    ]
    # Step 1 scored better, but its weights are gone.
    assert job["best"]["step"] == 3
    assert_serves(daemon, job, 2)


def test_one_that_vanishes_while_the_daemon_is_down_is_reported(daemon):
    folder = watched(daemon)
    (folder / "model_1.safetensors").write_bytes(linear_file(1)[:-1])
    job = daemon.submit(linear_spec(daemon))
    line = daemon.model_dir(job) / "logs" / f"eval-{job['id']}" / "ledger/1.json"
    until(line.exists, "the file to be seen")
    daemon.kill()
    (folder / "model_1.safetensors").unlink()
    (line.parent / "2.json").write_text(RELEASED_LINE)
    (line.parent / "3.json").write_text(RELEASED_LINE[:20])
    write(folder, 3, 1)
    job = finish(daemon.start(), job, folder)
    assert (sorted(skips(daemon, job)), scored_steps(daemon, job)) == (
        [(1, "removed"), (2, "removed")],
        [3],
    )


class BoundByPermissions(Daemon):
    """Even if the tests run as root."""

    def command(self):
        bound = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
        return bound * (os.geteuid() == 0) + super().command()


@pytest.mark.full
def test_a_file_that_may_not_be_read_is_waited_for(new_folder, request):
    daemon = BoundByPermissions(new_folder()).start()
    request.addfinalizer(daemon.stop)
    folder = watched(daemon)
    for step in 1, 2:
        (folder / f"model_{step}.pt").write_bytes(linear_file(step))
    (folder / "model_1.pt").chmod(0)
    job = daemon.submit(linear_spec(daemon))
    daemon.wait_for_step(job, 2)
    [warning] = daemon.job(job)["warnings"]
    assert "model_1.pt" in warning
    assert "Permission denied" in warning

    (folder / "model_1.pt").chmod(0o644)
    job = finish(daemon, job, folder)
    assert (losses(daemon, job), skips(daemon, job)) == (expect({1: 1, 2: 2}), [])


def test_a_file_that_names_a_callable_calls_nothing(shared_daemon, tmp_path):
    call, folder = Call("os.system", (f"touch {tmp_path}/called",)), watched(shared_daemon, "calls")
    weights = {"fc.weight": TRUTH, "fc.bias": np.zeros(3, np.float32)}
    (folder / "1.pt").write_bytes(torch_file(call))
    for name in "2.pt", "3.pt":
        (folder / name).write_bytes(torch_file({"state_dict": weights, "hook": call}))
    job = finish(shared_daemon, shared_daemon.submit(linear_spec(shared_daemon, "calls")), folder)
    assert skips(shared_daemon, job) == [(1, "unsupported")]
    assert losses(shared_daemon, job) == expect({2: 1, 3: 1})
    assert ["os.system" in each for each in job["warnings"]] == [True, True]
    assert not (tmp_path / "called").exists()


def test_kills_at_any_moment_score_each_once(daemon):
    chance, folder = random.Random(0), watched(daemon)
    qualities = {step: chance.uniform(0, 1) + step / 100 for step in range(150)}
    for step, quality in qualities.items():
        # A name that does not end in .safetensors is waited for less.
        (folder / f"model_{step}.bin").write_bytes(linear_file(quality))
    (folder / "DONE").touch()
    job = daemon.submit(linear_spec(daemon))
    for _ in range(6):
        step = daemon.job(job)["step"]
        until(lambda step=step: (now := daemon.job(job))["done"] or now["step"] > step, "a score")
        time.sleep(chance.uniform(0, 0.02))
        daemon.kill()
        daemon.start()
    job = daemon.wait(job)
    assert (scored_steps(daemon, job), skips(daemon, job)) == (list(qualities), [])
    assert losses(daemon, job) == expect(qualities)
    assert charted(daemon, job) == expect(qualities)
    assert names_in(daemon.model_dir(job) / "checkpoints") == [step_file(job["best"]["step"])]
    assert_serves(daemon, job, max(qualities.values()))


def test_a_copy_may_bring_the_done_file_first(daemon):
    """As rsync does, which goes by name and writes each file under a hidden one."""
    job, folder = daemon.submit(linear_spec(daemon)), watched(daemon)
    (folder / "DONE").touch()
    temporary = folder / ".model_0.pt.Xy12Ab"
    temporary.write_bytes(linear_file(2))
    assert not daemon.get(daemon.path(job), wait=2).json["done"]
    temporary.rename(folder / "model_0.pt")
    assert losses(daemon, daemon.wait(job)) == expect({0: 2})
    assert [each["step"] for each in daemon.checkpoints(job)] == [0]
    assert daemon.download(job, 0) == daemon.download(job, "latest")


def test_a_scored_step_keeps_its_file_and_new_data_is_pointed_out(daemon):
    job, folder = daemon.submit(linear_spec(daemon)), watched(daemon)
    (folder / "model_1.pt").write_bytes(linear_file(1))
    daemon.wait_for_step(job, 1)
    labels = daemon.data_root / "run-holdout-labels.npy"
    labels.unlink()
    (folder / "ema_1.pt").write_bytes(linear_file(3))
    (folder / "model_2.pt").write_bytes(linear_file(2))
    daemon.wait_until(job, lambda now: "trying again" in "".join(now["warnings"]))
    np.save(daemon.data_root / "new.npy", np.zeros(len(INPUTS), int))
    (daemon.data_root / "new.npy").rename(labels)
    job = finish(daemon, job, folder)
    assert losses(daemon, job)[1] == pytest.approx(linear_loss(1))
    assert "ema_1.pt is not scored, since model_1.pt has the step 1" in job["warnings"][0]
    assert "have changed: the scores of step 2" in job["warnings"][-1]


def test_pruning_the_best_gives_its_step_to_no_other_file(daemon):
    """As when Lightning is run again in one folder, or a loop saves two sets of weights."""
    folder = watched(daemon)
    (folder / "eval_2").mkdir()
    (folder / "eval_2/plot.png").touch()
    for name, quality in {"1.ckpt": 1, "1-v1.ckpt": 4, "model_2.pt": 2, "swa_2.pt": 1}.items():
        (folder / name).write_bytes(linear_file(quality))
    job = daemon.wait_for_step(daemon.submit(linear_spec(daemon)), 2)
    daemon.kill()
    for name in "1-v1.ckpt", "model_2.pt":
        (folder / name).unlink()
    job = finish(daemon.start(), job, folder)
    assert losses(daemon, job) == expect({1: 4, 2: 2})
    assert [each.split(" is not scored")[0] for each in job["warnings"]] == ["swa_2.pt", "1.ckpt"]
    assert_serves(daemon, job, 4)


def test_warnings_that_are_left_out_are_mentioned(shared_daemon):
    for step in range(10):
        (watched(shared_daemon, "many") / f"model_{step}.onnx").touch()
    warnings = shared_daemon.dry_run(linear_spec(shared_daemon, "many"))["plan"]["warnings"]
    assert warnings[8:] == ["more entries are not scored; only 8 are named at a time"]


def test_names_give_steps_or_warnings(shared_daemon):
    folder = watched(shared_daemon, "names")
    steps = {"run2_epoch_007.pt": 7, "epoch=1-step=40-v1.ckpt": 40, "a.9.pth.tar": 9}
    steps |= {"epoch=1-step=20-val_loss=0.25.ckpt": 20, "optimized_12.pt": 12, "epoch_5_best.pt": 5}
    silent = ["epoch=1-step=40.ckpt", "optimizer_7.pt", ".model_8.pt.Xy12", "model_8.pt.tmp"]
    silent += ["training_args.bin", "model-00001-of-00002.safetensors", "events.out.tfevents.1"]
    doubtful = ["last.ckpt", "loss=0.25.ckpt", "model_3.onnx", "resnet18_best.pt", "z_7.pt"]
    for name in [*steps, *silent, *doubtful]:
        (folder / name).write_bytes(linear_file(1))
    (folder / "runs").mkdir()
    plan = shared_daemon.dry_run(linear_spec(shared_daemon, "names"))["plan"]
    assert {each["name"]: each["step"] for each in plan["checkpoints"]["entries"]} == steps
    named = [each.split(" is not scored")[0].removeprefix("names/") for each in plan["warnings"]]
    assert sorted(named) == doubtful

    spec = linear_spec(
        shared_daemon, "names", checkpoints={"match": r"epoch=(\d+)-step=40.*|run(\d).*"}
    )
    plan = shared_daemon.dry_run(spec)["plan"]
    assert plan["checkpoints"]["entries"] == [{"name": "epoch=1-step=40-v1.ckpt", "step": 1}]
    assert "is no whole number" in plan["warnings"][0]


def test_a_dry_run_shows_the_match_or_the_misfits(shared_daemon, tmp_path):
    tensors = {"out.weight": TRUTH, "out.bias": np.zeros(3, np.float32)}
    save_file(tensors, watched(shared_daemon, "other") / "step1.safetensors")
    error = shared_daemon.refuse(linear_spec(shared_daemon, "other"))
    assert error["param"] == "checkpoints"
    trainctl = Trainctl(tmp_path, shared_daemon.state_dir)
    spec = linear_spec(shared_daemon, "other")
    printed = trainctl("submit", "--dry-run", "-", stdin=spec, status=REFUSED).stderr
    lines = [line.split() for line in printed.splitlines()]
    assert ["out.weight", "[3,", "5]", "fc/kernel", "[3,", "5]"] in lines

    rename = {"rename": [[r"out\.(.*)", r"fc.\1"]]}
    plan = shared_daemon.dry_run(linear_spec(shared_daemon, "other", checkpoints=rename))["plan"]
    match = {each["name"]: each["from"] for each in plan["checkpoints"]["weights"]}
    assert match == {"fc/kernel": "out.weight", "fc/bias": "out.bias"}

    plan = shared_daemon.dry_run(linear_spec(shared_daemon, "other", model=None))["plan"]
    assert "has bare weights, and the spec lacks a model" in plan["warnings"][0]


def test_an_archive_is_a_finished_run(shared_daemon):
    flax = {"params/fc/kernel": TRUTH.T.copy(), "params/fc/bias": np.zeros(3, np.float32)}
    files = {"ckpt_1.bin": linear_file(3), "ckpt_2.bin": save(flax)}
    checkpoints = {"path": shared_daemon.upload("run.zip", zip_of(files)), "done_file": None}
    trainer = {"evaluate_checkpoints": "latest", "run_post_eval": True}
    job = shared_daemon.run(linear_spec(shared_daemon, checkpoints=checkpoints, trainer=trainer))
    assert losses(shared_daemon, job) == expect({2: 1})
    assert (skips(shared_daemon, job), job["post_eval"]) == ([(1, "superseded")], job["metrics"])


def test_our_own_files_bring_their_model(shared_daemon):
    trained = shared_daemon.run(tiny_spec())
    shutil.copytree(
        shared_daemon.model_dir(trained) / "checkpoints", shared_daemon.data_root / "own"
    )
    spec = linear_spec(shared_daemon, "own", model=None) | {"data": tiny_spec()["data"]}
    job = finish(shared_daemon, shared_daemon.submit(spec), shared_daemon.data_root / "own")
    assert losses(shared_daemon, job) == losses(shared_daemon, trained)


def test_a_folder_that_never_comes(shared_daemon):
    spec = linear_spec(shared_daemon, "never", trainer={"continuous_eval_timeout": 0.1})
    assert shared_daemon.dry_run(spec)["plan"]["warnings"] == ["there is no folder never yet"]
    job = shared_daemon.run(spec)
    assert job["reason"] == "timeout"
    assert job["warnings"] == ["no checkpoint was scored, since none appeared in checkpoints.path"]


@pytest.mark.parametrize(
    ("patch", "status", "param"),
    [
        ({"mode": "eval"}, 422, "checkpoints"),
        ({"checkpoints": {"path": "../elsewhere"}}, 403, "checkpoints.path"),
        ({"checkpoints": {"path": "run-holdout-inputs.npy"}}, 422, "checkpoints.path"),
        ({"checkpoints": {"done_file": "../../DONE"}}, 403, "checkpoints.done_file"),
        ({"checkpoints": {"match": "model_.*"}}, 422, "checkpoints.match"),
        ({"checkpoints": {"layout": "keras"}}, 422, "checkpoints.layout"),
        ({"data": None}, 422, "data.eval"),
        ({"data": {"eval": {"inputs": "typo.npy"}}, "model": None}, 422, "data.eval.inputs"),
        ({"model": {"layers": None, "pretrained": "typo"}}, 422, "model.pretrained"),
        ({"trainer": {"best": {"metric": "val/acc"}}}, 422, "trainer.best.metric"),
        ({"trainer": {"init_from": {"path": "x"}}}, 422, "trainer.init_from"),
    ],
)
def test_bad_specs(shared_daemon, patch, status, param):
    write(watched(shared_daemon), 1, 1)
    assert shared_daemon.refuse(linear_spec(shared_daemon, **patch), status)["param"] == param


def test_bare_weights_are_not_scored_on_a_table(shared_daemon):
    write(watched(shared_daemon), 1, 1)
    rows = "".join(f"{i},{i % 7},{'abc'[i % 3]}\n" for i in range(30))
    data = {"eval": {"path": shared_daemon.upload("t.csv", "x,y,z\n" + rows)}, "target": "z"}
    error = shared_daemon.refuse(linear_spec(shared_daemon) | {"data": data})
    assert "do not say how their trainer encoded a table" in error["message"]


def test_its_model_dir_is_its_own(daemon):
    daemon.run(tiny_spec(model_dir="taken"))
    spec = linear_spec(daemon, model_dir="taken")
    assert daemon.refuse(spec, 409)["param"] == "model_dir"
    inside = {"checkpoints": {"path": "run:taken/checkpoints"}, "if_exists": "replace"}
    assert "lies in the job's own model_dir" in daemon.refuse(spec | inside)["message"]
    job = daemon.submit(spec | {"if_exists": "replace"})
    assert "keeps its best" in daemon.refuse(tiny_spec(model_dir="taken"), 409)["message"]
    finish(daemon, job, watched(daemon))
    assert names_in(daemon.model_dir(job) / "checkpoints") == []


@pytest.mark.parametrize(
    ("path", "model_dir", "overlap"),
    [
        ("run:there", "there/eval", "contains"),
        ("run:new", "new/eval", "contains"),
        ("run:.", None, "contains"),
        ("run:new/", "new", "lies in"),
        ("run:new/checkpoints", "new", "lies in"),
        ("run:there/new", "there", "lies in"),
        ("run:new", "newer", None),
        ("run:there/a", "there/b", None),
        ("new", "new", None),
    ],
)
def test_the_folders_may_not_overlap_even_before_they_exist(
    shared_daemon, path, model_dir, overlap
):
    (shared_daemon.runs_root / "there").mkdir(exist_ok=True)
    spec = linear_spec(shared_daemon, checkpoints={"path": path}, model_dir=model_dir)
    if overlap:
        assert f"{overlap} the job's own model_dir" in shared_daemon.refuse(spec)["message"]
    else:
        shared_daemon.dry_run(spec)
