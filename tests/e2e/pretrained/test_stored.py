"""A model directory of format version 2 keeps opening. Its fixture is what this spec wrote."""

import shutil

from support import pretrained
from support.harness import REPOSITORY, patched

FIXTURE = REPOSITORY / "tests" / "fixtures" / "checkpoint-v2"


def test_a_run_with_a_base_resumes_and_predicts_without_its_folder(daemon):
    spec = pretrained.unchanged(pretrained.tuning_spec(daemon, "bert", model={"tune": "lora"}))
    shutil.rmtree(daemon.data_root / spec["model"]["pretrained"])
    shutil.copytree(FIXTURE, daemon.state_dir / "runs" / "old")
    more = {"model_dir": "old", "if_exists": "resume", "trainer": {"train_steps": 2}}
    job = daemon.run(patched(spec, more))
    pretrained.assert_matches(
        pretrained.predicted_logs(daemon, job, pretrained.TEXTS),
        pretrained.log_softmax(pretrained.expected("bert")["logits"]),
    )
    assert len(list((daemon.state_dir / "runs" / "old" / "base").iterdir())) == 1
