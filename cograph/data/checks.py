"""Checks of the data sets that estimators take, and of the results that are computed from them."""

from typing import Any

import numpy as np

from cograph.data.observations import Observations
from cograph.errors import InputError, format_names


def check_observations(data: Any) -> Observations:
    """Return `data`, or raise `InputError` if it is not an `Observations` without a transform."""
    if not isinstance(data, Observations):
        raise InputError(
            f"Expected Observations, not {type(data).__name__}. Create them with cograph.read from tables, "
            "or with Observations.from_dense from arrays."
        )
    if data.transform is not None:
        raise InputError(
            f"This data has the transform {data.transform!r}, which an estimator cannot apply: it builds its "
            "own graphs. Set data.transform = None, and use the estimator's parameters, such as k and radius."
        )
    return data


def check_finite_result(result: np.ndarray, data: Observations, observation_index: np.ndarray) -> np.ndarray:
    """Return `result`, which was computed from `data[observation_index]`, or raise if it is not finite."""
    is_finite = np.isfinite(result)
    if is_finite.all():
        return result
    if len(result) == len(observation_index):
        observation_index = observation_index[~is_finite.reshape(len(result), -1).all(axis=1)]
    ids = dict.fromkeys(data.ids[observation_index])
    raise InputError(f"The result is not finite. Check for extreme times or values in {format_names(ids)}.")
