"""The additions of the Medical Event Data Standard (MEDS) to a long table: untimed rows, birth and death."""

from typing import Any

import numpy as np
import pandas as pd

from cograph.data.limits import MAX_STATIC_FEATURES, check_limit
from cograph.data.points import Points
from cograph.io.context import ReadContext
from cograph.io.duplicates import merge_duplicates
from cograph.io.schema import CATEGORY
from cograph.io.text import fold_name

BIRTH_CODE = "MEDS_BIRTH"
DEATH_CODE = "MEDS_DEATH"
MEDS_LABEL_COLUMNS = ("boolean_value", "integer_value", "float_value", "categorical_value")


def is_meds(columns: dict[str, Any]) -> bool:
    """Return whether `columns`, such as `Observations.columns`, has the MEDS variate and value columns."""
    return (
        fold_name(columns.get("variate")) == "code"
        and fold_name(columns.get("value", "numeric_value")) == "numeric_value"
    )


def is_format_1_model(context: ReadContext) -> bool:
    """Return whether the options come from a model of format 1.

    Such a model was trained on MEDS with birth and death as events, and with 1 for every missing value.
    """
    has_time_column = bool(context.column_names["time"])
    return context.from_training and not context.training_schema.describes_events and has_time_column


def match_meds_code(code: str, names: np.ndarray, context: ReadContext) -> np.ndarray:
    """Return a mask of the `names` that are `code` or start with `code//`, unless `keep` lists them."""
    context.seen_names.add(fold_name(code))
    if fold_name(code) in context.keep_names or is_format_1_model(context):
        return np.zeros(len(names), bool)
    matches = [name.split("//")[0] == code and fold_name(name) not in context.keep_names for name in names]
    return np.array(matches, bool)


def pivot_untimed_points(
    points: Points, variate_names: np.ndarray, states: dict[str, list[str]], context: ReadContext
) -> dict[str, np.ndarray]:
    """Convert the `points` that have no time to one `[num_observations]` static column for each code."""
    is_state = np.array([name in states for name in variate_names], bool)
    points = merge_duplicates(points, is_state).points
    observation_index = points.observation
    # Only a categorical code can still have several points in one observation. The first is used.
    is_extra = (np.diff(observation_index, prepend=-1) == 0) & (np.diff(points.variate, prepend=-1) == 0)
    context.add_count("further states of one code with no time, left out", is_extra.sum())
    variate_codes, column_index = np.unique(points.variate, return_inverse=True)
    check_limit(MAX_STATIC_FEATURES, len(variate_codes), "codes with no time", "Check the time column.")
    values = np.full((len(variate_codes), len(points.sizes)), np.nan)
    values[column_index[~is_extra], observation_index[~is_extra]] = points.value[~is_extra]
    columns = {}
    for name, column in zip(variate_names[variate_codes], values, strict=True):
        if name in states:
            state_codes = np.nan_to_num(column, nan=-1).astype(np.int64)
            column = np.array([*states[name], None], object)[state_codes]
        columns[name] = column
    return columns


def build_untimed_table(
    columns: dict[str, np.ndarray], observation_count: int, context: ReadContext
) -> pd.DataFrame | None:
    """Build the static table from `columns`, with missing values for the absent untimed codes of training."""
    for name in context.training_schema.timeless:
        is_state = context.training_schema.variates.get(name, {}).get("kind") == CATEGORY
        columns.setdefault(name, np.full(observation_count, None if is_state else np.nan))
    context.schema.timeless = sorted(columns)
    return pd.DataFrame({name: columns[name] for name in sorted(columns)}) if columns else None
