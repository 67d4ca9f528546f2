"""Shapley value sampling, which attributes a score to the presence of points, where there is no gradient."""

from collections.abc import Callable

import numpy as np

PERMUTATION_COUNT = 8  # antithetic pairs: the second half reverses the first
MAX_STEPS = 32  # in one permutation; with more players, several are added in each step


def shapley_values(score: Callable[[np.ndarray], np.ndarray], players: int) -> np.ndarray:
    """Estimate Shapley values as each player's mean marginal gain over 8 seeded permutations.

    With more than 32 players, several are added in one step and divide its gain equally. These groups differ
    between permutations.

    Args:
        score: Maps `[num_coalitions, players]` boolean masks of the present players to `[num_coalitions]`
            scores. It is called once, with distinct coalitions.
        players: The number of players, at least 1.

    Returns:
        An array of shape `[players]` that sums to the score with all players minus the score with none.

    Example:
        >>> shapley_values(lambda mask: mask @ [1.0, 2.0, 3.0], players=3).tolist()
        [1.0, 2.0, 3.0]
    """
    rng = np.random.default_rng(0)
    step_count = min(players, MAX_STEPS)
    # [PERMUTATION_COUNT, players] the step in which each player is added
    entry_step = np.stack(
        [rng.permutation(players) * step_count // players for _ in range(PERMUTATION_COUNT // 2)]
    )
    entry_step = np.concatenate([entry_step, step_count - 1 - entry_step])

    # [PERMUTATION_COUNT, step_count + 1, players]
    coalitions = entry_step[:, None] < np.arange(step_count + 1)[:, None]
    unique_coalitions, inverse_index = np.unique(coalitions.reshape(-1, players), axis=0, return_inverse=True)
    scores = score(unique_coalitions)[inverse_index].reshape(PERMUTATION_COUNT, step_count + 1)

    players_per_step = np.stack([np.bincount(steps) for steps in entry_step])
    gains = np.diff(scores) / players_per_step
    return np.take_along_axis(gains, entry_step, axis=1).mean(axis=0)
