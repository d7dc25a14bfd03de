"""A sweep's leaderboard in trainctl, the Python client and the dashboard."""

import csv
import json

import pytest
from playwright.sync_api import expect

import traind
from support.browser import button, open_job, section
from support.sweeps import RATE, leaderboard, sweep_spec, trials_of
from support.trainctl import REFUSED, Trainctl

PARAMETERS = {
    RATE: {"min": 1e-4, "max": 3, "scale": "log"},
    "model.layers[0].activation": {"values": ["relu", "tanh"]},
    "data.batch_size": {"values": [8]},
}
SPEC = sweep_spec(PARAMETERS, trials=30, prune=True, patch={"name": "tuning"})


def test_trainctl(daemon, tmp_path):
    ctl = Trainctl(tmp_path, daemon.state_dir)
    assert "with pruning at steps [10, 30]" in ctl("submit", "-", "-n", stdin=SPEC).stdout
    assert "succeeded: trial 30/30" in ctl("submit", "-", "--follow", stdin=SPEC).stdout
    (sweep,) = ctl.json("list")
    board = leaderboard(daemon, sweep)
    assert ctl.json("list", "--parent", sweep["id"]) == trials_of(daemon, sweep)[::-1]
    assert ctl.json("trials", "tuning") == board
    assert f"trial {sweep['best']['trial']}, step" in ctl("show", "tuning").stdout
    assert f"7 of sweep {sweep['id']}" in ctl("show", "tuning/7").stdout

    table, importance = ctl("trials", "tuning").stdout.split("\n\n")
    head, *lines = (line.split() for line in table.splitlines())
    assert head == ["trial", "job", "state", "step", "val/loss", *board["keys"], "curve"]
    for line, row in zip(lines, board["data"], strict=True):
        assert line[1:3] == [row["job"], row["reason"] or "succeeded"]
        assert (float(line[6]), len(line[7])) == (row["parameters"][RATE], row["step"] // 5)
    assert importance.splitlines()[1].startswith(RATE)
    rows = csv.DictReader(ctl("trials", "tuning", "--csv", "--limit", 3).stdout.splitlines())
    assert [float(row["val/loss"]) for row in rows] == [row["value"] for row in board["data"][:3]]

    again = daemon.run(json.loads(ctl("trials", "tuning", "--spec").stdout))
    assert again["best"]["value"] == sweep["best"]["value"]
    assert "not a sweep" in ctl("trials", again["id"], status=REFUSED).stderr


def test_the_python_client(daemon):
    client = traind.Client(state_dir=daemon.state_dir)
    sweep = client.wait(client.submit(SPEC))
    trials = client.trials(sweep)
    assert len(trials) == len(client.jobs(parent=sweep)) == 30
    assert trials[0]["job"] == sweep["best"]["job"]
    assert trials[0][RATE] == sweep["best"]["parameters"][RATE]
    assert client.jobs(parent="none") == [sweep]


@pytest.mark.slow
def test_the_dashboard(daemon, visit):
    page = visit(daemon)
    sweep = daemon.submit(SPEC)
    open_job(page, daemon, sweep)
    sweep = daemon.wait(sweep)
    board = leaderboard(daemon, sweep)
    expect(page.locator(".identity")).to_contain_text("succeeded")
    button(page, "Show all 30").click()
    trials = section(page, "Trials")
    expect(trials.locator("a")).to_have_text([str(row["trial"]) for row in board["data"]])
    expect(trials.locator("th")).to_have_text(
        ["Trial", "State", "Step", "val/loss", *board["keys"]]
    )
    expect(section(page, "What mattered").locator("td").first).to_have_text(RATE)
    curves = page.get_by_role("img", name="The curves of all trials").evaluate(
        "canvas => Chart.getChart(canvas).data.datasets.map(set => set.data.map(p => [p.x, p.y]))"
    )
    assert curves == [row["curve"] for row in board["data"]]

    lines = page.get_by_role("img", name="Parallel coordinates").locator("polyline")
    heights = lines.evaluate_all("all => all.map(line => [...line.points].map(point => point.y))")
    by_rate = sorted(range(30), key=lambda place: -board["data"][place]["parameters"][RATE])
    assert sorted(range(30), key=lambda place: heights[::-1][place][1]) == by_rate
    assert [line[2] for line in heights] == sorted((line[2] for line in heights), reverse=True)

    trials.locator("a").last.click()
    expect(section(page, "Checkpoints")).to_contain_text("only its best trial")
    page.get_by_role("link", name="of its sweep").click()
    page.get_by_role("link", name="Use the best spec").click()
    expect(section(page, "Layers")).to_be_visible()
    button(page, "Submit").click()
    expect(page.locator(".identity")).to_contain_text(f"tuning/{sweep['best']['trial']}")
    again, _ = daemon.rows("/v1/jobs", parent="none")
    assert daemon.wait(again)["best"]["value"] == sweep["best"]["value"]
    page.goto(daemon.url)
    expect(page.locator(".jobs tbody tr")).to_have_count(2)
