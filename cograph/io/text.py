"""Normalization of names, and formatting of option names for error messages."""

import unicodedata

# Options whose command-line flag differs from the keyword. `--id` selects the observation to explain.
_FLAG_NAMES = {"id": "id-column", "gaps": "gap", "categories": "category"}


def normalize_text(text: str) -> str:
    """Return `text` in NFC form, with no-break spaces replaced and whitespace and trailing NULs stripped."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return text.rstrip("\0").strip()


def fold_name(name: object) -> str:
    """Return the normalized, case-folded form in which column names are compared."""
    return normalize_text(str(name)).casefold()


def format_option(name: str) -> str:
    """Return the command-line flag and the Python keyword of the `read` option `name`."""
    return f"--{_FLAG_NAMES.get(name, name.replace('_', '-'))} ({name}= in Python)"
