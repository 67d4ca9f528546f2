"""Score CoFormerSurvival on five cohorts beside a Cox model and a forest, and on turbofans beside LightGBM.

    python -m benchmarks.survival --data DIRECTORY

DIRECTORY contains survival/. The peers need scikit-survival. Each cohort is fitted on four of its five folds.
At each landmark, the risk within the horizon is predicted for the held-out subjects at risk. The folds are
pooled, and the scores are averaged over the landmarks. With --validation, the first fold is left out.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import cograph
from benchmarks.reporting import format_table, update_page
from benchmarks.runner import run_parts
from benchmarks.survival_peers import PEERS, predict_peer, predict_remaining_life, summarize_landmark
from cograph.metrics.survival import CensoredSample

PROTOCOLS = {  # the landmarks and the horizon
    "pbc2": ([1, 3, 5], 3),
    "aids": ([2, 6, 12], 6),
    "prothro": ([1, 2, 4], 2),
    "renal": ([1, 3, 6], 5),
    "nafld": ([365, 1_095, 1_825], 1_825),
}
MODEL_NAME = "cograph"
LINEAR_NAME = "cograph without the network"
PEER_NAMES = list(PEERS)
NESTED_NAMES = [f"{peer} by inner cross-validation" for peer in PEERS]
MAX_NESTED_SUBJECTS = 5_000  # inner cross-validation triples the number of fits
MAX_REMAINING_CYCLES = 125  # the customary cap of the turbofans' target


class Cohort(NamedTuple):
    """A cohort's tables, and a row and an outcome for each subject at risk at each landmark."""

    events: pd.DataFrame
    static: pd.DataFrame
    labels: pd.DataFrame
    rows: pd.DataFrame
    outcomes: np.ndarray
    horizon: float


def compute_harrell_concordance(outcomes: np.ndarray, horizon: float, risk: ArrayLike) -> float:
    """Return Harrell's concordance, with follow-up cut at `horizon`."""
    from sksurv.metrics import concordance_index_censored

    duration, event = outcomes.T
    has_event = (event > 0) & (duration <= horizon)
    return concordance_index_censored(has_event, duration.clip(max=horizon), np.asarray(risk))[0]


def score_landmark(outcomes: np.ndarray, risk: np.ndarray, horizon: float) -> dict[str, float]:
    """Return the concordance, the censoring-weighted Brier score, and the mean risk minus Kaplan-Meier's."""
    sample = CensoredSample(outcomes)
    times = np.array([horizon], float)
    row_weights, horizon_weight = sample.compute_censoring_weights(np.ones((len(risk), 1)), times)
    errors = row_weights * sample.find_cases(1, times) * (1 - risk[:, None]) ** 2
    errors += horizon_weight * sample.find_event_free(times) * risk[:, None] ** 2
    return {
        "concordance": compute_harrell_concordance(outcomes, horizon, risk),
        "brier": errors.mean(),
        "risk_error": risk.mean() - sample.estimate_incidence(1, times).item(),
    }


def load_cohort(name: str, data_directory: Path, evaluation_split: str) -> Cohort:
    """Read a cohort's tables, and list the subjects at risk at each landmark."""
    directory = data_directory / "survival" / name
    landmarks, horizon = PROTOCOLS[name]
    labels = pd.read_csv(directory / "labels.csv", index_col="id")
    if evaluation_split == "validation":
        labels = labels[labels["fold"] > 0]
    rows = pd.concat(labels[labels["event_time"] > time].assign(time=float(time)) for time in landmarks)
    return Cohort(
        events=pd.read_parquet(directory / "events.parquet").astype({"variate": str}),
        static=pd.read_csv(directory / "static.csv", index_col="id"),
        labels=labels,
        rows=rows,
        outcomes=np.column_stack([rows["event_time"] - rows["time"], rows["event"]]),
        horizon=horizon,
    )


def score_cohort(cohort: Cohort, risk: np.ndarray) -> dict[str, list[float]]:
    """Return each score at each landmark, for the pooled risks of `cohort.rows`."""
    masks = [cohort.rows["time"].to_numpy() == time for time in cohort.rows["time"].unique()]
    scores = [score_landmark(cohort.outcomes[mask], risk[mask], cohort.horizon) for mask in masks]
    return pd.DataFrame(scores).round(5).to_dict("list")


def evaluate_model(name: str, data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Return the scores of the default model, with and without its network's correction."""
    cohort = load_cohort(name, data_directory, evaluation_split)
    rows = cohort.rows
    labels = cohort.labels
    data = cograph.read(
        cohort.events, labels[["event", "event_time"]], "event", cohort.static, event_time="event_time"
    )
    risk = np.full(len(rows), np.nan)
    linear_risk = risk.copy()
    for fold in rows["fold"].unique():
        is_test = rows["fold"].to_numpy() == fold
        model = cograph.CoFormerSurvival(horizons=cohort.horizon, verbose=False)
        model.fit(data[labels["fold"][data.ids].to_numpy() != fold])
        queries = rows.loc[is_test, ["time"]]
        risk[is_test] = model.predict(data, queries)
        model.model_.task.hazard_model.network_weight.zero_()
        linear_risk[is_test] = model.predict(data, queries)
    return {MODEL_NAME: score_cohort(cohort, risk), LINEAR_NAME: score_cohort(cohort, linear_risk)}


def predict_forms(
    peer: str, cohort: Cohort, features: pd.DataFrame, held_out_folds: Sequence[int]
) -> pd.DataFrame:
    """Return a column of risks for each form of `peer`, for the rows of `held_out_folds`, by row index."""
    time = cohort.rows["time"].to_numpy()
    is_held_out = np.isin(cohort.rows["fold"], held_out_folds)
    scopes = [("each landmark", time == landmark) for landmark in np.unique(time)]
    scopes.append(("stacked landmarks", np.ones(len(time), bool)))
    risks: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(time), np.nan))
    for scope, mask in scopes:
        is_test = mask & is_held_out
        is_training = mask & ~is_held_out
        forms = predict_peer(
            peer, features[is_training], cohort.outcomes[is_training], features[is_test], cohort.horizon
        )
        for form, risk in forms:
            risks[f"{peer}, {form}, {scope}"][is_test] = risk
    return pd.DataFrame(risks)[is_held_out]


def select_forms(peer: str, cohort: Cohort, features: pd.DataFrame) -> dict[int, str]:
    """Return for each test fold the form with the best concordance in cross-validation on the others."""
    folds = cohort.rows["fold"].to_numpy()
    # A fit without two folds serves each of them as the test fold, with the other as the validation fold.
    pairs = itertools.combinations(np.unique(folds), 2)
    pair_risks = {pair: predict_forms(peer, cohort, features, pair) for pair in pairs}
    forms = {}
    for fold in np.unique(folds):
        risks = pd.concat(
            table[folds[table.index] != fold] for pair, table in pair_risks.items() if fold in pair
        )
        concordances = [
            table.apply(partial(compute_harrell_concordance, cohort.outcomes[table.index], cohort.horizon))
            for _, table in risks.groupby(cohort.rows["time"].to_numpy()[risks.index])
        ]
        forms[fold] = pd.DataFrame(concordances).mean().idxmax()
    return forms


def evaluate_peers(name: str, data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Return the scores of each peer's best forms on the test folds, and of those chosen without them."""
    cohort = load_cohort(name, data_directory, evaluation_split)
    rows = cohort.rows
    static = pd.get_dummies(cohort.static, drop_first=True, dtype=float)
    features = pd.concat(
        summarize_landmark(cohort.events, static.loc[landmark_rows.index], time, cohort.horizon)
        for time, landmark_rows in rows.groupby("time")
    )
    results = {}
    for peer, nested_name in zip(PEER_NAMES, NESTED_NAMES, strict=True):
        risks = pd.concat(predict_forms(peer, cohort, features, [fold]) for fold in rows["fold"].unique())
        risks = risks.sort_index()
        scores = {form: score_cohort(cohort, risk.to_numpy()) for form, risk in risks.items()}
        means = pd.DataFrame(scores).map(np.mean).T
        results |= {form: scores[form] for form in (means["concordance"].idxmax(), means["brier"].idxmin())}
        if len(cohort.labels) <= MAX_NESTED_SUBJECTS:
            form_index = risks.columns.get_indexer(rows["fold"].map(select_forms(peer, cohort, features)))
            results[nested_name] = score_cohort(cohort, risks.to_numpy()[np.arange(len(rows)), form_index])
    return results


def evaluate_turbofans(data_directory: Path, evaluation_split: str) -> dict[str, Any]:
    """Return the errors of each test engine's remaining cycles, up to `MAX_REMAINING_CYCLES`."""
    directory = data_directory / "survival" / "turbofan"
    names = ["id", "time", *(f"sensor {index}" for index in range(24))]
    train, test = (
        pd.read_csv(directory / f"{part}_FD001.txt.gz", sep=r"\s+", names=names) for part in ("train", "test")
    )
    remaining = pd.read_csv(directory / "RUL_FD001.txt.gz", sep=r"\s+", header=None)[0].to_numpy()
    life = train.groupby("id")["time"].max()
    if evaluation_split == "validation":
        cut = (life * np.random.default_rng(0).uniform(0.25, 0.95, len(life))).round()
        test = train[(train["id"] > 70) & (train["time"] <= train["id"].map(cut))]
        train = train[train["id"] <= 70]
        remaining = (life - cut)[life.index > 70].to_numpy()
        life = life[life.index <= 70]

    labels = pd.DataFrame({"failed": 1, "cycles": life})
    model = cograph.CoFormerSurvival(verbose=False).fit(
        cograph.read(train, labels, "failed", event_time="cycles")
    )
    curves = model.predict_survival(cograph.read(test), horizons=np.arange(MAX_REMAINING_CYCLES) + 0.5)
    target = (train["id"].map(life) - train["time"]).clip(upper=MAX_REMAINING_CYCLES)
    predictions = {MODEL_NAME: curves.sum(axis=1), "LightGBM": predict_remaining_life(train, target, test)}
    errors = {name: values - remaining.clip(max=MAX_REMAINING_CYCLES) for name, values in predictions.items()}
    return {
        name: {"RMSE": np.sqrt(np.mean(error**2)), "MAE": abs(error).mean()} for name, error in errors.items()
    }


def format_score_pair(nested_score: float, best_score: float, number_format: str) -> str:
    """Return `nested_score` unless it is NaN, and `best_score` in parentheses."""
    prefix = "" if np.isnan(nested_score) else f"{nested_score:{number_format}} "
    return f"{prefix}({best_score:{number_format}})"


def format_peer_cells(scores: pd.Series, number_format: str) -> list[str]:
    """Return each peer's nested score, and its best score on the test folds."""
    return [
        format_score_pair(scores.get(nested_name, np.nan), scores[peer], number_format)
        for peer, nested_name in zip(PEER_NAMES, NESTED_NAMES, strict=True)
    ]


def write_tables(results: dict[str, Any]) -> None:
    """Update the tables in docs/survival.md. A peer has its best form in each cell, and its nested one."""
    concordances = {}
    calibration_rows = []
    for cohort in PROTOCOLS:
        means = pd.DataFrame(results[cohort] | results[f"{cohort}_peers"]).map(np.mean).T
        models = means.groupby(means.index.str.split(",").str[0])
        concordances[cohort] = models["concordance"].max()
        brier = models["brier"].min()
        errors = 100 * np.array(results[cohort][MODEL_NAME]["risk_error"])
        calibration_rows.append(
            [
                cohort,
                f"{brier[MODEL_NAME]:.4f}",
                *format_peer_cells(brier, ".4f"),
                f"{errors.mean():+.1f}",
                ", ".join(f"{error:+.1f}" for error in errors),
            ]
        )
    table = pd.DataFrame(concordances).T
    table["lead"] = table[MODEL_NAME] - table[PEER_NAMES].max(axis="columns")
    table["nested lead"] = table[MODEL_NAME] - table[NESTED_NAMES].max(axis="columns")
    table.loc["Mean of the small cohorts"] = table.dropna().mean()
    table.loc["Mean"] = table.drop("Mean of the small cohorts").mean(skipna=False)
    concordance_rows = [
        [
            cohort,
            f"{row[MODEL_NAME]:.3f}",
            f"{row[LINEAR_NAME]:.3f}",
            *format_peer_cells(row, ".3f"),
            format_score_pair(row["nested lead"], row["lead"], "+.3f"),
        ]
        for cohort, row in table.iterrows()
    ]
    turbofan_rows = [
        [name, *(f"{value:.1f}" for value in row.values())] for name, row in results["turbofan"].items()
    ]
    concordance_header = [
        "Cohort",
        "**cograph**",
        "Without its network",
        *PEER_NAMES,
        "Lead over the better peer",
    ]
    calibration_header = [
        "Cohort",
        "Brier: **cograph**",
        *PEER_NAMES,
        "Mean risk − Kaplan–Meier, in points",
        "At each landmark",
    ]
    sections = {
        "concordance": format_table(concordance_header, concordance_rows),
        "calibration": format_table(calibration_header, calibration_rows),
        "turbofan": format_table(["Model", "RMSE", "MAE"], turbofan_rows),
    }
    update_page("survival.md", sections)


if __name__ == "__main__":
    parts: dict[str, Any] = {name: partial(evaluate_model, name) for name in PROTOCOLS}
    parts |= {f"{name}_peers": partial(evaluate_peers, name) for name in PROTOCOLS}
    parts["turbofan"] = evaluate_turbofans
    run_parts("survival", parts, write_tables, __doc__)
