"""Seeded simulators: two small classification tasks, and synthetic substitutes for P12 and PAM."""

import numpy as np
import pandas as pd

from cograph.data import Observations, Points
from cograph.data.points import sizes_to_ptr
from cograph.errors import InputError

# A panel is a group of variates that are measured together. They range from vital signs to rare lab tests.
_PANEL_SIZES = (1, 3, 1, 3, 1, 2, 2, 3, 10, 2, 5, 3)
# The probability that each panel is measured at a timestamp.
_PANEL_PROBABILITIES = (0.82, 0.52, 0.48, 0.35, 0.3, 0.2, 0.11, 0.08, 0.046, 0.027, 0.01, 0.004)
_STAY_MINUTES = 48 * 60
_NUM_ACTIVITIES = 8


def simulate(
    num_observations: int = 600,
    *,
    num_variates: int = 6,
    num_points: int = 80,
    num_classes: int = 2,
    noise: float = 0.2,
    seed: int = 0,
) -> Observations:
    """Simulate asynchronous sensors whose classes differ only in the correlation between variates.

    Each observation spans 24 hours and has a latent signal: one period of a sine with a random start,
    duration, amplitude and sign. Each sensor samples it at its own random times, with its own offset and
    scale. The class determines which sensors have the opposite sign to the first one: none in class 0, and
    every second one in class 1. No single sensor identifies the class, but the trends of two do. For a harder
    task, see `simulate_delays`.

    Args:
        num_observations: The number of observations. The classes are balanced.
        num_variates: The number of sensors. The first is sampled twice as often as the last.
        num_points: The mean number of points per observation. Sizes vary by up to 25% in either direction.
        num_classes: The number of classes, at most `num_variates` rounded up to a power of two.
        noise: The standard deviation of the measurement noise, relative to an amplitude of about 1.
        seed: The random seed. The same seed gives the same data.

    Returns:
        A data set with integer labels, times in hours, and the variates `sensor_1`, `sensor_2` and so on.

    Raises:
        InputError: If a size is below 1 or `num_classes` is out of range.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(100, num_variates=3)
        >>> data.variates
        ['sensor_1', 'sensor_2', 'sensor_3']
        >>> len(data), int(data.y.sum())
        (100, 50)
    """
    _check_positive(num_observations=num_observations, num_variates=num_variates, num_points=num_points)
    num_bits = int(num_variates - 1).bit_length()
    if not 1 <= num_classes <= 2**num_bits:
        raise InputError(
            f"With num_variates={num_variates}, num_classes must be from 1 to {2**num_bits}; "
            f"got {num_classes}. More classes need a larger num_variates."
        )
    rng = np.random.default_rng(seed)
    y = rng.permutation(num_observations) % num_classes
    sizes = rng.integers(num_points - num_points // 4, num_points + num_points // 4 + 1, num_observations)
    start = rng.uniform(2, 5, num_observations)
    stop = rng.uniform(19, 22, num_observations)
    amplitude = rng.uniform(0.8, 1.2, num_observations) * rng.choice([-1, 1], num_observations)

    observation_index = np.repeat(np.arange(num_observations), sizes)
    total_points = len(observation_index)
    sampling_rate = np.linspace(2, 1, num_variates)
    variate = rng.choice(num_variates, total_points, p=sampling_rate / sampling_rate.sum())
    time = rng.uniform(0, 24, total_points)
    phase = np.clip((time - start[observation_index]) / (stop - start)[observation_index], 0, 1)
    signal = amplitude[observation_index] * np.sin(2 * np.pi * phase)
    # The parity of these bits gives each class one row of a Hadamard matrix as the signs of its variates.
    common_bits = y[observation_index] & variate
    sign = (-1) ** sum((common_bits >> bit) & 1 for bit in range(num_bits))
    value = 10 * variate + (1 + variate) * (sign * signal + noise * rng.standard_normal(total_points))
    points = Points.pack(observation_index, time, variate, value, num_observations)
    return Observations(points, np.arange(num_observations), _make_names("sensor", num_variates), y=y)


def simulate_delays(n: int = 600, num_points: int = 150, noise: float = 0.2, seed: int = 0) -> Observations:
    """Simulate two asynchronous sensors that measure one signal with a lag. The class is the leading sensor.

    The signal is a sum of four sines with random periods of 2 to 6 hours, tapered to zero at both ends of the
    24 hours. One sensor lags the other by half an hour. Each sensor alone therefore has the same distribution
    in both classes, and summary statistics such as trends or first and last values are almost uninformative.

    Args:
        n: The number of observations. The classes are balanced.
        num_points: The number of points in each observation.
        noise: The standard deviation of the measurement noise, relative to that of the untapered signal.
        seed: The random seed. The same seed gives the same data.

    Returns:
        A data set with times in hours. The label is 0 if `sensor_1` leads, and 1 if `sensor_2` does.

    Raises:
        InputError: If `n` or `num_points` is below 1.

    Example:
        >>> import cograph
        >>> cograph.datasets.simulate_delays(20)
        Observations(20 observations, 2 variates, 3,000 points)
    """
    _check_positive(n=n, num_points=num_points)
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % 2
    observation_index = np.repeat(np.arange(n), num_points)
    total_points = len(observation_index)
    time = rng.uniform(0, 24, total_points)
    variate = rng.integers(0, 2, total_points)
    period = rng.uniform(2, 6, (n, 4))
    phase = rng.random((n, 4))
    shifted_time = time + np.where(variate == y[observation_index], 0.25, -0.25)
    cycles = shifted_time[:, None] / period[observation_index] + phase[observation_index]  # [total_points, 4]
    signal = np.sin(2 * np.pi * cycles).sum(axis=1) / 2**0.5
    taper = np.sin(np.pi * time / 24) ** 2
    value = signal * taper + noise * rng.standard_normal(total_points)
    points = Points.pack(observation_index, time, variate, value, n)
    return Observations(points, np.arange(n), _make_names("sensor", 2), y=y)


def simulate_icu(n: int = 1000, seed: int = 0) -> Observations:
    """Simulate stays in intensive care with the size and sampling pattern of P12.

    A stay has about 440 points over 48 hours. The 36 variates have very different sampling rates, and are
    measured in panels that share a timestamp. A latent severity and its trend determine both the values and
    the binary label, which is 1 for about 14% of stays.

    Args:
        n: The number of stays.
        seed: The random seed. The same seed gives the same data.

    Returns:
        A data set with times in hours and three static features: `age` (numeric), `height` (numeric, with
        missing values) and `unit` (categorical).

    Raises:
        InputError: If `n` is below 1.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate_icu(20)
        >>> len(data), len(data.variates), list(data.static)
        (20, 36, ['age', 'height', 'unit'])
    """
    _check_positive(n=n)
    rng = np.random.default_rng(seed)
    num_variates = sum(_PANEL_SIZES)
    severity, trend = rng.standard_normal((2, n))
    timestamp_counts = 1 + rng.poisson(rng.gamma(12, 78 / 12, n))  # about 78 per stay
    stay = np.repeat(np.arange(n), timestamp_counts)
    minute = rng.integers(0, _STAY_MINUTES, len(stay))
    stay, minute = np.divmod(np.unique(stay * _STAY_MINUTES + minute), _STAY_MINUTES)  # sort and deduplicate
    has_panel = rng.random((len(stay), len(_PANEL_SIZES))) < _PANEL_PROBABILITIES
    # Sorted by stay, time and variate.
    timestamp_index, variate = np.nonzero(has_panel.repeat(_PANEL_SIZES, axis=1))
    observation_index = stay[timestamp_index]
    time = minute[timestamp_index] / 60

    latent_state = severity[observation_index] + trend[observation_index] * (time / 24 - 1)
    loading = np.cos(2 * np.arange(num_variates))
    stay_offset = rng.standard_normal((n, num_variates))
    level = loading[variate] * latent_state + stay_offset[observation_index, variate]
    scale = np.geomspace(100, 1, num_variates)
    value = scale[variate] * (1 + 0.1 * (level + rng.standard_normal(len(time))))
    static = pd.DataFrame(
        {
            "age": np.clip(64 + 5 * severity + 15 * rng.standard_normal(n), 18, 90).round(),
            "height": np.where(rng.random(n) < 0.5, np.nan, rng.normal(170, 10, n).round()),
            "unit": rng.choice(["cardiac", "coronary", "medical", "surgical"], n),
        }
    )
    y = (severity + trend + 0.7 * rng.standard_normal(n) > 1.7).astype(np.int64)
    ptr = sizes_to_ptr(np.bincount(observation_index, minlength=n))
    points = Points(ptr, time, variate.astype(np.int32), value)
    return Observations(points, np.arange(n), _make_names("variate", num_variates), y=y, static=static)


def simulate_wearable(
    n: int = 100, variates: int = 17, steps: int = 600, removed: float = 0.6, seed: int = 0
) -> Observations:
    """Simulate recordings like those of PAM: regularly sampled channels with points removed at random.

    Each of eight activities has its own frequency and its own amplitude in each channel. A recording has
    about `variates * steps * (1 - removed)` points, so `simulate_wearable(1, steps=1_500_000)` has ten
    million.

    Args:
        n: The number of recordings. The classes are balanced.
        variates: The number of channels.
        steps: The number of time steps per recording.
        removed: The probability that a point is removed, in `[0, 1)`.
        seed: The random seed. The same seed gives the same data.

    Returns:
        A data set with labels from 0 to 7, whose times are the step indices.

    Raises:
        InputError: If `n`, `variates` or `steps` is below 1, or `removed` is out of range.

    Example:
        >>> import cograph
        >>> cograph.datasets.simulate_wearable(8, variates=3, steps=100, removed=0.0)
        Observations(8 observations, 3 variates, 2,400 points)
    """
    _check_positive(n=n, variates=variates, steps=steps)
    if not 0 <= removed < 1:
        raise InputError(f"removed must be a fraction in [0, 1); got {removed}.")
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % _NUM_ACTIVITIES
    is_measured = rng.random((n, steps, variates), np.float32) >= removed
    observation_index, step, variate = np.nonzero(is_measured)  # sorted by recording, time and variate
    amplitude = 1 + 0.5 * np.cos(np.outer(1 + np.arange(_NUM_ACTIVITIES), 1 + np.arange(variates)))
    angular_frequency = 2 * np.pi / (100 - 9 * y)
    phase = rng.uniform(0, 2 * np.pi, n)
    value = np.sin(angular_frequency[observation_index] * step + phase[observation_index] + variate)
    value *= amplitude[y[observation_index], variate]
    value += 0.3 * rng.standard_normal(len(value))
    ptr = sizes_to_ptr(is_measured.sum(axis=(1, 2)))
    points = Points(ptr, step.astype(np.float64), variate.astype(np.int32), value)
    return Observations(points, np.arange(n), _make_names("channel", variates), y=y)


def _make_names(prefix: str, count: int) -> list[str]:
    """Return `count` names numbered from 1, zero-padded so that they sort in order."""
    width = len(str(count))
    return [f"{prefix}_{number:0{width}}" for number in range(1, count + 1)]


def _check_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise InputError(f"{name} must be at least 1; got {size}.")
