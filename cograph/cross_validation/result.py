"""The result of a cross-validation."""

from dataclasses import dataclass

import pandas as pd

from cograph.data import Observations
from cograph.estimators import CoFormerEstimator
from cograph.metrics import Evaluation
from cograph.metrics.comparison import Verdict


@dataclass(repr=False, eq=False)
class CrossValidationResult:
    """What `cross_validate` returns. Printing it shows the verdict.

    Attributes:
        verdicts: For each target, the `outcome` on its main `score`: `"better"` than every baseline,
            `"worse"` than one, or `"inconclusive"`.
        baselines: One row for each `target`, `score` and `baseline`, with the baseline's `value` and its 95%
            confidence interval from `low` to `high`. `difference` is the model's score minus that value, with
            the paired interval from `difference_low` to `difference_high`. `winner` is `"cograph"`, the
            baseline's name, or `""` if that interval includes 0.
        predictions: The out-of-fold prediction of each row, with its `fold`, counted from 0, and true value.
        evaluation: The evaluation of those predictions.
        models: The fitted estimator of each fold.
        data: The data that was cross-validated.
        test_sets: For each of `models`, the data that it was scored on.
        split_description: How the data was divided into folds, as a sentence.
    """

    verdicts: list[Verdict]
    baselines: pd.DataFrame
    predictions: pd.DataFrame
    evaluation: Evaluation
    models: list[CoFormerEstimator]
    data: Observations
    test_sets: list[Observations]
    split_description: str

    @property
    def scores(self) -> pd.DataFrame:
        """The model's scores on all out-of-fold predictions, in the columns of `Evaluation.scores`."""
        return self.evaluation.scores

    @property
    def verdict(self) -> str:
        """Whether the model or a baseline is better, in one line for each target."""
        return "\n".join(map(str, self.verdicts))

    def __repr__(self) -> str:
        return f"{self.split_description}\n{self.verdict}"
