"""`cograph serve` as a real process on the loopback address."""

import copy
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from service_process import start_service
from stream_cases import get_stream_model, make_events, make_static, read_batch
from typer.testing import CliRunner

from cograph.cli import app

pytest.importorskip("fastapi")
pytestmark = pytest.mark.slow

TOKEN = "0123456789abcdef"
MAX_REQUEST_BYTES = 50_000
EVENTS = make_events(4, 40, seed=1)
STATIC = make_static(4)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "model"
    get_stream_model("timeline").save(path)
    return path


@pytest.fixture(scope="module")
def service(model_path):
    options = "--state", model_path.with_name("state"), "--max-request-bytes", MAX_REQUEST_BYTES
    with start_service(model_path, *options) as service:
        yield service


def make_body(events, static=STATIC):
    tables = {"events": events, "static": static}
    return {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}


def post_events(service, path, events, static=STATIC, **options):
    response = service.send_request("POST", path, json=make_body(events, static), **options)
    assert response.status_code == 200, response.text
    return pd.DataFrame(response.json()["predictions"])


def assert_equals_batch(result, events):
    model = get_stream_model("timeline")
    expected = model.predict_table(read_batch(model, events, STATIC), result[["id", "time"]])
    pd.testing.assert_frame_equal(result[expected.columns], expected, atol=1e-5)


def read_checksums(path):
    with closing(sqlite3.connect(path)) as connection:
        return dict(connection.execute("SELECT id, sha256 FROM records"))


def test_concurrent_clients_get_the_batch_predictions(service):
    # Two clients share each id, so an update that overwrote another would lose readings.
    chunks = [part[offset:-1:2] for _, part in EVENTS.groupby("id") for offset in (0, 1)]

    def send_chunk(chunk):
        for rows in np.array_split(np.arange(len(chunk)), 3):
            assert set(post_events(service, "/update", chunk.iloc[rows])["status"]) == {"ok"}

    with ThreadPoolExecutor(len(chunks)) as executor:
        list(executor.map(send_chunk, chunks))
    assert_equals_batch(post_events(service, "/update", EVENTS.groupby("id").tail(1)), EVENTS)


def test_stateless_prediction_isolates_a_bad_cell_and_stores_nothing(service, model_path):
    checksums = read_checksums(model_path.with_name("state"))
    events = EVENTS.copy()
    events.at[events.index[(events["id"] == "bed 1") & (events["variate"] == "HR")][0], "value"] = {"a": [1]}
    result = post_events(service, "/predict", events).set_index("id")
    assert result["status"].to_dict() == dict.fromkeys(STATIC["id"], "ok") | {"bed 1": "invalid"}
    result = result.drop("bed 1").reset_index().astype({"prediction": int})
    assert result["time"].tolist() == EVENTS.groupby("id")["time"].max()[result["id"]].tolist()
    assert_equals_batch(result, EVENTS)
    assert read_checksums(model_path.with_name("state")) == checksums


def test_deletion_erases_an_id_from_the_file(service, model_path):
    key = "ward/7 ü'; --"
    post_events(service, "/update", EVENTS[:1].assign(id=key), STATIC[:1].assign(id=key))
    assert key.encode() in model_path.with_name("state").read_bytes()
    for expected in (True, False):
        assert service.send_request("DELETE", f"/ids/{quote(key)}").json() == {"deleted": expected}
    assert key.encode() not in model_path.with_name("state").read_bytes()
    metrics = service.send_request("GET", "/metrics").text
    assert 'cograph_requests_total{code="200",route="/ids/{id}"} 2.0' in metrics
    assert "ward" not in metrics


def test_oversized_and_malformed_bodies_are_client_errors(service):
    def post_body(content):
        return service.send_request(
            "POST", "/update", data=content, headers={"Content-Type": "application/json"}
        )

    assert post_body(b" " * (MAX_REQUEST_BYTES + 1)).status_code == 413
    assert post_body(iter([b" " * MAX_REQUEST_BYTES, b" "])).status_code == 413  # with no Content-Length
    for content in (
        "{",
        "[]",
        '{"events": NaN}',
        '{"events": [{"id": 1}]}',
        r'{"events": [{"id": "\ud800"}]}',
    ):
        response = post_body(content)
        assert response.status_code == 422, content
        assert isinstance(response.json()["detail"], str)
    assert "empty" in post_body('{"events": []}').json()["detail"]


def test_requests_that_a_web_page_could_send_change_nothing(service, model_path):
    checksums = read_checksums(model_path.with_name("state"))
    content = json.dumps(make_body(EVENTS[:1].assign(time=9.75)))
    cases = [
        ({"Content-Type": "application/json", "Origin": "https://page.invalid"}, 403),
        ({"Content-Type": "application/json", "Host": "page.invalid"}, 403),
        ({"Content-Type": "text/plain"}, 422),
        ({}, 422),
    ]
    for headers, expected_status in cases:
        response = service.send_request("POST", "/update", data=content, headers=headers)
        assert response.status_code == expected_status
    assert read_checksums(model_path.with_name("state")) == checksums


def test_acknowledged_readings_survive_a_kill_and_retries_change_nothing(model_path, tmp_path):
    state_path = tmp_path / "state"
    events = EVENTS[EVENTS["id"] == "bed 0"]
    # Two values at one time are averaged, so a retry that counted twice would move the mean.
    first, second = (events[-1:].assign(variate="HR", value=value, time=10.0) for value in (60.0, 100.0))
    with start_service(model_path, "--state", state_path) as service:
        for chunk in (events, first, second):
            expected = post_events(service, "/update", chunk)
        service.process.kill()
    checksums = read_checksums(state_path)

    headers = {"Authorization": f"Bearer {TOKEN}"}
    with start_service(model_path, "--state", state_path, token=TOKEN) as service:
        result = post_events(service, "/update", first, headers=headers)
        pd.testing.assert_frame_equal(result, expected)
        assert_equals_batch(result, pd.concat([events, first, second]))
        assert read_checksums(state_path) == checksums

        routes = ["GET /docs", "GET /openapi.json", "GET /metrics", "GET /redoc", "GET /health/"]
        for route in [*routes, "POST /predict", "POST /update", "DELETE /ids/bed%200"]:
            assert service.send_request(*route.split()).status_code == 401, route
        assert service.send_request("GET", "/health").json() == {"status": "ok"}
        page = service.send_request("GET", "/docs", auth=("", TOKEN)).text
        assert "POST /update" in page
        assert "<script" not in page
        document = service.send_request("GET", "/openapi.json", headers=headers).json()
        assert document["paths"]["/update"]["post"]["security"]
        assert TOKEN not in page + json.dumps(document)
    assert get_stream_model("timeline").open_stream(state_path).ids == ["bed 0"]


def test_state_of_another_model_is_refused_and_unchanged(model_path, tmp_path):
    other_model = copy.deepcopy(get_stream_model("timeline"))
    next(other_model.network_.parameters()).data += 1
    other_model.open_stream().save(tmp_path / "state")
    content = (tmp_path / "state").read_bytes()
    result = CliRunner().invoke(
        app, ["serve", str(model_path), "--state", str(tmp_path / "state"), "--port", "0"]
    )
    assert result.exit_code == 1
    assert "state of another model" in result.stderr
    assert (tmp_path / "state").read_bytes() == content
