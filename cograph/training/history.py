"""The losses and validation scores of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass
class History:
    """The training curves of a network or an ensemble, with one entry for each epoch.

    The curves of an ensemble are the means of its networks' curves. A network that stopped early contributes
    its last entry to later epochs.

    Attributes:
        train_loss: The mean training loss.
        validation_score: The validation score, where lower is better, or None for an epoch that was not
            validated. The list is empty if there was no validation set.
        best_epoch: The zero-based epoch whose weights the model has. For an ensemble, the maximum over its
            networks.
        interrupted: Whether Ctrl-C stopped the fit.
        networks: The history of each network of an ensemble. Empty for a single network.
    """

    train_loss: list[float] = field(default_factory=list)
    validation_score: list[float | None] = field(default_factory=list)
    best_epoch: int = 0
    interrupted: bool = False
    networks: list["History"] = field(default_factory=list)

    @classmethod
    def from_networks(cls, networks: list["History"]) -> "History":
        """Combine the histories of an ensemble's networks. A single history is returned unchanged."""
        if len(networks) == 1:
            return networks[0]
        validation_curves = [history.validation_score for history in networks if history.validation_score]
        return cls(
            train_loss=_average_curves([history.train_loss for history in networks]),
            validation_score=_average_curves(validation_curves),
            best_epoch=max(history.best_epoch for history in networks),
            interrupted=any(history.interrupted for history in networks),
            networks=networks,
        )


def _average_curves(curves: Sequence[Sequence[float | None]]) -> list[Any]:
    """Return the mean of the forward-filled curves in each epoch, or None if a curve has no value yet."""
    table = pd.DataFrame(map(pd.Series, curves), dtype=float).ffill(axis="columns")
    return [None if pd.isna(mean) else mean for mean in table.mean(skipna=False).tolist()]
