"""Scores a table with pandas and a saved LightGBM model, and prints the seconds that it took.

The arguments are the model, the table, and the CSV file to write.
"""

import os
import sys
import time

import lightgbm
import numpy as np
import pandas as pd


def main() -> None:
    model_path, table, output = sys.argv[1:]
    start = time.perf_counter()
    model = lightgbm.Booster(model_file=model_path)
    is_csv = table.endswith(".csv")
    frame = pd.read_csv(table, engine="pyarrow") if is_csv else pd.read_parquet(table)
    inputs = frame[model.feature_name()]
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    chances = np.asarray(model.predict(inputs, num_threads=len(os.sched_getaffinity(0))))
    scores = {"id": frame["id"], "label": np.where(chances >= 0.5, "yes", "no"), "p(yes)": chances}
    pd.DataFrame(scores).to_csv(output, index=False)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
