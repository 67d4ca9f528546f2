"""The function `cross_validate`."""

import os
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from cograph.cross_validation.checkpoint import FoldStore
from cograph.cross_validation.folds import run_folds
from cograph.cross_validation.protocol import FOLD_PARAMETER_NAME, FitArguments, ValidationProtocol
from cograph.cross_validation.result import CrossValidationResult
from cograph.cross_validation.supervised import SupervisedProtocol
from cograph.cross_validation.survival import SurvivalProtocol
from cograph.cross_validation.values import ValueProtocol
from cograph.data import Observations
from cograph.data.checks import check_observations
from cograph.errors import InputError
from cograph.estimators import CoFormerEstimator, load
from cograph.metrics.comparison import compare_with_baselines, decide_verdicts

PROTOCOLS_BY_KIND: dict[str, Callable[[CoFormerEstimator, FitArguments, int, int], ValidationProtocol]] = {
    "classifier": SupervisedProtocol,
    "regressor": SupervisedProtocol,
    "survival": SurvivalProtocol,
    "forecaster": ValueProtocol,
    "imputer": ValueProtocol,
}
PRETRAINED_NOTE = (
    "Every fold began with the model in start_from, and the baselines did not. The scores are optimistic if "
    "that model was trained on the values or labels that are predicted here."
)


def cross_validate(
    model: CoFormerEstimator,
    data: Observations,
    y: Any = None,
    *,
    folds: int = 5,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> CrossValidationResult:
    """Score a model on data that it did not train on, and compare it with simple models on the same folds.

    Labels are divided as by `GroupFolds`. A forecaster or an imputer is scored on held-out observations, or
    on periods after its training data. A predefined split named `"held_out"` is not used. The baselines are a
    linear model and gradient boosting on summaries of each variate, Cox models for survival, and naive
    predictions for forecasts and imputations.

    Args:
        model: An estimator of any kind. Each fold fits a clone, and `model` is unchanged. Its `random_state`
            also seeds the folds.
        data: The observations.
        y: The targets, as for `fit`. The default is `data.y`.
        folds: The number of folds.
        groups: The group of each observation, which no fold divides. The default is `data.groups`.
        sample_weight: The training weights, as for `fit`. Scores are unweighted, and omit rows of weight 0.
        n_jobs: The number of folds that run at once in worker processes, or -1 for one on each core. The
            default is as many as the cores and the memory allow, but 1 on a GPU or with `trainer_options`.
        checkpoint: A directory for each fold's checkpoint and model. A later call with the same data, labels,
            parameters and integer `random_state` resumes from them, and any other call ignores them.

    Returns:
        The verdict, the scores, the comparison with each baseline, and the out-of-fold predictions.

    Raises:
        InputError: If `fit` would reject the data or a parameter, if there are fewer groups than folds, or if
            the model in `start_from` was trained on this data.

    Example:
        >>> import cograph
        >>> data = cograph.datasets.simulate(40, num_points=16)
        >>> model = cograph.CoFormerClassifier(max_epochs=1, networks=1, verbose=False)
        >>> result = cograph.cross_validate(model, data, folds=2, n_jobs=1)
        >>> result.predictions.columns.tolist()
        ['id', 'fold', 'true_y', 'prediction', 'p_0', 'p_1']
    """
    _check_arguments(model, folds, n_jobs)
    if not len(check_observations(data)):
        raise InputError("There are no observations to cross-validate.")
    seed = _draw_seed(model.random_state)
    model = clone(model).set_params(random_state=seed)
    if isinstance(model.start_from, str | os.PathLike):
        model.start_from = load(model.start_from)
    pretrained = getattr(model.start_from, "model_", None)

    arguments = FitArguments(data, y, groups, sample_weight)
    protocol = PROTOCOLS_BY_KIND[model.kind](model, arguments, int(folds), seed)
    if pretrained is not None:
        protocol.check_pretrained_model(pretrained)
    store = None if checkpoint is None else FoldStore.open(checkpoint, model, protocol, pretrained)
    results = run_folds(model, protocol, store, n_jobs)

    models = [result.model for result in results]
    pooled = protocol.score_predictions(models, [result.predictions for result in results])
    if pretrained is not None:
        pooled.evaluation.notes.append(PRETRAINED_NOTE)
    comparison = compare_with_baselines(pooled.evaluation, pooled.baselines, pooled.excluded_metrics)
    return CrossValidationResult(
        verdicts=decide_verdicts(pooled.evaluation, comparison),
        baselines=comparison,
        predictions=pooled.predictions,
        evaluation=pooled.evaluation,
        models=models,
        data=data,
        test_sets=[protocol.get_test_data(index) for index in range(len(models))],
        split_description=protocol.split_description,
    )


def _check_arguments(model: Any, folds: Any, n_jobs: Any) -> None:
    if not isinstance(model, CoFormerEstimator):
        raise InputError(f"model must be a cograph estimator, such as CoFormerClassifier(); got {model!r}.")
    model.check_settings()
    if not (isinstance(folds, Integral) and int(folds) >= 2):
        raise InputError(f"{FOLD_PARAMETER_NAME} must be an int of at least 2; got {folds!r}.")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise InputError(f"n_jobs (--jobs) must be a positive int, -1 or None; got {n_jobs!r}.")
    if model.checkpoint is not None:
        raise InputError(
            "The folds cannot share the model's checkpoint file. Set it to None, and pass a directory as "
            "cross_validate's checkpoint."
        )
    if model.num_nodes > 1:
        raise InputError(
            f"Cross-validation runs on one machine, so num_nodes must be 1; got {model.num_nodes}."
        )


def _draw_seed(random_state: Any) -> int:
    """Return an int `random_state`, or draw one seed for the folds and all their fits."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))
