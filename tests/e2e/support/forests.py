"""What the tests of trees, folds and ensembles share."""

import numpy as np

from support.harness import patched, until
from support.onnx_export import Export, predict
from support.tables import customers, table_spec

WORDS = {
    "yes": ["cancel", "Refund", "terrible", "ÄRGER", "медленно", "太慢"],
    "no": ["thanks", "Great", "upgrade", "schön", "ХОРОШО", "很好"],
}
FILLERS = ["the", "my", "account", "is", "please", "and", "card", "today", "don't", "No.", "42"]


def noted_customers(count=600, seed=0):
    """Customers with a `city` of many categories, a `tier` of six classes, and a `note` of free
    text that mostly has a word which tells whether they churned."""
    random, rows = np.random.default_rng(seed + 100), customers(count, seed)
    for row in rows:
        words = list(random.choice(FILLERS, random.integers(3, 9)))
        if random.random() < 0.9:
            words.insert(random.integers(len(words)), random.choice(WORDS[row["churned"]]))
        row["note"] = None if random.random() < 0.03 else random.choice([" ", ", "]).join(words)
        row["city"] = f"city {row['age'] // 4 * 2 + random.integers(2)}"
        row["tier"] = "abcdef"[int(np.clip((row["spend"] - 20_000) // 10_000, 0, 5))]
    return rows


TARGETS = ["churned", "spend", "tier"]
TRAIN, TEST = noted_customers(), noted_customers(200, seed=1)


def customer_spec(daemon, target, model, rows=TRAIN, **patch):
    columns = {other: "ignore" for other in TARGETS if other != target}
    spec = table_spec(daemon, f"customers-{len(rows)}.csv", rows, target, columns=columns)
    return patched(spec | {"model": model}, patch)


def answers(daemon, job, rows=TEST):
    """A matrix of values, or of probabilities in the order of the classes' names."""
    target = job["spec"]["data"]["target"]
    labels = sorted({row[target] for row in TRAIN}) if target != "spend" else None
    return predict(daemon, job, {"rows": rows}, labels)


def assert_onnx_agrees(daemon, job, rows=TEST):
    """Within 1e-5, which for a number is relative to its size."""
    expected = answers(daemon, job, rows)
    dated = [row | {"joined": np.datetime64(row["joined"], "s").astype(int)} for row in rows]
    tolerance = 1e-5 * max(np.abs(expected).max(), 1)
    assert np.ptp(expected, axis=0).max() > 1000 * tolerance, "the rows are too alike to tell"
    np.testing.assert_allclose(Export(daemon, job).run_rows(dated), expected, 0, tolerance)


def run_across_a_kill(daemon, spec):
    """Cancels the job once it has resumed and saved again. Returns it, and that save's step."""
    job = daemon.submit(spec)
    until(lambda: daemon.events(job, "checkpoint"), "a checkpoint")
    daemon.kill()
    daemon.start()
    until(lambda: len(daemon.events(job, "train_begin")) == 2, "the job to go on")
    resumed = daemon.events(job, "train_begin")[1]["step"]
    until(lambda: daemon.events(job, "checkpoint")[-1]["step"] > resumed > 0, "a later checkpoint")
    daemon.cancel(job)
    return job, daemon.events(job, "checkpoint")[-1]["step"]
