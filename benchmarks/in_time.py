"""Evaluate time-dependent labels: sepsis on P19, mortality on P12 and activity segmentation on DSA.

    python -m benchmarks.in_time --data DIRECTORY [PART...]

DIRECTORY contains p19/training_setA, p19/training_setB, p12/ and dsa/. The result of each part is stored when
it finishes, and the tables of docs/accuracy.md are then updated. The part `command` needs an idle machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import average_precision_score, roc_auc_score

import cograph
from benchmarks import suite
from benchmarks.hardware import describe_machine
from benchmarks.reporting import format_table, update_page
from benchmarks.storage import load_results, record_result
from benchmarks.timing import time_repeated_calls
from cograph import Observations
from cograph.data import QueryTimes, expand_queries
from cograph.datasets import P12

P19_COLUMNS = {"time": "ICULOS", "target": "SepsisLabel"}
HOSPITAL_A = "training_setA"
HOSPITAL_B = "training_setB"
LABEL_LEAD_HOURS = 6  # The label becomes 1 this long before the onset of sepsis.
TIMED_STAY_COUNT = 2_000
DSA_WINDOW_SECONDS = 5.0
MORTALITY_HOURS = (12.0, 24.0, 48.0)
MODEL_TITLES = {"cograph": "**default preset**", "lightgbm": "LightGBM"}


def link_hospitals(data_directory: Path, output_directory: Path) -> None:
    """Create symbolic links in `output_directory` to the two hospital directories of P19."""
    for hospital in (HOSPITAL_A, HOSPITAL_B):
        source = (data_directory / "p19" / hospital).resolve()
        (output_directory / hospital).symlink_to(source, target_is_directory=True)


def compute_alert_gains(data: Observations) -> np.ndarray:
    """Compute, for each query, the PhysioNet 2019 utility of an alert minus that of no alert."""
    observation_index, hour, _ = data.query_times
    positive_hours = pd.Series(np.where(data.y == 1, hour, np.inf))
    first_positive_hour = positive_hours.groupby(observation_index).transform("min").to_numpy()
    hours_since_onset = hour - LABEL_LEAD_HOURS - first_positive_hour
    alert_utility = np.interp(hours_since_onset, [-12.3, -6, 3], [-0.05, 1, 0])
    no_alert_utility = np.where(hours_since_onset <= 3, np.interp(hours_since_onset, [-6, 3], [0, -2]), 0)
    return alert_utility - no_alert_utility


def compute_hourly_scores(model: Any, validation: Observations, test: Observations) -> dict[str, float]:
    """Compute the test scores. The alert threshold maximises the utility on `validation`."""
    validation_risk = model.predict_proba(validation)[:, 1]
    test_risk = model.predict_proba(test)[:, 1]
    order = np.argsort(-validation_risk)
    cumulative_utility = compute_alert_gains(validation)[order].cumsum()
    threshold = validation_risk[order[cumulative_utility.argmax()]]
    test_gains = compute_alert_gains(test)
    return {
        "auroc": roc_auc_score(test.y, test_risk),
        "auprc": average_precision_score(test.y, test_risk),
        "utility": test_gains[test_risk >= threshold].sum() / test_gains.clip(min=0).sum(),
    }


def evaluate_hourly_sepsis(
    data_directory: Path, temporary_directory: Path, across_hospitals: bool
) -> dict[str, Any]:
    """Test on hospital B if `across_hospitals` is true, and otherwise on every fifth patient."""
    from benchmarks.hourly_trees import HourlyTrees

    link_hospitals(data_directory, temporary_directory)
    data = cograph.read(temporary_directory, **P19_COLUMNS)
    data = data[data.ids.argsort()]
    index = np.arange(len(data))
    if across_hospitals:
        hospital_a_size = len(list((temporary_directory / HOSPITAL_A).glob("*.psv")))
        is_test = index >= hospital_a_size
    else:
        is_test = index % 5 == 0
    is_validation = ~is_test & (index % 10 == 1)
    train = data[~is_test & ~is_validation]
    validation = data[is_validation]
    test = data[is_test]
    models = {"cograph": cograph.CoFormerClassifier(verbose=False), "lightgbm": HourlyTrees()}
    return {
        name: compute_hourly_scores(model.fit(train, validation=validation), validation, test)
        for name, model in models.items()
    }


def read_mortality_queries(data_directory: Path) -> Observations:
    """Read P12 with a query at each of `MORTALITY_HOURS`, labelled with the outcome of the stay."""
    stays = P12(data_directory / "p12", target="mortality")
    observation_index = np.arange(len(stays)).repeat(len(MORTALITY_HOURS))
    return Observations(
        stays.get_points(),
        stays.ids,
        stays.variates,
        y=stays.y[observation_index],
        queries=QueryTimes(observation_index, np.tile(MORTALITY_HOURS, len(stays))),
        static=stays.static,
    )


def compute_mortality_scores(model: Any, test: Observations) -> dict[str, float]:
    """Compute the AUROC at each of `MORTALITY_HOURS`, and the AUROC and the AUPRC of all queries."""
    risk = model.predict_proba(test)[:, 1]
    hour_masks = {hour: test.query_times.time == hour for hour in MORTALITY_HOURS}
    scores = {
        f"auroc_{hour:.0f}": roc_auc_score(test.y[mask], risk[mask]) for hour, mask in hour_masks.items()
    }
    return scores | {"auroc": roc_auc_score(test.y, risk), "auprc": average_precision_score(test.y, risk)}


def evaluate_mortality(data_directory: Path, temporary_directory: Path) -> dict[str, Any]:
    """Train on the first third of P12's stays, validate on the second, and test on the last."""
    from benchmarks.boosted_trees import BoostedTrees

    data = read_mortality_queries(data_directory)
    # With a row for each query, LightGBM summarises only the points up to the query's time.
    train, validation, test = (
        expand_queries(data[indices]) for indices in np.array_split(np.arange(len(data)), 3)
    )
    models = {"cograph": cograph.CoFormerClassifier(verbose=False), "lightgbm": BoostedTrees()}
    return {
        name: compute_mortality_scores(model.fit(train, validation=validation), test)
        for name, model in models.items()
    }


def measure_peak_bytes(command: list[str | Path]) -> int:
    """Run `command` and return the peak resident memory of its process tree, sampled every 0.2 s."""
    peak_bytes = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                process_tree = [parent, *parent.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"{command} failed with exit code {process.returncode}.")
    return peak_bytes


def time_fit_command(
    data_directory: Path, temporary_directory: Path, model_path: Path | None = None
) -> dict[str, Any]:
    """Time `cograph fit` on all hours, then prediction for every hour and for the last hour only."""
    events_directory = temporary_directory / "p19"
    events_directory.mkdir()
    link_hospitals(data_directory, events_directory)
    model_path = model_path or temporary_directory / "model"
    command = [sys.executable, "-m", "cograph", "fit", events_directory]
    for option, column in P19_COLUMNS.items():
        command += [f"--{option}", column]
    command += ["--sensitivity", "0.8", "--out", model_path]
    start = time.perf_counter()
    peak_bytes = measure_peak_bytes(command)
    result = {
        "fit_seconds": time.perf_counter() - start,
        "peak_gb": peak_bytes / 1e9,
        "machine": describe_machine(),
    }

    model = cograph.load(model_path)
    data = cograph.read(events_directory / HOSPITAL_A, **model.columns_)[:TIMED_STAY_COUNT]
    for name, stays in {"many": data, "longest": data[[data.sizes.argmax()]]}.items():
        last_queries = stays.queries.groupby("id").tail(1)
        result[name] = {
            "every_hour": time_repeated_calls(partial(model.predict_proba, stays, stays.queries)),
            "last_hour": time_repeated_calls(partial(model.predict_proba, stays, last_queries)),
            "queries": len(stays.y),
        }
    return result


def concatenate_dsa_windows(data_directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Join DSA's windows into one recording for each subject. Return the events and the window labels."""
    windows = suite.read_labels(data_directory / "dsa").sort_values(["label", "id"]).set_index("id")
    windows["start_time"] = DSA_WINDOW_SECONDS * windows.groupby("subject").cumcount()
    windows["time"] = windows["start_time"] + DSA_WINDOW_SECONDS - 0.01
    events = pd.read_parquet(data_directory / "dsa" / "events.parquet")
    event_windows = windows.loc[events["id"]].reset_index()
    events = events.assign(id=event_windows["subject"], time=events["time"] + event_windows["start_time"])
    return events, windows.rename(columns={"subject": "id"}).reset_index(drop=True)


def evaluate_segmentation(data_directory: Path, temporary_directory: Path) -> dict[str, Any]:
    """Train on DSA with one labelled interval for each activity, and score windows, intervals and points."""
    events, windows = concatenate_dsa_windows(data_directory)
    intervals = windows.groupby(["id", "label", "split"], as_index=False).agg(
        start_time=("start_time", "min"), prediction_time=("time", "max")
    )

    def read_split(split: str) -> Observations:
        return cograph.read(events, intervals[intervals["split"] == split].drop(columns="split"), "label")

    train = read_split("train")
    test = read_split("test")
    model = cograph.CoFormerClassifier(verbose=False).fit(train)
    test_windows = windows[windows["split"] == "test"]
    segments = model.segments(test)
    points = test.to_frame()[["id", "time"]].sort_values("time")

    def get_point_labels(spans: pd.DataFrame, column: str) -> pd.Series:
        spans = spans[["id", "start_time", column]].sort_values("start_time")
        return pd.merge_asof(points, spans, left_on="time", right_on="start_time", by="id")[column]

    window_predictions = model.predict(test, test_windows[["id", "start_time", "time"]])
    return {
        "window": model.model_.task.context.window,
        "windows": np.mean(window_predictions == test_windows["label"]),
        "intervals": model.score(test),
        "points": np.mean(
            get_point_labels(segments, "prediction") == get_point_labels(test_windows, "label")
        ),
        "segments": len(segments),
        "true_segments": len(test.y),
    }


PARTS = {
    "mixed": partial(evaluate_hourly_sepsis, across_hospitals=False),
    "across": partial(evaluate_hourly_sepsis, across_hospitals=True),
    "mortality": evaluate_mortality,
    "command": time_fit_command,
    "segments": evaluate_segmentation,
}


def write_tables(results: dict[str, Any]) -> None:
    """Update the tables of docs/accuracy.md for the parts that have results."""
    sections = {"hourly": _format_score_table(results)}
    if "mortality" in results:
        sections["mortality in time"] = _format_mortality_table(results["mortality"])
    if "command" in results:
        sections["hourly cost"] = _format_cost_table(results["command"])
    if "segments" in results:
        sections["segments"] = _format_segmentation_table(results["segments"])
    update_page("accuracy.md", sections)


def _format_score_table(results: dict[str, Any]) -> str:
    part_titles = {"mixed": "Every fifth patient", "across": "Hospital B, trained on A"}
    rows = [
        [part_title, MODEL_TITLES[model], *(f"{score:.3f}" for score in scores.values())]
        for part, part_title in part_titles.items()
        for model, scores in results.get(part, {}).items()
    ]
    return format_table(["Test set", "Model", "AUROC", "AUPRC", "Utility"], rows)


def _format_mortality_table(result: dict[str, Any]) -> str:
    header = ["Model", *(f"AUROC at {hour:.0f} h" for hour in MORTALITY_HOURS), "AUROC", "AUPRC"]
    rows = [
        [MODEL_TITLES[model], *(f"{score:.3f}" for score in scores.values())]
        for model, scores in result.items()
    ]
    return format_table(header, rows)


def _format_cost_table(result: dict[str, Any]) -> str:
    rows = [["`cograph fit` on all hours", f"{result['fit_seconds']:.0f} s and {result['peak_gb']:.1f} GB"]]
    for name, stays in {
        "many": f"{TIMED_STAY_COUNT:,} stays",
        "longest": "the longest of those stays",
    }.items():
        timing = result[name]
        ratio = timing["every_hour"] / timing["last_hour"]
        cost = f"{timing['every_hour']:.3g} s, {ratio:.1f} times as long as predicting only the last hour"
        rows.append([f"Predicting all {timing['queries']:,} hours of {stays}", cost])
    return format_table(["Operation", f"Cost ({result['machine']})"], rows)


def _format_segmentation_table(result: dict[str, Any]) -> str:
    header = [
        "Windows of 5 s",
        "Whole intervals",
        "Points, labelled by `segments`",
        "Predicted / true segments",
    ]
    accuracies = [f"{100 * result[name]:.1f}" for name in ("windows", "intervals", "points")]
    return format_table(header, [[*accuracies, f"{result['segments']} / {result['true_segments']}"]])


def main() -> None:
    """Run the requested parts and update the manual."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {list(PARTS)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    parser.add_argument("--keep", type=Path, help="path at which the part `command` saves its model")
    options = parser.parse_args()
    parts = PARTS | {"command": partial(time_fit_command, model_path=options.keep)}
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            result = parts[name](options.data, Path(temporary_directory))
        record_result("in_time", name, result)
    write_tables(load_results("in_time"))


if __name__ == "__main__":
    main()
