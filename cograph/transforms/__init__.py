"""Graph construction and augmentation. Each transform takes a graph or a batch, and does not modify it."""

from cograph.transforms.add_moments import AddMoments
from cograph.transforms.augment import CropTime, DropPoints, DropTime, DropVariates, Jitter
from cograph.transforms.time_graph import TimeGraph

__all__ = ["AddMoments", "CropTime", "DropPoints", "DropTime", "DropVariates", "Jitter", "TimeGraph"]
