"""Generate the tables and plots of docs/accuracy.md. A table without results is left empty."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from benchmarks.experiments import (
    AUGMENTED_LIGHTGBM,
    DEPTH_SWEEP,
    ENCODER_ABLATIONS,
    K_SWEEP,
    NARROW_PAPER_MODELS,
    PAPER_ABLATIONS,
    SUITE,
)
from benchmarks.reporting import IMAGES_DIRECTORY, create_figure, format_table, update_page

TASK_TITLES = {
    SUITE: "Suite",
    "p12-mortality": "P12 mortality",
    "p12-length-of-stay": "P12 length of stay",
    "p19": "P19 sepsis",
    "pam": "PAM",
    "p12-sofa": "P12 SOFA",
}
MODEL_TITLES = {
    "default": "**default preset**",
    "fast": "fast preset",
    "directional": "directional preset",
    "minirocket": "MiniRocket",
    "multirocket-hydra": "MultiRocket-Hydra",
    "lightgbm": "LightGBM",
    "gru-d": "GRU-D",
    "paper": "paper preset",
}
METRIC_TITLES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "accuracy": "Accuracy",
    "f1": "F1",
    "ece": "ECE",
    "mae": "MAE",
    "rmse": "RMSE",
}
VARIANTS = ("summaries", "rates", "course")
UNSCALED_METRIC_DECIMALS = {"ece": 3, "mae": 2, "rmse": 2}  # Other metrics are percentages with 1 decimal.
MAIN_METRICS = {SUITE: "accuracy", "p12-mortality": "auroc", "p19": "auroc", "p12-sofa": "rmse"}


def write_report(records: list[dict[str, Any]]) -> None:
    """Update docs/accuracy.md and its plot from the `records` of `benchmarks.accuracy`."""
    runs = pd.DataFrame(
        [record | _average_datasets(record["sets"]) if "sets" in record else record for record in records]
    )
    paper_runs = _select_common_splits(runs, "p19", NARROW_PAPER_MODELS)
    binary_tasks = ["p12-mortality", "p12-length-of-stay", "p19"]
    sections = {
        "suite": _format_suite_table(runs),
        "binary": _format_score_table(runs, binary_tasks, MODEL_TITLES, ["auroc", "auprc", "ece"]),
        "regression": _format_score_table(runs, ["p12-sofa"], MODEL_TITLES, ["mae", "rmse"]),
        "pam": _format_score_table(runs, ["pam"], MODEL_TITLES, ["accuracy", "f1", "ece"]),
        "robustness": _format_robustness_table(runs),
        "variants": _format_variant_table(runs),
        "encoder": _format_encoder_table(runs),
        "paper ablations": _format_score_table(paper_runs, ["p19"], PAPER_ABLATIONS, ["auroc", "auprc"]),
        "times": _format_fit_time(runs),
    }
    update_page("accuracy.md", sections)
    _plot_sweeps(paper_runs)


def _plot_sweeps(runs: pd.DataFrame) -> None:
    """Plot the paper's Figures 4 and 5 as paired differences, because splits vary more than settings."""
    figure, panels = create_figure(2)
    sweeps = {"Neighbours, k": K_SWEEP, "Layers": DEPTH_SWEEP}
    for axes, (label, sweep) in zip(panels, sweeps.items(), strict=True):
        for metric in ("auroc", "auprc"):
            scores = 100 * runs[runs.task == "p19"].pivot(index="split", columns="model", values=metric)
            change = scores.reindex(columns=sweep.values()).sub(scores.get("whole", 0), axis=0)
            axes.errorbar(
                list(sweep), change.mean(), change.sem(), marker="o", capsize=3, label=METRIC_TITLES[metric]
            )
        axes.set(xlabel=label, xticks=list(sweep), ylabel="Points against k = 30 and 2 layers")
    panels[0].legend(frameon=False)
    figure.savefig(IMAGES_DIRECTORY / "sweeps.png")


def _average_datasets(results_by_dataset: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Average the accuracy of one suite run, and of its variant ablations, over the datasets."""
    results = pd.DataFrame(results_by_dataset.values())
    means = {"accuracy": results.accuracy.mean()}
    for column in {"alone", "without"} & set(results):
        means[column] = [
            {"accuracy": results[column].str[variant_index].str["accuracy"].mean()}
            for variant_index in range(len(results[column][0]))
        ]
    return means


def _select_runs(runs: pd.DataFrame, task: str, model: str) -> pd.DataFrame:
    return runs[(runs.task == task) & (runs.model == model)]


def _group_by_model(runs: pd.DataFrame, task: str, models: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Return the runs on `task` of each of `models` that has any."""
    groups = {model: _select_runs(runs, task, model) for model in models}
    return {model: model_runs for model, model_runs in groups.items() if len(model_runs)}


def _select_common_splits(runs: pd.DataFrame, task: str, models: Iterable[str]) -> pd.DataFrame:
    """Select the splits on which all `models` ran, because scores vary more by split than by model."""
    splits = [set(model_runs.split) for model_runs in _group_by_model(runs, task, models).values()]
    return runs[runs.split.isin(set.intersection(*splits) if splits else [])]


def _format_mean_and_std(scores: pd.Series, metric: str) -> str:
    decimals = UNSCALED_METRIC_DECIMALS.get(metric, 1)
    if metric not in UNSCALED_METRIC_DECIMALS:
        scores = 100 * scores
    mean = f"{scores.mean():.{decimals}f}"
    return f"{mean} ± {scores.std():.{decimals}f}" if len(scores) > 1 else mean


def _format_mean(scores: Iterable[float], metric: str = "accuracy") -> str:
    mean = pd.Series(list(scores)).mean()
    return _format_mean_and_std(pd.Series([mean]), metric)


def _format_score_table(
    runs: pd.DataFrame, tasks: Sequence[str], models: Iterable[str], metrics: Sequence[str]
) -> str:
    """Format one row for each task and model. A single task is named in the header, not in a column."""
    rows = []
    for task in tasks:
        task_cells = [TASK_TITLES[task]] if len(tasks) > 1 else []
        for model, model_runs in _group_by_model(runs, task, models).items():
            scores = [_format_mean_and_std(model_runs[metric], metric) for metric in metrics]
            rows.append([*task_cells, MODEL_TITLES.get(model, model), str(len(model_runs)), *scores])
    if not rows:
        return ""
    row_titles = ["Task", "Model"] if len(tasks) > 1 else [TASK_TITLES[tasks[0]]]
    return format_table([*row_titles, "Splits", *(METRIC_TITLES[metric] for metric in metrics)], rows)


def _format_suite_table(runs: pd.DataFrame) -> str:
    groups = _group_by_model(runs, SUITE, MODEL_TITLES)
    rows = []
    for dataset in groups["default"].sets.iloc[0]:
        accuracies = [
            _format_mean(results[dataset]["accuracy"] for results in model_runs.sets)
            for model_runs in groups.values()
        ]
        rows.append([dataset, *accuracies])
    means = [_format_mean_and_std(model_runs.accuracy, "accuracy") for model_runs in groups.values()]
    rows.append(["**Mean**", *(f"**{mean}**" for mean in means)])
    rows.append(["Seeds", *(str(len(model_runs)) for model_runs in groups.values())])
    return format_table(["Dataset", *(MODEL_TITLES[model] for model in groups)], rows)


def _format_robustness_table(runs: pd.DataFrame) -> str:
    titles = MODEL_TITLES | {AUGMENTED_LIGHTGBM: "LightGBM with augmentation"}
    rows = []
    for model in ("default", "lightgbm", AUGMENTED_LIGHTGBM):
        dsa_results = [results["dsa"] for results in _select_runs(runs, SUITE, model).sets]
        # One row for each seed, and one column for each removed fraction.
        accuracies = pd.DataFrame(
            [{"0": result["accuracy"]} | result["accuracy_without"] for result in dsa_results]
        )
        rows.append([titles[model], *(_format_mean(accuracies[fraction]) for fraction in accuracies)])
    return format_table(["Variates removed", *(f"{float(fraction):.0%}" for fraction in accuracies)], rows)


def _format_variant_table(runs: pd.DataFrame) -> str:
    rows = []
    for task in (SUITE, "p12-sofa"):
        default_runs = _select_runs(runs, task, "default")
        metric = MAIN_METRICS[task]
        ablations = [
            _format_mean((scores[variant_index][metric] for scores in default_runs[column]), metric)
            for column in ("alone", "without")
            for variant_index in range(len(VARIANTS))
        ]
        title = f"{TASK_TITLES[task]}, {METRIC_TITLES[metric]}"
        rows.append([title, _format_mean(default_runs[metric], metric), *ablations])
    ablation_titles = [f"{prefix} {variant}" for prefix in ("Only", "No") for variant in VARIANTS]
    return format_table(["", "All", *ablation_titles], rows)


def _format_encoder_table(runs: pd.DataFrame) -> str:
    runs_by_task = {task: _select_common_splits(runs, task, ENCODER_ABLATIONS) for task in MAIN_METRICS}
    tasks = [task for task in MAIN_METRICS if len(_select_runs(runs_by_task[task], task, "one network"))]
    if not tasks:
        return ""

    def format_cell(task: str, model: str) -> str:
        model_runs = _select_runs(runs_by_task[task], task, model)
        metric = MAIN_METRICS[task]
        return f"{_format_mean(model_runs[metric], metric)} ({len(model_runs)})" if len(model_runs) else ""

    rows = []
    for model in ENCODER_ABLATIONS:
        cells = [format_cell(task, model) for task in tasks]
        if any(cells):
            rows.append([model, *cells])
    titles = [f"{TASK_TITLES[task]}, {METRIC_TITLES[MAIN_METRICS[task]]} (runs)" for task in tasks]
    return format_table(["", *titles], rows)


def _format_fit_time(runs: pd.DataFrame) -> str:
    """Format the suite's total fit time, from the runs that did not share the machine."""
    default_runs = _select_runs(runs[runs.runs_at_once == 1], SUITE, "default")
    return (
        f"Fitting the default preset on all sixteen datasets takes {default_runs.fit_seconds.mean():.0f} s "
        f"({default_runs.machine.iloc[0]})."
    )
