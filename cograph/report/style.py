"""Colours and text properties of all plots."""

from typing import Any

TEXT_COLOR = "#1f2933"
GRAY = "#66727f"
BLUE = "#2166ac"
RED = "#b2182b"
ORANGE = "#e08214"

# For the user's names, so that one such as $x$ is not parsed as mathtext.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
SMALL_TEXT: dict[str, Any] = {"size": 7, "va": "center", **LITERAL_TEXT}
