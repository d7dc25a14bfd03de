"""Trains LightGBM on a CSV file or on arrays, in a process of its own so that its memory shows.

The argument is JSON with `inputs`, `labels` (for arrays), `rounds` and `parameters`. The result
is printed as JSON.
"""

import json
import os
import sys
import time

import lightgbm
import numpy as np

from bench.workloads.definitions import peak_bytes


def main() -> None:
    task = json.loads(sys.argv[1])
    imported_bytes = peak_bytes(os.getpid())
    start = time.perf_counter()
    if "labels" in task:
        data = lightgbm.Dataset(np.load(task["inputs"]), np.load(task["labels"]))
    else:
        data = lightgbm.Dataset(task["inputs"], params={"header": True, "label_column": "name:y"})
    model = lightgbm.train(task["parameters"], data, task["rounds"])
    seconds, peak = time.perf_counter() - start, peak_bytes(os.getpid())
    chances = model.predict(np.load(task["test"]))
    json.dump(
        {
            "seconds": seconds,
            "bytes": peak - imported_bytes,
            "chances": np.asarray(chances).tolist(),
        },
        sys.stdout,
    )


if __name__ == "__main__":
    main()
