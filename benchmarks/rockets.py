"""Evaluate aeon's MiniRocket and MultiRocket-Hydra on the suite.

    python -m benchmarks.rockets --data DIRECTORY

aeon pins its own versions of NumPy and Numba, so this module does not import cograph. Run it in an
environment with `pip install aeon pyarrow torch`. It appends to the results of `benchmarks.accuracy`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from aeon.classification.convolution_based import MiniRocketClassifier, MultiRocketHydraClassifier

from benchmarks import suite
from benchmarks.storage import ACCURACY_RESULTS_PATH, append_json_line, read_json_lines

CLASSIFIERS = {"minirocket": MiniRocketClassifier, "multirocket-hydra": MultiRocketHydraClassifier}


def interpolate_to_grid(events: pd.DataFrame, ids: pd.Series, train_mask: np.ndarray) -> np.ndarray:
    """Interpolate each observation over its time span, giving `[observations, variates, steps]`.

    The grid has two steps for each point of a long series. Half of the points were removed from most
    datasets, so this is their original resolution.
    """
    events = events.sort_values("time")
    variate_codes, _ = pd.factorize(events["variate"], sort=True)
    events = events.assign(variate=variate_codes)
    series = events.groupby(["id", "variate"])
    index_by_id = {id_: index for index, id_ in enumerate(ids)}
    step_count = max(16, round(2 * series.size()[ids[train_mask]].quantile(0.99)))
    time_spans = events.groupby("id")["time"].agg(["min", "max"]).T
    grid = np.zeros((len(ids), events["variate"].max() + 1, step_count))
    for (id_, variate), points in series:
        grid_times = np.linspace(*time_spans[id_], step_count)
        grid[index_by_id[id_], variate] = np.interp(grid_times, points["time"], points["value"])
    # aeon rejects a series that is nearly but not exactly constant.
    is_constant = grid.std(2, keepdims=True) < 1e-6
    return np.where(is_constant, grid[..., :1].round(), grid)


def evaluate_dataset(peer: str, name: str, data_directory: Path, seed: int) -> dict[str, float]:
    """Fit the classifier `peer` on the dataset `name`, and return its fit time and test accuracy."""
    directory = suite.get_dataset_directory(name, data_directory)
    labels = suite.read_labels(directory)
    train_mask = (labels["split"] == "train").to_numpy()
    y = labels["label"].to_numpy()
    grid = interpolate_to_grid(pd.read_parquet(directory / "events.parquet"), labels["id"], train_mask)
    start = time.perf_counter()
    model = CLASSIFIERS[peer](random_state=seed, n_jobs=-1).fit(grid[train_mask], y[train_mask])
    fit_seconds = time.perf_counter() - start
    accuracy = model.score(grid[~train_mask], y[~train_mask])
    return {"fit_seconds": round(fit_seconds, 1), "accuracy": round(accuracy, 5)}


def main() -> None:
    """Run each peer and seed that has no stored result."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", default=list(CLASSIFIERS), choices=CLASSIFIERS)
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    parser.add_argument("--splits", type=int, nargs="+", default=[1, 2, 3], help="random seeds")
    parser.add_argument("--results", type=Path, default=ACCURACY_RESULTS_PATH)
    options = parser.parse_args()

    completed = {(run["model"], run["split"]) for run in read_json_lines(options.results)}
    for seed in options.splits:
        for peer in options.peers:
            if (peer, seed) in completed:
                continue
            results = {name: evaluate_dataset(peer, name, options.data, seed) for name in suite.DATASETS}
            run = {"model": peer, "task": "suite", "split": seed}
            append_json_line(options.results, run | suite.summarize_run(results))


if __name__ == "__main__":
    main()
