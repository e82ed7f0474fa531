import hashlib
import http.server
import threading
import time

import pytest

from graphtune import InputError
from graphtune.datasets.sources import SourceFile, fetch_sources

CONTENT = b"a,b\n1,2\n"


@pytest.fixture
def flaky_source(tmp_path, monkeypatch):
    """A source on a loopback server, and a list of the (status, body) that it gives before the right answer."""
    faults = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = faults.pop(0) if faults else (200, CONTENT)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("GRAPHTUNE_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/t.csv"
        yield SourceFile("flaky/t.csv", url, hashlib.sha256(CONTENT).hexdigest()), faults
        server.shutdown()


def test_a_download_survives_a_server_error_and_a_cut_file(flaky_source):
    source, faults = flaky_source
    faults += [(503, b""), (200, CONTENT[:3])]
    assert fetch_sources("flaky", [source])[0].read_bytes() == CONTENT


def test_a_download_that_keeps_failing_stops_and_tells_its_cause(flaky_source):
    source, faults = flaky_source
    faults += [(403, b"")] * 5
    with pytest.raises(InputError, match=r"403.*Forbidden"):
        fetch_sources("flaky", [source])
    assert (len(faults), source.find_local_path()) == (2, None)
