"""No job validates on examples that its model has trained on, or else it says so.

The tables' and arrays' labels are coin tosses, which the models learn by heart. So accuracy is
near 1 on examples that were trained on, and near 1/2 on any others."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save

from support.files import bits, final_weights, metadata, save_npy, step_file
from support.harness import patched
from support.images import encode, noise, write_tree
from support.older_models import BLANK, checksum
from support.tables import save_csv

OLD, NEW, STEPS = 300, 60, 200
INPUTS = np.random.default_rng(0).normal(size=(2 * OLD, 24)).round(3).astype("f")
LABELS = np.random.default_rng(1).integers(2, size=2 * OLD)
FIRST, GROWN = range(OLD), range(OLD + NEW)
SHUFFLED = np.random.default_rng(2).permutation(OLD)
CHANCE = 0.7  # three standard errors above 1/2, for 60 examples
MEMORISER = {
    "data": {"batch_size": 64, "eval": {"fraction": 0.2}},
    "model": {
        "layers": [
            {"type": "dense", "units": 128, "activation": "relu"},
            {"type": "dense", "units": 2},
        ]
    },
    "loss": "softmax_cross_entropy",
    "metrics": ["accuracy"],
    "optimizer": {"type": "adam", "learning_rate": 0.01, "schedule": {"type": "constant"}},
    "trainer": {"train_steps": STEPS, "eval_every_steps": 100},
}


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


@pytest.fixture
def name(request):
    """Gives out names that no other test has."""
    count = iter(range(100))
    return lambda: f"{''.join(filter(str.isalnum, request.node.name))[-50:]}{next(count)}"


def rows_at(indices):
    return [
        {f"x{j}": f"{x:.3f}" for j, x in enumerate(INPUTS[i])} | {"y": "ab"[LABELS[i]]}
        for i in indices
    ]


def table(daemon, name, indices):
    return {"train": save_csv(daemon, f"{name}.csv", rows_at(indices)), "target": "y"}


def arrays(daemon, name, indices):
    return {"train": save_npy(daemon, name, INPUTS[list(indices)], LABELS[list(indices)])}


def spec_of(data, /, **patch):
    return patched(patched(MEMORISER, {"data": data}), patch)


def export_of(job):
    return {"path": f"run:{job['model_dir']}/exports/model.safetensors"}


def resumed(job, spec):
    longer = {"train_steps": job["step"] + 10}
    return patched(spec, {"model_dir": job["model_dir"], "if_exists": "resume", "trainer": longer})


def warm_started(job, spec):
    return patched(spec, {"trainer": {"train_steps": 10, "init_from": export_of(job)}})


def evaluated(job, spec):
    return {"mode": "eval", "model_dir": job["model_dir"], "data": spec["data"]}


def told(job):
    return [text for text in job["warnings"] if ".eval: the model" in text]


def assert_honest(job, examples):
    scores = job["metrics"]["val"]
    assert scores["accuracy"] < CHANCE
    assert examples[0] <= scores["examples"] <= examples[1]
    (warning,) = told(job)
    assert f"evaluated on {scores['examples']} that it has not trained on" in warning


@pytest.mark.parametrize("kind", [table, arrays])
@pytest.mark.parametrize("goes_on", [resumed, warm_started, evaluated])
def test_grown_data_is_validated_on_unseen_examples(daemon, name, kind, goes_on):
    first = daemon.run(spec_of(kind(daemon, name(), FIRST)))
    assert first["metrics"]["train"]["accuracy"] > 0.95
    assert first["warnings"] == []
    spec = goes_on(first, spec_of(kind(daemon, name(), [*range(OLD, OLD + NEW), *FIRST])))
    plan = daemon.dry_run(spec)["plan"]
    job = daemon.run(spec)
    assert_honest(job, (61, 72))  # the 60 of before, and some new ones
    assert kind is arrays or plan["warnings"] == job["warnings"]


@pytest.mark.parametrize("kind", [table, arrays])
@pytest.mark.parametrize(
    ("order", "patch"),
    [(SHUFFLED, {}), (FIRST, {"seed": 5}), (FIRST, {"data": {"eval": {"fraction": 0.5}}})],
    ids=["reordered", "seed", "fraction"],
)
def test_the_same_examples_keep_their_held_out_ones(daemon, name, kind, order, patch):
    first = daemon.run(spec_of(kind(daemon, name(), FIRST)))
    spec = warm_started(first, spec_of(kind(daemon, name(), order), **patch))
    job = daemon.run(spec | {"mode": "eval", "model_dir": name()})
    assert_honest(job, (60, 60))
    assert job["metrics"]["val"] == pytest.approx(first["metrics"]["val"], rel=1e-5)


@pytest.mark.parametrize("duplicates", [[], [0, 0]])
def test_a_second_copy_of_a_trained_row_is_not_held_out(daemon, name, duplicates):
    first = daemon.run(spec_of(table(daemon, name(), [*duplicates, *FIRST])))
    later = spec_of(table(daemon, name(), [*FIRST, *GROWN]))
    assert_honest(daemon.run(evaluated(first, later)), (61, 132))


def test_unchanged_or_wholly_new_data_draws_no_warning(daemon, name):
    spec = spec_of(table(daemon, name(), FIRST))
    first = daemon.run(spec)
    other = spec_of(table(daemon, name(), range(OLD, 2 * OLD)))
    for later in evaluated(first, spec), warm_started(first, spec), warm_started(first, other):
        job = daemon.run(later)
        assert (job["warnings"], job["metrics"]["val"]["examples"]) == ([], 60)


def test_a_list_of_files_grows_again_and_again(daemon, name):
    paths = [table(daemon, name(), FIRST)["train"]["path"]]
    job = daemon.run(spec_of({"train": {"path": paths}, "target": "y"}))
    for first in range(OLD, OLD + 120, 20):
        paths.insert(0, table(daemon, name(), range(first, first + 20))["train"]["path"])
        spec = resumed(job, spec_of({"train": {"path": paths}, "target": "y"}))
        job = daemon.run(patched(spec, {"trainer": {"train_steps": job["step"] + 40}}))
        assert_honest(job, (58, 84))
    assert (
        daemon.run({"mode": "eval", "model_dir": job["model_dir"]})["metrics"]["val"]
        == job["metrics"]["val"]
    )


def staged(daemon, name, kind):
    later = {"train": kind(daemon, name(), GROWN[::-1])["train"]}
    stages = [{"train_steps": STEPS}, {"train_steps": 20, "data": later}]
    trainer = {"train_steps": None, "eval_every_steps": 10, "keep_last": 10}
    return spec_of(kind(daemon, name(), FIRST), stages=stages, trainer=trainer)


def cut_back(daemon, job, step, change=lambda stored: stored):
    """A spec that resumes a copy of the job's checkpoint, whose metadata may be changed."""
    path, copy = daemon.model_dir(job) / "checkpoints" / step_file(step), f"{job['id']}-{step}"
    (daemon.runs_root / copy / "checkpoints").mkdir(parents=True)
    file = save(load_file(path), change(metadata(path)) | {"checksum": BLANK})
    signed = file.replace(BLANK.encode(), checksum(file).encode())
    (daemon.runs_root / copy / "checkpoints" / path.name).write_bytes(signed)
    return job["spec"] | {"model_dir": copy, "if_exists": "resume"}


@pytest.mark.parametrize("kind", [table, arrays])
def test_a_later_stage_is_honest_and_resumes_to_the_same_bits(daemon, name, kind):
    job = daemon.run(staged(daemon, name, kind))
    assert_honest(job, (61, 72))
    for step in STEPS - 10, STEPS + 10:
        again = daemon.run(cut_back(daemon, job, step))
        assert bits(final_weights(daemon, again)) == bits(final_weights(daemon, job))


def without_lineage(stored):
    return {key: value for key, value in stored.items() if key != "lineage"}


def test_a_run_without_a_lineage_ends_with_the_splits_that_it_drew(daemon, name):
    job = daemon.run(staged(daemon, name, table))
    old = daemon.run(cut_back(daemon, job, STEPS - 10, without_lineage))
    assert old["metrics"]["val"]["examples"] == 72
    assert old["metrics"]["val"]["accuracy"] > CHANCE
    assert "so the metrics are too good" in told(old)[0]
    again = daemon.run(cut_back(daemon, old, STEPS + 10))
    assert bits(final_weights(daemon, again)) == bits(final_weights(daemon, old))


@pytest.mark.parametrize("kind", [table, arrays])
def test_a_model_without_a_lineage_warns_on_other_data(daemon, name, kind):
    spec = spec_of(kind(daemon, name(), FIRST))
    first = daemon.run(spec)
    old = first | {"model_dir": cut_back(daemon, first, STEPS, without_lineage)["model_dir"]}
    grown = spec_of(kind(daemon, name(), GROWN))
    assert daemon.run(evaluated(old, spec))["warnings"] == []
    itself = {"data": {"eval": spec["data"]["train"]}}
    assert (
        "300 examples are the model's training" in daemon.run(evaluated(old, itself))["warnings"][0]
    )
    for _ in range(2):  # the doubt is passed on
        old = daemon.run(resumed(old, grown))
        assert "may have trained on some of the 72" in told(old)[0]


def test_a_model_that_has_seen_everything_says_so(daemon, name):
    data = table(daemon, name(), FIRST)
    first = daemon.run(patched(spec_of(data), {"data": {"eval": None, "evals": {}}}))
    (warning,) = told(daemon.run(warm_started(first, spec_of(data))))
    assert "already trained on 60 of the 60" in warning


@pytest.mark.parametrize("column", ["group_column", "time_column"])
def test_groups_stay_whole_and_times_stay_late(daemon, name, column):
    def spec(indices, fraction):
        rows = [
            row | {"g": f"g{i % 60}", "t": i}
            for i, row in zip(indices, rows_at(indices), strict=True)
        ]
        data = {"train": save_csv(daemon, f"{name()}.csv", rows), "target": "y", column: column[0]}
        return spec_of(
            data | {"eval": {"fraction": fraction}, "columns": {"g": "ignore", "t": "ignore"}}
        )

    first = daemon.run(spec(FIRST, 0.2))
    if column == "group_column":  # each of the 12 groups gains a row
        assert_honest(daemon.run(resumed(first, spec(GROWN[::-1], 0.2))), (72, 72))
    else:
        assert_honest(daemon.run(evaluated(first, spec(GROWN, 0.5))), (120, 120))
        assert daemon.run(resumed(first, spec(GROWN, 0.2)))["warnings"] == []


def test_images_are_recognised_under_other_names(daemon, name):
    def spec(indices):
        path = name()
        files = {
            f"{'ab'[LABELS[i]]}/{at:03}.png": encode(noise(i, 4, 4)) for at, i in enumerate(indices)
        }
        write_tree(daemon.data_root / path, files)
        layers = [{"type": "flatten"}, *MEMORISER["model"]["layers"]]
        return spec_of({"train": {"path": path}}, model={"layers": layers})

    first = daemon.run(spec(FIRST))
    job = daemon.run(evaluated(first, spec(SHUFFLED)))
    assert_honest(job, (60, 60))
    assert job["metrics"]["val"] == pytest.approx(first["metrics"]["val"], rel=1e-5)


def test_text_that_was_trained_on_is_left_out(daemon, name):
    def spec(text):
        (daemon.data_root / (path := f"{name()}.txt")).write_bytes(text)
        model = {"preset": "gpt", "width": 8, "depth": 1, "heads": 1}
        return {
            "data": {"train": {"path": path, "length": 100}, "batch_size": 2},
            "model": model,
            "trainer": {"train_steps": 2},
        }

    text = np.random.default_rng(3).integers(97, 123, 24_000, np.uint8).tobytes()
    old, new = text[:20_000], text[20_000:]
    first = daemon.run(spec(old))
    assert daemon.run(warm_started(first, spec(old + new)))["warnings"] == []
    (warning,) = told(daemon.run(warm_started(first, spec(new[:3999] + old))))
    assert "4 of the 24 examples" in warning  # 400 bytes before the 2,000 of before
    assert "evaluated on 20 " in warning


def test_last_items_that_were_trained_on_are_left_out(daemon, name):
    def spec(lengths):
        rows = [
            {"user": f"u{user}", "item": f"i{(user + 7 * at) % 30}"}
            for user, length in enumerate(lengths)
            for at in range(length)
        ]
        data = {"train": save_csv(daemon, f"{name()}.csv", rows) | {"length": 8}}
        return {"data": data, "model": {"preset": "sasrec"}, "trainer": {"train_steps": 2}}

    first = daemon.run(spec([6] * 40))
    assert told(daemon.run(warm_started(first, spec([6, 8] * 20)))) == []
    job = daemon.run(warm_started(first, spec([5] * 15 + [6] * 25)))
    assert "trained on 15 of the 40" in told(job)[0]
    assert job["metrics"]["val"]["examples"] == 25


@pytest.mark.parametrize("kind", [table, arrays])
@pytest.mark.parametrize(
    ("indices", "count"), [(FIRST, 300), (range(260, 400), 40), (range(300, 400), 0)]
)
def test_an_evaluation_file_with_trained_examples_is_warned_of(daemon, name, kind, indices, count):
    data = kind(daemon, name(), FIRST) | {
        "eval": {"fraction": None} | kind(daemon, name(), indices)["train"]
    }
    job = daemon.run(spec_of(data, trainer={"train_steps": 1}))
    later = daemon.run({"mode": "eval", "model_dir": job["model_dir"]})
    expected = [f"data.eval: {count} of its {len(indices)} examples"] if count else []
    for warnings in job["warnings"], later["warnings"]:
        assert [warning.split(" have ")[0] for warning in warnings] == expected


@pytest.mark.parametrize("levels", [2, 7, 20])
def test_natural_duplicates_draw_no_warning(daemon, name, levels):
    def source(seed):
        cells = np.random.default_rng(seed).integers(levels, size=(1000, 4))
        rows = [{"a": a, "b": b, "c": c, "y": "ab"[y % 2]} for a, b, c, y in cells]
        return save_csv(daemon, f"{name()}.csv", rows)

    spec = {"data": {"train": source(0), "target": "y"}, "trainer": {"train_steps": 1}}
    assert daemon.dry_run(patched(spec, {"data": {"eval": source(1)}}))["plan"]["warnings"] == []
    itself = daemon.dry_run(patched(spec, {"data": {"eval": spec["data"]["train"]}}))["plan"]
    assert "1000 of its 1000" in itself["warnings"][0]
    other = warm_started(daemon.run(spec), patched(spec, {"data": {"train": source(2)}}))
    assert daemon.dry_run(other)["plan"]["warnings"] == []


def test_large_data_is_remembered_by_a_sample(daemon, name):
    inputs, labels = np.arange(200_000, dtype="f") / 200_000, np.arange(200_000) % 2
    short = {"train_steps": 1}
    first = daemon.run(spec_of({"train": save_npy(daemon, name(), inputs, labels)}, trainer=short))
    stored = metadata(daemon.model_dir(first) / "exports" / "model.safetensors")["lineage"]
    (record,) = json.loads(stored)["records"]
    trained, held_out = (len(record[key]) // 8 - 1 for key in ("trained", "held_out"))
    assert 56_000 < trained <= 65_536
    assert held_out == pytest.approx(trained / 4, rel=0.03)
    backwards = spec_of({"train": save_npy(daemon, name(), inputs[::-1], labels[::-1])})
    job = daemon.run(evaluated(first, backwards))
    assert job["metrics"]["val"]["examples"] == held_out
    assert "trained on about 3" in told(job)[0]
