"""The options `--bounds` and `--angle` of `cograph fit`."""

from typing import Any

from cograph.errors import InputError


def parse_support_options(bounds: list[str] | None, angles: list[str] | None) -> dict[str, Any]:
    """Return the estimator's parameters `bounds` and `angles` for the repeated options.

    Raises:
        InputError: If an option is malformed.
    """
    return {
        "bounds": dict(map(_parse_bounds, bounds)) if bounds else None,
        "angles": dict(map(_parse_angle, angles)) if angles else None,
    }


def _parse_bounds(text: str) -> tuple[str, tuple[float | None, float | None]]:
    try:
        name, interval = text.rsplit("=", 1)
        lower, upper = (float(bound) if bound else None for bound in interval.split(":"))
    except ValueError:
        raise InputError(
            f"--bounds must be NAME=LOW:HIGH, such as humidity=0:100 or rain=0:; got {text!r}."
        ) from None
    return name, (lower, upper)


def _parse_angle(text: str) -> tuple[str, float | None]:
    name, separator, period = text.rpartition("=")
    if not separator:
        return text, None
    try:
        return name, float(period)
    except ValueError:
        raise InputError(f"--angle must be NAME or NAME=PERIOD, such as hour=24; got {text!r}.") from None
