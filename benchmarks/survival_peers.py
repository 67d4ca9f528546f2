"""The peers of benchmarks.survival: scikit-survival's Cox model and survival forest, and LightGBM."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import QuantileTransformer

RIDGE_PENALTIES = [1000, 300, 100, 30, 10, 3]
FOREST_LEAF_SIZES = [5, 15]
LARGE_COHORT_LEAF_SIZE = 25
MAX_TREE_SAMPLES = 4_000
FOREST_TIME_STEPS = 20  # within the horizon; the cost of a split grows with the number of distinct times
RECENT_FRACTION = 0.25  # of the horizon
WINDOW_CYCLES = [5, 15, 30, 60]


def summarize_landmark(
    events: pd.DataFrame, static: pd.DataFrame, landmark: float, horizon: float
) -> pd.DataFrame:
    """Return ten summaries of each variate up to `landmark` and the static columns, for each id."""
    history = events[events["time"] <= landmark].sort_values("time", kind="stable")
    series = history.groupby(["id", "variate"])
    table = series["value"].agg(["last", "first", "mean", "min", "max", "std", "count"])
    table["change"] = table["last"] - table["mean"]
    table["age"] = landmark - series["time"].max()
    recent = history[history["time"] > landmark - RECENT_FRACTION * horizon]
    table["recent"] = (
        recent.groupby(["id", "variate"])["value"].mean().reindex(table.index).fillna(table["last"])
    )
    columns = pd.MultiIndex.from_product([table.columns, events["variate"].unique()])
    table = table.unstack("variate").reindex(index=static.index, columns=columns)
    table["count"] = table["count"].fillna(0)
    table.columns = [f"{summary} {variate}" for summary, variate in table.columns]
    return table.join(static.add_prefix("static ")).assign(**{"static landmark": float(landmark)})


def predict_peer(
    peer: str, train: pd.DataFrame, outcomes: np.ndarray, test: pd.DataFrame, horizon: float
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each form of `peer`, and its risks within `horizon` for the rows of `test`.

    `outcomes` is `[rows, 2]`: the time from the landmark to the end of follow-up, and the event flag.
    """
    duration, event = outcomes.T
    columns = train.columns[train.nunique(dropna=False) > 1]
    # An event variate has one value, so its last value only says whether it has occurred.
    fill_values = {name: 0 for name in columns if train[name].nunique() == 1}
    return PEERS[peer](
        train[columns].fillna(fill_values),
        (event > 0) & (duration <= horizon),
        duration.clip(max=horizon) / horizon,
        test[columns].fillna(fill_values),
    )


def predict_cox(
    train: pd.DataFrame, has_event: np.ndarray, duration: np.ndarray, test: pd.DataFrame
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each form of the Cox model and its risks. `duration` is a fraction of the horizon."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.linear_model.coxph import BreslowEstimator
    from sksurv.util import Surv

    scaler = QuantileTransformer(
        n_quantiles=min(100, len(train)), output_distribution="normal", subsample=None
    )
    train_scores = np.nan_to_num(scaler.fit_transform(train)).clip(-2.5, 2.5)
    test_scores = np.nan_to_num(scaler.transform(test)).clip(-2.5, 2.5)
    std = train_scores.std(axis=0).clip(min=1)  # the extreme scores of a binary column would be too wide

    columns = train.columns
    masks = {"last values": columns.str.match("(last|static) "), "summaries": np.ones(len(columns), bool)}
    for inputs, mask in masks.items():
        x_train = (train_scores / std)[:, mask]
        x_test = (test_scores / std)[:, mask]
        alphas = np.array(RIDGE_PENALTIES) / len(train)
        cox = CoxnetSurvivalAnalysis(alphas=alphas, l1_ratio=1e-4, tol=1e-6)
        cox.fit(x_train, Surv.from_arrays(has_event, duration))
        for index, penalty in enumerate(RIDGE_PENALTIES):
            coefficients = cox.coef_[:, min(index, cox.coef_.shape[1] - 1)]  # the path may stop early
            baseline = BreslowEstimator().fit(x_train @ coefficients, has_event, duration)
            cumulative_hazard = baseline.cum_baseline_hazard_.y[-1] * np.exp(x_test @ coefficients)
            yield f"{inputs}, ridge {penalty}", -np.expm1(-cumulative_hazard)


def predict_forest(
    train: pd.DataFrame, has_event: np.ndarray, duration: np.ndarray, test: pd.DataFrame
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each form of the forest and its risks. `duration` is a fraction of the horizon."""
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.util import Surv

    is_large = len(train) > MAX_TREE_SAMPLES
    if is_large and "static landmark" not in train:  # one forest for each landmark would take too long
        return
    for leaf_size in [LARGE_COHORT_LEAF_SIZE] if is_large else FOREST_LEAF_SIZES:
        forest = RandomSurvivalForest(
            100,
            min_samples_leaf=leaf_size,
            max_samples=MAX_TREE_SAMPLES if is_large else None,
            random_state=0,
        )
        forest.fit(train.to_numpy(), Surv.from_arrays(has_event, np.ceil(duration * FOREST_TIME_STEPS)))
        yield f"leaves of {leaf_size}", 1 - forest.predict_survival_function(test.to_numpy(), True)[:, -1]


PEERS = {"Cox": predict_cox, "Forest": predict_forest}


def summarize_engines(readings: pd.DataFrame) -> pd.DataFrame:
    """Return for each row the cycle, and each sensor's value, window means, trends and change since new."""
    sensors = readings.drop(columns=["id", "time"])
    engines = sensors.groupby(readings["id"])
    initial_mean = engines.transform(
        lambda values: values.expanding().mean().where(np.arange(len(values)) < 20).ffill()
    )
    tables: list[Any] = [readings["time"], sensors]
    for size in WINDOW_CYCLES:
        mean = engines.rolling(size, min_periods=1).mean().droplevel(0)
        tables += [mean, mean - initial_mean, mean - mean.groupby(readings["id"]).shift(size // 2 + 1)]
    return pd.concat(tables, axis="columns", ignore_index=True)


def predict_remaining_life(train: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    """Return LightGBM's prediction at each test engine's last row, averaged over five early-stopped folds."""
    import lightgbm

    features = summarize_engines(train).to_numpy()
    test_features = summarize_engines(test).groupby(test["id"]).tail(1).to_numpy()
    folds = train["id"].to_numpy() % 5
    parameters = {"learning_rate": 0.06, "num_leaves": 15, "min_data_in_leaf": 100, "feature_fraction": 0.2}
    parameters |= {"extra_trees": True, "max_bin": 63, "verbose": -1}
    result = lightgbm.cv(
        parameters | {"objective": "regression"},
        lightgbm.Dataset(features, y),
        num_boost_round=1_000,
        folds=[(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(5)],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
        return_cvbooster=True,
    )
    return np.mean(result["cvbooster"].predict(test_features), axis=0)
