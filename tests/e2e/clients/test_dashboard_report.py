"""The dashboard's report, its form to try a prediction, and its named models, in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browser import MARKUP, button, open_job, section
from support.exports import orders, trees_spec
from support.harness import tiny_spec
from support.images import folder, spec_for
from support.production import put_model, scored_bytes, scoring_spec

pytestmark = pytest.mark.slow
TABLE = orders(500).rename(columns={"age": MARKUP})


@pytest.fixture
def daemon(daemon):
    TABLE.to_parquet(daemon.data_root / "t.parquet")
    return daemon


def open_report(page, daemon, job):
    open_job(page, daemon, job)
    page.get_by_role("link", name="Report").click()
    expect(section(page, "Worst examples")).to_be_visible()
    return daemon.get(daemon.path(job, "report")).json


def plotted(page, title):
    return page.get_by_role("img", name=title).evaluate(
        "canvas => Chart.getChart(canvas).data.datasets[0].data.map(point => [point.x, point.y])"
    )


def pairs(xs, ys):
    return np.transpose([xs, ys]).tolist()


def test_the_report_of_a_classifier_and_its_form(daemon, visit):
    job = daemon.run(trees_spec("t.parquet"))
    page = visit(daemon, daemon.readonly_token, refusals=[422])
    report = open_report(page, daemon, job)
    counts = [str(count) for row in report["confusion"]["counts"] for count in row]
    expect(section(page, "Confusion").locator(".cell")).to_have_text(counts)
    roc, calibration = report["curves"]["roc"], report["curves"]["calibration"]
    assert plotted(page, "ROC")[1:] == pairs(roc["false_positive_rate"], roc["true_positive_rate"])
    assert plotted(page, "Calibration") == pairs(calibration["predicted"], calibration["observed"])
    expect(section(page, "Importance").locator("td").first).to_have_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)

    form = page.get_by_role("form", name="Try a prediction")
    row = report["worst"][0]["cells"] | {MARKUP: 19, "plan": "unheard of"}
    for name in MARKUP, "plan":
        form.get_by_label(name, exact=True).fill(str(row[name]))
    button(form, "Predict").click()
    (expected,) = daemon.predict(job, {"rows": [row]})
    expect(form.locator(".answer")).to_have_text(expected["label"])
    expect(form.locator(".warning")).to_contain_text("unheard of")
    shown = form.locator("progress").first.evaluate("bar => bar.value")
    assert shown == pytest.approx(max(expected["probabilities"].values()))
    form.get_by_label("ratio").fill("half")
    button(form, "Predict").click()
    expect(form.locator(".error")).to_contain_text("half")

    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_reports_of_a_regressor_of_images_and_of_arrays(daemon, visit):
    page = visit(daemon, refusals=[404])
    points = open_report(page, daemon, daemon.run(trees_spec("t.parquet", "spend")))["residuals"]
    assert plotted(page, "Actual against") == pairs(
        *map(points["points"].get, ["predicted", "actual"])
    )
    button(page, "Predict").click()
    expect(page.locator(".answer")).to_be_visible()

    path = folder(daemon, "pets", counts=(6, 6))
    job = daemon.run(spec_for(path, mode="train_and_eval", data={"eval": {"path": path}}))
    image = daemon.data_root / open_report(page, daemon, job)["worst"][0]["location"]
    page.get_by_label("An image").set_input_files(image)
    button(page, "Predict").click()
    expect(page.locator(".answer")).to_have_text(
        daemon.predict(job, image.read_bytes())[0]["label"]
    )

    job = daemon.run(tiny_spec())
    open_report(page, daemon, job)
    page.get_by_label("The body of a request").fill(f'{{"inputs": [{[1] * 16}]}}')
    button(page, "Predict").click()
    (expected,) = daemon.predict(job, {"inputs": [[1] * 16]})
    expect(page.locator(".answer")).to_have_text(str(expected["label"]))

    page.goto(f"{daemon.url}/#/report/absent")
    expect(page.locator(".error")).to_contain_text("absent")


def test_models_and_predictions(daemon, visit):
    page = visit(daemon)
    page.get_by_role("link", name="Models").click()
    expect(page.locator("main")).to_contain_text("There are none")
    first = daemon.run(trees_spec("t.parquet", rounds=1))
    put_model(daemon, "churn", job=first["id"])
    second = daemon.run(trees_spec("t.parquet") | {"publish": {"model": "churn"}})
    open_job(page, daemon, second)
    page.get_by_role("link", name="Version 2 of churn").click()
    versions = section(page, "churn").locator("tbody td:first-child")
    expect(versions).to_have_text(["2 current", "1"])
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Make current").click()
    expect(versions).to_have_text(["2", "1 current"])
    assert daemon.get("/v1/models/churn").json["version"] == 1
    with page.expect_download() as download:
        button(page, "ONNX").first.click()
    assert download.value.path().read_bytes() == daemon.export(second, "onnx")

    scoring = daemon.run(scoring_spec("churn", "t.parquet", "id"))
    open_job(page, daemon, scoring)
    with page.expect_download() as download:
        button(page, "Predictions").click()
    assert download.value.path().read_bytes() == scored_bytes(daemon, scoring)
    expect(page.get_by_role("link", name="Report")).to_have_count(0)
    page.get_by_role("link", name="Jobs").click()
    expect(page.get_by_role("row", name=scoring["id"])).to_contain_text("succeeded")


def test_the_target_of_a_parquet_file_is_typed(daemon, visit):
    page = visit(daemon, refusals=[422])
    page.get_by_role("link", name="New job").click()
    page.get_by_label("your own table").set_input_files(daemon.data_root / "t.parquet")
    expect(page.locator(".error")).to_contain_text("name the column to predict")
    page.get_by_label("Column to predict").fill("spend")
    page.keyboard.press("Tab")
    expect(section(page, "Data")).to_contain_text("Predicts spend by regression")
