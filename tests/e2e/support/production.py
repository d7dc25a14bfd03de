"""Jobs that score files, named models, and a receiver of notifications."""

import csv
import hashlib
import hmac
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = b"a secret for the tests"


def scoring_spec(source, path, *kept, **more):
    """`source` is a job, or the name of a model."""
    source = {"model": source} if isinstance(source, str) else {"job": source["id"]}
    data = {"predict": {"path": path}, "keep_columns": list(kept)}
    return {"mode": "predict", "from": source, "data": data} | more


def scored_bytes(daemon, job):
    response = daemon.get(daemon.path(job, "predictions"))
    assert response.status == 200, response.body
    return response.body


def scored_rows(daemon, job):
    return list(csv.DictReader(io.StringIO(scored_bytes(daemon, job).decode(), newline="")))


def put_model(daemon, name, status=200, **body):
    return daemon.request("PUT", f"/v1/models/{name}", body).expect(status)


def ask_model(daemon, name, body, **query):
    body = body.encode() if isinstance(body, str) else body
    return daemon.post(f"/v1/models/{name}/predict", body, **query).expect(200)


class Receiver:
    """Takes notifications on a loopback port. `statuses` are its next answers, before 200s, and it
    keeps each request waiting while `is_answering` is clear."""

    def __init__(self, folder):
        self.tries, self.jobs, self.statuses, self.signed, self.forged = [], [], [], [], []
        self.is_answering = threading.Event()
        self.is_answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                size = int(self.headers["Content-Length"])
                if len(body := self.rfile.read(size)) == size:
                    self.send_response(receiver.take(body, self.headers))
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *arguments: None  # the daemon may be gone
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        (folder / "secret").write_bytes(SECRET + b"\n")
        self.url = f"http://127.0.0.1:{self.server.server_port}/hook?key=in-the-url"
        self.options = {
            "args": ["--notify-url", self.url, "--notify-secret-file", folder / "secret"],
            "env": {"no_proxy": "127.0.0.1"},
        }

    def take(self, body, headers):
        signature = "sha256=" + hmac.new(SECRET, body, hashlib.sha256).hexdigest()
        given = headers["X-Traind-Signature"]
        (self.signed if given == signature else self.forged).append((body, given))
        self.tries.append(json.loads(body))
        was_answering = self.is_answering.is_set()
        self.is_answering.wait()
        status = self.statuses.pop(0) if self.statuses else 200
        if status == 200 and was_answering:
            self.jobs.append(json.loads(body))
        return status if was_answering else 503

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.is_answering.set()
        self.server.shutdown()
        self.server.server_close()
        assert not self.forged
