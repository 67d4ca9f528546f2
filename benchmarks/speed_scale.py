"""Time and memory on long sequences and large datasets, simulated in the shape of PAM.

`benchmarks.speed` passes the data directory to every part. The parts in this module do not use it.
"""

import math
import resource
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch

import cograph
from benchmarks import peers
from benchmarks.memory import measure_added_gb, measure_private_peak_gb, read_memory_gb
from benchmarks.steps import build_paper_model, make_ensemble_step, make_training_step
from benchmarks.timing import time_call, time_function, time_functions
from cograph import Observations
from cograph.data import POINT
from cograph.datasets import simulate, simulate_wearable
from cograph.estimators import PRESETS, Recipe
from cograph.transforms import TimeGraph

POINT_COUNTS = (1_000, 10_000, 30_000, 100_000, 1_000_000)
POINTS_PER_TIMESTAMP = (10, 100, 1_000, 10_000)
VARIATE_COUNT = 17  # As in `simulate_wearable`.
OBSERVED_FRACTION = 0.4  # As in `simulate_wearable`.
MAX_MEMORY_BYTES = 16 * 10**9
# One small network whose encoder has only attention, which is the part that the peers replace.
ATTENTION_ONLY_RECIPE = PRESETS["paper"].replace(
    k=16,
    intra_k=512,
    hidden_channels=32,
    heads=2,
    num_layers=1,
    variate_channels=8,
    time_channels=16,
    measurement_layers=2,
    dropout=0.0,
    context=True,
    scaling="rank",
    readout="slots",
    num_ensemble_heads=8,
    readout_dropout=0.1,
    batch_points=22_000,
    sampling_strategy="capped",
)
IMPLEMENTATIONS = {
    "cograph": lambda network: network,
    "padded dense": peers.copy_with_padded_attention,
    "TransformerConv": peers.copy_with_transformer_conv,  # With huge pages, compiling it is slower.
}


def simulate_recordings(point_count: int, observation_count: int = 1) -> Observations:
    """Simulate observations with about `point_count` points each."""
    step_count = math.ceil(point_count / (VARIATE_COUNT * OBSERVED_FRACTION))
    return simulate_wearable(observation_count, steps=step_count)


def fit_one_epoch(preset: Recipe | str) -> cograph.CoFormerClassifier:
    """Fit a classifier for one epoch on four short recordings, which is sufficient for timing."""
    model = cograph.CoFormerClassifier(preset=preset, max_epochs=1, verbose=False)
    return model.fit(simulate_recordings(1_000, 4), [0, 1, 0, 1])


def build_long_batch(model: cograph.CoFormerClassifier, point_count: int, edges: bool = False) -> Batch:
    """Build a batch of one recording with about `point_count` points and the graph settings of `model`."""
    transform = TimeGraph(model.recipe_.k, None, model.recipe_.intra_k, edges=edges)
    return transform(model.to_batch(simulate_recordings(point_count)))


def time_sequence_lengths(data_directory: Path) -> Iterator[dict]:
    """Yield a step's time and memory for each length, until an implementation runs out of memory."""
    model = fit_one_epoch(ATTENTION_ONLY_RECIPE)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for name, convert_network in IMPLEMENTATIONS.items():
        network = convert_network(model.network_)
        needs_edges = name == "TransformerConv"
        for point_count in POINT_COUNTS:
            try:
                step = make_training_step(network, build_long_batch(model, point_count, needs_edges))
                seconds = time_function(step, rounds=3).median
                yield {"way": name, "points": point_count, "s": seconds, "gb": measure_added_gb(step)}
            except RuntimeError as error:
                if "allocate" not in str(error):
                    raise
                break


def time_tied_timestamps(data_directory: Path) -> Iterator[dict]:
    """Yield the time of a default step on 100,000 points for each number of points per timestamp."""
    model = fit_one_epoch("default")
    steps = {}
    for tie_count in POINTS_PER_TIMESTAMP:
        batch = build_long_batch(model, 100_000)
        times = batch[POINT].time
        batch[POINT].time = times[torch.arange(len(times)) // tie_count * tie_count]
        assert model.network_(batch).isfinite().all(), "Non-finite values would slow down attention."
        steps[tie_count] = make_ensemble_step(model.network_, batch)
    for tie_count, timing in time_functions(steps, rounds=3).items():
        yield {"at one time": tie_count, "s": timing.median}


def time_wide_step(data_directory: Path) -> Iterator[dict]:
    """Yield the cost of a training step that is large enough to need activation checkpointing."""
    data = simulate_recordings(1_000_000)
    model = build_paper_model(VARIATE_COUNT, hidden_channels=64, heads=4, num_layers=2)
    step = make_training_step(model, TimeGraph(16, None, 48)(data.collate(slice(1))))
    yield _measure_call("A training step, two layers of width 64", data, step)


def time_long_fit(data_directory: Path) -> Iterator[dict]:
    """Yield the cost of one default epoch on two observations of 1 million points."""
    data = simulate_recordings(1_000_000, 2)
    model = cograph.CoFormerClassifier(max_epochs=1, verbose=False)
    yield _measure_call(
        "Default `fit`, one epoch on two observations", data, partial(model.fit, data, [0, 1])
    )


def time_long_prediction(data_directory: Path) -> Iterator[dict]:
    """Yield the cost of a default prediction for one observation of 10 million points."""
    model = fit_one_epoch("default")
    data = simulate_recordings(10_000_000)
    yield _measure_call("Default `predict_proba`", data, partial(model.predict_proba, data))


def measure_memory_mapped_fit(data_directory: Path) -> Iterator[dict]:
    """Yield the private memory of one epoch of one network on 100 million memory-mapped points."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        prepared_directory = Path(temporary_directory, "data")
        data = simulate(2_000, num_variates=36, num_points=1_000)
        copy_count = math.ceil(10**8 / data.sizes.sum())
        data[np.tile(np.arange(len(data)), copy_count)].save(prepared_directory)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # A process that never held the points.
            yield pool.submit(_fit_prepared_data, prepared_directory).result()


def _measure_call(title: str, data: Observations, function: Callable[[], object]) -> dict:
    seconds = time_call(function)
    return {"task": title, "points": int(data.sizes.max()), "s": seconds, "gb": read_memory_gb("VmHWM")}


def _fit_prepared_data(directory: Path) -> dict:
    data = Observations.open(directory)
    model = cograph.CoFormerClassifier(preset=ATTENTION_ONLY_RECIPE, max_epochs=1, verbose=False)
    return {"points": int(data.sizes.sum()), "private gb": measure_private_peak_gb(partial(model.fit, data))}
