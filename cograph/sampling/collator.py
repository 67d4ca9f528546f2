"""From example indices to a batch that a network takes."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch_geometric.data import Batch

from cograph.config import AugmentationConfig
from cograph.data import get_batch_index
from cograph.sampling.batch_source import BatchSource
from cograph.transforms import CropTime, DropPoints, DropTime, DropVariates, Jitter, TimeGraph
from cograph.transforms.augment import select_points


@dataclass
class BatchCollator:
    """Builds a batch from `source`, applies any `augmentation`, and attaches the graph of `time_graph`."""

    source: BatchSource
    time_graph: TimeGraph
    augmentation: AugmentationConfig | None = None

    def __call__(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return the batch of the examples at `indices`."""
        batch = self.source.build_batch(indices, rng)
        if self.augmentation is not None:
            generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
            batch = augment_batch(batch, self.augmentation, generator)
        if self.time_graph.edges:
            return self.time_graph.forward(batch)
        # Without explicit edges, the transform would only set the rule. Setting it here is faster.
        _, num_graphs = get_batch_index(batch)
        batch.rule = self.time_graph.rule.to_tensor(num_graphs, torch.device("cpu"))
        return batch


def augment_batch(batch: Batch, config: AugmentationConfig, generator: torch.Generator) -> Batch:
    """Return `batch` with the random changes of `config`. Points are removed once, by the combined mask."""
    transforms = [
        (config.drop_variates, DropVariates(config.drop_variates, vary=True, generator=generator)),
        (config.drop_points, DropPoints(config.drop_points, vary=True, generator=generator)),
        (config.drop_time, DropTime(config.drop_time, generator=generator)),
        (config.crop, CropTime(1 - config.crop, vary=True, generator=generator)),
    ]
    masks = [transform.draw_keep_mask(batch) for fraction, transform in transforms if fraction]
    if masks:
        batch = select_points(batch, reduce(torch.logical_and, masks))
    return Jitter(config.jitter, variate=config.variate_offset_std, generator=generator).forward(batch)
