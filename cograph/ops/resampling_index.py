"""The sparse linear map from points to a time grid."""

from typing import NamedTuple

import torch
from torch import Tensor

from cograph.ops.ranges import Ranges, ranges_to_edges


class ResamplingIndex(NamedTuple):
    """The points from which each of `V` variates is resampled at `M` grid times. All fields are `[M, V]`.

    A resampled value is the mean of the points `start:stop` and of one more value, the linear interpolation
    between the points `before` and `after`. So sparse points are interpolated, dense ones are averaged, and
    every point contributes.

    Attributes:
        start: The first point in the grid time's bin, which holds the points that are nearest to it.
        stop: The exclusive end of the bin.
        before: The left point of the interpolation, or -1 if the variate has no usable point.
        after: The right point of the interpolation.
        fraction: The interpolation weight of `after`, from 0 to 1.
        distance: The time to the nearer of `before` and `after`, or infinity if there is no point.
    """

    start: Tensor
    stop: Tensor
    before: Tensor
    after: Tensor
    fraction: Tensor
    distance: Tensor

    def flatten_sources(self) -> tuple[Tensor, ...]:
        """Return `start`, `stop`, `before`, `after` and `fraction`, each with shape `[M * V]`."""
        columns = self.start, self.stop, self.before, self.after, self.fraction
        return tuple(column.flatten() for column in columns)

    def coverage(self) -> Tensor:
        """Return `1 / (1 + distance)` and `log(1 + points in the bin)`, concatenated to shape `[M, 2 V]`."""
        proximity = 1 / (1 + self.distance)
        log_count = (self.stop - self.start).float().log1p()
        return torch.cat([proximity, log_count], dim=1)


def resampling_to_edges(resampling: ResamplingIndex) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `[2, E]` `edge_index` from points to grid times, and each edge's variate and weight."""
    start, stop, before, after, fraction = resampling.flatten_sources()
    # An output is one (grid time, variate) pair. Its edges are two for the interpolation, then its bin's.
    interpolated = (before >= 0).nonzero().squeeze(1)
    bin_point, bin_output = ranges_to_edges(Ranges(start, stop))
    point = torch.cat([before[interpolated], after[interpolated], bin_point])
    output = torch.cat([interpolated, interpolated, bin_output])
    weight = torch.cat(
        [1 - fraction[interpolated], fraction[interpolated], fraction.new_ones(len(bin_output))]
    )
    weight = weight / (1 + stop - start)[output]
    num_variates = max(resampling.start.size(1), 1)
    return torch.stack([point, output // num_variates]), output % num_variates, weight
