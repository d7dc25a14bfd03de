"""A made-up table of customers with awkward labels, split into training and test rows."""

import csv
import io

import numpy as np


def customers(count, seed):
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        months, plan = int(rng.integers(60)), str(rng.choice(["basic", "plus, extra", "pro"]))
        score = (30 - months) / 10 + 2 * (plan == "basic") + rng.normal()
        rows.append(
            {
                "months": months if rng.random() > 0.1 else None,
                "plan": plan,
                "churned": 'Sí, "gone"' if score > 1 else "No",
                "tier": ["1.0", "2.50", "03"][int(np.digitize(score, [0, 2]))],
                "spend": round(5000 + 100 * score, 3),
            }
        )
    return rows


def as_csv(rows, columns=None, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns or list(rows[0]), extrasaction="ignore", **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


TRAIN, TEST = customers(600, 1), customers(203, 2)
