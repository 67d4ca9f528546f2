"""The `cograph export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cograph.cli.console import print_status
from cograph.cli.loading import load_model
from cograph.cli.options import ModelArgument
from cograph.cli.paths import check_output_files


def run_export(
    model_path: ModelArgument,
    *,
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", dir_okay=False, help="ONNX file to write, such as model.onnx.")
    ],
) -> None:
    """Write a model as one ONNX file, which runs without cograph or torch."""
    check_output_files([output_path], [model_path])
    model = load_model(model_path, "cpu", check_units=True)
    print_status("Converting the model, which can take a few minutes.")
    difference = model.export_onnx(output_path)
    print_status(f"Wrote {output_path}. On simulated observations it matches the model to {difference:.1e}.")
