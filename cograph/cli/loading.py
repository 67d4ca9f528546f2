"""Loading of the model file that a command applies."""

from pathlib import Path
from typing import TYPE_CHECKING

import cograph

if TYPE_CHECKING:
    from cograph.estimators import CoFormerEstimator


def load_model(path: Path, device: str, check_units: bool) -> "CoFormerEstimator":
    """Load the model at `path` and set its `device` and `check_units` parameters."""
    from cograph.utils.devices import resolve_device

    resolve_device(device)  # rejects an invalid device before any file is read
    return cograph.load(path).set_params(device=device, check_units=check_units)
