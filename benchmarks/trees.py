"""Tree ensembles against their libraries' own predictors, and lleaves: `onnxweld bench benchmarks/trees.py`.

Each source is the estimator with scikit-learn's methods. The runtime "booster" is LightGBM's or XGBoost's predictor
beneath that, which spends less on checking its input. lleaves compiles a LightGBM model to machine code, which is its
time to load.
"""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from typing import Any

import numpy as np

import onnxweld
from onnxweld.bench._suites import tabular
from onnxweld.bench._suites._peers import import_peer

RUNTIMES = ("onnxweld", "onnxruntime", "booster", "lleaves")

#: A tree draws 63% of these, and grown in full has two nodes for each.
FOREST_ROWS = 8000


def lightgbm_booster(model: Any, threads: int) -> Any:
    """Give LightGBM's own predictor."""
    return functools.partial(model.booster_.predict, num_threads=threads)


def xgboost_booster(model: Any, threads: int) -> Any:
    """Give XGBoost's own predictor."""
    booster = model.get_booster()
    booster.set_param({"nthread": threads})
    return functools.partial(booster.inplace_predict, validate_features=False)


def on_lleaves(model: Any, threads: int) -> Any:
    """Compile a LightGBM model. Its rows are made float64 before the clock starts, which saves it a copy."""
    lleaves = import_peer("lleaves")
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        model.booster_.save_model(file.name)
        compiled = lleaves.Model(file.name)
        compiled.compile()
    return functools.partial(compiled.predict, n_jobs=threads), lambda x: x.astype(np.float64)


def load_xgboost() -> tuple[Any, ...]:
    """Fit 500 trees of depth 6 to the LightGBM model's data."""
    x, y = tabular.regression_problem()
    model = import_peer("xgboost").XGBRegressor(n_estimators=500, learning_rate=0.1, random_state=0).fit(x, y)
    return model, functools.partial(tabular.rows_like, x), onnxweld.to_onnx(model.get_booster(), x)


def load_forest() -> tuple[Any, ...]:
    """Fit 100 trees with a million nodes in all, for the time that they take to load and to run first."""
    from sklearn.ensemble import RandomForestRegressor

    x, y = (array[:FOREST_ROWS] for array in tabular.regression_problem())
    forest = RandomForestRegressor(100, max_features="sqrt", random_state=0).fit(x, y)
    return forest, functools.partial(tabular.rows_like, x)


[LIGHTGBM] = (case for case in tabular.CASES if case.name == "lightgbm")

CASES = [
    dataclasses.replace(LIGHTGBM, peers={"booster": lightgbm_booster, "lleaves": on_lleaves}),
    dataclasses.replace(LIGHTGBM, name="xgboost", load=load_xgboost, peers={"booster": xgboost_booster}),
    dataclasses.replace(LIGHTGBM, name="million_nodes", load=load_forest),
]
