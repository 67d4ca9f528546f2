"""A network's outputs on its validation set."""

from typing import NamedTuple

from torch import Tensor


class ValidationOutput(NamedTuple):
    """The outputs, targets and weights of a validation set, with one row for each query."""

    outputs: Tensor
    y: Tensor
    weight: Tensor
