"""The dashboard's files, and the dashboard itself in headless Chromium against a real daemon."""

import gzip
import json
import re

import onnx
import pytest
from playwright.sync_api import expect
from safetensors.numpy import load_file

from support.browser import MARKUP, button, open_job, section, sign_in
from support.harness import REPOSITORY, diverging_spec, endless_spec, tiny_spec
from support.overshooting import overshooting
from support.pretrained import tuning_spec
from support.tables import customers, save_csv, without
from support.watching import finish, linear_file, linear_loss, linear_spec, watched


def test_files_are_served_without_a_token(shared_daemon):
    web = REPOSITORY / "clients" / "web"
    examples = sorted((REPOSITORY / "examples").glob("*.json"))
    files = {"/": web / "index.html"}
    files |= {f"/web/{path.name}": path for path in [*web.glob("*.js"), *web.glob("*.css")]}
    files |= {f"/web/examples/{path.name}": path for path in examples}
    for url, path in files.items():
        response = shared_daemon.get(url, token=None)
        assert (response.status, response.body) == (200, path.read_bytes()), url
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and policy.endswith("'script'")
        assert "unsafe" not in policy

    settings = shared_daemon.get("/web/settings.json", token=None).expect(200)
    assert settings["needs_token"]
    assert sorted(settings["examples"]) == sorted(path.name for path in examples)
    for name in "missing.js", "../token", "CMakeLists.txt":
        shared_daemon.get(f"/web/{name}", token=None).error(404)


def test_info_tells_what_a_token_may_do(shared_daemon):
    for token, access in (shared_daemon.token, "full"), (shared_daemon.readonly_token, "read"):
        assert shared_daemon.get("/v1/info", token=token).expect(200)["access"] == access


def drawn(page, metric):
    """The points of each line in a metric's chart."""
    return page.get_by_role("img", name=f"{metric} by step").evaluate(
        """canvas => Object.fromEntries(Chart.getChart(canvas).data.datasets.map(
               line => [line.label, line.data.map(point => [point.x, point.y])]))"""
    )


def written(daemon, job, split):
    return [[row["step"], row["values"]["loss"]] for row in daemon.metrics(job, split=split)]


@pytest.mark.slow
def test_from_a_table_to_a_download(daemon, visit, tmp_path):
    table = tmp_path / "my plans.csv.gz"
    rows = [f"{i % 17};{'yes' if i % 4 == 0 else 'no'};{'abc'[i % 3]};1" for i in range(200)]
    table.write_bytes(gzip.compress("\n".join(['age;"left; or not";<i>plan;one', *rows]).encode()))

    page = visit(daemon, refusals=[422])  # of the dry runs that must fail
    page.get_by_role("link", name="Submit the first").click()
    page.get_by_label("An example").select_option("mnist")
    expect(page.locator(".error")).to_contain_text("train-images-idx3-ubyte.gz")
    page.get_by_label("your own table").set_input_files(table)
    page.get_by_label("Column to predict").select_option("left; or not")
    expect(section(page, "Data")).to_contain_text("Predicts left; or not by classification")
    expect(section(page, "Data")).to_contain_text("accuracy 0.75")
    expect(section(page, "Columns")).to_contain_text("<i>plan")
    expect(section(page, "Model")).to_contain_text("An ensemble of")
    expect(section(page, "Layers")).to_have_count(0)
    expect(page.locator(".warning")).to_contain_text("one")

    editor = page.get_by_label("Spec as JSON")
    spec = json.loads(editor.input_value())
    assert spec.pop("model")["preset"] == "auto"
    editor.fill(json.dumps(spec | {"model": {"preset": "trees", "rounds": 7}}))
    button(page, "Dry run").click()
    expect(section(page, "Model")).to_contain_text("Boosted trees, with up to 7 rounds.")
    spec |= {"name": MARKUP, "trainer": {"train_steps": 4}}
    editor.fill(json.dumps(spec | {"sede": 1}))
    button(page, "Dry run").click()
    expect(page.locator(".error")).to_contain_text("sede")
    editor.fill(json.dumps(spec))
    button(page, "Dry run").click()
    expect(section(page, "Layers")).to_contain_text("head")
    button(page, "Submit").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(section(page, "Events")).to_contain_text("succeeded")

    (job,) = daemon.rows("/v1/jobs")
    assert drawn(page, "loss") == {split: written(daemon, job, split) for split in ("train", "val")}
    files = {}
    for name in "Checkpoint", "Safetensors", "ONNX":
        with page.expect_download() as download:
            button(section(page, "Checkpoints"), name).first.click()
        files[name] = tmp_path / name / download.value.suggested_filename
        download.value.save_as(files[name])
    assert files["Checkpoint"].read_bytes() == daemon.download(job)
    assert "params/head/kernel" in load_file(files["Safetensors"])
    onnx.checker.check_model(files["ONNX"])
    assert files["ONNX"].suffix == ".onnx"
    expect(button(page, "Hugging Face")).to_have_count(0)
    expect(page.locator(".breakdown")).to_have_count(0)

    page.get_by_role("link", name="Jobs").click()
    expect(page.get_by_role("link", name=MARKUP)).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)


@pytest.mark.slow
def test_members_and_folds(daemon, visit):
    data = {"train": save_csv(daemon, "churn.csv", without(customers(80), "spend"))}
    data |= {"target": "churned", "eval": {"folds": 2}}
    job = daemon.run({"data": data, "model": {"preset": "auto", "effort": "quick"}})
    page = visit(daemon)
    open_job(page, daemon, job)

    def column(card, heading):
        at = section(page, card).locator("th").all_inner_texts().index(heading)
        return section(page, card).locator(f"td:nth-child({at + 1})").all_inner_texts()

    assert column("Members", "Name") == [member["name"] for member in job["members"]]
    for card, heading, values in (
        ("Members", "Weight", [member["weight"] for member in job["members"]]),
        ("Members", "auc", [member["metrics"]["auc"] for member in job["members"]]),
        ("Folds", "loss", [fold["loss"] for fold in job["folds"]]),
        ("Folds", "Examples", [40, 40]),
    ):
        assert list(map(float, column(card, heading))) == pytest.approx(values, rel=1e-3)


@pytest.mark.slow
def test_a_fine_tuned_model_has_more_exports(daemon, visit):
    job = daemon.run(tuning_spec(daemon, "bert", model={"tune": "lora"}))
    page = visit(daemon)
    open_job(page, daemon, job)
    for name, kind in ("Hugging Face", "huggingface"), ("Adapter", "peft"):
        with page.expect_download() as download:
            button(section(page, "Checkpoints"), name).first.click()
        assert download.value.suggested_filename.endswith(f".{kind}.zip")
        assert download.value.path().read_bytes() == daemon.export(job, kind, checkpoint="latest")


@pytest.mark.slow
def test_another_trainers_checkpoints(daemon, visit):
    job, folder = daemon.submit(linear_spec(daemon)), watched(daemon)
    for step, quality in (20, 1), (30, 3), (10, 2):
        (folder / f"model_{step}.bin").write_bytes(linear_file(quality))
        daemon.wait_until(job, lambda now, step=step: now["step"] == step)
    (folder / "model_40.bin").write_bytes(linear_file(1).replace(b"fc.", b"fd."))
    finish(daemon, job, folder)
    page = visit(daemon)
    open_job(page, daemon, job)
    expect(page.locator(".listing")).to_contain_text("fd.weight [3, 5]")
    expect(section(page, "Checkpoints seen")).to_contain_text("mismatch")
    steps, values = zip(*drawn(page, "loss")["val"], strict=True)
    assert (steps, values) == ((10, 20, 30), pytest.approx([linear_loss(q) for q in (2, 1, 3)]))
    with page.expect_download() as download:
        button(section(page, "Checkpoints"), "ONNX").click()
    assert download.value.path().read_bytes() == daemon.export(job, "onnx")


def test_controls_and_the_read_only_token(start_daemon, visit):
    daemon = start_daemon(threads=1)
    job = daemon.submit(endless_spec(name="endless", trainer={"steps_per_loop": 10**6}))
    daemon.wait_until(job, lambda now: now["state"] == "running")
    waiting = daemon.submit(tiny_spec(name="waiting"))

    page = visit(daemon, "wrong", refusals=[401])
    expect(page.locator(".error")).to_have_text("the token is wrong")
    sign_in(page, daemon.readonly_token)
    expect(page.get_by_role("row", name=waiting["id"])).to_contain_text("waiting for threads")
    expect(page.get_by_role("link", name="New job")).to_have_count(0)
    open_job(page, daemon, job)
    expect(page.locator(".title button")).to_have_count(0)

    button(page, "Sign out").click()
    sign_in(page, daemon.token)
    page.on("dialog", lambda dialog: dialog.accept())
    for order, state in ("Pause", "paused"), ("Resume", "running"), ("Cancel", "cancelled"):
        button(page, order).press("Enter")
        expect(page.locator(".title .badge")).to_have_text(state)
        assert daemon.job(job)["state"] == state


@pytest.mark.slow
def test_comparing_stages_evaluators_and_failures(start_daemon, visit):
    daemon = start_daemon(args=["--no-auth"])
    stages = {"stages": [{"train_steps": 50}] * 2, "trainer": {"train_steps": None}}
    slow = daemon.run(tiny_spec(name="slow", model_dir="slow", **stages))
    fast = daemon.run(tiny_spec(name="fast", optimizer={"learning_rate": 0.5}))
    failed = daemon.run(diverging_spec(), "failed")
    latest = {"evaluate_checkpoints": "latest"}
    evaluator = daemon.run({"mode": "continuous_eval", "model_dir": "slow", "trainer": latest})

    page = visit(daemon, None)
    for name in "slow", "fast":
        page.get_by_label(f"Compare {name}").check()
    button(page, "Compare 2").click()
    differences = section(page, "Differences between the specs")
    rates = differences.get_by_role("row", name="optimizer.learning_rate").get_by_role("cell")
    expect(rates).to_have_text(["optimizer.learning_rate", "0.1", "0.5"])
    expect(differences).not_to_contain_text("batch_size")
    assert drawn(page, "loss")["fast val"] == written(daemon, fast, "val")

    open_job(page, daemon, slow)
    expect(page.locator(".legend .mark")).to_have_text(["checkpoint", "best", "stage"])
    open_job(page, daemon, failed)
    expect(page.locator(".error")).to_contain_text(failed["error"]["message"])
    open_job(page, daemon, evaluator)
    record = section(page, "Checkpoints seen").locator("tbody tr")
    expect(record).to_have_text([re.compile("^100scored"), re.compile("^50skippedsuperseded")])

    page.route("**/chart.min.js", lambda route: route.fulfill(content_type="text/javascript"))
    page.reload()
    expect(section(page, "Curves")).to_contain_text("Charts are missing")
    expect(record).to_have_count(2)


@pytest.mark.slow
def test_paging_and_filters(start_daemon, visit):
    daemon = start_daemon(threads=1)
    running = daemon.submit(endless_spec(name="first", trainer={"steps_per_loop": 10**6}))
    daemon.wait_until(running, lambda now: now["state"] == "running")
    for number in range(55):
        daemon.submit(tiny_spec(name=f"job {number}", labels={"odd": str(number % 2)}))
    newest_first = [f"job {number}" for number in reversed(range(55))]

    page = visit(daemon)
    page.set_viewport_size({"width": 360, "height": 700})
    names = page.locator("tbody .name")
    expect(names).to_have_text(newest_first[:50])
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    button(page, "Older").click()
    expect(names).to_have_text([*newest_first[50:], "first"])
    page.get_by_label("Search").fill("job ")
    expect(names).to_have_text(newest_first[:50])
    button(page, "Older").click()
    expect(names).to_have_text(newest_first[50:])
    page.get_by_label("Search").fill("odd=1")
    expect(names).to_have_text(newest_first[1::2])
    page.get_by_label("Search").fill("")
    page.get_by_label("State").select_option("running")
    expect(names).to_have_text(["first"])


@pytest.mark.slow
def test_the_scores_shown_are_those_of_the_served_weights(daemon, visit):
    stopped = daemon.run(overshooting(daemon, "stopped"))
    short = daemon.run(overshooting(daemon, "short", train_steps=2))
    page = visit(daemon)
    row = page.get_by_role("row", name="stopped early at 6")
    expect(row).to_contain_text("0.25val_near/rmse at step 3")
    assert row.locator("progress").evaluate("bar => bar.position") == 1

    open_job(page, daemon, stopped)
    tiles = page.locator(".tiles > div")
    expect(tiles.first).to_have_text("ProgressCompletestopped early at 6")
    expect(tiles.filter(has_text="served weights, step 3")).to_contain_text(
        ["val_near/rmse0.25", "val_near/loss0.25"]
    )

    page.goto(f"{daemon.url}/#/compare/{stopped['id']},{short['id']}")
    numbers = section(page, "Results").locator("td.number")
    expect(numbers).to_have_text(
        ["3", "0.25", "0.25", "7", "7", "995", "2", "1.25", "1.25", "8", "8", "999"]
    )
