"""Feature attribution for networks and graphs. An estimator's `explain` returns attributions as a table."""

from cograph.explain.adapter import ExplainerModel
from cograph.explain.integrated import Attribution, integrated_gradients
from cograph.explain.shapley import shapley_values

__all__ = ["Attribution", "ExplainerModel", "integrated_gradients", "shapley_values"]
