"""Runs a workload as a user would: a job, over HTTP, in a fresh daemon."""

import json
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from itertools import pairwise
from pathlib import Path

from workloads import Json, Run, Workload, peak_bytes

START_SECONDS = 60


class Client:
    def __init__(self, state: Path) -> None:
        self.url = (state / "address").read_text().strip()
        self.headers = {"Authorization": f"Bearer {(state / 'token').read_text().strip()}"}
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, path: str, body: Json | None = None) -> Json:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, self.headers)
        try:
            with self.opener.open(request) as response:
                return dict(json.load(response))
        except urllib.error.HTTPError as error:
            raise SystemExit(f"traind refused {path}: {error.read().decode()}") from None


def job_spec(workload: Workload, loops: int) -> Json:
    steps = (1 + loops) * workload.loop_steps
    return {
        "mode": "train",
        "seed": 42,
        "data": {"batch_size": workload.batch_size, "train": workload.source},
        "model": {"layers": workload.layers},
        "loss": "softmax_cross_entropy",
        "metrics": ["accuracy"],
        "optimizer": workload.optimizer,
        # One epoch, so that no loop is cut short and the only checkpoint is the last.
        "trainer": {
            "train_steps": steps,
            "steps_per_epoch": steps,
            "steps_per_loop": workload.loop_steps,
        },
    }


def train(client: Client, spec: Json) -> list[Json]:
    """Returns the job's rows of training metrics."""
    job = client.call("/v1/jobs", spec)
    path = f"/v1/jobs/{job['id']}"
    while not job["done"]:
        job = client.call(f"{path}?wait=60")
    if job["state"] != "succeeded":
        raise SystemExit(f"the job {job['state']}: {job['error']}")
    page = client.call(f"{path}/metrics?split=train")
    rows = list(page["data"])
    while page["has_more"]:
        page = client.call(f"{path}/metrics?split=train&after={page['next']}")
        rows += page["data"]
    return rows


def run_daemon(traind: Path, workload: Workload, data: Path, loops: int) -> Run:
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as folder:
        state, log = Path(folder, "state"), Path(folder, "log")
        command = [f"{traind}", "--state-dir", f"{state}", "--data-root", f"{data}"]
        with log.open("w") as output:
            daemon = subprocess.Popen([*command, "--listen", "127.0.0.1:0"], stderr=output)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not (state / "address").exists():
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"traind did not start: {log.read_text()}")
                time.sleep(0.01)
            client = Client(state)
            rows = train(client, job_spec(workload, loops))
            # Between two time stamps lies all that a loop costs, batching and reporting included.
            seconds = [(b["time"] - a["time"]) / (b["step"] - a["step"]) for a, b in pairwise(rows)]
            version = client.call("/v1/info")["version"]
            return Run(version, seconds, rows[-1]["values"]["loss"], peak_bytes(daemon.pid))
        finally:
            daemon.terminate()
            daemon.wait()
