"""The `cograph serve` command."""

import os
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from cograph.cli.console import print_status
from cograph.cli.loading import load_model
from cograph.cli.options import CheckUnitsOption, DeviceOption, ModelArgument
from cograph.cli.paths import check_output_files
from cograph.cli.predict import parse_quantile_levels
from cograph.errors import InputError
from cograph.serving.access import TOKEN_VARIABLE, check_address

DEFAULT_MAX_REQUEST_BYTES = 4 * 2**20
EXTRA_MODULES = "fastapi", "prometheus_client", "uvicorn"


def run_serve(
    model_path: ModelArgument,
    *,
    state_path: Annotated[
        Path | None,
        Option(
            "--state",
            metavar="FILE",
            dir_okay=False,
            help="SQLite file for each id's history, which is created if absent. Without it, only /predict "
            "is served.",
        ),
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Address to listen on. Any but loopback requires a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65_535, help="Port, or 0 for a free one.")] = 8000,
    token_path: Annotated[
        Path | None,
        Option(
            "--token-file",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help=f"File with the token that requests must have. [default: ${TOKEN_VARIABLE}]",
        ),
    ] = None,
    max_request_bytes: Annotated[
        int, Option(metavar="N", min=1, help="Size limit of a request's body.")
    ] = DEFAULT_MAX_REQUEST_BYTES,
    ignore: Annotated[
        list[str] | None, Option(metavar="NAME", help="Column or variate to exclude. Repeatable.")
    ] = None,
    quantiles: Annotated[
        str | None, Option(metavar="LEVELS", help="Also forecast these quantiles, e.g. 0.1,0.9.")
    ] = None,
    check_units: CheckUnitsOption = True,
    device: DeviceOption = "auto",
) -> None:
    """Serve predictions and stream updates over HTTP."""
    token = token_path.read_text("utf-8", "replace").strip() if token_path else os.environ.get(TOKEN_VARIABLE)
    check_address(host, token)
    if not all(map(find_spec, EXTRA_MODULES)):
        raise InputError("cograph serve needs the extra serve. In a clone, run: pip install '.[serve]'")
    check_output_files([state_path], [model_path, token_path])
    levels = parse_quantile_levels(quantiles) if quantiles else None
    predictor = load_model(model_path, device, check_units).get_predictor()

    import uvicorn

    from cograph.serving.app import create_app
    from cograph.streaming import Stream
    from cograph.streaming.store import StateStore

    model = predictor.model
    store = StateStore.open_file(model, state_path) if state_path else StateStore.open_in_memory(model)
    stream = Stream(predictor, store, ignore=ignore, quantiles=levels, skip_retries=True)
    app = create_app(stream, has_state=bool(state_path), token=token, max_request_bytes=max_request_bytes)
    with _open_listener(host, port) as listener:
        url_host = f"[{host}]" if listener.family == socket.AF_INET6 else host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        print_status(f"Serving {model_path} at {url}. See {url}/docs.")
        # The access log would record the ids in paths.
        config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, ws="none")
        uvicorn.Server(config).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host  # whatever the resolver would answer
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits for a delayed ACK
    return listener
