"""Which addresses the service may listen on, and which requests it accepts."""

import base64
import binascii
import ipaddress
import re
import secrets
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from cograph.errors import InputError

TOKEN_VARIABLE = "COGRAPH_TOKEN"
MIN_TOKEN_LENGTH = 16
HOST_HEADER_REGEX = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


class Refusal(NamedTuple):
    """The response to a request that is not accepted."""

    status: HTTPStatus
    message: str


def check_address(host: str, token: str | None) -> None:
    """Raise `InputError` for a weak `token`, or for a `host` that other machines can reach without one."""
    if token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise InputError(
            f"The token must have at least {MIN_TOKEN_LENGTH} ASCII characters and no spaces. Create one "
            'with: python -c "import secrets; print(secrets.token_urlsafe())"'
        )
    if token is None and not is_loopback(host):
        raise InputError(
            f"--host {host!r} is not a loopback address, so the service needs a token. Set the environment "
            f"variable {TOKEN_VARIABLE}, or pass --token-file FILE."
        )


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def find_refusal(headers: Mapping[str, str], token: str | None) -> Refusal | None:
    """Return why a request with these lowercased `headers` is refused, or None if it is accepted."""
    # A browser adds `Origin` to every POST and DELETE, and the service has no page that sends either.
    if "origin" in headers:
        return Refusal(HTTPStatus.FORBIDDEN, "Requests from web pages are refused. Omit the Origin header.")
    if token is not None:
        if secrets.compare_digest(_parse_credential(headers.get("authorization", "")), token.encode()):
            return None
        return Refusal(HTTPStatus.UNAUTHORIZED, "Send the token in the header 'Authorization: Bearer TOKEN'.")
    # A page whose domain resolves to the loopback address would otherwise count as the service's own.
    host_match = HOST_HEADER_REGEX.fullmatch(headers.get("host", ""))
    if host_match and is_loopback(host_match["ipv6"] or host_match["name"]):
        return None
    return Refusal(HTTPStatus.FORBIDDEN, "Without a token, the Host header must be a loopback address.")


def _parse_credential(authorization: str) -> bytes:
    """Return the bearer token, or the password of basic authentication, which a browser can prompt for."""
    scheme, _, credential = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credential.strip().encode()
    if scheme.lower() != "basic":
        return b""
    try:
        _, _, password = base64.b64decode(credential.encode()).partition(b":")
    except binascii.Error:
        return b""
    return password
