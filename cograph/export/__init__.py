"""Export of a fitted model, with its scaling, neighbour search and calibration, as one graph of tensors."""

from cograph.export.inputs import build_inputs
from cograph.export.module import ExportModule
from cograph.export.onnx_file import export_onnx

__all__ = ["ExportModule", "build_inputs", "export_onnx"]
