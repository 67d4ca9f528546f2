"""Data loaders and samplers that fill each batch up to a budget of points."""

from cograph.loader.loader import PointLoader
from cograph.loader.sampler import PointBudgetSampler
from cograph.loader.seeded_loader import SeededDataLoader

__all__ = ["PointBudgetSampler", "PointLoader", "SeededDataLoader"]
