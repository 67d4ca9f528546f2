"""A loopback mock of the publishers' servers, and small synthetic files in their layouts."""

import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from cograph.datasets import p12, p19, pam, splits


class MockPublisherHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        name = url.path[1:]
        query = parse_qs(url.query)
        self.server.requested_paths.append(name)
        if name in self.server.deferred_paths:
            self.send_response(202)
            return self.end_headers()
        body = self.list_objects(query) if "list-type" in query else self.server.files.get(name)
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if body.startswith(b"<html>") else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if name in self.server.truncated_paths else body)

    def list_objects(self, query):
        """Return one page of S3's ListObjectsV2, with at most two keys."""
        (prefix,) = query["prefix"]
        (start_after,) = query["start-after"]
        keys = sorted(key for key in self.server.files if key.startswith(prefix) and key > start_after)
        return "".join(f"<Contents><Key>{key}</Key></Contents>" for key in keys[:2]).encode()

    def log_message(self, *args):
        pass


@pytest.fixture(scope="package")
def running_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockPublisherHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture(autouse=True)
def server(running_server, monkeypatch):
    """Redirect every publisher's URL to the mock server, so that no test can reach a real one."""
    running_server.files = {}
    running_server.truncated_paths = set()
    running_server.requested_paths = []
    running_server.deferred_paths = set()
    for module in (p12, p19, splits):
        monkeypatch.setattr(module, "URL", running_server.url)
    monkeypatch.setattr(pam, "URL", running_server.url + "pam")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return running_server


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def write_files(tmp_path):
    """A function that writes `{name: content}` under the root directory and returns that directory."""

    def write_files(files):
        for name, content in files.items():
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).write_bytes(content)
        return tmp_path / "root"

    return write_files


@pytest.fixture
def make_tar():
    def build_archive(files, compression="gz"):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    return build_archive


@pytest.fixture
def make_npy():
    def serialize_array(array):
        buffer = io.BytesIO()
        np.save(buffer, array)
        return buffer.getvalue()

    return serialize_array


@pytest.fixture
def pinned_split(make_npy, monkeypatch):
    """A function that builds a pickled split file and pins its checksum instead of the published one."""

    def make_split_file(name, *subsets):
        content = make_npy(np.array([np.array(subset, np.int32) for subset in subsets], dtype=object))
        monkeypatch.setitem(splits.SHA256, name, hashlib.sha256(content).hexdigest())
        return content

    return make_split_file


@pytest.fixture
def p12_files(make_tar):
    def make_record(number, rows, newline="\n"):
        return newline.join(["Time,Parameter,Value", f"00:00,RecordID,{number}", *rows.split()]).encode()

    descriptors = "00:00,Age,54 00:00,Gender,0 00:00,Height,-1 00:00,ICUType,4 00:00,Weight,-1 "
    reordered_descriptors = (
        "00:00,HR,60 00:00,Weight,70.5 00:00,ICUType,1 00:00,Height,180 00:00,Gender,-1 00:00,Age,33 "
    )
    duplicate_readings = "01:30,HR,80 01:30,HR,80 01:30,HR,95 01:30,Urine,0 00:15,Temp,-17.8 48:00,Weight,81"
    header = b"RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n"
    return {
        "set-a.tar.gz": make_tar(
            {
                "set-a/30.txt": make_record(30, descriptors + duplicate_readings),
                "set-a/20.txt": make_record(20, descriptors),
            }
        ),
        "set-b.tar.gz": make_tar(
            {"set-b/10.txt": make_record(10, reordered_descriptors + "02:00,Weight,99", "\r\n") + b"\r\n"}
        ),
        "set-c.tar.gz": make_tar(
            {
                "set-c/40.txt": make_record(40, descriptors + "03:00,,1.9 47:00,pH,7.4"),
                "set-c/._40.txt": b"\0",
            }
        ),
        "Outcomes-a.txt": header + b"20,1,1,9,-1,0\n30,6,-1,4,5,1\n",
        "Outcomes-b.txt": header + b"10,6,0,3,-1,0\n",
        "Outcomes-c.txt": header + b"40,6,12,-1,-1,0\n",
    }


@pytest.fixture
def p19_files(monkeypatch):
    def make_record(labels, first_hour=1, **initial_values):
        lines = ["|".join(p19.COLUMNS)]
        for row, label in enumerate(labels):
            cells = {"Age": 70.5, "Gender": 1, "HospAdmTime": -2, "ICULOS": first_hour + row}
            cells |= {"SepsisLabel": label} | {name: value + row for name, value in initial_values.items()}
            lines.append("|".join(str(cells.get(name, "NaN")) for name in p19.COLUMNS))
        return "\n".join([*lines, ""]).encode()

    monkeypatch.setattr(p19, "FILE_COUNTS", {"training_setA": 5, "training_setB": 2})
    return {
        "training_setB/p100002.psv": make_record([0] * 60 + [1] * 5, HR=0),
        "training_setB/p100001.psv": make_record([0, 0]),  # no points
        "training_setA/p000001.psv": make_record([0, 0, 1], first_hour=5, HR=80, BaseExcess=-1),
        "training_setA/p000002.psv": make_record([1, 1], HR=80),  # no rows before sepsis
        "training_setA/p000004.psv": make_record([0] * 61, HR=80),  # too long
        "training_setA/p000007.psv": make_record([0], Platelets=200),
        "training_setA/p013777.psv": make_record([0, 0], HR=80),  # excluded by id
    }


@pytest.fixture
def pam_signals():
    rng = np.random.default_rng(0)
    return rng.standard_normal((6, 20, 17)) * (rng.random((6, 20, 17)) > 0.6)


@pytest.fixture
def pam_files(pam_signals, make_npy):
    labels = np.array([[7.0], [0], [3], [3], [1], [0]])
    return {
        "processed_data/PTdict_list.npy": make_npy(pam_signals),
        "processed_data/arr_outcomes.npy": make_npy(labels),
    }


@pytest.fixture
def make_zip():
    def build_archive(files, prefix=""):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(prefix + name, content)
        return buffer.getvalue()

    return build_archive
