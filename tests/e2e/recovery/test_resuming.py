"""What a run that resumes tells TensorBoard and its owner."""

import platform

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from support.faults import unfinish
from support.files import step_file
from support.harness import patched, tiny_spec


def steps_in_tensorboard(folder):
    """The steps of the loss, on which both of TensorBoard's readers must agree."""
    old = event_accumulator.EventAccumulator(str(folder)).Reload().Scalars("loss")
    new = plugin_event_accumulator.EventAccumulator(str(folder)).Reload().Tensors("loss")
    assert [event.step for event in old] == [event.step for event in new]
    return [event.step for event in old]


@pytest.mark.parametrize("lost", [[100], [50, 100]])
def test_tensorboard_drops_the_steps_that_a_crash_withdrew(daemon, lost):
    job = daemon.run(tiny_spec(trainer={"steps_per_epoch": 50}))
    unfinish(daemon, "UPDATE jobs SET has_saved = 0", "DELETE FROM events")
    for step in lost:
        (daemon.model_dir(job) / "checkpoints" / step_file(step)).unlink()
    logs = daemon.model_dir(daemon.start().wait(job)) / "logs"
    assert steps_in_tensorboard(logs / "train") == list(range(10, 101, 10))
    assert steps_in_tensorboard(logs / "val") == [50, 100]


def test_tensorboard_drops_an_evaluators_withdrawn_scores(daemon):
    spec = tiny_spec(model_dir="run", trainer={"eval_every_steps": 20})
    folder = daemon.model_dir(daemon.run(spec))
    (folder / "marker.txt").unlink()
    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "run"})
    daemon.wait_for_step(evaluator, 100)
    for step in 80, 100:
        (folder / "checkpoints" / step_file(step)).unlink()
    daemon.run(patched(spec, {"if_exists": "resume", "trainer": {"train_steps": 70}}))
    daemon.wait(evaluator)
    assert steps_in_tensorboard(folder / f"logs/eval-{evaluator['id']}/val") == [20, 40, 60, 70]
    assert steps_in_tensorboard(folder / "logs/val") == [20, 40, 60, 70]


def test_resuming_under_another_blas_core_draws_a_warning(daemon):
    first, second = (
        ("Prescott", "Nehalem") if platform.machine() == "x86_64" else ("ARMV8", "CORTEXA53")
    )

    def run_under(core, steps):
        daemon.env = {"OPENBLAS_CORETYPE": core}
        spec = tiny_spec(model_dir="run", if_exists="resume", trainer={"train_steps": steps})
        return daemon.restart().run(spec)["warnings"]

    assert run_under(first, 50) == run_under(first, 100) == []
    (warning,) = run_under(second, 150)
    assert f"{first} and this is openblas".lower() in warning.lower()
    assert f"{second}, so the weights may differ".lower() in warning.lower()
