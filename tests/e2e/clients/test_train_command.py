"""`trainctl train`, and how trainctl shows models without layers."""

import json
import re
import shlex

import onnx
import pytest

from support.images import encode, noise, write_tree
from support.tables import csv_text, customers, without
from support.trainctl import REFUSED, USAGE, Trainctl

ROWS = without(customers(80), "spend", "joined", "tags")
TABLE = ["train", "my churn.csv", "--target", "churned", "--effort", "quick"]


@pytest.fixture
def ctl(shared_daemon, tmp_path):
    (tmp_path / "my churn.csv").write_text(csv_text(ROWS))
    return Trainctl(tmp_path, shared_daemon.state_dir)


def table_under(heading, output):
    """The first two cells of each row."""
    lines = re.search(rf"^{heading} .*\n((?:.+\n)+)", output, re.M)[1].splitlines()
    return [line.split()[:2] for line in lines]


def test_from_a_table_to_the_next_commands(ctl, shared_daemon):
    output = ctl(*TABLE, "--set", "data.eval.folds=2").stdout
    job = shared_daemon.job({"id": output.split()[0]})
    assert (job["name"], job["state"], len(job["folds"])) == ("my churn", "succeeded", 2)
    assert re.search(rf"^  val +loss {job['best']['value']:.4g}", output, re.M)
    for shown in output, ctl("show", "my churn").stdout:
        members = [[each["name"], f"{each['weight']:.4g}"] for each in job["members"]]
        folds = [[str(at), f"{each['loss']:.4g}"] for at, each in enumerate(job["folds"], 1)]
        assert (table_under("member", shown), table_under("fold", shown)) == (members, folds)
    assert "folds" not in ctl("events", "my churn", "--type", "eval").stdout

    (ctl.folder / "NEW.csv").write_text(csv_text(without(ROWS[:2], "churned")))
    predict, export = re.findall(r"^to \w+ +trainctl (.*)", output, re.M)
    assert "p(yes)" in ctl(*shlex.split(predict)).stdout
    ctl(*shlex.split(export))
    onnx.checker.check_model(ctl.folder / "model.onnx")


def test_images_and_text_need_no_target(ctl):
    write_tree(ctl.folder / "pets", {f"{i % 2}/{i}.png": encode(noise(i, 8, 8)) for i in range(8)})
    done = ctl("train", "pets/", "--set", "trainer.train_steps=1")
    assert 'picked the preset "resnet"' in done.stderr
    assert "IMAGE" in done.stdout and "member" not in done.stdout

    (ctl.folder / "tale.txt").write_text("Once upon a time. " * 20)
    short = ["-s", "trainer.train_steps=1", "-s", "data.train.length=4"]
    lines = ctl("train", "tale.txt", "--name", "2024", "--json", *short).stdout.splitlines()
    job = [json.loads(line) for line in lines][-1]
    assert (job["name"], job["state"]) == ("2024", "succeeded")
    assert "perplexity" in job["best"]["metrics"]["val"]


def test_plans_of_models_without_layers(ctl):
    members = ctl.json(*TABLE, "--dry-run")["spec"]["model"]["ensemble"]["members"]
    shown = ctl(*TABLE, "--dry-run").stdout
    assert f"an ensemble of {', '.join(member['name'] for member in members)}\n" in shown
    assert re.search(r"^folds +5$", shown, re.M) and "\n\n\n" not in shown
    trees = 'model={"preset": "trees", "rounds": 7}'
    assert "boosted trees, up to 7 rounds" in ctl(*TABLE, "--dry-run", "--set", trees).stdout


def test_mistakes_are_named(ctl, shared_daemon):
    (ctl.folder / "unsent.csv").write_text("a\n")
    assert "--effort takes" in ctl("train", "unsent.csv", "--effort", "hard", status=USAGE).stderr
    assert "--set takes" in ctl("train", "unsent.csv", "--set", "seed", status=USAGE).stderr
    assert "unsent.csv" not in [upload["name"] for upload in shared_daemon.rows("/v1/uploads")]
    assert "missing.csv" in ctl("train", "missing.csv", status=USAGE).stderr
    assert "standard input" in ctl("train", "-", status=USAGE).stderr
    assert "--target COLUMN" in ctl("train", "my churn.csv", status=REFUSED).stderr
    assert "churned" in ctl("train", "my churn.csv", "--target", "churnd", status=REFUSED).stderr
