"""The mapping from a data set's variates to a network's, which has one variate for each state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cograph.data import Observations, Points
from cograph.data.limits import MAX_VARIATES
from cograph.data.points import sizes_to_ptr
from cograph.preprocessing.categories import MAX_CATEGORIES, select_frequent_categories

OTHER_STATE = ""  # the state that represents all rare and unseen states of a variate


@dataclass
class Vocabulary:
    """The tokens of a data set: one for each state of a categorical variate, and one for other variates."""

    ptr: np.ndarray  # [V + 1] variate `v` has the tokens `ptr[v]:ptr[v + 1]`
    has_states: np.ndarray  # [V]

    @classmethod
    def from_data(cls, data: Observations) -> Self:
        """Enumerate the variates and states of `data`."""
        state_counts = np.array([len(data.states.get(name, ())) for name in data.variates], np.int64)
        return cls(ptr=sizes_to_ptr(state_counts.clip(min=1)), has_states=state_counts > 0)

    def __len__(self) -> int:
        return int(self.ptr[-1])

    def get_token_slice(self, variate: int) -> slice:
        """Return the range of the tokens of `variate`."""
        return slice(self.ptr[variate], self.ptr[variate + 1])

    def tokenize_points(self, points: Points) -> np.ndarray:
        """Return the token of each point, `[N]`."""
        if len(self) == len(self.has_states):
            return points.variate
        state_index = np.where(self.has_states[points.variate], points.value, 0)
        return self.ptr[points.variate] + state_index.astype(np.int64)

    def sum_by_variate(self, token_counts: np.ndarray) -> np.ndarray:
        """Sum `token_counts` over the tokens of each variate, to shape `[V]`."""
        return np.diff(sizes_to_ptr(token_counts)[self.ptr])


class NetworkVariate(NamedTuple):
    """The origin of one variate of a network."""

    data_variate: int  # an index into `Observations.variates`
    state: str | None  # None if the variate is not categorical


def select_network_variates(
    data: Observations, data_variates: Sequence[int], token_counts: np.ndarray
) -> list[NetworkVariate]:
    """Expand each categorical variate in `data_variates` into its frequent states and one for all others."""
    vocabulary = Vocabulary.from_data(data)
    num_categorical = int(vocabulary.has_states[data_variates].sum())
    max_states = min(MAX_CATEGORIES, (MAX_VARIATES - len(data_variates)) // max(1, num_categorical))
    network_variates = []
    for variate in data_variates:
        if not vocabulary.has_states[variate]:
            network_variates.append(NetworkVariate(variate, None))
            continue
        state_names = data.states[data.variates[variate]]
        state_counts = pd.Series(token_counts[vocabulary.get_token_slice(variate)], state_names)
        states = select_frequent_categories(state_counts, max_states)
        if state_counts.drop(states).any():
            states.append(OTHER_STATE)
        network_variates += [NetworkVariate(variate, state) for state in states]
    return network_variates
