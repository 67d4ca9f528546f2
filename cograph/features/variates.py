"""The type of each variate, which decides whether its prediction is a value, a probability or a rate."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cograph.features.calendar import HOUR
from cograph.features.support import VariateSupport
from cograph.io.schema import EVENT, Schema
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.preprocessing.variates import OTHER_STATE

MIN_CATEGORY_FREQUENCY = 1e-4  # keeps the log-odds finite


class VariateType(IntEnum):
    """The type of a network variate."""

    CONTINUOUS = 0  # predicted as a value with quantiles
    CATEGORICAL = 1  # one category, predicted as a probability
    EVENT = 2  # a point process, predicted as a rate


@dataclass
class VariateSpec:
    """What is predicted for each network variate.

    Attributes:
        types: `[V]` the `VariateType` of each variate.
        target_mask: `[V]` whether the variate is predicted.
        base_rates: `[V]` the relative frequency of a category in the training data. For other types, the
            number of points in one unit of the data's time.
        support: The values that each continuous variate can take.
    """

    types: np.ndarray
    target_mask: np.ndarray
    base_rates: np.ndarray
    support: VariateSupport

    @property
    def num_variates(self) -> int:
        """The number of network variates."""
        return len(self.types)

    @property
    def is_continuous(self) -> np.ndarray:
        """`[V]` the mask of continuous variates."""
        return self.types == VariateType.CONTINUOUS

    @property
    def is_categorical(self) -> np.ndarray:
        """`[V]` the mask of categories."""
        return self.types == VariateType.CATEGORICAL

    @property
    def is_event(self) -> np.ndarray:
        """`[V]` the mask of events."""
        return self.types == VariateType.EVENT

    @property
    def target_events(self) -> np.ndarray:
        """The sorted indices of the events that are predicted."""
        return np.flatnonzero(self.target_mask & self.is_event)

    def get_target_name_mask(self, preprocessor: Preprocessor, *types: VariateType) -> np.ndarray:
        """Return the mask of predicted `preprocessor.names`, restricted to `types` if any are given."""
        mask = self.target_mask & np.isin(self.types, types) if types else self.target_mask
        return np.bincount(preprocessor.name_indices, mask) > 0

    def get_first_target_variates(self, preprocessor: Preprocessor, *types: VariateType) -> np.ndarray:
        """Return the first network variate of each name in `get_target_name_mask`."""
        name_index = np.flatnonzero(self.get_target_name_mask(preprocessor, *types))
        return preprocessor.name_indices.searchsorted(name_index)


def infer_variate_types(inputs: PreprocessedDataset) -> np.ndarray:
    """Return the `[V]` `VariateType` of each network variate."""
    preprocessor = inputs.preprocessor
    read_options = inputs.data.columns
    schemas = Schema.from_dict(read_options.get("schema")).variates
    is_event = np.array([schemas.get(str(name), {}).get("kind") == EVENT for name in preprocessor.variates])
    if "variate" in read_options:
        # A long table may also write an event as the constant 1, as `Observations.to_frame` does.
        is_event |= preprocessor.is_event & (preprocessor.scaler.knots[:, 0] == 1)
    numeric_types = np.where(is_event, VariateType.EVENT, VariateType.CONTINUOUS)
    return np.where(preprocessor.is_state, VariateType.CATEGORICAL, numeric_types)


def compute_base_rates(
    preprocessor: Preprocessor, point_counts: np.ndarray, total_duration: float
) -> np.ndarray:
    """Compute `VariateSpec.base_rates` from the `[V]` numbers of points observed in `total_duration`."""
    name_counts = np.bincount(preprocessor.name_indices, point_counts)[preprocessor.name_indices]
    frequencies = (point_counts / name_counts).clip(MIN_CATEGORY_FREQUENCY, 1 - MIN_CATEGORY_FREQUENCY)
    return np.where(preprocessor.is_state, frequencies, point_counts / total_duration)


def get_rate_interval(preprocessor: Preprocessor) -> float:
    """Return the interval in which a reported rate counts events: an hour, or 1 for numeric times."""
    return 1.0 if preprocessor.time_scaler.time_kind == "number" else HOUR


def get_category_names(preprocessor: Preprocessor) -> np.ndarray:
    """Return the `[V]` name of each category, with None for variates that are not categorical."""
    return np.array(["(other)" if state == OTHER_STATE else state for state in preprocessor.states], object)
