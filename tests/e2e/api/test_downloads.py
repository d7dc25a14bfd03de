"""Sending files: ranges, and crowds of clients that stall."""

import http.client
import random
import resource
import socket
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.faults import faulty, preloads
from support.harness import Daemon, tiny_spec, until

DATA = random.Random(1).randbytes(1_500_000)
SIZE = len(DATA)
FILE = "/v1/uploads/data"


@pytest.fixture(scope="module")
def served(shared_daemon):
    shared_daemon.upload("data", DATA)
    return shared_daemon


@pytest.mark.parametrize(
    ("asked", "first", "last"),
    [
        ("bytes=0-0", 0, 0),
        ("bytes=100-", 100, SIZE - 1),
        ("BYTES=524287-1048577", 524287, 1048577),
        ("bytes=-100", SIZE - 100, SIZE - 1),
        (f"bytes=-{SIZE + 1}", 0, SIZE - 1),
        (f"bytes={SIZE - 1}-{SIZE}", SIZE - 1, SIZE - 1),
        (f"bytes=7-{10**30}", 7, SIZE - 1),
    ],
)
def test_a_range_gets_its_bytes(served, asked, first, last):
    part = served.get(FILE, headers={"Range": asked})
    assert (part.status, part.headers["Content-Range"]) == (206, f"bytes {first}-{last}/{SIZE}")
    assert part.body == DATA[first : last + 1]


@pytest.mark.parametrize("asked", [f"bytes={SIZE}-", "bytes=-0", f"bytes={10**30}-"])
def test_a_range_past_the_end_is_refused(served, asked):
    refusal = served.get(FILE, headers={"Range": asked})
    assert refusal.error(416)["code"] == "range_not_satisfiable"
    assert refusal.headers["Content-Range"] == f"bytes */{SIZE}"


def test_other_ranges_get_the_whole_file(served):
    for asked in "bytes=0-1,5-6", "bytes=5-2", "bytes=", "bytes=-", "bytes=1", "rows=0-1", "":
        whole = served.get(FILE, headers={"Range": asked})
        assert (whole.status, whole.headers["Accept-Ranges"]) == (200, "bytes")
        assert whole.body == DATA
    head = served.request("HEAD", FILE, headers={"Range": "bytes=0-1"})
    assert (head.status, head.headers["Content-Length"]) == (200, str(SIZE))


def test_an_empty_file_has_no_range(served):
    served.upload("empty", b"")
    served.get("/v1/uploads/empty", headers={"Range": "bytes=0-"}).error(416)
    whole = served.get("/v1/uploads/empty", headers={"Range": "bytes=-1"})
    assert (whole.status, whole.body) == (200, b"")


def test_if_range_does_not_join_two_versions(served):
    def rest(validator):
        got = served.get("/v1/uploads/v", headers={"Range": "bytes=3-", "If-Range": validator})
        return got.status, got.body

    served.upload("v", b"oldold")
    tag = served.get("/v1/uploads/v").headers["ETag"]
    assert rest(tag) == (206, b"old")
    assert rest(f"W/{tag}") == rest("Fri, 01 Jan 2100 00:00:00 GMT") == (200, b"oldold")
    served.upload("v", b"newnew")
    assert rest(tag) == (200, b"newnew")


def curl(daemon, path, *options):
    command = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", *options, daemon.url + path]
    command += ["-H", f"Authorization: Bearer {daemon.token}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_curl_resumes_checkpoints_and_exports(served, tmp_path):
    job, saved = served.run(tiny_spec()), tmp_path / "saved"
    routes = ["checkpoints/best", "export", "export?format=onnx", "export?checkpoint=50"]
    for path in (served.path(job, route) for route in routes):
        whole = served.get(path)
        saved.write_bytes(whole.body[:100])
        validator = f"If-Range: {whole.headers['ETag']}"
        assert curl(served, path, "-C", "-", "-o", saved, "-H", validator) == "206"
        assert saved.read_bytes() == whole.body
    exports = [served.get(served.path(job, "export"), checkpoint=step) for step in (50, 100)]
    assert exports[0].headers["ETag"] != exports[1].headers["ETag"]


def test_an_upload_cannot_be_resumed(served, tmp_path):
    (tmp_path / "file").write_bytes(bytes(1000))
    assert curl(served, FILE, "-C", "100", "-T", tmp_path / "file", "-o", "/dev/null") == "400"
    assert served.get(FILE).body == DATA


def begin_download(daemon, path):
    """A connection that has asked for a file, and has little room for it."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", urlsplit(daemon.url).port))
    request = f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {daemon.readonly_token}"
    connection.sendall(f"{request}\r\n\r\n".encode())
    return connection


def test_a_file_that_shrinks_cuts_its_download_short(daemon):
    daemon.upload("data", DATA)
    connection = begin_download(daemon, FILE)
    with connection, closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        (daemon.state_dir / "uploads/data").write_bytes(b"")
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    daemon.get("/healthz").expect(200)


@pytest.fixture
def stalling(tmp_path):
    """A daemon whose reads and closes wait while their path has the text in the file `stall`."""
    daemon = faulty(tmp_path, FAULT_STALL=tmp_path / "stall").start()
    daemon.upload("data", DATA)
    daemon.upload("other", b"other")
    yield daemon
    (tmp_path / "stall").unlink(missing_ok=True)
    daemon.stop()


def check_others_are_served(daemon, folder):
    until(lambda: "stalled" in (folder / "calls").read_text(), "the file to hang")
    with closing(http.client.HTTPConnection(urlsplit(daemon.url).netloc, timeout=10)) as health:
        health.request("GET", "/healthz")
        assert health.getresponse().status == 200
    assert daemon.get("/v1/uploads/other").body == b"other"
    (folder / "stall").unlink()


@preloads
def test_a_read_that_hangs_holds_up_nobody_else(stalling, tmp_path):
    (tmp_path / "stall").write_text("/uploads/data")
    with closing(stalling.connect()) as connection:
        connection.request("GET", FILE, headers={"Authorization": f"Bearer {stalling.token}"})
        check_others_are_served(stalling, tmp_path)
        assert connection.getresponse().read() == DATA


@preloads
def test_nor_does_closing_a_download(stalling, tmp_path):
    (tmp_path / "stall").write_text("/uploads/data")
    assert stalling.request("HEAD", FILE).status == 200
    check_others_are_served(stalling, tmp_path)


@preloads
def test_nor_does_dropping_an_upload(stalling, tmp_path):
    (tmp_path / "stall").write_text(" (deleted)")
    headers = {"Authorization": f"Bearer {stalling.token}", "Expect": "100-continue"}
    with closing(stalling.connect()) as connection:
        connection.request("PUT", FILE, headers=headers | {"Content-Length": "9"})
        assert connection.sock.recv(12) == b"HTTP/1.1 100"
    check_others_are_served(stalling, tmp_path)


class Limited(Daemon):
    def __init__(self, folder, soft, hard):
        super().__init__(folder)
        self.limits = f"--nofile={soft}:{hard}"

    def command(self):
        return ["prlimit", self.limits, *super().command()]


def descriptors(daemon):
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


@pytest.mark.parametrize(("hard", "admitted"), [(1024, 192), (4096, 520)])
def test_stalled_clients_leave_descriptors_for_jobs(tmp_path, hard, admitted):
    with ExitStack() as stack:
        daemon = Limited(tmp_path, 1024, hard).start()
        stack.callback(daemon.stop)
        daemon.upload("data", DATA)
        address, at_rest = ("127.0.0.1", urlsplit(daemon.url).port), descriptors(daemon)
        with ExitStack() as crowd:
            stalled = [crowd.enter_context(begin_download(daemon, FILE)) for _ in range(520)]
            statuses = [connection.recv(12)[9:] for connection in stalled]
            for _ in range(300):
                crowd.enter_context(socket.create_connection(address))
            job = daemon.run(tiny_spec())
            assert statuses.count(b"200") == admitted
            assert set(statuses) <= {b"200", b"429"}
            assert descriptors(daemon) < hard - 200
            assert len(daemon.predict(job, {"inputs": [[0] * 16]})) == 1
            daemon.upload("more", b"data")
        assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
        until(lambda: descriptors(daemon) < at_rest + 10, "the files to be closed")
        assert daemon.get(FILE).body == DATA


def test_long_answers_that_nobody_reads_leave_room_for_health_checks(tmp_path):
    with ExitStack() as stack:
        daemon = Limited(tmp_path, 200, 200).start()
        stack.callback(daemon.stop)
        labels = {f"key{i}": "x" * 256 for i in range(64)}
        for _ in range(8):
            daemon.run(tiny_spec(labels=labels))
        for _ in range(110):
            assert stack.enter_context(begin_download(daemon, "/v1/jobs")).recv(12)[9:] == b"200"
        daemon.get("/healthz").expect(200)
