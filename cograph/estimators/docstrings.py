"""Docstrings that list inherited parameters, so that `help` on an estimator explains all of them."""

import inspect
import re

_ARGS_SECTION = re.compile(r"^Args:\n((?: {4}.*\n)+)", re.MULTILINE)


def inherit_parameter_docs[T: type](cls: T) -> T:
    """Append the `Args:` entries of all base classes in cograph to the `Args:` section of `cls`."""
    if cls.__doc__ is None:  # python -OO
        return cls
    docstrings = [
        inspect.cleandoc(base.__doc__) + "\n"
        for base in cls.__mro__
        if base.__module__.startswith("cograph.") and base.__doc__
    ]
    entries = "".join(entry for docstring in docstrings for entry in _ARGS_SECTION.findall(docstring))
    class_docstring = docstrings[0]
    if not _ARGS_SECTION.search(class_docstring):
        # The section goes before the first other one, such as `Attributes:` or `Example:`.
        class_docstring = re.sub(
            r"^(?=\w+:$)", "Args:\n    \n\n", class_docstring, count=1, flags=re.MULTILINE
        )
    cls.__doc__ = _ARGS_SECTION.sub(lambda _: f"Args:\n{entries}", class_docstring)
    return cls
