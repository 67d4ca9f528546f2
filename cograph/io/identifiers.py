"""Detection of text that identifies observations, such as names, which must not become an input.

As categories, such text could not generalize, and the model file would store it.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from cograph.io.context import ReadContext
from cograph.io.schema import UNUSED
from cograph.io.table import Table
from cograph.io.text import fold_name, format_option

_PERSON_PATTERN = "patient|subject|subj|participant|person|individual|volunteer|donor|animal|user|customer"
PERSON_NAME_REGEX = re.compile(rf"({_PERSON_PATTERN})([\W_]?(id|no|nr|number|code|name))?|mrn")
_PERSONAL_DATA_REGEX = re.compile(
    rf"mrn|(({_PERSON_PATTERN})[\W_]?)?"
    r"(((first|last|full|given|family|sur|fore)[\W_]?)?name|e-?mail([\W_]?address)?|ssn|phone([\W_]?number)?)"
)
_MIN_UNIQUE_VALUES = 5  # this many observations have distinct categories only if those are identifiers
_MIN_SHARED_VALUES = 10  # the minimum if some observations share a value, as the stays of one patient do
_MAX_OBSERVATIONS_PER_VALUE = 3  # on average; one value may have twice that, or 5% of the observations


def detect_identifier(
    section: str, name: str, values: np.ndarray, observation_index: np.ndarray, context: ReadContext
) -> bool:
    """Return whether the categories `values` are constant within each observation and identify it.

    Such a column is counted, and marked as unused in `section` of the schema.

    Args:
        section: `"variates"` or `"static"`.
        name: The column or variate.
        values: `[num_values]` the categories or their codes, none of them missing.
        observation_index: `[num_values]` the observation of each.
        context: The state of the `read` call.
    """
    if not len(values) or context.get_spec(section, name) or fold_name(name) in context.keep_names:
        return False
    codes, _ = pd.factorize(values)
    observation_codes = np.full(observation_index.max() + 1, -1)
    observation_codes[observation_index] = codes
    if (observation_codes[observation_index] != codes).any():
        return False
    counts = np.bincount(observation_codes[observation_codes >= 0])
    is_key = counts.max() == 1 or PERSON_NAME_REGEX.fullmatch(fold_name(name))
    is_unique = is_key and len(counts) >= _MIN_UNIQUE_VALUES
    is_rarely_shared = len(counts) >= _MIN_SHARED_VALUES and counts.mean() <= _MAX_OBSERVATIONS_PER_VALUE
    is_rarely_shared &= counts.max() <= max(2 * _MAX_OBSERVATIONS_PER_VALUE, counts.sum() / 20)
    if not (is_unique or is_rarely_shared or _PERSONAL_DATA_REGEX.fullmatch(fold_name(name))):
        return False
    reason = (
        f"columns of text that identifies observations, left out unless {format_option('keep')} lists them"
    )
    context.add_named_count(reason, [name])
    getattr(context.schema, section)[name] = {"kind": UNUSED}
    return True


def remove_recording_id(columns: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the read options `columns` without the file name that became a recording's id."""
    schema = columns.get("schema") or {}
    if "recording" not in schema:
        return dict(columns)
    return columns | {"schema": schema | {"recording": Table.default_id}}
