"""The baseline predictions that `ValueReadout` combines."""

import torch
from torch.testing import assert_close

from cograph.nn.baselines import LagLayout, compute_baselines, compute_interpolation_weights

NAN = torch.nan


def test_interpolation_weights_skip_missing_values():
    lags = torch.tensor([[-1.0, 3], [NAN, 2], [-5, NAN], [NAN, NAN], [0, 4]])
    assert_close(
        compute_interpolation_weights(lags), torch.tensor([[0.75, 0.25], [0, 1], [1, 0], [0, 0], [1, 0]])
    )


def test_two_sided_polynomial_baseline_is_exact_for_parabola():
    layout = LagLayout(num_sides=2, num_blocks=2)
    lag = torch.tensor([[-1.0, -2.5, 2, 4]])
    value = (lag - 0.3) ** 2
    nearest_columns = [0, 2]
    interpolation = (value[:, nearest_columns] * compute_interpolation_weights(lag[:, nearest_columns])).sum()
    baselines = compute_baselines(value - interpolation, lag, layout)
    polynomial_columns = [6, 8]  # through the second block of each side
    assert_close(baselines.values[0, polynomial_columns] + interpolation, torch.full((2,), 0.09))


def test_seasonal_baseline_is_shifted_to_match_last_value():
    # The last value is 10. One period earlier it was 7, and at the query's time between 8 and 12.
    last_value = 10
    value = torch.tensor([[10.0, 8, 12, 7, 0]])
    lag = torch.tensor([[-2.0, -1, 3, 0, NAN]])
    baselines = compute_baselines(
        (value - last_value) * ~lag.isnan(), lag, LagLayout(1, 1, num_seasonal_lags=1)
    )
    seasonal_and_shifted = baselines.values[0, -2:] + last_value
    assert_close(seasonal_and_shifted, torch.tensor([9.0, 12]))
