"""The rules for addresses and requests. No test opens a socket."""

import base64
import socket
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cograph.cli import app
from cograph.serving.access import find_refusal

TOKEN = "0123456789abcdef"


@pytest.mark.parametrize(
    ("host", "token", "message"),
    [
        ("0.0.0.0", None, "needs a token"),
        ("::", None, "needs a token"),
        ("", None, "needs a token"),
        ("localhost.invalid", None, "needs a token"),
        ("0.0.0.0", "", "at least 16"),
        ("127.0.0.1", "short", "at least 16"),
    ],
)
def test_unsafe_address_is_refused_before_anything_is_opened(host, token, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("The service opened a socket."))
    Path("model").touch()
    arguments = ["serve", "model", "--state", "state", "--host", host]
    result = CliRunner().invoke(app, arguments, env={"COGRAPH_TOKEN": token})
    assert result.exit_code == 1
    assert message in result.stderr
    assert not Path("state").exists()


@pytest.mark.parametrize(
    ("headers", "token", "expected_status"),
    [
        ({"host": "127.0.0.1:8000"}, None, None),
        ({"host": "LocalHost"}, None, None),
        ({"host": "[::1]:8000"}, None, None),
        ({}, None, 403),
        ({"host": "page.invalid:8000"}, None, 403),
        ({"host": "127.0.0.1.invalid"}, None, 403),
        ({"host": "localhost", "origin": "null"}, None, 403),
        ({"host": "ward.invalid", "authorization": f"Bearer {TOKEN}"}, TOKEN, None),
        ({"authorization": "Basic " + base64.b64encode(f"any:{TOKEN}".encode()).decode()}, TOKEN, None),
        ({"authorization": f"Bearer {TOKEN}", "origin": "https://page.invalid"}, TOKEN, 403),
        ({"host": "localhost"}, TOKEN, 401),
        ({"authorization": f"Bearer {TOKEN[:-1]}é"}, TOKEN, 401),
        ({"authorization": "Basic a"}, TOKEN, 401),
    ],
)
def test_request_rules(headers, token, expected_status):
    refusal = find_refusal(headers, token)
    assert (refusal and refusal.status) == expected_status
