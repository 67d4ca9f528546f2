"""The `cograph demo` command."""

import cograph
from cograph.cli.console import print_result, print_status
from cograph.cli.scores import print_scores

TRAIN_SIZE = 400
TEST_SIZE = 300


def run_demo() -> None:
    """Train a classifier on simulated data and print its test scores."""
    print_result(
        "The data is simulated: two asynchronous sensors measure one signal, and the classes differ only in\n"
        "which sensor leads. Per-sensor statistics cannot separate them. Nothing is downloaded or written."
    )
    print_status("Loading. The first run also compiles the kernels.")

    from cograph.estimators.scores import evaluate

    data = cograph.datasets.simulate_delays(TRAIN_SIZE + TEST_SIZE)
    model = cograph.CoFormerClassifier(networks=3, max_epochs=10).fit(data[:TRAIN_SIZE])
    print_result(
        f"\nTrained three networks on {TRAIN_SIZE:,} observations. Scores on {TEST_SIZE} test observations:"
    )
    print_scores(evaluate(model, data[TRAIN_SIZE:]))
