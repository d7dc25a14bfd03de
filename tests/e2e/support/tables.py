"""Made-up tables whose answers are known."""

import csv
import io

import numpy as np

PLANS = {"basic": 1.0, "plus": 0.0, "pro": -1.5, "größer": 0.5}
TAGS = {"mail": 0.8, "phone": -0.8, "chat": 0.0, "post": 0.4, "app": -0.4}


def customers(count=600, seed=0):
    """Rows with a column of each type. `churned` and `spend` follow from the others, with noise."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        age, balance = int(random.integers(18, 80)), round(float(random.lognormal(7, 1)), 2)
        plan, member = str(random.choice(list(PLANS))), bool(random.random() < 0.4)
        tags = [str(tag) for tag in random.choice(list(TAGS), random.integers(1, 4), replace=False)]
        joined = np.datetime64("2020-01-01") + int(random.integers(0, 1000))
        risk = (45 - age) / 12 + PLANS[plan] - member + 2 * np.mean([TAGS[tag] for tag in tags])
        rows.append(
            {
                "age": age,
                "balance": None if random.random() < 0.1 else balance,
                "plan": None if random.random() < 0.05 else plan,
                "member": member,
                "joined": str(joined),
                "tags": "|".join(tags),
                "churned": "yes" if risk + random.logistic() / 3 > 0.8 else "no",
                "spend": round(float(50_000 + 9_000 * risk + random.normal(0, 1_000))),
            }
        )
    return rows


def without(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


def csv_text(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def save_csv(daemon, name, rows):
    (daemon.data_root / name).write_text(csv_text(rows))
    return {"path": name}


def table_spec(daemon, name, rows, target, **data):
    return {"data": {"train": save_csv(daemon, name, rows), "target": target, **data}}


def briefly(spec, steps=8):
    """A few large steps, after which every input moves the answer."""
    optimizer = {"type": "adam", "learning_rate": 0.03}
    return spec | {
        "mode": "train",
        "model": {"hidden": [16]},
        "optimizer": optimizer,
        "trainer": {"train_steps": steps},
    }


def answer_for(daemon, job, body):
    """The whole answer for a list of rows, or for CSV text."""
    body = body.encode() if isinstance(body, str) else {"rows": body}
    return daemon.post(daemon.path(job, "predict"), body).expect(200)


def values_for(daemon, job, body):
    return np.array([each["value"] for each in answer_for(daemon, job, body)["predictions"]])


def labels_for(daemon, job, body):
    return [each["label"] for each in answer_for(daemon, job, body)["predictions"]]


def warnings_with(holder, words):
    """Of a job, a plan or an answer."""
    return [warning for warning in holder["warnings"] if words in warning]
