"""Random augmentation of the points. Explicit edges are kept, except those of dropped points."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import scatter, select

from cograph.data import POINT, get_batch_index, get_point_store
from cograph.data.batch import update_batch_slices
from cograph.errors import InputError


@dataclass(eq=False)
class RandomTransform(BaseTransform):
    """The base class of transforms that draw from `generator`, or from torch's global one if it is None."""

    generator: torch.Generator | None = field(default=None, kw_only=True, repr=False)
    _seeded_pid: int = field(default_factory=os.getpid, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        # As bytes: torch would put the generator's state in shared memory, and free it too early.
        return vars(self) | {"generator": pickle.dumps(self.generator)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, generator=pickle.loads(state["generator"]))

    def _draw_random(self, sampler: Callable[..., Tensor], *shape: int, device: torch.device) -> Tensor:
        """Return a tensor of `shape` on `device` from `sampler`, which is `torch.rand` or `torch.randn`."""
        generator = self.generator
        if generator is None:
            return sampler(shape, device=device)
        worker = get_worker_info()
        if worker is not None and self._seeded_pid != os.getpid():
            # Each worker of each epoch starts with a copy of the same state, and would repeat the same draws.
            seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
            generator.manual_seed(seed ^ worker.seed)
            self._seeded_pid = os.getpid()
        return sampler(shape, generator=generator, device=generator.device).to(device)


class DropTransform(RandomTransform):
    """The base class of transforms that drop a random subset of the points."""

    def forward(self, data: HeteroData) -> HeteroData:
        """Drop points from `data`, a graph or a batch, with their explicit edges, and return it."""
        return select_points(data, self.draw_keep_mask(data))

    def draw_keep_mask(self, data: HeteroData) -> Tensor:
        """Draw the mask of the points to keep, `[N]`."""
        raise NotImplementedError


@dataclass(eq=False)
class DropPoints(DropTransform):
    """Drop each point with probability `p`.

    Args:
        p: The probability of dropping a point.
        vary: Whether each observation draws its own probability, uniformly from the widest interval around
            `p` within [0, 1]. For `p <= 0.5`, training then includes nearly complete observations.
        generator: Replaces torch's global generator. Each loader worker reseeds its copy differently.

    Raises:
        InputError: If `p` is not between 0 and 1.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> len(DropPoints(p=1.0)(graph)["point"].time)
        0
    """

    p: float = 0.2
    vary: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        _check_fraction("p", self.p)

    def draw_keep_mask(self, data: HeteroData) -> Tensor:
        """Draw the mask of the points to keep, `[N]`."""
        time = get_point_store(data).time
        observation_index, num_observations = get_batch_index(data)
        uniform = self._draw_random(torch.rand, len(time), device=time.device)
        probabilities = self._draw_probabilities(num_observations, time.device)
        return uniform >= probabilities.index_select(0, observation_index)

    def _draw_probabilities(self, num_observations: int, device: torch.device) -> Tensor:
        """Return the drop probability of each observation, `[G]`."""
        if not self.vary:
            return torch.full((num_observations,), self.p, device=device)
        half_width = min(self.p, 1 - self.p)
        uniform = self._draw_random(torch.rand, num_observations, device=device)
        return self.p + half_width * (2 * uniform - 1)


@dataclass(eq=False)
class DropVariates(DropPoints):
    """Drop each variate of each observation, with all its points, with probability `p`.

    Args:
        p: The probability of dropping a variate.
        vary: Whether each observation draws its own probability, as in `DropPoints`.
        generator: Replaces torch's global generator. Each loader worker reseeds its copy differently.

    Raises:
        InputError: If `p` is not between 0 and 1.
    """

    p: float = 0.1

    def draw_keep_mask(self, data: HeteroData) -> Tensor:
        """Draw the mask of the points to keep, `[N]`."""
        variate = get_point_store(data).variate
        observation_index, num_observations = get_batch_index(data)
        num_variates = int(variate.max()) + 1 if len(variate) else 0
        uniform = self._draw_random(torch.rand, num_observations, num_variates, device=variate.device)
        series_mask = uniform >= self._draw_probabilities(num_observations, variate.device).unsqueeze(1)
        return series_mask[observation_index, variate]


@dataclass(eq=False)
class CropTime(DropTransform):
    """Keep a random time window of each observation.

    Args:
        fraction: The length of the window, as a fraction of the observation's time span.
        vary: Whether `fraction` is only the minimum. Each end is then uncropped with probability 0.5, so
            training includes complete observations.
        generator: Replaces torch's global generator. Each loader worker reseeds its copy differently.

    Raises:
        InputError: If `fraction` is not between 0 and 1.
    """

    fraction: float = 0.8
    vary: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        _check_fraction("fraction", self.fraction)

    def draw_keep_mask(self, data: HeteroData) -> Tensor:
        """Draw the mask of the points to keep, `[N]`."""
        time = get_point_store(data).time
        observation_index, num_observations = get_batch_index(data)
        first_time, last_time = _compute_time_bounds(time, observation_index, num_observations)
        total_margin = (1 - self.fraction) * (last_time - first_time)
        # Drawn with `vary` too, because seeded results depend on the sequence of draws.
        start_fraction = self._draw_random(torch.rand, num_observations, device=time.device)
        if self.vary:  # a negative margin leaves that end uncropped
            uniform = self._draw_random(torch.rand, 2, num_observations, device=time.device)
            start_margin, end_margin = total_margin / 2 * (2 * uniform - 1)
        else:
            start_margin = start_fraction * total_margin
            end_margin = (1 - start_fraction) * total_margin
        start = (first_time + start_margin).index_select(0, observation_index)
        stop = (last_time - end_margin).index_select(0, observation_index)
        return (time >= start) & (time <= stop)


@dataclass(eq=False)
class DropTime(DropTransform):
    """Drop the points in a random time window of each observation.

    Args:
        fraction: The maximum length of the window, as a fraction of the observation's time span.
        generator: Replaces torch's global generator. Each loader worker reseeds its copy differently.

    Raises:
        InputError: If `fraction` is not between 0 and 1.
    """

    fraction: float = 0.3

    def __post_init__(self) -> None:
        _check_fraction("fraction", self.fraction)

    def draw_keep_mask(self, data: HeteroData) -> Tensor:
        """Draw the mask of the points to keep, `[N]`."""
        time = get_point_store(data).time
        observation_index, num_observations = get_batch_index(data)
        first_time, last_time = _compute_time_bounds(time, observation_index, num_observations)
        uniform = self._draw_random(torch.rand, 2, num_observations, device=time.device)
        offset, length = uniform * (last_time - first_time)
        start = first_time + offset
        stop = start + self.fraction * length
        is_before = time <= start.index_select(0, observation_index)
        is_after = time >= stop.index_select(0, observation_index)
        return is_before | is_after


@dataclass(eq=False)
class Jitter(RandomTransform):
    """Add Gaussian noise to the values and the times.

    Args:
        value: The standard deviation of the noise on each value.
        time: The standard deviation of the noise on each time, in the unit of the times.
        variate: The standard deviation of an offset that all values of one variate in one observation share,
            which simulates a sensor's bias or a person's baseline.
        generator: Replaces torch's global generator. Each loader worker reseeds its copy differently.

    Raises:
        InputError: If a standard deviation is negative or NaN.

    Example:
        >>> from cograph import to_graph
        >>> graph = to_graph(time=[0.0, 0.5, 2.0], variate=[0, 1, 0], value=[0.3, -1.2, 0.8])
        >>> jitter = Jitter(value=0.1, generator=torch.Generator().manual_seed(0))
        >>> jitter(graph)["point"].x.equal(graph["point"].x)
        False
    """

    value: float = 0.1
    time: float = 0.0
    variate: float = 0.0

    def __post_init__(self) -> None:
        if not (self.value >= 0 and self.time >= 0 and self.variate >= 0):
            raise InputError(f"The standard deviations value, time and variate must be at least 0: {self}.")

    def forward(self, data: HeteroData) -> HeteroData:
        """Add noise to the points of `data`, a graph or a batch, and return it."""
        for name, std in (("x", self.value), ("time", self.time)):
            if std:
                column = get_point_store(data)[name]
                noise = self._draw_random(torch.randn, *column.shape, device=column.device)
                data[POINT][name] = column + std * noise
        variate = get_point_store(data).variate
        observation_index, num_observations = get_batch_index(data)
        if self.variate and len(variate):
            num_variates = int(variate.max()) + 1
            offsets = self._draw_random(torch.randn, num_observations, num_variates, 1, device=variate.device)
            data[POINT].x = data[POINT].x + self.variate * offsets[observation_index, variate]
        return data


def select_points(data: HeteroData, mask: Tensor) -> HeteroData:
    """Restrict `data`, a graph or a batch, to the points in `mask`, `[N]`, and their edges, and return it.

    Its attributes are replaced by new tensors, so those that it shares with another graph do not change.
    """
    points = data[POINT]
    point_index = mask.nonzero().squeeze(1)
    for name in [name for name in points.node_attrs() if name != "ptr"]:
        points[name] = select(points[name], point_index, dim=0)
    if "num_nodes" in points:
        points.num_nodes = len(point_index)

    for (source_type, _, target_type), store in data.edge_items():
        # The rows of `edge_index` that index points.
        point_rows = [row for row, node_type in enumerate((source_type, target_type)) if node_type == POINT]
        if not point_rows or "edge_index" not in store:
            continue
        edge_ids = mask[store.edge_index[point_rows]].all(0).nonzero().squeeze(1)
        for name in store.edge_attrs():
            store[name] = select(store[name], edge_ids, dim=data.__cat_dim__(name, store[name], store))
        new_point_index = mask.cumsum(0) - 1
        store.edge_index[point_rows] = new_point_index[store.edge_index[point_rows]]  # `select` made a copy
    return update_batch_slices(data)


def _compute_time_bounds(
    time: Tensor, observation_index: Tensor, num_observations: int
) -> tuple[Tensor, Tensor]:
    """Return the first and the last time of each observation, each `[G]`."""
    first_time = scatter(time, observation_index, 0, num_observations, "min")
    last_time = scatter(time, observation_index, 0, num_observations, "max")
    return first_time, last_time


def _check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{name} must be between 0 and 1, not {value!r}.")
