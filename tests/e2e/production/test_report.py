"""The report's figures against scikit-learn's and NumPy's, from the same predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import calibration_curve
from sklearn.inspection import permutation_importance

from support.exports import orders, trees_spec
from support.harness import tiny_spec
from support.images import folder, spec_for
from support.pretrained import tuning_spec
from support.tables import warnings_with
from support.watching import finish, linear_file, linear_loss, linear_spec, watched


def with_tier(frame):
    return frame.assign(tier=pd.cut(frame.spend, [0, 450, 520, 600, 9999], labels=list("abcd")))


TRAIN, TEST = with_tier(orders(800, 1)), with_tier(orders(600, 2))
TEST = TEST.fillna({"plan": "basic"})
INPUTS = ["age", "visits", "balance", "ratio", "plan", "postcode", "member", "joined"]


@pytest.fixture(scope="module")
def daemon(shared_daemon):
    TRAIN.to_parquet(shared_daemon.data_root / "train.parquet")
    TEST.to_csv(shared_daemon.data_root / "test.csv", index=False)
    return shared_daemon


def spec_of(target, **data):
    ignored = dict.fromkeys({"churned", "spend", "tier"} - {target}, "ignore")
    data = {"eval": {"path": "test.csv"}} | data
    return trees_spec("train.parquet", target, 30, columns=ignored, **data)


def report_of(daemon, job, **query):
    return daemon.get(daemon.path(job, "report"), **query).expect(200)


def probabilities(daemon, job, frame=TEST):
    answers = daemon.predict(job, frame.to_csv(index=False))
    return pd.DataFrame([answer["probabilities"] for answer in answers])


def check_classes(report, actual, scores):
    labels, predicted = list(scores), scores.idxmax(axis=1)
    assert report["confusion"] == {
        "labels": labels,
        "counts": metrics.confusion_matrix(actual, predicted, labels=labels).tolist(),
    }
    expected = metrics.precision_recall_fscore_support(actual, predicted, labels=labels)
    for row, label, *figures in zip(report["classes"], labels, *expected, strict=True):
        assert row.pop("label") == label
        assert row == pytest.approx(
            dict(zip(("precision", "recall", "f1", "support"), figures, strict=True))
            | {
                "auc": metrics.roc_auc_score(actual == label, scores[label]),
                "average_precision": metrics.average_precision_score(
                    actual == label, scores[label]
                ),
            },
            rel=1e-12,
        )
    losses = -np.log(scores.to_numpy()[np.arange(len(actual)), [labels.index(a) for a in actual]])
    assert report["metrics"]["loss"] == pytest.approx(losses.mean(), rel=1e-5)
    assert report["metrics"]["accuracy"] == metrics.accuracy_score(actual, predicted)
    assert [each["loss"] for each in report["worst"]] == pytest.approx(
        np.sort(losses)[::-1][:20], rel=1e-5
    )
    for each in report["worst"]:
        at = each["example"]
        assert (each["actual"], each["predicted"]) == (actual[at], predicted[at])
        assert each["probability"] == scores.iloc[at].max()
        assert each["location"] == f"test.csv, line {at + 2}"
        assert (each["cells"]["ratio"], each["cells"]["plan"]) == (TEST.ratio[at], TEST.plan[at])


def check_curves(curves, is_positive, scores):
    assert curves["auc"] == pytest.approx(metrics.roc_auc_score(is_positive, scores), rel=1e-12)
    average = metrics.average_precision_score(is_positive, scores)
    assert curves["average_precision"] == pytest.approx(average, rel=1e-12)

    *rates, thresholds = metrics.roc_curve(is_positive, scores, drop_intermediate=False)
    roc = curves["roc"]
    at = [list(thresholds).index(threshold) for threshold in roc["threshold"]]
    assert 50 < len(at) <= 202
    assert (at[0], at[-1]) == (1, len(thresholds) - 1)
    assert [roc["false_positive_rate"], roc["true_positive_rate"]] == [list(r[at]) for r in rates]

    precision, recall, thresholds = metrics.precision_recall_curve(is_positive, scores)
    curve = curves["precision_recall"]
    at = [list(thresholds).index(threshold) for threshold in curve["threshold"]]
    assert (curve["precision"], curve["recall"]) == (list(precision[at]), list(recall[at]))

    observed, predicted = calibration_curve(is_positive, scores, n_bins=10)
    assert curves["calibration"]["observed"] == pytest.approx(observed, rel=1e-12)
    assert curves["calibration"]["predicted"] == pytest.approx(predicted, rel=1e-12)
    assert sum(curves["calibration"]["count"]) == len(scores)


def test_two_classes(daemon):
    job = daemon.run(spec_of("churned"))
    report, scores = report_of(daemon, job), probabilities(daemon, job)
    assert (report["step"], report["split"]) == (job["best"]["step"], "val")
    assert (report["examples"], report["warnings"]) == (len(TEST), [])
    check_classes(report, TEST.churned, scores)
    positive = report["curves"]["positive"]
    actual = TEST.churned == positive
    check_curves(report["curves"], actual, scores[positive])
    for row in report["thresholds"]:
        predicted = scores[positive] >= row["threshold"]
        names = "true_negatives", "false_positives", "false_negatives", "true_positives"
        assert row == pytest.approx(
            dict(zip(names, metrics.confusion_matrix(actual, predicted).ravel(), strict=True))
            | {
                "threshold": row["threshold"],
                "precision": metrics.precision_score(actual, predicted, zero_division=0),
                "recall": metrics.recall_score(actual, predicted),
                "f1": metrics.f1_score(actual, predicted),
                "accuracy": metrics.accuracy_score(actual, predicted),
            }
        )
    answers = daemon.predict(job, TEST.to_csv(index=False), threshold=0.2)
    assert [each["label"] == positive for each in answers] == list(scores[positive] >= 0.2)


def test_many_classes(daemon):
    job = daemon.run(spec_of("tier"))
    report, scores = report_of(daemon, job), probabilities(daemon, job)
    check_classes(report, TEST.tier, scores)
    assert report["curves"]["positive"] is None and "thresholds" not in report
    is_true = pd.get_dummies(TEST.tier)[list(scores)].to_numpy().ravel()
    check_curves(report["curves"], is_true, scores.to_numpy().ravel())
    error = daemon.post(daemon.path(job, "predict"), {"rows": []}, threshold=0.5).error(422)
    assert error["param"] == "threshold"


class Served(RegressorMixin, BaseEstimator):
    def __init__(self, daemon, job):
        self.daemon, self.job = daemon, job

    def fit(self, *data):
        return self

    def predict(self, frame):
        answers = self.daemon.predict(self.job, frame.to_csv(index=False))
        return np.array([answer["value"] for answer in answers], np.float32).astype(float)


def test_a_regressor_and_the_importance_of_its_columns(daemon):
    job = daemon.run(spec_of("spend") | {"trainer": {"best": {"metric": "val/r2"}}})
    report, model = report_of(daemon, job), Served(daemon, job)
    actual, predicted = TEST.spend.to_numpy(np.float32).astype(float), model.predict(TEST)
    for name, score in ("r2", metrics.r2_score), ("mae", metrics.mean_absolute_error):
        assert report["metrics"][name] == pytest.approx(score(actual, predicted), rel=1e-9)
    ours, residuals = report["residuals"], actual - predicted
    assert [ours["mean"], ours["deviation"]] == pytest.approx([residuals.mean(), residuals.std()])
    for row in ours["quantiles"]:
        assert row["residual"] == pytest.approx(np.quantile(residuals, row["quantile"]))
    counts, edges = np.histogram(residuals, 30, np.quantile(residuals, [0.01, 0.99]))
    assert ours["histogram"] == {"counts": list(counts), "edges": pytest.approx(edges)}
    points = set(zip(ours["points"]["actual"], ours["points"]["predicted"], strict=True))
    assert len(points) == 500 and points <= set(zip(actual, predicted, strict=True))
    assert [each["example"] for each in report["worst"]] == list(np.argsort(-abs(residuals))[:20])

    # The permutations are others, so the means agree within four of their standard errors.
    theirs = permutation_importance(model, TEST[INPUTS], actual, n_repeats=20, random_state=0)
    assert report["importance_method"] == {"metric": "r2", "examples": len(TEST), "repeats": 5}
    drops = {row["column"]: row["drop"] for row in report["importance"]}
    assert list(drops.values()) == sorted(drops.values(), reverse=True)
    assert list(drops)[:3] == ["age", "plan", "member"]
    for name, mean, deviation in zip(
        INPUTS, theirs.importances_mean, theirs.importances_std, strict=True
    ):
        assert abs(drops[name] - mean) <= 4 * deviation * (1 / 5 + 1 / 20) ** 0.5, name


@pytest.mark.parametrize(
    "patch",
    [
        {"eval": {"fraction": 0.2}},
        {"eval": {"folds": 3}},
        {"eval": {"folds": 3}, "time_column": "age"},
        {"eval": {"fraction": 0.2}, "weight_column": "ratio"},
    ],
)
def test_it_is_of_the_examples_that_the_job_has_scored(daemon, patch):
    job = daemon.run(spec_of("churned", **patch))
    report, row = report_of(daemon, job), job["best"]["metrics"]["val"]
    assert report["metrics"] | {"examples": report["examples"]} == pytest.approx(row, rel=1e-6)
    assert report["warnings"] == []
    assert report["importance"][0]["drop"] > 0


def test_an_ensemble(daemon):
    spec = spec_of("churned", eval={"folds": 2}) | {"model": {"preset": "auto", "effort": "quick"}}
    job = daemon.run(spec)
    report = report_of(daemon, job)
    assert report["metrics"]["auc"] == pytest.approx(job["best"]["metrics"]["val"]["auc"])
    assert report["importance"][0]["column"] == "age"


def test_splits_checkpoints_and_evaluations(daemon):
    spec = spec_of("churned", evals={"held": {"fraction": 0.2}, "test": {"path": "test.csv"}})
    del spec["data"]["eval"]
    job = daemon.run(spec)
    assert report_of(daemon, job)["examples"] == 160
    last = report_of(daemon, job, split="val_test", checkpoint="latest")
    assert (last["step"], last["examples"]) == (job["step"], len(TEST))
    error = daemon.get(daemon.path(job, "report"), split="train").error(422)
    assert (error["param"], error["hint"]) == ("split", "it has val_held, val_test")

    data = {"eval": {"path": "test.csv"}}
    evaluation = daemon.run({"mode": "eval", "model_dir": job["model_dir"], "data": data})
    assert report_of(daemon, evaluation) == last | {"split": "val"}


def test_a_report_outlasts_its_data_or_says_that_it_has_changed(daemon):
    path = daemon.upload("week.csv", TRAIN.to_csv(index=False))
    read, unread = (daemon.run(trees_spec(path, columns={"tier": "ignore"})) for _ in range(2))
    report = report_of(daemon, read)
    daemon.upload("week.csv", TEST.to_csv(index=False))
    assert report_of(daemon, read) == report
    assert warnings_with(report_of(daemon, unread), "its data has changed since")
    daemon.request("DELETE", "/v1/uploads/week.csv").expect(200)
    assert "week.csv" in daemon.get(daemon.path(unread, "report")).error(422)["message"]


def test_arrays_images_and_texts(daemon):
    arrays = report_of(daemon, daemon.run(tiny_spec()))
    assert arrays["confusion"]["labels"] == [0, 1, 2] and "importance" not in arrays

    path = folder(daemon, "pets", counts=(10, 10))
    spec = spec_for(path, mode="train_and_eval", data={"eval": {"path": path}})
    images = report_of(daemon, daemon.run(spec))
    for each in images["worst"]:
        assert each["location"].startswith(f"{path}/{each['actual']}/")

    job = daemon.run(tuning_spec(daemon, "bert"))
    texts = report_of(daemon, job)
    assert texts["metrics"]["loss"] == pytest.approx(
        job["best"]["metrics"]["val"]["loss"], rel=1e-5
    )
    assert [row["column"] for row in texts["importance"]] == ["text"]


def test_the_best_of_another_trainers_checkpoints(daemon):
    run = watched(daemon)
    job = daemon.submit(linear_spec(daemon))
    for step, quality in (1, 0.5), (2, 2.0):
        (run / f"step-{step}.safetensors").write_bytes(linear_file(quality))
    job = finish(daemon, job, run)
    report = report_of(daemon, job)
    assert report["step"] == job["best"]["step"]
    assert report["metrics"]["loss"] == pytest.approx(min(map(linear_loss, (0.5, 2.0))), rel=1e-5)


def test_a_model_without_one_is_told_so(daemon):
    (daemon.data_root / "poem.txt").write_text("to be, or not to be\n" * 300)
    model = {"preset": "gpt"}
    data = {"train": {"path": "poem.txt"}, "batch_size": 1}
    job = daemon.run({"data": data, "model": model, "trainer": {"train_steps": 1}})
    assert "neither a classifier" in daemon.get(daemon.path(job, "report")).error(422)["message"]
    job = daemon.run(tiny_spec(mode="train", data={"eval": None}))
    assert "eval" in daemon.get(daemon.path(job, "report")).error(422)["message"]
