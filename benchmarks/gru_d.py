"""PyPOTS's GRU-D (Che et al., 2018) on an hourly grid. Requires `pip install pypots`."""

import sys
from contextlib import redirect_stdout
from typing import Self

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import QuantileTransformer

from cograph import Observations


def resample_hourly(data: Observations, hour_count: int) -> np.ndarray:
    """Return hourly means, or NaN, as `[observations, hours, variates]`. Later points join the last hour."""
    points = data.get_points()
    shape = (len(data), hour_count, len(data.variates))
    hour = np.clip(points.time, 0, hour_count - 1).astype(np.int64)
    flat_index = np.ravel_multi_index((points.observation, hour, points.variate), shape)
    total = np.bincount(flat_index, weights=points.value, minlength=np.prod(shape))
    count = np.bincount(flat_index, minlength=np.prod(shape))
    return (total / np.where(count, count, np.nan)).astype(np.float32).reshape(shape)


class GRUD:
    """A classifier with the interface of `BoostedTrees` and early stopping on the validation loss.

    GRU-D has no input for static features, so they are added as constant channels. P12 has outliers that
    are wrong by orders of magnitude, so every channel is rank-normalised.
    """

    def __init__(
        self,
        hour_count: int = 48,
        hidden_size: int = 64,
        max_epochs: int = 100,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.hour_count = hour_count
        self.hidden_size = hidden_size
        self.max_epochs = max_epochs
        self.seed = seed
        self.device = device

    def fit(self, train: Observations, validation: Observations) -> Self:
        """Fit the scaler and the network."""
        with redirect_stdout(sys.stderr):  # PyPOTS prints a banner on import.
            from pypots import classification

        self.classes_ = np.unique(train.y)
        self.static_columns_ = [] if train.static is None else list(pd.get_dummies(train.static))
        channels = self._build_channels(train)
        channel_count = channels.shape[2]
        self.scaler_ = QuantileTransformer(output_distribution="normal", subsample=None)
        self.scaler_.fit(channels.reshape(-1, channel_count))
        train_set = self._build_dataset(train)
        validation_set = self._build_dataset(validation)
        with torch.random.fork_rng():
            torch.manual_seed(self.seed)
            self.model_ = classification.GRUD(
                n_steps=self.hour_count,
                n_features=channel_count,
                n_classes=len(self.classes_),
                rnn_hidden_size=self.hidden_size,
                batch_size=64,
                epochs=self.max_epochs,
                patience=min(10, self.max_epochs),
                device=self.device,
                verbose=False,
            )
            self.model_.fit(train_set, validation_set)
        return self

    def predict_proba(self, data: Observations) -> np.ndarray:
        """Predict probabilities of shape `[observations, classes]`, in the order of `classes_`."""
        return self.model_.predict({"X": self._build_inputs(data)})["classification_proba"]

    def predict(self, data: Observations) -> np.ndarray:
        """Predict class labels."""
        return self.classes_[self.predict_proba(data).argmax(1)]

    def _build_dataset(self, data: Observations) -> dict[str, np.ndarray]:
        return {"X": self._build_inputs(data), "y": pd.Index(self.classes_).get_indexer(data.y)}

    def _build_channels(self, data: Observations) -> np.ndarray:
        grid = resample_hourly(data, self.hour_count)
        if not self.static_columns_:
            return grid
        static = pd.get_dummies(data.static).reindex(columns=self.static_columns_, fill_value=0)
        static_channels = static.to_numpy(np.float32)[:, None].repeat(self.hour_count, 1)
        return np.concatenate([grid, static_channels], axis=2)

    def _build_inputs(self, data: Observations) -> np.ndarray:
        channels = self._build_channels(data)
        scaled = self.scaler_.transform(channels.reshape(-1, channels.shape[2]))
        return scaled.clip(-3, 3).astype(np.float32).reshape(channels.shape)  # Binary channels reach ±5.2.
