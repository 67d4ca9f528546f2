"""The quantiles of a regressor."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch_geometric.data import Batch

from cograph.data import Observations
from cograph.inference.supervised import SupervisedPredictor
from cograph.nn.builders import Network
from cograph.postprocessing.quantiles import parse_quantile_levels
from cograph.sampling.context import average_by_row
from cograph.tasks import RegressionTask


class RegressionPredictor(SupervisedPredictor[RegressionTask]):
    """Runs a regressor, with or without quantiles."""

    def predict_quantiles(self, queries: Observations, quantiles: ArrayLike) -> np.ndarray:
        """Return the `[Q, *target_shape, levels]` quantiles."""
        values = self._predict_with_quantiles(queries, parse_quantile_levels(quantiles))[..., 1:]
        return values.reshape(len(values), *self.task.target_shape, values.shape[2])

    def predict_quantile_table(self, queries: Observations, quantiles: ArrayLike) -> pd.DataFrame:
        """Return `predict_table` with columns such as `q0.1`, or `<target>_q0.1` for several targets."""
        levels = parse_quantile_levels(quantiles)
        values = self._predict_with_quantiles(queries, levels)
        names = self.task.output_names
        prefixes = [f"{name}_" for name in names] if len(names) > 1 else [""]
        columns = [f"{prefix}q{level}" for prefix in prefixes for level in levels.tolist()]
        quantile_table = pd.DataFrame(values[..., 1:].reshape(len(values), len(columns)), columns=columns)
        tables = [self._build_key_table(queries), self.task.build_table(values[..., 0]), quantile_table]
        return pd.concat(tables, axis="columns")

    def _predict_with_quantiles(self, queries: Observations, levels: np.ndarray) -> np.ndarray:
        """Return the `[Q, targets, 1 + len(levels)]` predictions and quantiles, from one forward pass."""
        self.task.check_has_quantiles()
        inputs, query_index = self._prepare_inputs(queries)
        self.check_memory(inputs.data)

        def predict_batch(network: Network, batch: Batch) -> torch.Tensor:
            return torch.from_numpy(self.task.predict_with_quantiles(network, batch, levels))

        values = self.run_network(self.create_source(inputs), predict_batch)
        return average_by_row(values, query_index)
