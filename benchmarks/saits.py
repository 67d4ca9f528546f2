"""PyPOTS's SAITS (Du et al., 2023). Requires `pip install pypots`."""

import numpy as np
import torch

# The published depth, with a width at which training converges on a CPU.
ARCHITECTURE = {"n_layers": 2, "d_model": 64, "n_heads": 2, "d_k": 32, "d_v": 32, "d_ffn": 128}
TRAINING_OPTIONS = {"batch_size": 32, "epochs": 120, "patience": 8}


class Saits:
    """An imputer for standardised `[observations, steps, variates]` arrays with NaN for missing values."""

    def __init__(self, step_count: int, variate_count: int) -> None:
        from pypots.imputation import SAITS
        from pypots.optim import Adam

        torch.manual_seed(0)
        self.model = SAITS(
            step_count,
            variate_count,
            **ARCHITECTURE,
            **TRAINING_OPTIONS,
            optimizer=Adam(lr=1e-3),
            device="cpu",
        )

    def fit(self, train: np.ndarray, masked_validation: np.ndarray, validation: np.ndarray) -> None:
        """Fit with early stopping on the values of `validation` that `masked_validation` lacks."""
        self.model.fit({"X": train}, {"X": masked_validation, "X_ori": validation})

    def impute(self, values: np.ndarray) -> np.ndarray:
        """Return `values` with every NaN imputed."""
        return self.model.impute({"X": values})
