"""The conversion of an exported program to a compact ONNX model."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes import common as passes
from torch.export import ExportedProgram

from cograph.export.onnx_ops import OPSET_VERSION
from cograph.export.translations import ERROR_MESSAGE_KEY


def convert_program(
    program: ExportedProgram,
    translations: dict[Any, Callable[..., Any]],
    output_names: Sequence[str] | None = None,
) -> ir.Model:
    """Translate `program`, simplify its graph, and name each input check by its message."""
    onnx_program = torch.onnx.export(
        program,
        output_names=output_names,
        opset_version=OPSET_VERSION,
        custom_translation_table=translations,
        optimize=False,
        verbose=False,
    )
    assert onnx_program is not None
    return simplify_model(onnx_program.model)


def simplify_model(model: ir.Model) -> ir.Model:
    """Fold constants and merge repeated nodes, in place.

    The exporter's own optimiser is slower, and its rewrites treat a constant near 0 or 1 as exactly that.
    """
    passes.InlinePass()(model)
    onnxscript.optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
    )(model)
    for node in model.graph:
        node.name = node.metadata_props.get(ERROR_MESSAGE_KEY, node.name)
    passes.NameFixPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # the nodes' metadata holds paths of this machine
    return model
