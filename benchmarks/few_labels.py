"""Evaluate classification with few labels, with and without self-supervised pretraining.

    python -m benchmarks.few_labels --data DIRECTORY [MODEL...]

DIRECTORY contains dsa/ and p12/. `minirocket` requires the aeon environment that `benchmarks.rockets`
describes, so cograph is imported only where it is used. Stored runs are skipped unless `--again` is passed.
"""

import argparse
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import suite
from benchmarks.reporting import format_table, update_page
from benchmarks.storage import load_results, record_result

if TYPE_CHECKING:
    from cograph import Observations


class FewLabelTask(NamedTuple):
    """A dataset with a limited number of labels. `key` identifies it in the stored results."""

    key: str
    dataset: str
    label_count: int
    seed_count: int


TASKS = (
    FewLabelTask("DSA, 50 labels", "DSA", label_count=50, seed_count=5),
    FewLabelTask("DSA, 200 labels", "DSA", label_count=200, seed_count=5),
    FewLabelTask("P12 mortality, 5% of the labels", "P12", label_count=480, seed_count=3),
)
MODEL_TITLES = {
    "logistic": "Logistic regression",
    "minirocket": "MiniRocket",
    "default": "**default preset**",
    "pretrained": "**default preset, pretrained**",
}


def sample_stratified(y: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Sample `count` sorted indices of `y` with the classes in proportion, by systematic sampling."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(y))
    order = order[y[order].argsort(kind="stable")]
    positions = (np.arange(count) + rng.random()) * len(y) / count
    return np.sort(order[positions.astype(int)])


@cache
def load_dataset(dataset: str, data_directory: Path) -> tuple["Observations", "Observations"]:
    """Load the full training set, which pretraining uses without labels, and the test set."""
    from cograph.datasets import P12

    if dataset == "DSA":
        train, test = suite.load_dataset("dsa", data_directory)
        return train[train.ids.argsort()], test[test.ids.argsort()]
    data = P12(data_directory / "p12")
    train_indices, _, test_indices = data.split(1)
    return data[train_indices], data[test_indices]


def pretrain_imputer(dataset: str, data_directory: Path, imputer_directory: Path) -> Path:
    """Return the path of the pretrained imputer, fitting it unless `imputer_directory` already has it."""
    import cograph

    path = imputer_directory / f"{dataset.lower()}-imputer.cograph"
    if not path.exists():
        imputer_directory.mkdir(parents=True, exist_ok=True)
        train, _ = load_dataset(dataset, data_directory)
        cograph.CoFormerImputer(verbose=False).fit(train).save(path)
    return path


@cache
def load_dsa_grid(data_directory: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Load DSA for MiniRocket: the interpolated grid, the labels and the training mask."""
    from benchmarks.rockets import interpolate_to_grid

    labels = suite.read_labels(data_directory / "dsa").sort_values("id", ignore_index=True)
    train_mask = (labels["split"] == "train").to_numpy()
    events = pd.read_parquet(data_directory / "dsa" / "events.parquet")
    return interpolate_to_grid(events, labels["id"], train_mask), labels["label"].to_numpy(), train_mask


def evaluate_minirocket(task: FewLabelTask, data_directory: Path, seed: int) -> float:
    """Return MiniRocket's test accuracy on DSA."""
    from benchmarks.rockets import CLASSIFIERS

    grid, y, train_mask = load_dsa_grid(data_directory)
    indices = np.flatnonzero(train_mask)[sample_stratified(y[train_mask], task.label_count, seed)]
    model = CLASSIFIERS["minirocket"](random_state=seed).fit(grid[indices], y[indices])
    return model.score(grid[~train_mask], y[~train_mask])


def build_summary_features(train: "Observations", test: "Observations") -> tuple[pd.DataFrame, pd.DataFrame]:
    """Build the summary features of both sets, with missing values replaced by the training means."""
    from benchmarks.boosted_trees import compute_summaries

    train_features = pd.DataFrame(compute_summaries(train).reshape(len(train), -1))
    test_features = pd.DataFrame(compute_summaries(test).reshape(len(test), -1))
    means = train_features.mean()
    return train_features.fillna(means).fillna(0), test_features.fillna(means).fillna(0)


def evaluate_model(
    name: str, task: FewLabelTask, data_directory: Path, imputer_directory: Path, seed: int
) -> float:
    """Return the test accuracy on DSA, or the test AUROC on P12."""
    if name == "minirocket":
        return evaluate_minirocket(task, data_directory, seed)

    import cograph

    train, test = load_dataset(task.dataset, data_directory)
    train = train[sample_stratified(train.y, task.label_count, seed)]
    if name == "logistic":
        train_features, test_features = build_summary_features(train, test)
        classifier = LogisticRegression(C=1 if task.dataset == "DSA" else 0.01, max_iter=2000)
        model = make_pipeline(StandardScaler(), classifier)
        probabilities = model.fit(train_features, train.y).predict_proba(test_features)
    else:
        options = {}
        if name == "pretrained":
            options["start_from"] = pretrain_imputer(task.dataset, data_directory, imputer_directory)
        model = cograph.CoFormerClassifier(random_state=seed, verbose=False, **options)
        probabilities = model.fit(train, groups=np.arange(len(train))).predict_proba(test)
    if task.dataset == "DSA":
        return np.mean(model.classes_[probabilities.argmax(1)] == test.y)
    return roc_auc_score(test.y, probabilities[:, 1])


def write_tables(results: dict[str, float]) -> None:
    """Update the few-label table of docs/accuracy.md."""

    def format_cell(model: str, task: FewLabelTask) -> str:
        prefix = f"{model}/{task.key}/"
        scores = 100 * np.array([score for key, score in results.items() if key.startswith(prefix)])
        return f"{scores.mean():.1f} ± {scores.std(ddof=1):.1f}" if len(scores) == task.seed_count else "–"

    header = ["Model", *(f"{task.dataset}, {task.label_count} labels" for task in TASKS)]
    rows = [[title, *(format_cell(model, task) for task in TASKS)] for model, title in MODEL_TITLES.items()]
    update_page("accuracy.md", {"few labels": format_table(header, rows)})


def main() -> None:
    """Run the requested models and update the manual."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("datasets"))
    parser.add_argument("--tasks", nargs="+", choices=("DSA", "P12"), default=["DSA", "P12"])
    parser.add_argument("--imputers", type=Path, help="directory that caches the pretrained imputers")
    parser.add_argument("--again", action="store_true", help="repeat runs that have stored results")
    parser.add_argument("models", nargs="*", default=["logistic", "default", "pretrained"])
    options = parser.parse_args()

    completed = {} if options.again else load_results("few_labels")
    with TemporaryDirectory() as temporary_directory:
        imputer_directory = options.imputers or Path(temporary_directory)
        for model, task in product(options.models, TASKS):
            if task.dataset not in options.tasks or (model == "minirocket" and task.dataset == "P12"):
                continue
            for seed in range(task.seed_count):
                key = f"{model}/{task.key}/{seed}"
                if key not in completed:
                    score = evaluate_model(model, task, options.data, imputer_directory, seed)
                    record_result("few_labels", key, score)
    write_tables(load_results("few_labels"))


if __name__ == "__main__":
    main()
