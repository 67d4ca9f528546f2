"""A `cograph serve` process on a free loopback port."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

import requests

TIMEOUT_SECONDS = 120


class Service(NamedTuple):
    process: subprocess.Popen
    url: str

    def send_request(self, method, path, **options):
        """Return the response. Proxies and credentials from the environment are not used."""
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, timeout=TIMEOUT_SECONDS, **options)


@contextmanager
def start_service(*arguments, token=None):
    """Yield the service once it listens, and kill it afterwards."""
    environment = {name: value for name, value in os.environ.items() if name != "COGRAPH_TOKEN"}
    environment |= {"COGRAPH_TOKEN": token} if token else {}
    command = [sys.executable, "-m", "cograph", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = process.stderr.readline()
            url_match = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert url_match, line
            yield Service(process, url_match[0])
        finally:
            process.kill()
