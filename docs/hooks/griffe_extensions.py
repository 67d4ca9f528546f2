"""Griffe extensions that prepare docstrings for the API reference."""

import inspect
import logging
import re
from typing import Any

import griffe
from latex2mathml.converter import convert

MATH_DIRECTIVE = re.compile(r"^\.\. math::\n+((?: {4}.*\n?)+)", re.MULTILINE)
MATH_ROLE = re.compile(r":math:`([^`]+)`")
# Code spans are matched too, so that a dollar sign in one does not start a formula.
CODE_OR_FORMULA = re.compile(r"`[^`]*`|\$\$(?P<block>[^$]+)\$\$|\$(?P<inline>[^$]+)\$")
MARKDOWN_ESCAPES = str.maketrans({character: f"&#{ord(character)};" for character in "*_[]\\"})


class WarningsAsErrors(griffe.Extension):
    """Fail on a docstring warning. Those are only logged, so `zensical build --strict` ignores them."""

    def __init__(self) -> None:
        logging.getLogger("mkdocs.plugins").addHandler(_RaisingHandler(logging.WARNING))


class RuntimeDocstrings(griffe.Extension):
    """Use the run-time docstring of each class that `inherit_parameter_docs` decorates."""

    def on_class_instance(self, *, cls: griffe.Class, **kwargs: Any) -> None:
        """Replace the docstring from the source, which lacks the inherited parameters."""
        if any(str(decorator.value) == "inherit_parameter_docs" for decorator in cls.decorators):
            cls.docstring.value = inspect.getdoc(griffe.dynamic_import(cls.path))


class ReassignedMethods(griffe.Extension):
    """Document a method that a class selects with `score = Base.score` as an inherited method."""

    def on_class_members(self, *, cls: griffe.Class, **kwargs: Any) -> None:
        """Remove such assignments, which Griffe treats as undocumented attributes."""
        for name, member in list(cls.members.items()):
            if isinstance(member, griffe.Attribute) and any(
                str(member.value) == f"{base}.{name}" for base in cls.bases
            ):
                cls.del_member(name)


class DoctestExamples(griffe.Extension):
    """Rename `Example:` sections to `Examples:`, the only title under which Griffe parses doctests."""

    def on_object(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        """Rename the section in the docstring of `obj`."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)


class MathMLFormulas(griffe.Extension):
    """Convert LaTeX in docstrings to MathML, which browsers render without a script."""

    def on_object(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        """Convert the formulas in the docstring of `obj`, in Sphinx's syntax or between dollar signs."""
        if obj.docstring:
            text = MATH_DIRECTIVE.sub(r"$$\1$$\n", obj.docstring.value)
            text = MATH_ROLE.sub(r"$\1$", text)
            obj.docstring.value = CODE_OR_FORMULA.sub(_convert_formula, text)


class _RaisingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        raise RuntimeError(record.getMessage())


def _convert_formula(match: re.Match[str]) -> str:
    display = match.lastgroup
    if display is None:
        return match[0]
    return convert(match[display].strip(), display=display).translate(MARKDOWN_ESCAPES)
