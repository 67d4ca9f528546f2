"""The pooling of the ensemble members' validation outputs."""

import numpy as np
import torch

from cograph.postprocessing.out_of_fold import OutOfFoldPredictions
from cograph.postprocessing.validation_output import ValidationOutput


def test_row_that_several_members_validated_gets_their_weighted_mean():
    member_rows = torch.tensor([[4, 1], [1, 7], [9, 1]])
    outputs = torch.tensor([[2.0, 4], [8, 1], [5, 5]])
    # The target of each row is its index.
    member_outputs = [
        ValidationOutput(output[:, None], rows, torch.ones(2))
        for output, rows in zip(outputs, member_rows, strict=True)
    ]
    out_of_fold = OutOfFoldPredictions(
        list(member_rows.numpy()), member_outputs, oversampling=[], member_weights=np.array([3.0, 1.0, 0.0])
    )
    pooled = out_of_fold.pool_outputs()
    assert out_of_fold.rows.tolist() == pooled.y.tolist() == [1, 4, 7]
    assert pooled.outputs.ravel().tolist() == [5, 2, 1]
