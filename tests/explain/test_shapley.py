"""Shapley value sampling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cograph.explain import shapley_values


@given(st.integers(1, 100), st.integers(0, 99))
def test_values_sum_to_the_total_gain_and_the_dominant_player_ranks_first(player_count, dominant_player):
    dominant_player %= player_count

    def score(mask):
        return 5.0 * mask[:, dominant_player] + np.tanh(mask.mean(axis=1))

    actual = shapley_values(score, player_count)
    assert actual.sum() == pytest.approx(5 + np.tanh(1))
    assert actual.argmax() == dominant_player


def test_symmetric_players_get_equal_values():
    actual = shapley_values(lambda mask: 1.0 * (mask[:, 0] & mask[:, 2]), 4)
    assert actual.tolist() == [0.5, 0, 0.5, 0]
