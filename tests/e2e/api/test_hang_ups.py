"""Work stops when its client has gone, and not when the client has only finished sending."""

import http.client
import json
import socket
import ssl
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.certificates import make_certificate
from support.harness import SLOWDOWN, until

SPEC = {
    "data": {"batch_size": 1, "train": {"path": "text.txt", "length": 512}},
    "model": {"preset": "gpt"},
    "trainer": {"train_steps": 1},
}
ENDLESS = {"prompts": ["a" * 512], "max_tokens": 4096}
BRIEF = {"prompts": ["a"], "max_tokens": 1}


def busy_predictors(daemon):
    """The same threads parse the requests first, so one counts only once it has computed for a
    while. After a thread's name, the 1st field is its state and the 12th its user time in ticks."""
    threads = (path.read_text() for path in Path(f"/proc/{daemon.process.pid}/task").glob("*/stat"))
    fields = (thread.partition("(traind-predict) ")[2].split() for thread in threads)
    return sum(own[0] == "R" and int(own[11]) >= 5 for own in fields if own)


def serve(start_daemon, transport, folder):
    """A daemon, and a way to connect to it."""
    cert, key = make_certificate(folder)
    tls = ["--tls-cert", cert, "--tls-key", key] if transport == "tls" else []
    daemon = start_daemon(args=["--socket", folder / "socket", *tls])
    address = ("127.0.0.1", urlsplit(daemon.url).port)
    context = ssl.create_default_context(cafile=cert)
    if tls:
        daemon.connect = lambda: http.client.HTTPSConnection(*address, context=context)

    def dial():
        connection = socket.socket(socket.AF_UNIX if transport == "unix" else socket.AF_INET)
        connection.settimeout(20 * SLOWDOWN)
        connection.connect(str(folder / "socket") if transport == "unix" else address)
        return context.wrap_socket(connection, server_hostname=address[0]) if tls else connection

    return daemon, dial


@pytest.mark.parametrize("transport", ["tcp", "unix", "tls"])
def test_abandoned_predictions_make_way_for_a_client_that_only_finished_sending(
    start_daemon, transport
):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        daemon, dial = serve(start_daemon, transport, folder)
        (daemon.data_root / "text.txt").write_text("abc" * 4000)
        path = daemon.path(daemon.run(SPEC), "predict")

        def send(request):
            connection, body = stack.enter_context(dial()), json.dumps(request)
            head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {daemon.token}"
            connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            return connection

        stack.enter_context(dial())  # an idle connection, which the server looks at first
        abandoned = [send(ENDLESS), send(ENDLESS)]
        until(lambda: busy_predictors(daemon) == 2, "both threads to be taken")
        patient = send(BRIEF)
        socket.socket.shutdown(patient, socket.SHUT_WR)  # under TLS too, which stays in use
        if transport != "unix":
            assert patient.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        for connection in abandoned:
            connection.close()
        with closing(http.client.HTTPResponse(patient)) as response:
            response.begin()
            assert len(json.loads(response.read())["predictions"]) == 1
        until(lambda: busy_predictors(daemon) == 0, "both predictions to stop", 10 * SLOWDOWN)
