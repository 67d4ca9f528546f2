"""Fit and evaluate models on the published splits.

    python -m benchmarks.accuracy --data DIRECTORY [EXPERIMENT...]

Each result is appended to a JSON Lines file, and runs that are already in the file are skipped, so the
command can be interrupted and restarted. It then updates the tables and plots of docs/accuracy.md.
"""

import argparse
import json
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cograph
from benchmarks import suite
from benchmarks.experiments import AUGMENTED_LIGHTGBM, EXPERIMENTS, RECIPES, SUITE, SUITE_SEED_COUNT, Run
from benchmarks.hardware import describe_machine
from benchmarks.memory import read_memory_gb
from benchmarks.scoring import compute_scores
from benchmarks.storage import ACCURACY_RESULTS_PATH, append_json_line, read_json_lines
from benchmarks.tasks import TASK_TYPES, load_split
from cograph import Observations
from cograph.estimators import CoFormerEstimator
from cograph.nn import Ensemble

REMOVED_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5)
DEFAULT_EXPERIMENTS = [name for name in EXPERIMENTS if name not in ("pam", "gru-d")]


def fit_model(run: Run, train: Observations, validation: Observations | None, device: str) -> Any:
    """Create and fit the model that `run` names."""
    is_regression = TASK_TYPES.get(run.task) == "regression"
    if run.model in ("lightgbm", AUGMENTED_LIGHTGBM):
        from benchmarks.boosted_trees import BoostedTrees

        augment = remove_random_fraction if run.model == AUGMENTED_LIGHTGBM else None
        return BoostedTrees(is_regression, run.split, torch.get_num_threads(), augment).fit(train, validation)
    if run.model == "gru-d":
        from benchmarks.gru_d import GRUD

        return GRUD(seed=run.split, device=device).fit(train, validation)
    estimator_class = cograph.CoFormerRegressor if is_regression else cograph.CoFormerClassifier
    model = estimator_class(preset=RECIPES[run.model], random_state=run.split, verbose=False, device=device)
    return model.fit(train, validation=validation)


def remove_random_fraction(data: Observations) -> Observations:
    """Remove variates from each observation, with a fraction drawn from `REMOVED_FRACTIONS`."""
    fractions = np.random.default_rng(0).choice(REMOVED_FRACTIONS, len(data))
    return remove_variates(data, fractions, seed=0)


def remove_variates(data: Observations, fraction: float | np.ndarray, seed: int) -> Observations:
    """Remove a random `fraction` of the variates, drawn independently for each observation."""
    variate_count = len(data.variates)
    rank = np.random.default_rng(seed).random((len(data), variate_count)).argsort(axis=1)
    keep_mask = rank >= np.round(fraction * variate_count).reshape(-1, 1)  # [observations, variates]
    points = data.get_points()
    points = points.where(keep_mask[points.observation, points.variate])
    return Observations(points, data.ids, data.variates, y=data.y, static=data.static)


def fit_and_score(
    run: Run, task: str, train: Observations, validation: Observations | None, test: Observations, device: str
) -> tuple[Any, dict[str, Any]]:
    """Return the fitted model, and its fit time and test scores with the metrics of `task`."""
    start = time.perf_counter()
    model = fit_model(run, train, validation, device)
    result: dict[str, Any] = {"fit_seconds": round(time.perf_counter() - start, 1)}
    predict = model.predict if TASK_TYPES[task] == "regression" else model.predict_proba
    result |= compute_scores(task, test.y, predict(test))
    if (
        isinstance(getattr(model, "network_", None), Ensemble)
        and len(model.recipe_.ensemble.member_overrides) > 1
    ):
        result |= score_variants(model, task, test)
    return model, result


def score_variants(model: CoFormerEstimator, task: str, test: Observations) -> dict[str, list]:
    """Score the ensemble with only the members of each variant, and with those members removed."""
    variant_count = len(model.recipe_.ensemble.member_overrides)
    member_weights = model.network_.member_weights.numpy()
    batch_indices = np.array_split(np.arange(len(test)), len(test) // 32 + 1)
    with torch.no_grad():
        batches = [model.to_batch(test[indices]) for indices in batch_indices]
        member_outputs = np.stack(
            [torch.cat([network(batch) for batch in batches]) for network in model.network_.networks]
        )

    def score_members(member_mask: np.ndarray) -> dict[str, float]:
        output = np.average(member_outputs, axis=0, weights=member_weights * member_mask)
        return compute_scores(task, test.y, model.model_.task.decode_outputs(output))

    member_variants = np.arange(len(member_weights)) % variant_count
    variant_masks = member_variants == np.arange(variant_count)[:, None]  # [variants, members]
    return {
        "shares": (variant_masks @ member_weights).tolist(),
        "alone": [score_members(mask) for mask in variant_masks],
        "without": [score_members(~mask) for mask in variant_masks],
    }


def score_missing_variates(model: Any, test: Observations, seed: int) -> dict[float, float]:
    """Return the test accuracy after removing each of `REMOVED_FRACTIONS` of the variates."""
    accuracies = {}
    for fraction in REMOVED_FRACTIONS:
        data = remove_variates(test, fraction, seed)
        accuracies[fraction] = np.mean(model.predict(data) == data.y)
    return accuracies


def score_suite(run: Run, data_directory: Path, device: str) -> dict[str, Any]:
    """Fit and score the model on each dataset of the suite, with DSA's multiclass metrics."""
    results = {}
    for name in ["dsa"] if run.model == AUGMENTED_LIGHTGBM else suite.DATASETS:
        train, test = suite.load_dataset(name, data_directory)
        model, results[name] = fit_and_score(run, "dsa", train, None, test, device)
        if name == "dsa":
            results[name]["accuracy_without"] = score_missing_variates(model, test, run.split)
    return suite.summarize_run(results)


def execute_run(
    run: Run, data_directory: Path, device: str, thread_count: int | None, worker_count: int
) -> dict[str, Any]:
    """Execute `run` and return its record for the results file."""
    if thread_count:
        torch.set_num_threads(thread_count)
    if run.task == SUITE:
        result = score_suite(run, data_directory, device)
    else:
        train, validation, test = load_split(run.task, data_directory, run.split)
        _, result = fit_and_score(run, run.task, train, validation, test, device)
    environment = {
        "peak_gb": round(read_memory_gb("VmHWM"), 2),
        "machine": describe_machine(device),
        "runs_at_once": worker_count,
    }
    return run._asdict() | result | environment


def _round_floats(record: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(record), parse_float=lambda text: round(float(text), 5))


def _parse_options() -> argparse.Namespace:
    all_tasks = [SUITE, *TASK_TYPES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "experiments", nargs="*", help=f"any of {list(EXPERIMENTS)} (default: {DEFAULT_EXPERIMENTS})"
    )
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    parser.add_argument("--splits", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--tasks", nargs="+", default=all_tasks, choices=all_tasks)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--workers", type=int, default=1, help="concurrent runs; above 1, times are invalid")
    parser.add_argument("--threads", type=int, help="threads per run")
    parser.add_argument("--results", type=Path, default=ACCURACY_RESULTS_PATH)
    options = parser.parse_args()
    unknown_experiments = set(options.experiments) - set(EXPERIMENTS)
    if unknown_experiments:
        parser.error(f"unknown experiments: {sorted(unknown_experiments)}")
    return options


def _list_pending_runs(options: argparse.Namespace) -> list[Run]:
    """List the requested runs that have no stored result, without duplicates."""
    completed = {
        Run(record["model"], record["task"], record["split"]) for record in read_json_lines(options.results)
    }
    requested = dict.fromkeys(
        Run(model, task, split)
        for split in options.splits
        for experiment in options.experiments or DEFAULT_EXPERIMENTS
        for model, task in EXPERIMENTS[experiment]
        if task in options.tasks and (task != SUITE or split <= SUITE_SEED_COUNT)
    )
    return [run for run in requested if run not in completed]


def main() -> None:
    """Execute the pending runs and update the manual."""
    options = _parse_options()
    failure_count = 0
    # Each run has its own process, so that its peak memory is measured separately.
    with ProcessPoolExecutor(options.workers, max_tasks_per_child=1) as pool:
        futures = [
            pool.submit(execute_run, run, options.data, options.device, options.threads, options.workers)
            for run in _list_pending_runs(options)
        ]
        for future in as_completed(futures):
            error = future.exception()
            if error:  # Continue, so that the results of the other runs are stored.
                traceback.print_exception(error)
                failure_count += 1
                continue
            record = _round_floats(future.result())
            print(json.dumps(record), flush=True)
            append_json_line(options.results, record)
    if failure_count:
        raise SystemExit(f"{failure_count} of {len(futures)} runs failed.")
    if options.results == ACCURACY_RESULTS_PATH:
        from benchmarks.accuracy_report import write_report

        write_report(read_json_lines(ACCURACY_RESULTS_PATH))


if __name__ == "__main__":
    main()
