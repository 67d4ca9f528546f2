"""A model of cause-specific hazards: a linear model of each history's summaries, and a network's outputs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from cograph.data import POINT, QUERY, LatestPoints, Series, find_latest_at_queries, series_of
from cograph.data.latest import get_end_time
from cograph.nn.readout_inputs import get_query_static_features
from cograph.nn.running_encoder import gather_rows
from cograph.nn.running_statistics import compute_decay_factors, compute_running_means, compute_time_deltas

# The summaries of each variate, with the prior standard deviation of their coefficients.
SERIES_PRIOR_SCALES = {
    "is observed": 1.0,
    "last": 1.0,
    "short mean": 0.7,
    "long mean": 0.4,
    "curvature": 0.4,
    "saturated level": 0.4,
    "trend": 0.5,
    "saturated trend": 0.4,
    "short slope": 0.4,
    "long slope": 0.4,
    "spread": 0.3,
    "fading last": 0.7,
    "age": 0.6,
    "is current": 0.6,
    "missed visits": 0.7,
    "has missed a visit": 0.7,
    "recent count": 0.4,
    "count": 0.3,
}
TIME_CONSTANTS = (1 / 16, 1 / 4, 1.0, torch.inf)  # as fractions of `typical_duration`
SLOPE_COLUMNS = slice(1, 3)  # of `TIME_CONSTANTS`
SLOPE_PENALTY = 0.5  # in squared time constants, so that readings close in time give a small slope
MAX_LINEAR_LEVEL = 4.0  # larger scaled values are compressed logarithmically
CURRENT_AGE = 0.1  # in median time deltas
TIME_TOLERANCE = 1e-6  # in median time deltas, so that rounding cannot move a query before a visit
# The baseline hazard is piecewise linear in the time of the query, with knots at these typical durations.
STUDY_TIME_KNOTS = (0.0, 0.25, 0.6, 1.2, 2.0, 3.5)
TIME_CHANNELS = len(STUDY_TIME_KNOTS) + 1
TIME_PRIOR_SCALE = 1.5
# Both terms are Legendre polynomials in the bin index, whose coefficients have these gains.
BASIS_GAINS = (1.0, 0.8, 0.3, 0.15)
LINEAR_BASIS_SIZE = 2
NETWORK_BASIS_SIZE = len(BASIS_GAINS)


class SummaryPriors(NamedTuple):
    """The prior standard deviation of each summary's coefficient, and two partitions of the summaries.

    Attributes:
        scales: `[F]` relative standard deviations.
        input_index: `[F]` the variate or static feature that is summarised.
        summary_index: `[F]` the kind of summary, such as the last value.
    """

    scales: list[float]
    input_index: list[int]
    summary_index: list[int]


class HistoryClock(NamedTuple):
    """The time scales of the summaries, in the unit of a graph's times.

    Attributes:
        typical_duration: The typical time until an event.
        visit_times: `[n]` ascending float64 times, between which a subject at risk has equally many visits.
        visit_count: The number of visits between two of those.
    """

    typical_duration: float
    visit_times: Tensor
    visit_count: float

    def count_visits(self, time: Tensor) -> Tensor:
        """Return the number of visits that a subject is expected to have had up to each time."""
        rank = torch.searchsorted(self.visit_times.to(time.device), time + TIME_TOLERANCE, right=True)
        return self.visit_count * rank


def summarize_history(graph: HeteroData, num_variates: int, clock: HistoryClock) -> Tensor:
    """Summarise the points up to each query. The result is differentiable in the values.

    Args:
        graph: A batch with `Q` queries, whose points are sorted by time. Its attribute `clock` is `[G, 2]`:
            the offset and the factor that turn a graph's times into times of the study.
        num_variates: The number of variates, `V`.
        clock: The time scales.

    Returns:
        `[Q, V * len(SERIES_PRIOR_SCALES) + 2 * static_channels + TIME_CHANNELS]`: the summaries of each
        variate, the static features and their curvature terms, and the times.
    """
    points = graph[POINT]
    order = (points.batch * num_variates + points.variate).argsort(stable=True)
    series = series_of(graph, num_variates, order)
    latest = find_latest_at_queries(graph, series)
    query_time = graph[QUERY].time if QUERY in graph.node_types else get_end_time(graph)
    offset, factor = graph.clock.index_select(0, latest.batch).unbind(1)
    last_time = gather_rows(series.time.unsqueeze(1), latest.point).squeeze(2)
    expected_visits = clock.count_visits(query_time + offset).unsqueeze(1)
    missed_visits = expected_visits - clock.count_visits(last_time + offset.unsqueeze(1))
    summaries = _summarize_series(points.x[order, 0], series, latest, clock, missed_visits)

    static = _compress_level(get_query_static_features(graph, latest.batch))

    elapsed = latest.elapsed / clock.typical_duration
    study_time = factor * (query_time + offset) / clock.typical_duration + (1 - factor) * elapsed
    knots = study_time.new_tensor(STUDY_TIME_KNOTS)
    ramps = ((study_time.unsqueeze(1) - knots[:-1]) / knots.diff()).clamp(0, 1)
    times = torch.column_stack([study_time, elapsed.log1p(), ramps]).to(static.dtype)
    return torch.cat([summaries.flatten(1), static, _compute_curvature(static), times], dim=1)


def get_summary_priors(num_variates: int, static_channels: int) -> SummaryPriors:
    """Return the priors of the columns of `summarize_history`."""
    kind_count = len(SERIES_PRIOR_SCALES)
    scales = list(SERIES_PRIOR_SCALES.values()) * num_variates
    scales += [1.0] * static_channels
    scales += [SERIES_PRIOR_SCALES["curvature"]] * static_channels
    scales += [TIME_PRIOR_SCALE] * TIME_CHANNELS
    inputs = [variate for variate in range(num_variates) for _ in SERIES_PRIOR_SCALES]
    inputs += 2 * list(range(num_variates, num_variates + static_channels))
    inputs += [num_variates + static_channels] * TIME_CHANNELS
    kinds = list(range(kind_count)) * num_variates
    kinds += [kind_count] * static_channels
    kinds += [kind_count + 1] * static_channels
    kinds += [kind_count + 2] * TIME_CHANNELS
    return SummaryPriors(scales, inputs, kinds)


def build_basis(bin_count: int, basis_size: int, device: torch.device | None = None) -> Tensor:
    """Return the first `basis_size` Legendre polynomials times their gains, `[basis_size, bin_count]`."""
    position = get_bin_positions(bin_count, device)
    polynomials = [position**0, position, (3 * position**2 - 1) / 2, (5 * position**3 - 3 * position) / 2]
    rows = [gain * polynomial for gain, polynomial in zip(BASIS_GAINS, polynomials, strict=True)]
    return torch.stack(rows[:basis_size])


def expand_basis(outputs: Tensor, bin_count: int, basis_size: int = NETWORK_BASIS_SIZE) -> Tensor:
    """Map `[..., causes * basis_size]` coefficients of the polynomials to `[..., causes, bin_count]`."""
    basis = build_basis(bin_count, basis_size, outputs.device).to(outputs.dtype)
    return outputs.unflatten(-1, (-1, basis_size)) @ basis


def get_bin_positions(bin_count: int, device: torch.device | None = None) -> Tensor:
    """Return the `[bin_count]` centres of equal parts of the interval from -1 to 1."""
    return (2 * torch.arange(bin_count, device=device) + 1) / bin_count - 1


class HazardModel(torch.nn.Module):
    """The log hazard of each cause in each bin of the time after a query. All its weights are buffers.

    It is `log_baseline + linear_weight * linear_score + network_weight * network_term`.

    Args:
        num_variates: The number of variates.
        clock: The time scales of the summaries.
        bounds: `[3, F]` the minimum, the centre and the maximum of each summary in training.
        coefficients: `[F, causes * LINEAR_BASIS_SIZE]` the linear model of the centred summaries.
        log_baseline: `[causes, bins]`.
        linear_weight: `[bins]`.
        network_weight: `[1]`. With 0, the model is the linear one.
    """

    bounds: Tensor
    coefficients: Tensor
    log_baseline: Tensor
    linear_weight: Tensor
    network_weight: Tensor

    def __init__(self, num_variates: int, clock: HistoryClock, **tensors: Tensor) -> None:
        super().__init__()
        self.num_variates = num_variates
        self.clock = clock
        for name in ("bounds", "coefficients", "log_baseline", "linear_weight", "network_weight"):
            self.register_buffer(name, tensors[name].float())

    def forward(self, network_outputs: Tensor, graph: HeteroData) -> Tensor:
        """Return the `[Q, causes * bins]` log hazards, given the network's outputs for `graph`."""
        summaries = summarize_history(graph, self.num_variates, self.clock)
        return self.combine_terms(self.compute_linear_scores(summaries), network_outputs).flatten(1)

    def compute_linear_scores(self, summaries: Tensor) -> Tensor:
        """Return `[Q, causes, bins]`. A summary counts only within its range in training."""
        minimum, center, maximum = self.bounds.to(summaries)
        outputs = (summaries.clamp(minimum, maximum) - center) @ self.coefficients.to(summaries)
        return expand_basis(outputs, len(self.linear_weight), LINEAR_BASIS_SIZE)

    def combine_terms(self, linear_scores: Tensor, network_outputs: Tensor) -> Tensor:
        """Return the `[Q, causes, bins]` log hazards."""
        linear_term = self.linear_weight.to(linear_scores) * linear_scores
        network_term = expand_basis(network_outputs, len(self.linear_weight))
        network_term = self.network_weight.to(network_term) * network_term
        return self.log_baseline.to(linear_scores) + linear_term + network_term


def _summarize_series(
    value: Tensor, series: Series, latest: LatestPoints, clock: HistoryClock, missed_visits: Tensor
) -> Tensor:
    """Return the `[Q, V, len(SERIES_PRIOR_SCALES)]` summaries, which are 0 before a variate's first point."""
    level = _compress_level(value)
    time_constants = [clock.typical_duration * fraction for fraction in TIME_CONSTANTS]
    decay = compute_decay_factors(series, time_constants, level.dtype)
    moments, counts = compute_running_means(torch.stack([level, level**2], dim=1), decay)
    means = moments[..., 0]
    counts = counts.squeeze(2)
    short_mean, long_mean, _, overall_mean = means.unbind(1)
    trend = short_mean - overall_mean
    variance = (moments[:, -1, 1] - overall_mean**2).clamp(min=0)
    time_delta = compute_time_deltas(series).to(level.dtype)
    slopes = _compute_slopes(
        (level.unsqueeze(1) - means)[:, SLOPE_COLUMNS],
        torch.stack([time_delta / time_constant for time_constant in time_constants[SLOPE_COLUMNS]], dim=1),
        counts[:, SLOPE_COLUMNS],
        decay[:, SLOPE_COLUMNS].contiguous(),
    )
    point_columns = [
        torch.ones_like(level),
        level,
        short_mean,
        long_mean,
        _compute_curvature(short_mean),
        (2 * short_mean).tanh(),
        trend,
        (3 * trend).tanh(),
        *slopes.unbind(1),
        (variance + 0.01).sqrt() - 0.1,  # the offset bounds the gradient
        counts[:, 1],
        counts[:, -1],
    ]
    *columns, recent_count, count = gather_rows(torch.stack(point_columns, dim=1), latest.point).unbind(2)
    is_observed = columns[0].detach()
    age = latest.age.where(latest.point >= 0, 0.0).to(level.dtype)
    recency = (-age / time_constants[1]).exp()
    missed_visits = is_observed * missed_visits.to(level.dtype).clamp(min=0)
    columns += [
        recency * columns[1],
        age.log1p(),
        is_observed / (1 + age / CURRENT_AGE),
        missed_visits.log1p(),
        1 - (-2 * missed_visits).exp(),
        (recency * recent_count).log1p(),
        count.log1p(),
    ]
    return torch.stack(columns, dim=2)


def _compute_slopes(residual: Tensor, time_delta: Tensor, count: Tensor, decay: Tensor) -> Tensor:
    """Return the slopes of exponentially weighted ridge regressions on time, by Welford's recurrence.

    It uses only time differences, which keeps its precision in long series. All shapes are `[N, K]`.

    Args:
        residual: Each point's level minus the running mean.
        time_delta: The time since the previous point, in time constants.
        count: The running mean's effective number of points.
        decay: Its decay factors.
    """

    def average_columns(x: Tensor) -> Tensor:
        means = compute_running_means(x, decay).means
        return torch.stack([means[:, index, index] for index in range(decay.size(1))], dim=1)

    previous_count = count - 1
    mean_age = average_columns(time_delta * previous_count)
    previous_mean_age = mean_age * count / previous_count.clamp(min=1e-6)
    covariance = average_columns(previous_mean_age * residual)
    return covariance / (average_columns(previous_mean_age * mean_age) + SLOPE_PENALTY / count)


def _compress_level(value: Tensor) -> Tensor:
    return MAX_LINEAR_LEVEL * (value / MAX_LINEAR_LEVEL).asinh()


def _compute_curvature(level: Tensor) -> Tensor:
    """Return a smooth absolute value, with which a linear model can raise the hazard at both extremes."""
    return (1 + level**2).sqrt() - 1
