"""The FastAPI application."""

import asyncio
import json
import sqlite3
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from cograph.errors import InputError
from cograph.serving.access import find_refusal
from cograph.serving.metrics import ServiceMetrics
from cograph.serving.schemas import Deletion, Health, Predictions, Tables
from cograph.streaming import Stream
from cograph.version import __version__

HEALTH_PATH = "/health"
RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    413: {"description": "The body exceeds the size limit."},
    422: {"description": "The body is not a pair of tables with an id and a time column. See detail."},
}


def create_app(stream: Stream, *, has_state: bool, token: str | None, max_request_bytes: int) -> FastAPI:
    """Return the application.

    Args:
        stream: The model's stream.
        has_state: Whether its state is on disk. Without that, only stateless prediction is served.
        token: The secret that every request but the health check must have, or None.
        max_request_bytes: The size limit of a request's body.
    """
    app = FastAPI(
        title="cograph",
        version=__version__,
        description=f"Predictions of one model. A request's body may have {max_request_bytes:,} bytes.",
        docs_url=None,  # FastAPI's own pages run scripts from another site
        redoc_url=None,
        max_body_size=max_request_bytes,
    )
    metrics = ServiceMetrics()
    # The middleware checks the token. This only declares it in the OpenAPI document.
    security = [] if token is None else [Depends(HTTPBearer(auto_error=False))]
    executor = ThreadPoolExecutor(1)  # calls run in order of arrival, and never block the health check

    async def run_in_executor[Result](function: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(executor.submit(function))

    async def predict_tables(
        route: str, method: Callable[[Any, Any], pd.DataFrame], tables: Tables
    ) -> Response:
        def compute_response() -> Response:
            static = _build_frame(tables.static) if tables.static else None
            table = method(_build_frame(tables.events), static)
            statuses = dict(zip(table["id"].tolist(), table["status"].tolist(), strict=True))
            for status, count in Counter(statuses.values()).items():
                metrics.id_results.labels(route, status).inc(count)
            rows = table.to_json(orient="records", date_format="iso", date_unit="us", double_precision=15)
            return Response(f'{{"predictions":{rows}}}', media_type="application/json")

        return await run_in_executor(compute_response)

    @app.post("/predict", response_model=Predictions, responses=ERROR_RESPONSES, dependencies=security)
    async def predict(tables: Tables) -> Response:
        """Predict at each id's last time, from the readings in this request alone. Nothing is stored."""
        return await predict_tables("/predict", stream.predict, tables)

    if has_state:

        @app.post("/update", response_model=Predictions, responses=ERROR_RESPONSES, dependencies=security)
        async def update(tables: Tables) -> Response:
            """Add readings to their ids' histories, and predict at each new time.

            The readings are on disk before the response is sent. A retried request changes nothing.
            """
            return await predict_tables("/update", stream.update, tables)

        @app.delete("/ids/{id:path}", dependencies=security)
        async def delete_id(id: str) -> Deletion:
            """Erase the state of one id."""
            return Deletion(deleted=await run_in_executor(lambda: stream.delete(id)))

    @app.get(HEALTH_PATH)
    async def get_health() -> Health:
        """Report that the service is running. This needs no token."""
        return Health(status="ok")

    @app.get("/metrics", response_class=Response, dependencies=security)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        metrics.stream_ids.set(await run_in_executor(lambda: len(stream.ids)))
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    async def get_openapi_page() -> HTMLResponse:
        source = files("cograph.serving").joinpath("openapi.html").read_text("utf-8")
        return HTMLResponse(jinja2.Template(source, autoescape=True).render(app.openapi()))

    _add_error_handlers(app)
    _add_middleware(app, token, metrics)
    return app


def _build_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Return `rows` as one block of objects. pandas would convert each column by itself, which is slower."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = np.fromiter((row.get(name) for row in rows for name in names), object)
    return pd.DataFrame(cells.reshape(len(rows), len(names)), columns=names, dtype=object, copy=False)


def _add_middleware(app: FastAPI, token: str | None, metrics: ServiceMetrics) -> None:
    """Check each request before it is routed or its body is read, and count it."""

    @app.middleware("http")
    async def guard_request(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        start_time = time.perf_counter()
        is_public = request.method == "GET" and request.scope["path"] == HEALTH_PATH
        refusal = None if is_public else find_refusal(request.headers, token)
        if refusal is None:
            response = await call_next(request)
        else:
            response = _make_error_response(*refusal)
            if refusal.status == HTTPStatus.UNAUTHORIZED:
                response.headers.append("WWW-Authenticate", "Bearer")
                response.headers.append("WWW-Authenticate", 'Basic realm="cograph"')
        response.headers.update(RESPONSE_HEADERS)
        route = getattr(request.scope.get("route"), "path_format", "other")
        metrics.requests.labels(route, response.status_code).inc()
        metrics.request_seconds.labels(route).observe(time.perf_counter() - start_time)
        return response


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    @app.exception_handler(UnicodeError)  # JSON can spell a lone surrogate, which no table holds
    async def report_input_error(request: Request, error: Exception) -> Response:
        return _make_error_response(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))

    @app.exception_handler(RequestValidationError)
    async def report_invalid_body(request: Request, error: RequestValidationError) -> Response:
        details = error.errors()[0]
        message = (
            f"{'.'.join(map(str, details['loc']))}: {details['msg']}. Send JSON such as "
            '{"events": [{"id": 1, "time": 0, "HR": 80}]}, with the header Content-Type: application/json.'
        )
        return _make_error_response(HTTPStatus.UNPROCESSABLE_ENTITY, message)

    @app.exception_handler(sqlite3.OperationalError)
    async def report_storage_error(request: Request, error: Exception) -> Response:
        message = f"The state file is unavailable ({error}). Retry the request."
        return _make_error_response(HTTPStatus.SERVICE_UNAVAILABLE, message)


def _make_error_response(status: HTTPStatus, message: str) -> Response:
    return Response(json.dumps({"detail": message}), status, media_type="application/json")
