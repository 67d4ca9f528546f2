"""Makes PyTorch Geometric 2.8 work on Python 3.15. Delete this module once PyG does so itself.

PyG's `inspector.eval_type` calls the private `typing._eval_type` without `type_params`, which Python 3.14
warns about and 3.15 requires. Every `MessagePassing` layer calls it in its constructor.
"""

import typing
from types import SimpleNamespace
from typing import Any

from torch_geometric import inspector
from torch_geometric.nn import sequential


def evaluate_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Return the type that `annotation` denotes, with any strings in it evaluated in `namespace`."""
    if annotation is None:  # `get_type_hints` would return `NoneType`
        return None
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, namespace, include_extras=True)["value"]


def patch_pyg() -> None:
    """Replace PyG's `eval_type` in the two modules that use it."""
    inspector.eval_type = evaluate_annotation
    sequential.eval_type = evaluate_annotation
