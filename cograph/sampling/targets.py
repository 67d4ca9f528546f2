"""Self-supervised training targets, and the negative samples of categories and events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cograph.features.queries import ValueQueries
from cograph.features.variates import VariateSpec

NON_EVENTS_PER_INTERVAL = 8


class Targets(NamedTuple):
    """`Q` training queries and their true values."""

    window_index: np.ndarray
    queries: ValueQueries
    value: np.ndarray  # of a category or an event: 1, or 0 for a negative sample
    weight: np.ndarray  # the importance weight

    def select(self, indices: np.ndarray) -> "Targets":
        """Return the targets at `indices`."""
        queries = self.queries.select(indices)
        return Targets(self.window_index[indices], queries, self.value[indices], self.weight[indices])


class NonEvents(NamedTuple):
    """Random times that give a Monte Carlo estimate of the integral in the Poisson log-likelihood."""

    interval_index: np.ndarray
    time: np.ndarray
    variate: np.ndarray
    weight: np.ndarray  # the number of events that the sample represents at the base rate


def concatenate_targets(parts: Sequence[Targets]) -> Targets:
    """Concatenate `parts`, and sort the result stably by window."""
    window_indices, queries, values, weights = zip(*parts, strict=True)
    targets = Targets(
        window_index=np.concatenate(window_indices),
        queries=ValueQueries(*map(np.concatenate, zip(*queries, strict=True))),
        value=np.concatenate(values),
        weight=np.concatenate(weights),
    )
    return targets.select(targets.window_index.argsort(kind="stable"))


def add_negative_categories(targets: Targets, name_index: np.ndarray, rng: np.random.Generator) -> Targets:
    """For each categorical target, add a random other category, weighted to represent all the others.

    `name_index` is the `[V]` sorted index of each network variate's name.
    """
    category_counts = np.bincount(name_index)[name_index]
    positives = targets.select(np.flatnonzero(category_counts[targets.queries.variate] > 1))
    variate = positives.queries.variate
    first_category = name_index.searchsorted(name_index)[variate]
    count = category_counts[variate]
    negative_category = first_category + (variate - first_category + rng.integers(1, count)) % count
    negatives = Targets(
        window_index=positives.window_index,
        queries=positives.queries._replace(variate=negative_category),
        value=np.zeros_like(positives.value),
        weight=positives.weight * (count - 1),
    )
    return concatenate_targets([targets, negatives])


def sample_non_events(
    spec: VariateSpec, start_time: np.ndarray, end_time: np.ndarray, rng: np.random.Generator
) -> NonEvents:
    """Sample target events and times uniformly in each non-empty interval."""
    events = spec.target_events
    samples_per_interval = NON_EVENTS_PER_INTERVAL if len(events) else 0
    interval_index = np.flatnonzero(end_time > start_time).repeat(samples_per_interval)
    variate = events[rng.integers(max(len(events), 1), size=len(interval_index))]
    duration = (end_time - start_time)[interval_index]
    time = end_time[interval_index] - duration * rng.random(len(interval_index))
    weight = spec.base_rates[variate] * duration * len(events) / NON_EVENTS_PER_INTERVAL
    return NonEvents(interval_index, time, variate, weight)
