"""Validation of the parameters `bounds` and `angles`, which declare the support of variates."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from cograph.errors import InputError
from cograph.features.support import SupportDeclarations
from cograph.io.context import to_name_list


def parse_support_declarations(bounds: Any, angles: Any) -> SupportDeclarations:
    """Convert the parameters of a forecaster or an imputer.

    Raises:
        InputError: If `bounds` or `angles` is malformed.
    """
    if not isinstance(bounds, Mapping | None):
        raise InputError(f"bounds must be a dict such as {{'humidity': (0, 100)}}; got {bounds!r}.")
    periods = dict(angles) if isinstance(angles, Mapping) else dict.fromkeys(to_name_list(angles))
    for name, period in periods.items():
        if not (period is None or (isinstance(period, Real) and 0 < float(period) < math.inf)):
            raise InputError(f"The period of {name!r} in angles must be a number above 0; got {period!r}.")
    parsed_bounds = {name: _parse_bounds(name, pair) for name, pair in (bounds or {}).items()}
    return SupportDeclarations(parsed_bounds, periods)


def _parse_bounds(name: Any, pair: Any) -> tuple[float, float]:
    message = (
        f"The bounds of {name!r} must be (lower, upper) with lower < upper, and None for no bound; "
        f"got {pair!r}."
    )
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InputError(message)
    if not all(isinstance(bound, Real | None) for bound in pair):
        raise InputError(message)
    lower = -math.inf if pair[0] is None else float(pair[0])
    upper = math.inf if pair[1] is None else float(pair[1])
    if not lower < upper:
        raise InputError(message)
    return lower, upper
