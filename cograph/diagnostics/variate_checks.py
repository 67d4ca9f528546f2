"""Checks of which variates and states new data has."""

from collections.abc import Iterator

import numpy as np

from cograph.diagnostics.issues import MIN_SURPRISAL, DataIssue, is_significant_excess, join_phrases
from cograph.errors import InputError, format_names
from cograph.preprocessing.preprocessor import PreprocessedDataset


def find_unknown_variates(dataset: PreprocessedDataset, token_counts: np.ndarray) -> Iterator[DataIssue]:
    """Yield an issue for variates that training did not have. Raise `InputError` if there are no others."""
    if dataset.token_variates.min() >= 0:
        return
    data = dataset.data
    preprocessor = dataset.preprocessor
    present_variates = np.flatnonzero(dataset.vocabulary.sum_by_variate(token_counts))
    is_unknown = preprocessor.match_variates(data)[present_variates] < 0
    unknown_names = [data.variates[variate] for variate in present_variates[is_unknown]]
    if is_unknown.all():
        raise InputError(
            f"The model was trained on none of the variates {format_names(unknown_names)}. "
            f"Its variates are {format_names(preprocessor.variate_names)}."
        )
    reported_names = [name for name in unknown_names if name not in preprocessor.excluded_variates]
    if reported_names:
        yield DataIssue(f"Left out variates not seen in training: {format_names(reported_names, 20)}.")


def find_unknown_states(dataset: PreprocessedDataset, token_counts: np.ndarray) -> Iterator[DataIssue]:
    """Yield an issue for states that training did not have, if they are more frequent than its rare ones.

    Raises:
        InputError: If a variate is categorical here and was numeric in training, or the reverse.
    """
    data = dataset.data
    preprocessor = dataset.preprocessor
    vocabulary = dataset.vocabulary
    if not (vocabulary.has_states.any() or preprocessor.is_state.any()):
        return
    present_variates = np.flatnonzero(vocabulary.sum_by_variate(token_counts))
    name_indices = preprocessor.match_variates(data)
    had_states = preprocessor.is_state[preprocessor.name_indices.searchsorted(name_indices)]
    is_categorical = (name_indices >= 0) & (vocabulary.has_states | had_states)
    phrases = []
    for variate in present_variates[is_categorical[present_variates]].tolist():
        name = data.variates[variate]
        tokens = vocabulary.get_token_slice(variate)
        network_variates = dataset.token_variates[tokens]
        state_counts = token_counts[tokens]
        if vocabulary.has_states[variate] and had_states[variate]:
            is_unknown = (network_variates < 0) | preprocessor.is_other_state[network_variates]
            is_unknown &= state_counts > 0
            rare_fraction = _compute_rare_fraction(dataset, name_indices[variate])
            if is_significant_excess(state_counts[is_unknown].sum(), state_counts.sum(), rare_fraction):
                unknown_states = np.array(data.states[name])[is_unknown]
                phrases.append(f"{format_names(unknown_states, 3)} of {str(name)!r}")
        elif not vocabulary.has_states[variate]:
            raise InputError(
                f"The variate {str(name)!r} had states in training, but has numbers here. Declare it with "
                "--category, or categories= in cograph.read."
            )
        elif network_variates[0] < 0:
            raise InputError(
                f"The variate {str(name)!r} had numbers in training, but has the states "
                f"{format_names(data.states[name])} here. If those mark missing values, pass --gap, or "
                "gaps= to cograph.read."
            )
    if phrases:
        yield DataIssue(f"The model has not learned the states {join_phrases(phrases)}.")


def find_absent_variates(
    dataset: PreprocessedDataset, token_counts: np.ndarray, series_counts: np.ndarray
) -> Iterator[DataIssue]:
    """Yield an issue for training variates whose absence is improbable in data of this size."""
    preprocessor = dataset.preprocessor
    num_training_observations = preprocessor.num_observations
    if series_counts.all() or not num_training_observations:
        return
    num_observations = np.count_nonzero(dataset.data.sizes)
    training_observation_counts = np.array(preprocessor.observation_counts)
    # The negative log probability that no observation has the variate.
    surprisal = -num_observations * np.log1p(-training_observation_counts / (num_training_observations + 1))

    # With few observations, such as one long recording, the expected number of points is better evidence.
    training_point_counts = np.bincount(preprocessor.name_indices, preprocessor.point_counts)
    size_ratio = min(
        token_counts.sum() / training_point_counts.sum(), num_observations / num_training_observations
    )
    was_always_present = training_observation_counts == num_training_observations
    surprisal = np.where(
        was_always_present, np.maximum(surprisal, training_point_counts * size_ratio), surprisal
    )

    is_absent = np.bincount(preprocessor.name_indices, series_counts) == 0
    name_indices = np.flatnonzero(is_absent & (surprisal > MIN_SURPRISAL))
    if len(name_indices):
        name_indices = name_indices[np.argsort(-surprisal[name_indices], kind="stable")]
        names = format_names(preprocessor.variate_names[index] for index in name_indices)
        yield DataIssue(
            f"This data has no reading of {names}, which the model was trained with, so predictions may be "
            "less accurate. Check the variate names, and that no file is missing."
        )


def _compute_rare_fraction(dataset: PreprocessedDataset, name_index: int) -> float:
    """Return the fraction of a categorical variate's training points that had a rare state."""
    preprocessor = dataset.preprocessor
    network_variates = np.flatnonzero(preprocessor.name_indices == name_index)
    point_counts = np.array([preprocessor.point_counts[variate] for variate in network_variates])
    return point_counts @ preprocessor.is_other_state[network_variates] / point_counts.sum()
