"""Made-up histories of users and items, and a small recommender that trains on them."""

import numpy as np

from support.tables import save_csv

ITEMS = 40
SMALL = {"preset": "sasrec", "width": 16, "depth": 1, "heads": 2, "dropout": 0.1}


def walks(users=60, seed=0):
    """Each user's items. Most are the one after the last, and none comes twice."""
    random = np.random.default_rng(seed)
    return {
        f"u{user}": [
            f"i{item % ITEMS}"
            for item in random.integers(ITEMS)
            + np.cumsum(1 + (random.random(random.integers(3, 18)) < 0.15))
        ]
        for user in range(users)
    }


def rows_of(histories, seed=0):
    rows = [
        {"when": 100 - 7 * (len(items) - at), "who": user, "what": item}
        for user, items in histories.items()
        for at, item in enumerate(items)
    ]
    return [rows[i] for i in np.random.default_rng(seed).permutation(len(rows))]


def spec_for(daemon, rows, name="seen.csv", steps=30, **source):
    source = save_csv(daemon, name, rows) | {"time": "when", "length": 6} | source
    return {
        "data": {"train": source},
        "model": SMALL,
        "trainer": {"train_steps": steps, "eval_every_steps": steps // 2},
    }
