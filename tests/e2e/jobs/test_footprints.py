"""What each kind of job really takes, against its plan. `pytest -s` prints the figures."""

import numpy as np
import pytest

from support.files import example, save_npy
from support.footprints import (
    MB,
    allowed,
    categories,
    in_use,
    limit_memory,
    measuring,
    needs,
    table_spec,
)
from support.harness import patched, tiny_spec
from support.images import encode, noise, spec_for, write_tree

pytestmark = pytest.mark.slow  # a sanitizer's own memory would be most of the figure

BRIEF = {"train_steps": 4, "train_epochs": None, "eval_batches": 1}
BRIEF |= {"eval_every_steps": 2, "eval_every_epochs": None}


def cnn(daemon):
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(8000, 64, 64), dtype=np.uint8)
    source = save_npy(daemon, "pixels", pixels, np.arange(len(pixels)) % 10)
    data = {"train": source, "eval": source}
    return patched(example("mnist"), {"data": data, "trainer": BRIEF})


def gpt(daemon):
    text = np.random.default_rng(0).integers(97, 123, size=8 * MB, dtype=np.uint8)
    (daemon.data_root / "text.txt").write_bytes(text.tobytes())
    data = {"batch_size": 4, "train": {"path": "text.txt", "length": 128}}
    model = {"width": 256, "depth": 4}
    return patched(example("gpt"), {"data": data, "model": model, "trainer": BRIEF})


def numbers(daemon, rows, columns):
    cells = np.random.default_rng(0).integers(100, size=(rows, columns))
    cells[:, -1] %= 2
    header = ",".join([f"c{i}" for i in range(columns - 1)] + ["y"])
    np.savetxt(daemon.data_root / "numbers.csv", cells, "%d", ",", header=header, comments="")
    return table_spec("numbers.csv")


def images(daemon):
    small = encode(noise(0))
    files = {f"{i % 2}/{i}.png": small for i in range(500)}
    files["0/large.jpg"] = encode(noise(1).resize((3000, 2000)), "JPEG", progressive=True)
    write_tree(daemon.data_root / "photos", files)
    layers = [{"type": "flatten"}, *({"type": "dense", "units": units} for units in (256, 2))]
    return spec_for("photos", data={"train": {"size": [64, 64]}}, model={"layers": layers})


def interactions(daemon):
    random = np.random.default_rng(0)
    users, items = random.integers(20_000, size=(2, 150_000))
    lines = (
        f"u{user},i{item},{i}\n" for i, (user, item) in enumerate(zip(users, items, strict=True))
    )
    (daemon.data_root / "ratings.csv").write_text("userId,movieId,timestamp\n" + "".join(lines))
    data = {"batch_size": 4, "train": {"path": "ratings.csv"}}
    return patched(example("sasrec"), {"data": data, "trainer": BRIEF})


def stages(daemon):
    def dense(*widths):
        return {"layers": [{"type": "dense", "units": units} for units in (*widths, 3)]}

    each = [{"train_steps": 2, "model": dense(width, width)} for width in (500, 1500, 2500)]
    trainer = {"train_steps": None, "eval_every_steps": 2}
    return tiny_spec(stages=each, trainer=trainer, optimizer={"learning_rate": 1e-4})


def first_row(name):
    return lambda daemon: b"".join((daemon.data_root / name).read_bytes().splitlines(True)[:2])


# How to make the job, and a body to predict with.
KINDS = {
    "cnn": (cnn, lambda daemon: {"inputs": np.zeros((1, 64, 64), int).tolist()}),
    "gpt": (gpt, lambda daemon: {"prompts": ["a"], "max_tokens": 2}),
    "table": (lambda daemon: numbers(daemon, 70_000, 12), first_row("numbers.csv")),
    "images": (images, lambda daemon: encode(noise(0))),
    "interactions": (interactions, lambda daemon: {"histories": [["i1", "i2"]]}),
    "stages": (stages, lambda daemon: {"inputs": [[0] * 16]}),
    "categories": (
        lambda daemon: categories(daemon, 2, 50_000),
        first_row("categories-2-50000.csv"),
    ),
    "million_categories": (
        lambda daemon: categories(daemon, 4, 250_000),
        first_row("categories-4-250000.csv"),
    ),
    "16000_columns": (lambda daemon: numbers(daemon, 24, 16_000), first_row("numbers.csv")),
}


def report(what, planned, peak):
    print(f"\n{what:40} planned {planned / MB:7.1f} MiB, used {peak.bytes / MB:7.1f}", end="")
    assert peak.bytes <= allowed(planned), what


def run_measured(daemon, what, spec, planned=None):
    with measuring(daemon.restart()) as peak:
        planned = planned or needs(daemon, spec)
        job = daemon.run(spec)
    report(what, planned, peak)
    return job, planned


@pytest.mark.full
def test_a_warm_start_keeps_to_its_plan(daemon):
    spec = categories(daemon, 2, 120_000, model={"preset": "tabular", "embedding_width": 1})
    start = {"path": f"run:{daemon.run(spec)['model_dir']}/exports/model.safetensors"}
    run_measured(daemon, "warm start", patched(spec, {"trainer": {"init_from": start}}))


@pytest.mark.full
def test_ranking_a_large_evaluation_set_keeps_to_its_plan(daemon):
    source = {"shape": [1], "classes": 2}
    spec = tiny_spec(
        data={
            "batch_size": 10_000,
            "train": source | {"examples": 10_000},
            "eval": source | {"examples": 3_000_000},
        },
        model={"layers": [{"type": "dense", "units": 2}]},
        metrics=["auc"],
        trainer={"train_steps": 1},
    )
    run_measured(daemon, "auc", spec)


LARGEST = ["million_categories", "16000_columns"]


@pytest.mark.parametrize("kind", LARGEST)
def test_a_large_table_keeps_to_its_plan(daemon, kind):
    spec = KINDS[kind][0](daemon)
    run_measured(daemon, kind, spec)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.full] * (kind in LARGEST)) for kind in KINDS]
)
def test_a_job_and_the_uses_of_its_model_keep_to_their_plans(daemon, kind):
    make_spec, make_body = KINDS[kind]
    spec = make_spec(daemon)
    job, planned = run_measured(daemon, kind, spec)
    # The figure is repeatable, and a budget of just that much serves all that follows.
    limit_memory(daemon, planned)
    assert needs(daemon, spec | {"if_exists": "replace"}) == planned

    evaluation = {"mode": "eval", "model_dir": job["model_dir"]}
    _, evaluating = run_measured(daemon, f"{kind}: eval", evaluation)
    continuous = evaluation | {"mode": "continuous_eval"}
    run_measured(daemon, f"{kind}: continuous_eval", continuous, evaluating)

    with measuring(daemon.restart()) as peak:
        daemon.predict(job, make_body(daemon))
    report(f"{kind}: predict ({in_use(daemon) / MB:.1f} stay)", planned, peak)
    for form in ("safetensors", "onnx"):
        with measuring(daemon.restart()) as peak:
            daemon.export(job, form)
        report(f"{kind}: export {form}", planned, peak)
