"""From a table to a model: defaults, preprocessing, splits, weights and the dry run."""

import gzip
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from support.files import bits, final_weights, history, metadata, save_npy, step_file
from support.harness import patched
from support.tables import csv_text, customers, save_csv, without

CHURN = without(customers(), "spend")
SPEND = without(customers(), "churned")
SHORT = {"model": {"hidden": [16]}, "trainer": {"train_steps": 40, "eval_every_steps": 20}}


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


@pytest.fixture
def spec_for(daemon, request):
    """A spec for some rows, saved under a name of their own."""
    names = (f"{abs(hash(request.node.nodeid))}-{n}.csv" for n in range(100))

    def make(rows, target="churned", **data):
        return {"data": {"train": save_csv(daemon, next(names), rows), "target": target, **data}}

    return make


def predict(daemon, job, rows):
    return daemon.post(daemon.path(job, "predict"), {"rows": rows}).expect(200)["predictions"]


def chances(daemon, job, rows, label="yes"):
    return np.array([answer["probabilities"][label] for answer in predict(daemon, job, rows)])


def encoder(daemon, job):
    stored = metadata(daemon.model_dir(job) / "exports" / "model.safetensors")
    return json.loads(stored["preprocessing"])["table"]


def features(daemon, job):
    return {feature["name"]: feature for feature in encoder(daemon, job)["features"]}


def test_a_path_and_a_target_give_a_classifier(daemon, spec_for):
    unseen = without(customers(300, seed=1), "spend")
    job = daemon.run(spec_for(CHURN, eval=save_csv(daemon, "unseen.csv", unseen)))
    truth = [row["churned"] == "yes" for row in unseen]
    answers = chances(daemon, job, unseen)
    (best,) = [
        row["values"]
        for row in daemon.metrics(job, split="val")
        if row["step"] == job["best"]["step"]
    ]
    assert best["auc"] == pytest.approx(roc_auc_score(truth, answers), abs=1e-5)
    assert best["loss"] == pytest.approx(log_loss(truth, answers), abs=1e-5)
    assert best["auc"] > 0.9
    assert job["warnings"] == []


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_number_of_any_size_is_regressed(daemon, spec_for, unit):
    rows = [row | {"spend": row["spend"] * unit} for row in SPEND]
    job = daemon.run(
        spec_for(rows, "spend") | {"trainer": {"train_steps": 300, "eval_every_steps": 300}}
    )
    unseen = customers(200, seed=1)
    values = [answer["value"] for answer in predict(daemon, job, unseen)]
    assert r2_score([row["spend"] * unit for row in unseen], values) > 0.85


def test_many_classes_come_back_as_they_were_spelled(daemon, spec_for):
    rows = [row | {"band": ["1.0", "2.0", "10.0"][(row["age"] - 18) // 21]} for row in CHURN]
    job = daemon.run(
        spec_for(rows, "band") | {"trainer": {"train_steps": 300, "eval_every_steps": 300}}
    )
    labels = [answer["label"] for answer in predict(daemon, job, rows)]
    assert np.mean([label == row["band"] for label, row in zip(labels, rows, strict=True)]) > 0.9


def test_the_dry_run_describes_the_table(daemon, spec_for):
    rows = [
        {
            "customer_id": 7 * i,
            "mail": f"c{i}@example.org",
            "land": "NO",
            **row,
            "refund": 30 * (row["churned"] == "yes") + i % 7,
        }
        for i, row in enumerate(CHURN)
    ]
    rows[5]["churned"] = None
    plan = daemon.dry_run(spec_for(rows))["plan"]
    train, val = plan["data"]["train"], plan["data"]["val"]
    columns = {column["name"]: column for column in train["columns"]}
    assert {
        name: column["type"] for name, column in columns.items() if column["role"] == "feature"
    } == {
        "age": "numeric",
        "balance": "numeric",
        "plan": "categorical",
        "member": "boolean",
        "joined": "date",
        "tags": "categorical",
        "refund": "numeric",
    }
    assert columns["tags"]["separator"] == "|"
    for name in "age", "balance", "plan":
        assert columns[name]["missing"] == sum(row[name] is None for row in rows)
    assert train["target"] == {"name": "churned", "task": "classification", "positive_label": "yes"}
    assert (train["examples"], val["examples"]) == (539, 60)
    for label, count in Counter(row["churned"] for row in rows if row["churned"]).items():
        assert train["classes"][label] + val["classes"][label] == count
        assert abs(val["classes"][label] - count / 10) <= 1
    share = train["classes"]["yes"] / 539
    truth = [1] * val["classes"]["yes"] + [0] * val["classes"]["no"]
    assert val["baseline"] == pytest.approx(
        {"loss": log_loss(truth, [share] * 60), "accuracy": val["classes"]["no"] / 60}
    )

    expected = [
        "1 rows have no value",
        '"customer_id" looks like an id',
        '"mail" looks like an id',
        '"land" has the same value',
        "data.time_column",
        '"refund" by itself gives',
    ]
    assert len(plan["warnings"]) == len(expected)
    for words, warning in zip(expected, plan["warnings"], strict=True):
        assert words in warning
    assert daemon.run(spec_for(rows) | SHORT)["warnings"] == plan["warnings"]


def test_preprocessing_is_fitted_on_training_rows_alone(daemon, spec_for):
    rows = sorted(CHURN, key=lambda row: row["joined"])
    rows = [row | {"order": i} for i, row in enumerate(rows)]
    late = [row | {"plan": "new", "age": 500, "balance": 1e9} for row in rows[480:]]
    split = {"eval": {"fraction": 0.2, "time_column": "order"}, "columns": {"order": "ignore"}}
    jobs = [daemon.run(spec_for(table, **split) | SHORT) for table in (rows, rows[:480] + late)]
    assert bits(final_weights(daemon, jobs[0])) == bits(final_weights(daemon, jobs[1]))
    assert jobs[1]["metrics"]["val"]["examples"] == 120
    fitted = features(daemon, jobs[1])
    assert fitted["age"]["center"] == sorted(row["age"] for row in rows[:480])[240]
    assert fitted["plan"]["words"] == [
        word or "" for word, _ in Counter(row["plan"] for row in rows[:480]).most_common()
    ]
    assert "order" not in fitted


@pytest.mark.parametrize("spell", [str, "shop {}".format])
@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_on_one_side(daemon, spec_for, spell, seed):
    # Each group is a class of its own, so the plan's balance tells where its rows went.
    groups = np.random.default_rng(seed).integers(0, 40, len(CHURN))
    rows = [
        row | {"shop": spell(group), "tell": f"g{group}"}
        for row, group in zip(CHURN, groups, strict=True)
    ]
    spec = spec_for(rows, "tell", group_column="shop", eval={"fraction": 0.25}) | {"seed": seed}
    data = daemon.dry_run(spec)["plan"]["data"]
    for label, count in Counter(row["tell"] for row in rows).items():
        assert sorted([data["train"]["classes"][label], data["val"]["classes"][label]]) == [
            0,
            count,
        ]
    assert abs(data["val"]["examples"] - 150) <= max(Counter(groups).values()) / 2


@pytest.mark.parametrize(
    ("data", "odds"),
    [
        ({}, 1 / 4),
        ({"class_weights": "balanced"}, 1),
        ({"class_weights": {"yes": 8}}, 2),
        ({"weight_column": "w"}, 3 / 4),
        ({"weight_column": "w", "class_weights": {"no": 3}}, 1 / 4),
    ],
)
def test_weights_move_the_odds_as_bayes_says(daemon, spec_for, data, odds):
    rows = [
        {"x": i // 5 % 2, "w": 300 if i % 5 == 0 else 100, "y": "no" if i % 5 else "yes"}
        for i in range(200)
    ]
    spec = spec_for(
        rows,
        "y",
        columns={"w": "ignore"},
        batch_size=200,
        eval=save_csv(daemon, "odds.csv", without(rows, "w")),
        **data,
    )
    job = daemon.run(
        spec
        | {
            "model": {"layers": [{"type": "dense", "units": 1}]},
            "optimizer": {"type": "sgd", "learning_rate": 2},
            "trainer": {"train_steps": 150, "eval_every_steps": 150},
        }
    )
    chance = odds / (1 + odds)
    assert chances(daemon, job, rows[:10]) == pytest.approx(chance, abs=1e-3)
    assert job["metrics"]["val"]["loss"] == pytest.approx(
        log_loss([1, 0, 0, 0, 0], [chance] * 5), abs=1e-3
    )


def test_the_positive_label_can_be_chosen(daemon, spec_for):
    rows = [row | {"churned": {"yes": "left", "no": "stayed"}[row["churned"]]} for row in CHURN]
    for data, label in ({}, "left"), ({"positive_label": "stayed"}, "stayed"):
        assert (
            daemon.dry_run(spec_for(rows, **data))["plan"]["data"]["train"]["target"][
                "positive_label"
            ]
            == label
        )


def european(rows):
    def cell(name, value):
        if name == "balance" and value is not None:
            return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))
        return ".".join(reversed(value.split("-"))) if name == "joined" else value

    return csv_text(
        [{name: cell(name, value) for name, value in row.items()} for row in rows], delimiter=";"
    )


def respelled(rows):
    words = {None: "N/A", True: "TRUE", False: "FALSE"}
    return csv_text(
        [
            {
                name: words[value] if value is None or name == "member" else value
                for name, value in row.items()
            }
            for row in rows
        ]
    )


SAVED = {
    "bom and crlf": lambda rows: csv_text(rows, lineterminator="\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": lambda rows: csv_text(rows, delimiter="\t").encode("utf-16"),
    "windows-1252 with decimal commas": lambda rows: european(rows).encode("cp1252"),
    "spaces": lambda rows: csv_text(rows).replace(",", ", ").encode(),
    "a title and empty rows": lambda rows: (
        "Customers\n\n" + csv_text(rows).replace("no\n", "no\n\n")
    ).encode(),
    "other spellings": lambda rows: respelled(rows).encode(),
    "capitals": lambda rows: csv_text(
        [{k.upper(): v for k, v in row.items()} for row in rows]
    ).encode(),
    "quotes and gzip": lambda rows: gzip.compress(csv_text(rows, quoting=1).encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_is_saved_the_model_is_the_same(daemon, spec_for, way):
    spec = spec_for(CHURN, eval=save_csv(daemon, "clean.csv", CHURN[:100])) | SHORT
    (daemon.data_root / "saved.csv").write_bytes(SAVED[way](CHURN))
    (daemon.data_root / "reordered.csv").write_bytes(
        SAVED[way]([dict(reversed(row.items())) for row in CHURN[:100]])
    )
    clean = daemon.run(spec)
    job = daemon.run(
        patched(spec, {"data": {"train": {"path": "saved.csv"}, "eval": {"path": "reordered.csv"}}})
    )
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, clean))
    assert history(daemon, job) == history(daemon, clean)


MODELS = {
    "tabular": {"model": {"preset": "tabular"}},
    "dlrm": {"model": {"preset": "dlrm"}, "optimizer": {"type": "adagrad", "clip_norm": 0.5}},
    "factors": {"model": {"preset": "matrix_factorization", "user": "age", "item": "plan"}},
    "own layers": {"model": {"layers": [{"type": "dense", "units": 2}]}},
}


@pytest.mark.parametrize("name", MODELS)
def test_threads_resuming_and_resubmitting_change_no_bit(start_daemon, name):
    daemon = start_daemon(threads=3)
    data = {
        "train": save_csv(daemon, "t.csv", CHURN),
        "target": "churned",
        "batch_size": 200,
        "class_weights": "balanced",
    }
    spec = MODELS[name] | {"data": data, "trainer": {"train_steps": 20, "eval_every_steps": 7}}
    first = daemon.run(spec)
    folder = daemon.runs_root / "resumed" / "checkpoints"
    folder.mkdir(parents=True)
    shutil.copy(daemon.model_dir(first) / "checkpoints" / step_file(7), folder)
    for again in (
        spec | {"threads": 1},
        first["spec"],
        spec | {"model_dir": "resumed", "if_exists": "resume"},
    ):
        assert bits(final_weights(daemon, daemon.run(again))) == bits(final_weights(daemon, first))
    for given in {}, spec:
        evaluation = daemon.run(given | {"mode": "eval", "model_dir": first["model_dir"]})
        assert evaluation["metrics"]["val"] == first["metrics"]["val"]
    continuous = daemon.run({"mode": "continuous_eval", "model_dir": first["model_dir"]})
    assert history(daemon, continuous) == [row for row in history(daemon, first) if row[1] == "val"]


def test_new_rows_keep_the_old_preprocessing(daemon, spec_for):
    first = daemon.run(spec_for(CHURN) | SHORT)
    newer = [row | {"plan": "new", "age": row["age"] + 30} for row in customers(seed=2)]
    weights = {"init_from": {"path": f"run:{first['model_dir']}/exports/model.safetensors"}}
    tuned = daemon.run(patched(spec_for(newer) | SHORT, {"trainer": weights}))
    assert encoder(daemon, tuned) == encoder(daemon, first)

    weights["init_from"]["only"] = "(?!head).*"
    other = daemon.run(patched(spec_for(newer, "spend") | SHORT, {"trainer": weights}))
    assert features(daemon, other) == features(daemon, first)
    assert "rmse" in other["metrics"]["val"]

    before = encoder(daemon, first)
    longer = patched(
        spec_for(newer) | SHORT,
        {"model_dir": first["model_dir"], "if_exists": "resume", "trainer": {"train_steps": 50}},
    )
    assert (
        daemon.refuse(patched(longer, {"data": {"columns": {"age": "ignore"}}}), 409)["param"]
        == "data.columns"
    )
    assert encoder(daemon, daemon.run(longer)) == before


@pytest.mark.parametrize("changed", [CHURN[:50], without(CHURN, "age")], ids=["rows", "columns"])
def test_a_changed_table_fails_the_job(start_daemon, changed):
    daemon = start_daemon()
    data = {"train": save_csv(daemon, "t.csv", CHURN), "target": "churned"}
    job = daemon.submit(
        {"data": data, "trainer": {"train_steps": 10**9, "eval_every_steps": 10**9}}
    )
    daemon.wait_for_step(job, 5)
    daemon.stop()
    save_csv(daemon, "t.csv", changed)
    assert daemon.start().wait(job, "failed")["reason"] == "data_changed"


def test_an_unknown_category_has_a_trained_slot(daemon, spec_for):
    # Rare shops all churn, and common ones never do.
    rows = [
        {"shop": f"s{i % 5}" if i % 4 else f"rare{i}", "y": int(i % 4 == 0)} for i in range(400)
    ]
    job = daemon.run(
        spec_for(rows, "y") | {"trainer": {"train_steps": 100, "eval_every_steps": 100}}
    )
    known, unknown = chances(daemon, job, [{"shop": "s1"}, {"shop": "never seen"}], "1")
    assert known < 0.1 < 0.8 < unknown


def warnings_of(daemon, spec):
    return "\n".join(daemon.dry_run(spec)["plan"]["warnings"])


@pytest.mark.parametrize(("spellings", "label"), [(("0.0", "1.0"), "1"), (("no", "yes"), "true")])
def test_a_class_is_named_by_its_value_too(daemon, spec_for, spellings, label):
    rows = [row | {"churned": spellings[row["churned"] == "yes"]} for row in CHURN]
    by_value, as_spelled = (
        daemon.run(spec_for(rows, class_weights={name: 5}, positive_label=name) | SHORT)
        for name in (label, spellings[1])
    )
    assert bits(final_weights(daemon, by_value)) == bits(final_weights(daemon, as_spelled))


def test_a_metric_of_classes_asks_for_classes(daemon, spec_for):
    spec = spec_for([{"x": i, "y": i % 30} for i in range(120)], "y")
    assert daemon.dry_run(spec)["spec"]["loss"] == "mse"
    spec["metrics"] = ["accuracy"]
    assert daemon.dry_run(spec)["spec"]["loss"] == "softmax_cross_entropy"


def test_the_time_of_a_rating_is_not_its_user(daemon, spec_for):
    rows = [{"when": i, "who": i % 7, "what": i % 11, "stars": 1 + i % 5} for i in range(100)]
    spec = spec_for(rows, "stars", eval={"time_column": "when"})
    spec["model"] = {"preset": "matrix_factorization"}
    layers = {layer["name"]: layer for layer in daemon.dry_run(spec)["spec"]["model"]["layers"]}
    assert (layers["user"]["columns"], layers["item"]["columns"]) == (["who"], ["what"])
    assert '"whom"' in daemon.refuse(patched(spec, {"model": {"user": "whom"}}))["message"]


@pytest.mark.parametrize(("offset", "warns"), [(1.7e9, False), (1e15, True)])
def test_a_target_too_fine_for_float64_is_warned_of(daemon, spec_for, offset, warns):
    rows = [{"x": i % 7, "y": offset + i % 10 / 2} for i in range(100)]
    assert ("float64" in warnings_of(daemon, spec_for(rows, "y"))) == warns


@pytest.mark.parametrize(("fraction", "warns"), [(0.1, True), (0.4, False)])
def test_holding_out_one_class_alone_is_warned_of(daemon, spec_for, fraction, warns):
    rows = [{"x": i % 7, "y": "fraud" if i < 3 else "fair"} for i in range(200)]
    found = warnings_of(daemon, spec_for(rows, "y", eval={"fraction": fraction}))
    assert ('no held-out row has the class "fraud"' in found) == warns


def test_a_rare_value_in_a_long_table_is_no_constant(daemon, spec_for):
    rows = [{"a": 7 * (i == 5), "b": 7 * (i == 6), "c": 7, "y": i % 2} for i in range(2 * 65536)]
    found = warnings_of(daemon, spec_for(rows, "y", evals={}))
    assert [name for name in "abc" if f'"{name}" has the same value' in found] == ["c"]


def stray(row, **cells):
    return [*CHURN[:row], CHURN[row] | cells, *CHURN[row + 1 :]]


@pytest.mark.parametrize(
    ("rows", "patch", "param", "words"),
    [
        (CHURN, {"data": {"target": None}}, "data.target", "is required"),
        (CHURN, {"data": {"target": "churn"}}, "data.target", "churned"),
        (CHURN, {"data": {"columns": {"agee": "numeric"}}}, "data.columns.agee", '"age"'),
        (CHURN, {"data": {"columns": {"age": "number"}}}, "data.columns.age", "numeric"),
        (
            CHURN,
            {"data": {"columns": {"age": {"type": "numeric", "separator": "|"}}}},
            "data.columns.age.separator",
            "unknown key",
        ),
        (CHURN, {"data": {"positive_label": "maybe"}}, "data.positive_label", '"yes"'),
        (CHURN, {"data": {"class_weights": {"maybe": 2}}}, "data.class_weights", '"yes"'),
        (CHURN, {"data": {"class_weights": {"yes": 0, "no": 0}}}, "data.class_weights", "weight 0"),
        (CHURN, {"data": {"weight_column": "balance"}}, "data.weight_column", "line "),
        (CHURN, {"data": {"eval": {"time_column": "plan"}}}, "data.eval.time_column", "holds text"),
        (CHURN, {"data": {"eval": {"fraction": 1}}}, "data.eval.fraction", "leaves none"),
        (CHURN, {"data": {"target": "plan"}, "loss": "mse"}, "data.target", "regression"),
        (CHURN, {"data": {"target": "plan"}, "loss": "sigmoid_cross_entropy"}, "model", "has 4"),
        (
            CHURN,
            {"model": {"layers": [{"type": "dense", "units": 0}]}},
            "model.layers[0].units",
            "whole number",
        ),
        (CHURN, {"model": {"preset": "dlrm", "rank": 2}}, "model.rank", "cross_rank"),
        (
            CHURN,
            {"stages": [{"train_steps": 1}, {"train_steps": 1, "data": {"target": "plan"}}]},
            "stages[1].data.target",
            "cannot change",
        ),
        ([row | {"churned": "no"} for row in CHURN], {}, "data.target", "same value"),
        (
            [{"churned": row["churned"], "land": "x"} for row in CHURN],
            {},
            "data.columns",
            "no column is left",
        ),
        (stray(40, age="forty"), {}, None, "line 42"),
    ],
)
def test_what_cannot_work_is_named(daemon, spec_for, rows, patch, param, words):
    error = daemon.refuse(patched(spec_for(rows), patch))
    assert param in (None, error["param"]), error
    assert words in f"{error['message']} {error['hint']}"


def test_an_unknown_label_is_named_by_its_line(daemon, spec_for):
    source = save_csv(daemon, "odd.csv", stray(9, plan="gold"))
    error = daemon.refuse(spec_for(CHURN, "plan", eval=source))
    assert error["param"] == "data.eval.path"
    assert 'odd.csv, line 11: "gold"' in error["message"]


def test_an_id_out_of_range_is_named_by_its_row(daemon):
    ids = np.arange(60).reshape(20, 3) % 9
    ids[13, 1] = 9
    layers = [
        {"type": "embedding", "vocabulary": 9, "width": 2},
        {"type": "flatten"},
        {"type": "dense", "units": 2},
    ]
    spec = {
        "data": {"train": save_npy(daemon, "ids", ids, np.arange(20) % 2)},
        "model": {"layers": layers},
        "trainer": {"train_steps": 1},
    }
    error = daemon.run(spec, "failed")["error"]
    assert error["param"] == "data.train.inputs"
    assert "row 13 " in error["message"]


def test_a_row_of_empty_cells_keeps_its_place_among_predictions(daemon, spec_for):
    job = daemon.run(spec_for(CHURN) | SHORT)
    rows = [CHURN[0], dict.fromkeys(CHURN[0]), CHURN[1]]
    answers = daemon.post(daemon.path(job, "predict"), csv_text(rows).encode() + b"\n").expect(200)
    assert answers["predictions"] == predict(daemon, job, rows)
