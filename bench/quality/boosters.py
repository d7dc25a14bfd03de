"""CatBoost and LightGBM with their defaults, on a split of a table."""

import time

import catboost
import lightgbm
import numpy as np
import pandas as pd

from bench.quality.catalog import Split

Result = tuple[float, float]  # the error on the test rows, and the seconds that fitting took


def inputs_of(split: Split) -> tuple[pd.DataFrame, list[str]]:
    """The training rows and then the test rows, with dates as numbers; and the categories."""
    inputs = pd.concat([split.train, split.test]).drop(columns=split.target)
    inputs.columns = pd.Index([f"x{i}" for i in range(inputs.shape[1])])  # LightGBM refuses some
    categories = []
    for name in inputs.select_dtypes(exclude=["number", "bool"]):
        dates = pd.to_datetime(inputs[name], format="ISO8601", errors="coerce", utc=True)
        if dates.count() == inputs[name].count():
            inputs[name] = (dates - dates.min()).dt.total_seconds()
        else:
            inputs[name] = inputs[name].fillna("").astype(str).astype("category")
            categories.append(name)
    return inputs, categories


def run_catboost(split: Split) -> Result:
    inputs, categories = inputs_of(split)
    kind = catboost.CatBoostClassifier if split.classes else catboost.CatBoostRegressor
    model = kind(
        cat_features=categories, random_seed=split.seed, silent=True, allow_writing_files=False
    )
    return fit_and_score(model, inputs, split)


def run_lightgbm(split: Split) -> Result:
    kind = lightgbm.LGBMClassifier if split.classes else lightgbm.LGBMRegressor
    return fit_and_score(kind(random_state=split.seed, verbose=-1), inputs_of(split)[0], split)


def fit_and_score(
    model: "catboost.CatBoost | lightgbm.LGBMModel", inputs: pd.DataFrame, split: Split
) -> Result:
    train, test = inputs[: len(split.train)], inputs[len(split.train) :]
    start = time.perf_counter()
    model.fit(train, split.train[split.target])
    seconds = time.perf_counter() - start
    answers = model.predict_proba(test) if split.classes else model.predict(test)
    return split.error(np.asarray(answers)), seconds
