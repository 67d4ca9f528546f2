"""The Typer application, its subcommands and the entry point."""

import gc
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from cograph.cli.anomalies import run_anomalies
from cograph.cli.cv import run_cv
from cograph.cli.dataset import run_dataset
from cograph.cli.demo import run_demo
from cograph.cli.drift import run_drift
from cograph.cli.errors import handle_errors
from cograph.cli.evaluate import run_evaluate
from cograph.cli.explain import run_explain
from cograph.cli.export import run_export
from cograph.cli.fit import run_fit
from cograph.cli.inspect import run_inspect
from cograph.cli.predict import run_predict
from cograph.cli.prepare import run_prepare
from cograph.cli.serve import run_serve
from cograph.cli.threshold import run_threshold
from cograph.version import __version__

# Typer shows each function's docstring as the command's help.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "cv": run_cv,
    "fit": run_fit,
    "predict": run_predict,
    "evaluate": run_evaluate,
    "threshold": run_threshold,
    "explain": run_explain,
    "anomalies": run_anomalies,
    "serve": run_serve,
    "export": run_export,
    "drift": run_drift,
    "inspect": run_inspect,
    "prepare": run_prepare,
    "dataset": run_dataset,
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing Rich takes longer than everything else that --help does
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for name, command in COMMANDS.items():
    app.command(name)(handle_errors(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"cograph {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Train and apply models on irregularly sampled multivariate time series, without resampling."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line in `arguments`, or in `sys.argv` if that is None, and exit."""
    if arguments is None:
        # Importing torch and PyG creates a million objects that live until exit, so garbage collection
        # during the import only costs time.
        gc.set_threshold(200_000)
    app(arguments, prog_name="cograph")
