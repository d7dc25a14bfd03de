"""A seeded table in the shape of a click log: numbers, hashed categories and a yes or no.

All categories are equally likely. Real logs have frequent ones, whose rows stay in the cache.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.workloads.definitions import Table

Array = NDArray[Any]


def draw(table: Table) -> tuple[Array, Array, Array]:
    """The numbers, the categories as integers, and the labels."""
    random = np.random.default_rng(0)
    numbers = random.standard_normal((table.rows, table.numbers), np.float32)
    categories = random.integers(table.values, size=(table.rows, table.categories), dtype=np.int32)
    odds = numbers[:, 0] * numbers[:, 1] + numbers[:, 2]
    return numbers, categories, (random.logistic(size=table.rows) < odds).astype(np.float32)


def draw_hashed(table: Table) -> tuple[Array, Array, Array]:
    """The same with each category as a row of one array that holds all the columns' tables."""
    numbers, categories, labels = draw(table)
    buckets = np.random.default_rng(1).integers(1, table.ids, size=table.values, dtype=np.int32)
    starts = table.ids * np.arange(table.categories, dtype=np.int32)
    return numbers, buckets[categories] + starts, labels


def write_csv(table: Table, path: Path) -> None:
    names = [*(f"n{i}" for i in range(table.numbers)), *table.columns(), table.target]
    formats = ["%.4f"] * table.numbers + ["%d"] * (table.categories + 1)
    np.savetxt(
        path, np.column_stack(draw(table)), formats, ",", header=",".join(names), comments=""
    )
