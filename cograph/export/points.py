"""The tensor form of what `cograph.read` and a context policy do to the rows of one observation."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cograph.export.checks import check_all, check_length
from cograph.nn.module import Module
from cograph.preprocessing import Preprocessor
from cograph.sampling.context import CausalSequence, ContextPolicy, Interval

# Appended to the points and to the queries. Tracing assumes that a size is at least 2, and runtimes differ in
# their treatment of empty tensors.
PADDING_ROWS = 2


class PointColumns(NamedTuple):
    """The unscaled points of one observation."""

    time: Tensor  # [N] float64
    variate: Tensor  # [N] int64 network variates
    value: Tensor  # [N] float64
    features: Tensor | None  # [N, width] float64

    def take(self, index: Tensor) -> "PointColumns":
        """Return the rows at `index`."""
        time, variate, value = (x.index_select(0, index) for x in (self.time, self.variate, self.value))
        features = None if self.features is None else self.features.index_select(0, index)
        return PointColumns(time, variate, value, features)

    def pad(self, value: float) -> "PointColumns":
        """Append `PADDING_ROWS` points of variate 0 at time 0, whose value and features are `value`."""
        features = None if self.features is None else pad_rows(self.features, value)
        return PointColumns(
            pad_rows(self.time), pad_rows(self.variate), pad_rows(self.value, value), features
        )


class PointSelector(Module):
    """Validate and sort the rows, merge repeats, and keep the points that the predictions read."""

    is_state: Tensor  # [V]
    is_ambiguous_repeat: Tensor  # [V] whether the library merges repeats by names that the codes do not hold

    def __init__(self, preprocessor: Preprocessor, policy: ContextPolicy) -> None:
        super().__init__()
        self.policy = policy
        self.num_variates = len(preprocessor.variates)
        encoders = preprocessor.feature_encoder.encoders
        has_categorical_feature = any(encoder.column.categories is not None for encoder in encoders)
        is_ambiguous_repeat = preprocessor.is_other_state | has_categorical_feature
        self.has_states = bool(preprocessor.is_state.any())
        self.has_ambiguous_repeats = bool(is_ambiguous_repeat.any())
        self.register_buffer("is_state", torch.tensor(preprocessor.is_state))
        self.register_buffer("is_ambiguous_repeat", torch.tensor(is_ambiguous_repeat))

    def forward(
        self, points: PointColumns, query_time: Tensor | None, start_time: Tensor | None
    ) -> PointColumns:
        """Return the points in order of time and variate, given `[Q]` query times and a `[1]` start time."""
        points = self._check_points(points)
        is_used = ~points.value.isnan()
        if query_time is not None:
            is_used = is_used & (points.time <= get_last_query_time(query_time))
        if start_time is not None:
            is_used = is_used & (points.time >= start_time)

        # The unused rows, of which the padding guarantees one, go last.
        points = points._replace(time=points.time.where(is_used, torch.inf))
        by_variate = points.variate.argsort(stable=True)
        by_time = points.time.index_select(0, by_variate).argsort(stable=True)
        points, is_kept = self._merge_repeats(points.take(by_variate.index_select(0, by_time)))

        if isinstance(self.policy, CausalSequence):
            assert query_time is not None
            is_kept = _truncate_history(points.time, is_kept, query_time, self.policy)
        elif isinstance(self.policy, Interval):
            assert query_time is not None and start_time is not None
            is_kept = _check_interval(is_kept, query_time - start_time, self.policy)
        return points.take(is_kept.nonzero().squeeze(1))

    def _check_points(self, points: PointColumns) -> PointColumns:
        """Return the validated points, padded with missing values."""
        time, variate, value, features = points
        variate = check_length(variate, time, "variate must have the length of time.")
        value = check_length(value, time, "value must have the length of time.")
        if features is not None:
            features = check_length(features, time, "features must have the length of time.")
        time, variate, value, features = PointColumns(time, variate, value, features).pad(torch.nan)

        time = check_all(
            time, time.abs() < torch.inf, "time must be finite. Leave out the rows with no time."
        )
        variate = check_all(
            variate,
            (variate >= 0) & (variate < self.num_variates),
            f"variate must be from 0 to {self.num_variates - 1}, an index into the variates of the metadata. "
            "Leave out the rows of other variates.",
        )
        value = check_all(value, ~value.isinf(), "value must not be infinite. Use NaN for a missing value.")
        if features is not None:
            message = "features must not be infinite. Use NaN for a missing value."
            features = check_all(features, ~features.isinf(), message)
        return PointColumns(time, variate, value, features)

    def _merge_repeats(self, points: PointColumns) -> tuple[PointColumns, Tensor]:
        """Give the sorted rows of one variate and time their mean, and return the mask of each first one."""
        time, variate, value, features = points
        is_used = time < torch.inf
        is_first = is_used & ((time != time.roll(1)) | (variate != variate.roll(1)))
        if self.has_ambiguous_repeats:
            is_first = check_all(
                is_first,
                is_first | ~is_used | ~self.is_ambiguous_repeat.index_select(0, variate),
                "Rows with a categorical feature, or with the code for other states, must not repeat a time "
                "and a variate. Keep one row of each.",
            )
        group = is_first.cumsum(0) * is_used
        value = _average_groups(value, group)
        if self.has_states:
            value = value.masked_fill(self.is_state.index_select(0, variate), 1.0)
        if features is not None:
            features = _average_groups(features, group)
        return PointColumns(time, variate, value, features), is_first


def pad_rows(x: Tensor, value: float = 0) -> Tensor:
    """Append `PADDING_ROWS` rows of `value` to `x`."""
    return F.pad(x, (0, 0) * (x.dim() - 1) + (0, PADDING_ROWS), value=value)


def get_last_query_time(query_time: Tensor) -> Tensor:
    """Return the latest of the `[Q]` times as `[1]`, or minus infinity if there is none."""
    return pad_rows(query_time, -torch.inf).amax(0, keepdim=True)


def _average_groups(x: Tensor, group: Tensor) -> Tensor:
    """Return the mean of each row's group without its NaNs, or NaN if it has nothing else."""
    is_present = ~x.isnan()
    zeros = torch.zeros_like(x)
    count = zeros.index_add(0, group, is_present.to(x.dtype)).index_select(0, group)
    # Dividing first keeps the sum from overflowing.
    mean = zeros.index_add(0, group, (x / count).where(is_present, 0.0)).index_select(0, group)
    return mean.where(count > 0, torch.nan)


def _truncate_history(time: Tensor, is_kept: Tensor, query_time: Tensor, policy: CausalSequence) -> Tensor:
    """Remove from `is_kept` the points that `CausalSequence.select_contexts` skips for every query."""
    first_query_time = pad_rows(query_time, torch.inf).amin(0, keepdim=True)
    history_sizes = torch.stack([is_kept & (time <= first_query_time), is_kept]).sum(1)
    first_skipped, last_skipped = policy.count_skipped_points(history_sizes)
    skipped_count = check_all(
        last_skipped,
        first_skipped == last_skipped,
        f"In a history of {2 * policy.context_points} points or more, these queries read from different "
        "first points. Pass one query_time in each call.",
    )
    cutoff = time.where(is_kept.cumsum(0) > skipped_count, torch.inf).amin(0)
    return is_kept & (time >= cutoff)


def _check_interval(is_kept: Tensor, duration: Tensor, policy: Interval) -> Tensor:
    """Return `is_kept` if the interval is valid, and `Interval.select_contexts` would not split it."""
    is_valid = (duration >= 0) & (duration < torch.inf)
    is_kept = check_all(is_kept, is_valid, "start_time must be finite, and not after query_time.")
    if not policy.split_intervals:
        return is_kept
    return check_all(
        is_kept,
        ((duration / policy.window).round() <= 1) | (is_kept.sum() <= 1),
        f"The interval must be shorter than 1.5 times the window, {policy.window:g}. Divide it into equal "
        "windows, and average the probabilities of those that have points.",
    )
