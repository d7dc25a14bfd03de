"""Starts the real traind on a loopback port and talks to it over HTTP."""

import copy
import http.client
import json
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode, urlsplit

REPOSITORY = Path(__file__).resolve().parents[3]
BIN_DIR = Path(os.environ.get("TRAIND_BIN_DIR", REPOSITORY / "build" / "bin")).resolve()
SANITIZED = "TRAIND_TEST_SANITIZED" in os.environ  # a step then takes up to fifty times as long
SLOWDOWN = 4 if SANITIZED else 1  # how many times as long a test waits
DEADLINE_SECONDS = 60 * SLOWDOWN
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")

TINY_SPEC = {
    "data": {
        "batch_size": 8,
        "train": {"format": "synthetic", "examples": 64, "shape": [16], "classes": 3},
        "eval": {"format": "synthetic", "examples": 32, "shape": [16], "classes": 3},
    },
    "model": {"layers": [{"type": "dense", "units": 3}]},
    "optimizer": {"type": "sgd", "learning_rate": 0.1},
    "trainer": {"train_steps": 100, "steps_per_loop": 10, "eval_every_steps": 50},
}


def patched(base, patch):
    """A copy of `base` under a JSON merge patch: objects merge, and None removes a key."""
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    merged = copy.deepcopy(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = patched(merged.get(key), value)
    return merged


def tiny_spec(**patch):
    """A job of 100 quick steps that evaluates and saves at 50 and 100."""
    return patched(TINY_SPEC, patch)


def endless_spec(**patch):
    """A job that trains until it is stopped and, unless patched, saves no checkpoint on its way."""
    never = 10**12
    trainer = {
        "train_steps": never,
        "steps_per_epoch": never,
        "eval_every_steps": never,
        "steps_per_loop": 2000,
    }
    return patched(tiny_spec(trainer=trainer), patch)


def diverging_spec(**patch):
    """A job whose logits overflow after its first update."""
    model = {"layers": [{"type": "dense", "units": 8}, {"type": "dense", "units": 3}]}
    return patched(tiny_spec(model=model, optimizer={"learning_rate": 1e30}), patch)


def until(condition, what, timeout=DEADLINE_SECONDS):
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def expect(self, status):
        """The JSON body, after checking the status."""
        assert self.status == status, f"{self.status}, not {status}: {self.body[:2000]!r}"
        return self.json

    def error(self, status):
        """The error object, after checking the status."""
        return self.expect(status)["error"]


class Daemon:
    """One state folder and data root under `folder`, and the traind process that serves them."""

    def __init__(self, folder, *, threads=2, data_roots=(), args=(), env=None, program="traind"):
        self.program = BIN_DIR / program
        self.state_dir = Path(folder) / "state"
        self.data_root = Path(folder) / "data"
        self.runs_root = self.state_dir / "runs"
        self.log_path = Path(folder) / "traind.log"
        self.threads = threads
        self.data_roots = [self.data_root, *data_roots]
        self.args = list(args)
        self.env = dict(env or {})
        self.process = None
        self.data_root.mkdir(parents=True, exist_ok=True)

    def command(self):
        words = [self.program, "--state-dir", self.state_dir, "--listen", "127.0.0.1:0"]
        words += ["--threads", self.threads]
        for root in self.data_roots:
            words += ["--data-root", root]
        return [str(word) for word in words + self.args]

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def start(self):
        address = self.state_dir / "address"
        address.unlink(missing_ok=True)
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), stdout=log, stderr=log, env=os.environ | self.env
            )
        until(lambda: address.exists() or self.process.poll() is not None, "traind to start")
        assert self.process.poll() is None, f"traind did not start:\n{self.log}"
        self.url = address.read_text().strip()
        self.token = (self.state_dir / "token").read_text().strip()
        self.readonly_token = (self.state_dir / "token.readonly").read_text().strip()
        return self

    def stop(self):
        """Sends SIGTERM and checks for a clean exit. Does nothing if it is not running."""
        self._end(signal.SIGTERM, 0)

    def kill(self):
        self._end(signal.SIGKILL, -signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def _end(self, signal_number, expected_status):
        process, self.process = self.process, None
        if process is None:
            return
        process.send_signal(signal_number)
        try:
            status = process.wait(DEADLINE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            status = "a hang"
        assert status == expected_status, f"traind ended with {status}:\n{self.log}"
        assert not SANITIZER_REPORT.search(self.log), self.log

    def connect(self):
        address = urlsplit(self.url)
        return http.client.HTTPConnection(address.hostname, address.port, 2 * DEADLINE_SECONDS)

    def request(self, method, path, body=None, *, token=..., headers=None, **query):
        """`body` is bytes, text or a value to send as JSON. Other keywords form the query."""
        token = self.token if token is ... else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        if body is not None and not isinstance(body, (bytes, str)):
            body = json.dumps(body)
        connection = self.connect()
        try:
            connection.request(
                method, f"{path}?{urlencode(query)}" if query else path, body, headers
            )
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def rows(self, path, **query):
        """Every row of a list, page after page."""
        rows = []
        while True:
            page = self.get(path, **query).expect(200)
            rows += page["data"]
            if not page["has_more"]:
                return rows
            query["after"] = page["next"]

    # The methods below take a job or its id.

    @staticmethod
    def path(job, *rest):
        return "/".join(["/v1/jobs", job if isinstance(job, str) else job["id"], *map(str, rest)])

    def submit(self, spec):
        return self.post("/v1/jobs", spec).expect(201)

    def dry_run(self, spec):
        return self.post("/v1/jobs", spec, dry_run="true").expect(200)

    def refuse(self, spec, status=422):
        """Submits a spec that must be refused, and returns the error."""
        return self.post("/v1/jobs", spec).error(status)

    def job(self, job):
        return self.get(self.path(job)).expect(200)

    def wait(self, job, state="succeeded", timeout=DEADLINE_SECONDS):
        """Waits for the job to be done, checks its state (unless None), and returns it."""
        job = self.get(self.path(job), wait=timeout).expect(200)
        assert job["done"], f"still {job['state']} at step {job['step']} after {timeout} s"
        assert state in (None, job["state"]), f"{job['state']} ({job['reason']}): {job['error']}"
        return job

    def run(self, spec, state="succeeded", timeout=DEADLINE_SECONDS):
        return self.wait(self.submit(spec), state, timeout)

    def wait_until(self, job, condition, timeout=DEADLINE_SECONDS):
        """Returns the job once `condition(job)` holds. Fails if it is done before that."""

        def look():
            now = self.job(job)
            if condition(now):
                return now
            assert not now["done"], f"{now['state']} ({now['reason']}) too soon: {now['error']}"
            return None

        return until(look, "a job to meet a condition", timeout)

    def wait_for_step(self, job, step):
        return self.wait_until(job, lambda now: now["step"] >= step)

    def cancel(self, job):
        """Cancels the job and returns it once it is done."""
        self.post(self.path(job, "cancel")).expect(200)
        return self.wait(job, "cancelled")

    def metrics(self, job, **query):
        return self.rows(self.path(job, "metrics"), **query)

    def events(self, job, kind=None):
        rows = self.rows(self.path(job, "events"))
        return [row for row in rows if kind in (None, row["type"])]

    def checkpoints(self, job):
        return self.rows(self.path(job, "checkpoints"))

    def download(self, job, checkpoint="latest"):
        response = self.get(self.path(job, "checkpoints", checkpoint))
        assert response.status == 200, response.body
        return response.body

    def upload(self, name, contents):
        """Sends bytes or text, and returns the path by which a spec names them."""
        body = contents.encode() if isinstance(contents, str) else contents
        response = self.request("PUT", f"/v1/uploads/{name}", body)
        assert response.status in (200, 201), response.body
        return response.json["path"]

    def predict(self, job, body, **query):
        """The predictions for `body`: a value to send as JSON, or CSV as bytes or text."""
        body = body.encode() if isinstance(body, str) else body
        return self.post(self.path(job, "predict"), body, **query).expect(200)["predictions"]

    def export(self, job, format="safetensors", **query):
        response = self.get(self.path(job, "export"), format=format, **query)
        assert response.status == 200, response.body
        return response.body

    def model_dir(self, job):
        return self.runs_root / (self.job(job) if isinstance(job, str) else job)["model_dir"]
