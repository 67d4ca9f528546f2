"""The support of each numeric variate: its bounds, and whether it is integer, monotonic or circular."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cograph.errors import InputError
from cograph.features.selection import find_variates
from cograph.features.series_index import SeriesIndex

MIN_POINTS = 10  # of a variate, to infer its bounds or that it is integer
MIN_MONOTONIC_CHANGES = 20
MAX_REVERSAL_FRACTION = 0.01  # of a monotonic variate's changes, such as the resets of a meter
LOW_QUANTILE_LEVEL = 0.1
DEGREES_PER_TURN = 360.0


@dataclass(frozen=True)
class SupportDeclarations:
    """What the user declared, by variate name.

    Attributes:
        bounds: The lower and the upper bound, which may be infinite.
        angles: The period, or None for degrees.
    """

    bounds: dict[Any, tuple[float, float]] = field(default_factory=dict)
    angles: dict[Any, float | None] = field(default_factory=dict)


@dataclass
class VariateSupport:
    """The values that each network variate can take. Categories and events are unbounded.

    Attributes:
        lower: `[V]` the lower bound, or minus infinity.
        upper: `[V]` the upper bound, or infinity. An angle lies in `[lower, upper)`.
        is_declared: `[V]` whether the user gave the bounds. Other bounds are inferred from the training data.
        is_integer: `[V]` whether every value is an integer. A binary variate also has the bounds 0 and 1.
        direction: `[V]` 1 for a non-decreasing variate, -1 for a non-increasing one, and otherwise 0.
        is_circular: `[V]` whether the variate is an angle.
    """

    lower: np.ndarray
    upper: np.ndarray
    is_declared: np.ndarray
    is_integer: np.ndarray
    direction: np.ndarray
    is_circular: np.ndarray

    @classmethod
    def create_unbounded(cls, num_variates: int) -> Self:
        """Return the support of variates that take any real value."""
        return cls(
            lower=np.full(num_variates, -np.inf),
            upper=np.full(num_variates, np.inf),
            is_declared=np.zeros(num_variates, bool),
            is_integer=np.zeros(num_variates, bool),
            direction=np.zeros(num_variates, np.int64),
            is_circular=np.zeros(num_variates, bool),
        )

    @classmethod
    def fit(cls, index: SeriesIndex, is_continuous: np.ndarray, declarations: SupportDeclarations) -> Self:
        """Infer the support of the variates in the `[V]` mask `is_continuous`, and apply `declarations`.

        Raises:
            InputError: If a declaration names no numeric variate, or an angle's unit is ambiguous.
        """
        preprocessor = index.preprocessor
        support = cls.create_unbounded(len(is_continuous))

        def sum_by_variate(series_counts: np.ndarray) -> np.ndarray:
            name_count = len(preprocessor.variate_names)
            return np.bincount(index.name_index, series_counts, name_count)[preprocessor.name_indices]

        def count_rows(row_mask: np.ndarray) -> np.ndarray:
            return sum_by_variate(np.add.reduceat(row_mask, index.ptr[:-1], dtype=np.int64))

        is_inferable = is_continuous & (sum_by_variate(np.diff(index.ptr)) >= MIN_POINTS)
        support.is_integer = is_inferable & (count_rows(index.value != index.value.round()) == 0)
        # An unbounded variate with this many values within a standard deviation of 0 would have crossed it.
        scaler = preprocessor.scaler
        is_near_zero = scaler.get_quantiles(np.array([LOW_QUANTILE_LEVEL]))[:, 0] < scaler.scale
        is_near_zero &= ~preprocessor.is_event
        is_non_negative = is_inferable & (count_rows(index.value < 0) == 0)
        support.lower[is_non_negative & (support.is_integer | is_near_zero)] = 0
        is_binary = support.is_integer & is_non_negative & (count_rows(index.value > 1) == 0)
        support.upper[is_binary & ~preprocessor.is_event] = 1

        change_signs = compute_change_signs(index)
        increase_counts = count_rows(change_signs > 0)
        decrease_counts = count_rows(change_signs < 0)
        change_counts = increase_counts + decrease_counts
        is_monotonic = is_continuous & (change_counts >= MIN_MONOTONIC_CHANGES)
        is_monotonic &= np.minimum(increase_counts, decrease_counts) <= MAX_REVERSAL_FRACTION * change_counts
        support.direction = np.sign(increase_counts - decrease_counts).astype(np.int64) * is_monotonic

        support._apply_declarations(index, is_continuous, declarations)
        return support

    @property
    def periods(self) -> np.ndarray:
        """`[V]` the period of each angle, and 0 for other variates."""
        return np.where(self.is_circular, self.upper - self.lower, 0.0)

    def wrap_values(self, value: np.ndarray, variate: np.ndarray) -> np.ndarray:
        """Map the angles among `value` into their range. `variate` must broadcast to its shape."""
        return self._wrap(value, variate, self.lower)

    def wrap_differences(self, difference: np.ndarray, variate: np.ndarray) -> np.ndarray:
        """Map the differences of angles to the shorter arc. `variate` must broadcast to their shape."""
        return self._wrap(difference, variate, -self.periods / 2)

    def align_angles(self, value: np.ndarray, reference: np.ndarray, variate: np.ndarray) -> np.ndarray:
        """Shift the angles among `value` by whole periods, to within half a period of `reference`."""
        if not self.is_circular.any():
            return value
        aligned = reference + self.wrap_differences(value - reference, variate)
        return np.where(self.is_circular[variate], aligned, value)

    def _wrap(self, value: np.ndarray, variate: np.ndarray, range_start: np.ndarray) -> np.ndarray:
        if not self.is_circular.any():
            return value
        start = np.where(self.is_circular, range_start, 0.0)[variate]
        period = np.where(self.is_circular, self.periods, 1.0)[variate]
        return np.where(self.is_circular[variate], start + (value - start) % period, value)

    def _apply_declarations(
        self, index: SeriesIndex, is_continuous: np.ndarray, declarations: SupportDeclarations
    ) -> None:
        preprocessor = index.preprocessor

        def find_numeric_variate(name: Any, parameter: str) -> int:
            variate = int(find_variates(preprocessor, [name], parameter).argmax())
            if not is_continuous[variate]:
                raise InputError(f"{parameter} contains {name!r}, which is not a numeric variate. Remove it.")
            if self.is_declared[variate]:
                raise InputError(f"bounds and angles contain {name!r} more than once. Declare it once.")
            self.is_declared[variate] = True
            return variate

        for name, bounds in declarations.bounds.items():
            variate = find_numeric_variate(name, "bounds")
            self.lower[variate], self.upper[variate] = bounds
        for name, period in declarations.angles.items():
            variate = find_numeric_variate(name, "angles")
            knots = preprocessor.scaler.knots[variate]
            if period is None and abs(knots).max().round(1) <= round(2 * np.pi, 1):
                raise InputError(
                    f"The angle {name!r} may be in radians, since no value exceeds 2π. Give its period, as "
                    f"in angles={{{name!r}: 6.283185}} or --angle {name}=6.283185, or 360 for degrees."
                )
            period = period or DEGREES_PER_TURN
            self.lower[variate] = -period / 2 if knots[0] < 0 else 0.0
            self.upper[variate] = self.lower[variate] + period
            self.is_circular[variate] = True
            self.direction[variate] = 0


def compute_change_signs(index: SeriesIndex) -> np.ndarray:
    """Return the `[N]` sign of the change from the previous row, which is 0 at the start of a series."""
    signs = np.zeros(index.num_rows + 1, np.int8)
    signs[1:-1] = index.value[1:] > index.value[:-1]
    signs[1:-1] -= index.value[1:] < index.value[:-1]
    signs[index.ptr] = 0
    return signs[:-1]
