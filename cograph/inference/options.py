"""The settings of a fit or a prediction that are not part of the model."""

from dataclasses import dataclass
from typing import Any

from cograph.config import GraphConfig
from cograph.transforms import TimeGraph


@dataclass(frozen=True)
class InferenceOptions:
    """The estimator's parameters of the same names. They are not stored, and change no prediction."""

    device: str = "auto"
    edges: bool = False
    search: Any = "sweep"
    check_units: bool = True
    empty: str | None = None
    check_data: bool = True  # False for a caller that has compared the data with the training data itself

    @property
    def has_explicit_edges(self) -> bool:
        """Whether graphs store an `edge_index`, rather than only their neighbour rule."""
        return self.edges or self.search != "sweep"

    def build_time_graph(self, config: GraphConfig, time_scale: float) -> TimeGraph:
        """Return the graph transform for times that were divided by `time_scale`."""
        radius = None if config.radius is None else config.radius / time_scale
        return TimeGraph(config.k, radius, config.intra_k, config.causal, self.edges, self.search)
