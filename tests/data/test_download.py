import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from support import ROOT, downloaded

from qklab.data import adbench
from qklab.data.creditcard import FEATURES, load_creditcard
from qklab.data.download import fetch

CONTENT = b"0123456789" * 1000
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write({"/short": CONTENT[:50], "/wrong": CONTENT[::-1]}.get(self.path, CONTENT))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("QKLAB_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetch_downloads_only_absent_or_corrupt_file(url):
    path = fetch("a/b.bin", f"{url}/good", CHECKSUM)
    assert fetch("a/b.bin", f"{url}/missing", CHECKSUM).read_bytes() == CONTENT
    path.write_bytes(CONTENT[:10])
    assert fetch("a/b.bin", f"{url}/good", CHECKSUM).read_bytes() == CONTENT


@pytest.mark.parametrize("name", ["short", "wrong", "missing"])
def test_fetch_failure_leaves_no_file(url, tmp_path, name):
    with pytest.raises((OSError, ValueError), match="put a copy at"):
        fetch("b.bin", f"{url}/{name}", CHECKSUM)
    assert list(tmp_path.iterdir()) == []


def test_the_embedded_sample_holds_every_fraud_of_the_load_creditcard():
    downloaded("creditcard.csv")
    sample = pd.read_parquet(ROOT / "data/raw/creditcard.parquet")
    assert sample["Class"].value_counts().to_dict() == {0: 20_000, 1: 492}
    frauds = [
        table.query("Class == 1")[FEATURES].to_numpy() for table in (sample, load_creditcard())
    ]
    assert frauds[0] == pytest.approx(frauds[1], rel=1e-6)


@pytest.mark.parametrize("directory", ["adbench", "adbench-held-out"])
def test_load_adbench_finds_held_out_set_in_either_directory(tmp_path, monkeypatch, directory):
    path = tmp_path / directory / "14_glass.npz"
    path.parent.mkdir()
    np.savez(path, X=[[1, 2]], y=[1])
    monkeypatch.setenv("QKLAB_DATA", str(tmp_path))
    monkeypatch.setattr(adbench, "_SOURCE", "unused:")
    monkeypatch.setitem(adbench.SETS, "glass", (14, hashlib.sha256(path.read_bytes()).hexdigest()))
    assert adbench.load_adbench("glass")[0].tolist() == [[1, 2]]
