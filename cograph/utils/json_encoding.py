"""JSON text for values that may be NumPy's or pandas'."""

import json
from typing import Any

import numpy as np
import pandas as pd


def encode_json(value: Any) -> str:
    """Return `value` as JSON. Arrays become lists, and any other unsupported object becomes its `str`."""
    return json.dumps(value, default=_convert_unsupported)


def _convert_unsupported(value: Any) -> Any:
    is_array = isinstance(
        value, np.ndarray | np.generic | pd.Index | pd.Series | pd.api.extensions.ExtensionArray
    )
    return value.tolist() if is_array else str(value)
