"""Simpson's rule on subintervals of the paths, whose halves reuse their samples.

A z-score changes fastest next to the baseline, where its series is constant. So the rule is applied in a
parameter `u`: the path position `alpha` is proportional to the cube of `u` up to 1, and linear in it beyond.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from cograph.explain.path import PathSamples

INITIAL_BOUNDS = (0.0, 0.5, 1.0, 2.0, 5.0, 9.5, 14.0)  # in `u`
PATH_LENGTH = 3 * INITIAL_BOUNDS[-1] - 2
SIMPSON_WEIGHTS = (1 / 6, 4 / 6, 1 / 6)


class Subintervals(NamedTuple):
    """Subintervals of the graphs' paths, each with a sample at its start, its middle and its end."""

    graph_index: Tensor  # [num_subintervals]
    parameter: Tensor  # [num_subintervals, 3] the `u` of the samples
    sample_index: Tensor  # [num_subintervals, 3]

    @classmethod
    def cover_paths(cls, samples: PathSamples, num_graphs: int, device: torch.device) -> Self:
        """Sample the whole path of each graph. The subintervals are sorted by graph and position."""
        bounds = torch.tensor(INITIAL_BOUNDS, dtype=torch.float64, device=device).expand(num_graphs, -1)
        graph_index = torch.arange(num_graphs, device=device)
        bound_samples = _add_samples(samples, graph_index, bounds)
        return cls._from_bounds(samples, graph_index, bounds, bound_samples)

    def bisect_subintervals(self, samples: PathSamples, mask: Tensor) -> Self:
        """Replace each subinterval of `mask` by its halves, which takes two new samples."""
        halves = self._from_bounds(samples, *(column[mask] for column in self))
        return type(self)(*(torch.cat([old[~mask], new]) for old, new in zip(self, halves, strict=True)))

    def compute_weights(self) -> Tensor:
        """Return the `[num_subintervals, 3]` weights of the samples in an integral over `alpha`."""
        width = self.parameter[:, 2:] - self.parameter[:, :1]
        alpha_derivative = 3 * self.parameter.clamp(max=1).square() / PATH_LENGTH
        return width * alpha_derivative * width.new_tensor(SIMPSON_WEIGHTS)

    @classmethod
    def _from_bounds(
        cls, samples: PathSamples, graph_index: Tensor, bounds: Tensor, bound_samples: Tensor
    ) -> Self:
        """Return the subintervals between consecutive columns of `bounds`, after sampling their middles."""
        middles = (bounds[:, :-1] + bounds[:, 1:]) / 2
        middle_samples = _add_samples(samples, graph_index, middles)
        parameter = torch.stack([bounds[:, :-1], middles, bounds[:, 1:]], dim=2)
        sample_index = torch.stack([bound_samples[:, :-1], middle_samples, bound_samples[:, 1:]], dim=2)
        graph_index = graph_index.repeat_interleave(middles.size(1))
        return cls(graph_index, parameter.flatten(0, 1), sample_index.flatten(0, 1))


def _add_samples(samples: PathSamples, graph_index: Tensor, parameter: Tensor) -> Tensor:
    """Sample each graph at its row of `parameter`, and return the sample indices in that shape."""
    alpha = torch.where(parameter < 1, parameter**3, 3 * parameter - 2) / PATH_LENGTH
    sample_graphs = graph_index.repeat_interleave(parameter.size(1))
    return samples.add_samples(sample_graphs, alpha.flatten()).view_as(parameter)
