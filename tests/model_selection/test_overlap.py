"""Recognition of training recordings in new data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cograph
from cograph.model_selection.overlap import compute_signatures, find_training_ends
from cograph.preprocessing import Preprocessor


def make_log(name, seed, zero_fraction):
    rng = np.random.default_rng(seed)
    value = rng.normal(size=(2, 1_000)) * (rng.random((2, 1_000)) >= zero_fraction)
    return pd.DataFrame({"id": name, "time": np.arange(1_000), "x": value[0], "y": value[1]})


@pytest.mark.parametrize("zero_fraction", [0, 0.95])
def test_overlap_depends_on_the_points_and_not_on_the_id(zero_fraction):
    first, second, unrelated = (make_log("", seed, zero_fraction) for seed in range(3))
    training_data = cograph.read(pd.concat([first[:700].assign(id="a"), second[:500].assign(id="b")]))
    preprocessor = Preprocessor.fit(training_data, "robust")
    signatures = compute_signatures(preprocessor.transform(training_data))
    revised = first.assign(x=first["x"].mask(first["time"] == 699, 9.0))
    logs = {"a": unrelated, "b": first, "c": second[300:], "d": first[:690], "e": first[700:], "f": revised}
    events = pd.concat([log.assign(id=name) for name, log in logs.items()])
    data = cograph.read(events[["id", "time", "y", "x"]])
    actual = find_training_ends(signatures, preprocessor.transform(data))
    assert_array_equal(actual, [np.nan, 699, 499, 699, np.nan, 699])
