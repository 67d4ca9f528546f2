"""Writing a fitted model as an ONNX file, after checking that the file reproduces it."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from cograph.data import Observations
from cograph.errors import InputError
from cograph.export.inputs import Arrays, build_inputs
from cograph.export.metadata import build_metadata
from cograph.export.module import ExportModule
from cograph.export.verification import TOLERANCE, measure_difference, simulate_observations
from cograph.inference.model import FittedModel
from cograph.inference.torch_modes import reset_torch_modes
from cograph.utils.files import atomic_path, check_writable_file

EXTRA_MODULES = "onnx", "onnxruntime", "onnxscript"
MAX_WEIGHT_BYTES = 2_000_000_000  # one protocol buffer holds less than 2 GiB
ONNX_SUFFIX = ".onnx"


def export_onnx(
    model: FittedModel[Any], path: str | os.PathLike[str], data: Observations | None = None
) -> float:
    """Write `model` to `path` as the estimators' `export_onnx` does, and return the largest difference."""
    if Path(path).suffix.lower() != ONNX_SUFFIX:
        raise InputError(f"The file's name must end in {ONNX_SUFFIX}; got {path}.")
    check_writable_file(path)
    with reset_torch_modes():
        module = ExportModule(model)
        check_extra_installed()
        datasets = {"simulated observations": simulate_observations(model)}
        if data is not None:
            _check_verification_data(module, data)
            datasets["data"] = data
        with _translate_conversion_errors():
            content = _serialize_module(module)
            run = create_runner(content)

    differences = []
    for description, dataset in datasets.items():
        differences.append(measure_difference(model, run, dataset))
        if not differences[-1] <= TOLERANCE:
            raise InputError(
                f"The ONNX model differs from the library by {differences[-1]:.2g} on the {description}, "
                f"which exceeds {TOLERANCE:g}, so {path} was not written. Use cograph serve instead."
            )
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)
    return max(differences)


def check_extra_installed() -> None:
    """Raise `InputError` unless the libraries of the extra `onnx` are installed."""
    if all(map(find_spec, EXTRA_MODULES)):
        return
    advice = "In a clone, run: pip install '.[onnx]'"
    if sys.version_info >= (3, 15):
        advice = f"onnxruntime has no build for Python 3.15, so export on Python 3.14. {advice}"
    raise InputError(f"Export needs the extra onnx. {advice}")


def create_runner(content: bytes) -> Callable[[Arrays], Arrays]:
    """Return a function that runs the ONNX model `content` on one thread, and gives its outputs by name."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # an error is raised, and need not be logged too
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda arrays: dict(zip(names, session.run(None, arrays), strict=True))


def _check_verification_data(module: ExportModule, data: Observations) -> None:
    """Raise the `InputError` that the file would give for `data`, before the conversion takes its time."""
    calls = build_inputs(module.model, data)
    if not calls:
        raise InputError("data has no observations to verify the export with.")
    for arrays in calls:
        module(**{name: torch.tensor(array) for name, array in arrays.items()})


def _serialize_module(module: ExportModule) -> bytes:
    import onnx_ir

    from cograph.export.conversion import convert_program
    from cograph.export.translations import create_translations

    weight_bytes = sum(tensor.nbytes for tensor in module.state_dict().values())
    if weight_bytes > MAX_WEIGHT_BYTES:
        raise InputError(
            f"The weights take {weight_bytes / 1e9:.1f} GB, and one ONNX file holds 2 GB. Fit a model with "
            "fewer networks or variates."
        )
    translations = create_translations(module.neighbor_rule, len(module.model.preprocessor.variates))
    with _silence_exporter():
        program = module.export_program()
        onnx_model = convert_program(program, translations, program.call_spec.out_spec.context)
    for value in onnx_model.graph.inputs:
        value.shape = onnx_ir.Shape(module.input_shapes[str(value.name)])
    onnx_model.metadata_props.update(build_metadata(module.model))
    return onnx_ir.to_proto(onnx_model).SerializeToString()


@contextmanager
def _translate_conversion_errors() -> Iterator[None]:
    """Translate the many exception types of torch and ONNX Runtime into `InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        summary, _, _ = str(error).strip().partition("\n")
        raise InputError(
            f"The network cannot be converted to ONNX ({type(error).__name__}: {summary}). If its layers "
            "were changed, export the model as it was fitted. Otherwise use cograph serve."
        ) from error


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the warnings and logs of torch's and onnxscript's internals, which a user cannot act on."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
