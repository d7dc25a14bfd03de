"""Getting to the daemon: its settings, its listeners, who is let in, and its limits."""

import http.client
import json
import re
import resource
import signal
import socket
import ssl
import stat
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

from support.certificates import make_certificate
from support.harness import BIN_DIR, Daemon, endless_spec, tiny_spec, until


def refused_start(*args, status=1):
    """What a daemon that must not start says."""
    command = [BIN_DIR / "traind", *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert result.returncode == status, result.stderr
    return result.stderr


def refused_daemon(folder, *args):
    return refused_start(*Daemon(folder, args=args).command()[1:])


def reload(daemon, expected="reloaded"):
    before = daemon.log.count(expected)
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: daemon.log.count(expected) > before, "a reload")


def dial(daemon):
    return socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port), 20)


def answer(connection):
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return response.status, json.loads(response.read())


def ask_locally(path, route):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(f"GET {route} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        return answer(connection)[0]


@pytest.fixture
def socket_path():
    """pytest's own folders can be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "socket"


# The configuration file


def test_the_file_gives_options_and_flags_win(start_daemon, tmp_path):
    config = tmp_path / "conf"
    config.write_text(
        f"# a comment\r\n\n  runs-root =  {tmp_path}/a #b=c \nthreads=7\nno-auth = true\n"
        "data-root = /missing\ndata-root = /missing too"
    )
    daemon = start_daemon(args=["--config", config])
    info = daemon.get("/v1/info", token=None).expect(200)
    assert info["runs_root"] == f"{tmp_path}/a #b=c"
    assert (info["threads"], info["data_roots"]) == (2, [str(daemon.data_root)])


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("thraeds = 2", 'the nearest is "threads"'),
        ("threads = many", "threads: expected a whole number"),  # though a flag overrules it
        ("threads", "expected NAME = VALUE"),
        ("= 2", "expected NAME = VALUE"),
        ("memory = 8X", "expected a size"),
        ("memory = 99999999999T", "expected a size"),
        ("no-auth = yes", "expected true or false"),
        ("runs-root = b", "given twice"),
        ("config = other", "unknown key"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, complaint):
    (tmp_path / "conf").write_text(f"runs-root = a\n#\n{line}\n")
    said = refused_start("--config", tmp_path / "conf", "--threads", 1, status=2)
    assert f"{tmp_path}/conf:3: " in said
    assert complaint in said


def test_a_reload_is_all_or_nothing(start_daemon, tmp_path):
    config = tmp_path / "conf"
    config.write_text("")
    daemon = start_daemon(args=["--config", config])
    (daemon.state_dir / "token").write_text("a-token-of-my-own-choosing\n")
    (daemon.state_dir / "token.readonly").unlink()

    config.write_text("nonsense\n")
    reload(daemon, f"nothing changes: {config}:1: ")
    daemon.get("/v1/info").expect(200)

    config.write_text("no-auth = true\n")
    reload(daemon)
    assert re.findall(r"the change to (\S+) needs a restart", daemon.log) == ["no-auth"]
    old = [daemon.token, daemon.readonly_token]
    new = [(daemon.state_dir / name).read_text().strip() for name in ("token", "token.readonly")]
    statuses = [daemon.get("/v1/info", token=token).status for token in old + new]
    assert statuses == [401, 401, 200, 200]
    assert not any(token in daemon.log for token in old + new)


def test_a_reload_changes_the_budgets(tmp_path):
    class Configured(Daemon):
        def command(self):
            return [BIN_DIR / "traind", "--config", tmp_path / "conf"]

    def configure(threads, memory):
        (tmp_path / "conf").write_text(
            f"state-dir={tmp_path}/state\nlisten=127.0.0.1:0\nthreads={threads}\nmemory={memory}"
        )

    configure(1, "1G")
    with ExitStack() as stack:
        daemon = Configured(tmp_path).start()
        stack.callback(daemon.stop)
        jobs = [daemon.submit(endless_spec()) for _ in range(2)]
        assert jobs[1]["reason"] == "waiting_for_threads"
        configure(2, "2g")
        reload(daemon)
        daemon.wait_for_step(jobs[1], 1)
        assert b"\ntraind_memory_budget_bytes 2147483648\n" in daemon.get("/metrics").body

        configure(1, "1K")
        reload(daemon)
        assert "1024 bytes" in daemon.refuse(tiny_spec())["message"]
        for job in jobs:
            daemon.wait_for_step(job, daemon.job(job)["step"] + 1)
        assert "needs a restart" not in daemon.log


def test_a_waiting_evaluator_that_no_longer_fits_frees_the_queue(start_daemon, tmp_path):
    conf = tmp_path / "conf"
    conf.write_text("")
    daemon = start_daemon(args=["--config", conf, "--min-run", "3600"])

    def needs(spec):
        return daemon.dry_run(spec)["plan"]["memory_bytes"]

    def limit(memory):
        conf.write_text(f"memory={memory}")
        reload(daemon)

    wide = {"layers": [{"type": "dense", "units": 1 << 16}, {"type": "dense", "units": 3}]}
    daemon.run(tiny_spec(model_dir="wide", model=wide, trainer={"train_steps": 1}))
    limit(needs(endless_spec(model=wide)))
    blocker = daemon.wait_for_step(daemon.submit(endless_spec(model=wide)), 1)
    evaluator = daemon.submit({"mode": "continuous_eval", "model_dir": "wide"})
    daemon.wait_for_step(blocker, daemon.job(blocker)["step"] + 5)
    limit(needs(tiny_spec()))
    daemon.cancel(blocker)
    assert "budget" in daemon.wait(evaluator, "failed", 10)["error"]["message"]
    daemon.run(tiny_spec())


# The Unix socket


def test_the_socket_is_private_and_needs_no_token(start_daemon, socket_path, tmp_path):
    daemon = start_daemon(args=["--socket", socket_path])
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
    assert "another program" in refused_daemon(tmp_path, "--socket", socket_path)
    assert ask_locally(socket_path, "/v1/jobs") == 200
    daemon.get("/v1/jobs", token=None).error(401)

    daemon.kill()
    assert socket_path.exists()
    daemon.start()
    assert ask_locally(socket_path, "/v1/jobs") == 200
    daemon.stop()
    assert not socket_path.exists()


def test_paths_that_cannot_be_a_socket(socket_path, tmp_path):
    socket_path.write_text("precious")
    assert "is not a socket" in refused_daemon(tmp_path, "--socket", socket_path)
    assert socket_path.read_text() == "precious"
    assert "at most 107 bytes" in refused_daemon(tmp_path, "--socket", tmp_path / ("x" * 108))


# TLS


def test_tls_with_a_renewed_certificate(start_daemon, socket_path, tmp_path):
    cert, key = make_certificate(tmp_path)
    daemon = start_daemon(args=["--tls-cert", cert, "--tls-key", key, "--socket", socket_path])
    assert daemon.url.startswith("https://127.0.0.1:")
    assert ask_locally(socket_path, "/v1/info") == 200
    with pytest.raises((OSError, http.client.HTTPException)):
        daemon.get("/healthz")

    def trusting():
        context = ssl.create_default_context(cafile=cert)
        port = urlsplit(daemon.url).port
        return lambda: http.client.HTTPSConnection("127.0.0.1", port, context=context)

    daemon.connect = trusting()
    job = daemon.run(json.dumps(tiny_spec()) + " " * 900_000)
    stream = daemon.get(daemon.path(job, "events"), headers={"Accept": "text/event-stream"})
    assert stream.body.count(b"data: ") == len(daemon.events(job))
    assert daemon.download(job) == max(daemon.model_dir(job).glob("checkpoints/*")).read_bytes()
    daemon.get("/v1/info", token=None).error(401)

    with closing(daemon.connect()) as earlier:
        earlier.connect()
        make_certificate(tmp_path)
        reload(daemon)
        with pytest.raises(ssl.SSLCertVerificationError):
            daemon.get("/healthz")
        earlier.request("GET", "/healthz")
        assert earlier.getresponse().status == 200

    daemon.connect = trusting()
    key.write_text("half written")
    reload(daemon, "cannot use the certificate")
    daemon.get("/healthz").expect(200)


def test_keys_that_cannot_be_used(tmp_path):
    cert, _ = make_certificate(tmp_path)
    _, other = make_certificate(tmp_path, "other")
    assert "do not match" in refused_daemon(tmp_path, "--tls-cert", cert, "--tls-key", other)
    assert "go together" in refused_start("--state-dir", tmp_path, "--tls-cert", cert, status=2)
    cert, exposed = make_certificate(tmp_path / "data")
    assert "jobs could read" in refused_daemon(tmp_path, "--tls-cert", cert, "--tls-key", exposed)


# --no-auth


def test_no_auth_needs_loopback(tmp_path):
    assert "needs a loopback" in refused_daemon(tmp_path, "--no-auth", "--listen", "0.0.0.0:0")


def test_no_auth_keeps_web_pages_out(start_daemon):
    daemon = start_daemon(args=["--no-auth"])

    def status(**headers):
        return daemon.post(
            "/v1/jobs", tiny_spec(), token=None, headers=headers, dry_run="true"
        ).status

    assert status() == status(Origin=daemon.url) == 200
    for host in ("localhost", "LOCALHOST:9", "[::1]:9", "127.0.0.2"):
        assert status(Host=host) == status(Host=host, Origin=f"http://{host}") == 200
    for host in (
        "a.test",
        "localhost.a.test",
        "127.0.0.1.a.test",
        "[::1",
        "localhost:9@a.test",
        "",
    ):
        assert status(Host=host) == status(Host=host, Origin=f"http://{host}") == 403
    for origin in ("http://a.test", "null", "http://127.0.0.1:9", f"{daemon.url}.a.test", ""):
        assert status(Origin=origin) == 403


# Limits


def test_nesting_is_limited(shared_daemon):
    assert "depth of 64" in shared_daemon.refuse("[" * 65 + "]" * 65, 400)["message"]
    shared_daemon.refuse("[" * 64 + "]" * 64, 422)
    shared_daemon.dry_run(tiny_spec(name='\\"' + "[" * 100))


def test_a_client_that_trickles_is_dismissed(start_daemon):
    daemon = start_daemon(args=["--client-timeout", 1])
    with dial(daemon) as silent, dial(daemon) as slow:
        slow.sendall(b"POST /v1/jobs HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n")
        slow.settimeout(0.1)

        def answered():
            with suppress(TimeoutError):
                return slow.recv(1, socket.MSG_PEEK)
            slow.sendall(b" ")

        until(answered, "a refusal")
        for connection in (silent, slow):
            status, body = answer(connection)
            assert (status, body["error"]["code"]) == (408, "too_slow")


@pytest.mark.parametrize("query", ["label=a=5%", "label=a=b c"])
def test_a_request_typed_by_hand_is_answered(shared_daemon, query):
    with dial(shared_daemon) as connection:
        token = f"Authorization: Bearer {shared_daemon.token}"
        connection.sendall(f"GET /v1/jobs?{query} HTTP/1.1\n{token}\n\n".encode())
        connection.shutdown(socket.SHUT_WR)
        assert answer(connection) == (200, {"data": [], "next": 0, "has_more": False})


def test_long_headers_are_refused(shared_daemon):
    assert shared_daemon.get("/healthz", headers={"X-Padding": "x" * 33000}).status == 431
    assert shared_daemon.get("/" + "x" * 33000).status == 414


def test_accepting_goes_on_once_there_are_descriptors_again(daemon):
    descriptors = Path(f"/proc/{daemon.process.pid}/fd")
    limit = len(list(descriptors.iterdir())) + 5
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(dial(daemon))
        until(lambda: len(list(descriptors.iterdir())) >= limit, "the descriptors to run out")
    daemon.get("/healthz").expect(200)


def test_a_crowd_leaves_room_for_health_and_control(daemon):
    job = daemon.submit({"mode": "continuous_eval", "model_dir": "nothing-yet"})
    poll = f"GET {daemon.path(job)}?wait=60 HTTP/1.1\r\nAuthorization: Bearer {daemon.token}"
    with ExitStack() as stack:
        polls = [stack.enter_context(dial(daemon)) for _ in range(512)]
        for connection in polls:
            connection.sendall(f"{poll}\r\nHost: x\r\n\r\n".encode())
        until(lambda: b"_long_polls 512" in daemon.get("/metrics").body, "the places to fill")
        daemon.get(daemon.path(job), wait=1).error(429)
        idlers = [stack.enter_context(dial(daemon)) for _ in range(300)]
        assert answer(idlers[0])[0] == 503

        daemon.get("/healthz").expect(200)
        assert daemon.post(daemon.path(job, "cancel")).expect(200)["state"] == "cancelled"
        assert {answer(connection)[1]["state"] for connection in polls} == {"cancelled"}


# Users' text and links


def test_text_cannot_forge_a_log_line(tmp_path):
    said = refused_start("--x\nforged\r\x1b[2J\u0085\u2028", status=2)
    assert re.fullmatch(
        r"[-\dT:]+Z traind: error: unknown option --x\?forged\?\?\[2J\?+ .*\n", said
    )


@pytest.mark.parametrize(
    "target", ["/v1/uploads/keep%00.bak", "/v1/uploads/keep?%00", "/v1/uploads%00/keep", "/%00"]
)
def test_an_encoded_zero_byte_does_not_cut_a_url(shared_daemon, target):
    shared_daemon.upload("keep", b"kept")
    assert "zero byte" in shared_daemon.request("DELETE", target).error(400)["message"]
    assert shared_daemon.get("/v1/uploads/keep").body == b"kept"
    shared_daemon.get("/v1/jobs", label="a=%00").expect(200)  # sent as %2500


@pytest.mark.parametrize("target", ["/v1/uploads/keep\0.bak", "/v1/uploads/keep?\0x=1"])
def test_nor_does_a_raw_one(shared_daemon, target):
    shared_daemon.upload("keep", b"kept")
    with dial(shared_daemon) as connection:
        token = f"Authorization: Bearer {shared_daemon.token}"
        connection.sendall(f"DELETE {target} HTTP/1.1\r\nHost: x\r\n{token}\r\n\r\n".encode())
        assert connection.recv(12) in (b"HTTP/1.1 400", b"")  # libmicrohttpd 1.0 just hangs up
    assert shared_daemon.get("/v1/uploads/keep").body == b"kept"


def test_a_zero_cannot_cut_a_setting(shared_daemon):
    daemon = shared_daemon
    job = daemon.run(b"\xef\xbb\xbf" + json.dumps(tiny_spec()).encode())
    for change in {"model_dir": "a\0b"}, {"labels": {"a": "b\0c"}}, {"labels": {"a\0b": "c"}}:
        assert "cannot hold \\u0000" in daemon.refuse(tiny_spec(**change), 400)["message"]
        daemon.request("PATCH", daemon.path(job), change).error(400)
    request = {"inputs": [[0] * 16], "checkpoint": "best\0x"}
    assert daemon.post(daemon.path(job, "predict"), request).error(400)["param"] == "checkpoint"


def test_answers_suit_a_proxy_with_a_prefix(shared_daemon):
    path = "/v1/uploads/a.csv"
    location = shared_daemon.request("PUT", path, b"a").headers["Location"]
    assert urljoin(f"/prefix{path}", location) == f"/prefix{path}"
    events = shared_daemon.path(shared_daemon.run(tiny_spec()), "events")
    stream = shared_daemon.get(events, headers={"Accept": "text/event-stream"})
    assert stream.headers["X-Accel-Buffering"] == "no"


def test_text_cannot_become_a_formula_or_a_header(shared_daemon):
    job = shared_daemon.run(tiny_spec(model_dir='a"\r\nX-Forged: 1'))
    path = shared_daemon.path(job, "metrics")
    table = shared_daemon.get(path, format="csv", names="-A1,@B2,loss").body
    assert table.startswith(b"seq,step,time,split,'-A1,'@B2,loss\n")
    for name in ("=1", "+1", 'a"b', "a\nb"):
        assert shared_daemon.get(path, format="csv", names=name).error(400)["param"] == "names"
    download = shared_daemon.get(shared_daemon.path(job, "checkpoints", "latest"))
    assert (download.status, download.headers["X-Forged"]) == (200, None)


def test_a_link_in_a_model_dir_cannot_leave_the_runs_root(shared_daemon):
    daemon = shared_daemon
    job = daemon.run(tiny_spec(model_dir="linked"))
    best = daemon.model_dir(job) / "exports/best.safetensors"
    best.unlink()
    best.symlink_to(daemon.state_dir / "token")
    daemon.get(daemon.path(job, "checkpoints", "best")).error(403)
    for spec in ({"mode": "eval"}, tiny_spec(if_exists="replace")):
        error = daemon.refuse(spec | {"model_dir": "linked"}, 403)
        assert "linked/exports/best.safetensors" in error["message"]
