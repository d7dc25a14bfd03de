"""The API's routes as methods. Every request that is safe to repeat is retried alike."""

import json
import math
import os
import ssl
import tempfile
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from ._archive import archive_name, write_archive
from ._discovery import StrPath, find
from ._errors import DataWarning, Error, JobFailed
from ._examples import encode, is_frame, prediction_body
from ._frames import write_frame
from ._http import Request, Response, Transport, backoff

MODEL_PREFIX = "model:"
POLL_SECONDS = 30
POLL_GRACE_SECONDS = 5

Record = dict[str, Any]
JobOrId = str | Mapping[str, Any]
Spec = Mapping[str, Any] | StrPath


def job_path(job: JobOrId, *rest: object) -> str:
    parts = job if isinstance(job, str) else job["id"], *rest
    return "/v1/jobs/" + "/".join(quote(str(part), safe="") for part in parts)


def model_path(name: str) -> str:
    return "/v1/models/" + quote(name.removeprefix(MODEL_PREFIX), safe="")


def weights_path(job: JobOrId, route: str) -> tuple[str, Record]:
    """The path and the query for a job, or for "model:NAME" or "model:NAME@VERSION"."""
    if not (isinstance(job, str) and job.startswith(MODEL_PREFIX)):
        return job_path(job, route), {}
    name, _, version = job.partition("@")
    return f"{model_path(name)}/{route}", {"version": version or None}


def spec_body(spec: Spec) -> bytes:
    return encode(spec) if isinstance(spec, Mapping) else Path(spec).read_bytes()


def save(response: Response, path: Path) -> None:
    partial = path.with_name(f".traind-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(response.chunks())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Client:
    """Talks to the daemon at `url`, `socket` or `state_dir`, or else finds a local one.

    `timeout` is the longest silence, in seconds, within one request. A daemon that is busy, or has
    gone away since it was first reached, is tried for `retry_seconds`. Threads may share a client.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        socket: StrPath | None = None,
        state_dir: StrPath | None = None,
        timeout: float = 600,
        retry_seconds: float = 30,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self._transport = Transport(find(url, token, socket, state_dir), timeout, ssl_context)
        self._retry_seconds = retry_seconds

    def _json(self, request: Request) -> Record:
        return self._transport.call(request, Response.json, self._retry_seconds)

    def _json_once(self, request: Request) -> Record:
        return self._transport.call(request, Response.json, 0)

    def _list(self, path: str, **query: Any) -> Iterator[Record]:
        while True:
            page = self._json(Request("GET", path, query))
            yield from page["data"]
            if not page["has_more"]:
                return
            query["after"] = page["next"]

    def submit(self, spec: Spec, *, idempotency_key: str | None = None) -> Record:
        """Submits a spec, or the JSON file at that path, and returns the job. A retry never makes
        a second job; with a key of your own, neither does a second call."""
        headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
        return self._json(Request("POST", "/v1/jobs", body=spec_body(spec), headers=headers))

    def dry_run(self, spec: Spec) -> Record:
        """Checks a spec as `submit` does, and returns {"spec", "plan"}."""
        return self._json(Request("POST", "/v1/jobs", {"dry_run": "true"}, spec_body(spec)))

    def job(self, job: JobOrId) -> Record:
        """The job as it is now."""
        return self._json(Request("GET", job_path(job)))

    def jobs(
        self,
        *,
        state: str | None = None,
        labels: Mapping[str, str] | None = None,
        name: str | None = None,
        parent: JobOrId | None = None,
        sort: str | None = None,
        limit: int | None = None,
    ) -> list[Record]:
        """The jobs in that state, with all those labels and with that name. The newest come first,
        or the best by the metric `sort`, such as "val/auc". With `parent`, they are the trials of
        that sweep, or with "none" all jobs but trials."""
        label = [f"{key}={value}" for key, value in labels.items()] if labels else None
        sweep = parent["id"] if isinstance(parent, Mapping) else parent
        filters = {"state": state, "label": label, "name": name, "parent": sweep}
        return list(islice(self._list("/v1/jobs", sort=sort, limit=limit, **filters), limit))

    def trials(self, sweep: JobOrId) -> list[Record]:
        """A sweep's trials, best first, as flat records that pandas.DataFrame takes: trial, job,
        state, reason, step, value and each parameter."""
        shown = "trial", "job", "state", "reason", "step", "value"
        rows = self._list(job_path(sweep, "trials"), limit=1000)
        return [{key: row[key] for key in shown} | row["parameters"] for row in rows]

    def delete(self, job: JobOrId, *, purge: bool = False) -> Record:
        """Deletes a job that is done, and with `purge` its files too. Returns it as it was."""
        query = {"purge": "true" if purge else None}
        return self._json_once(Request("DELETE", job_path(job), query))

    def cancel(self, job: JobOrId) -> Record:
        """Makes the job save and stop for good, and returns it."""
        return self._json(Request("POST", job_path(job, "cancel")))

    def pause(self, job: JobOrId) -> Record:
        """Makes the job save and stop until it is resumed, and returns it."""
        return self._json(Request("POST", job_path(job, "pause")))

    def resume(self, job: JobOrId) -> Record:
        """Queues a paused job again, and returns it."""
        return self._json(Request("POST", job_path(job, "resume")))

    def wait(self, job: JobOrId, timeout: float | None = None) -> Record:
        """Returns the job once it has succeeded, however often the daemon restarts meanwhile.
        Raises JobFailed if it fails or is cancelled, and TimeoutError after `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        delays = backoff()
        while True:
            seconds = max(0, min(POLL_SECONDS, deadline - time.monotonic()))
            request = Request("GET", job_path(job), {"wait": f"{seconds:.3f}"})
            try:
                with self._transport.open(request, seconds + POLL_GRACE_SECONDS) as response:
                    now = response.json()
            except Error as error:
                if not self._transport.is_transient(error):
                    raise
                last_status = error.message
            else:
                if now["state"] == "succeeded":
                    return now
                if now["done"]:
                    raise JobFailed.of(now)
                last_status = f"job {now['id']} is {now['state']}, at step {now['step']}"
                delays = backoff()
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"after {timeout} s, {last_status}")
            time.sleep(min(left, next(delays)))

    def stream(self, job: JobOrId | None = None, *, after: int | None = None) -> Iterator[Record]:
        """Yields the job's events past the seq `after`, each once, until the job is done. After a
        lost connection or a restart it continues where it was. Without a job, it yields every
        job's changes of state, and never ends."""
        path = "/v1/events" if job is None else job_path(job, "events")
        headers = {"Accept": "text/event-stream"}
        delays = backoff()
        while True:
            request = Request("GET", path, {"after": after}, headers=headers)
            try:
                with self._transport.open(request) as response:
                    if response.raw.status == 204:
                        return
                    for line in response.lines():
                        if line.startswith(b"data:"):
                            event = json.loads(line.removeprefix(b"data:"))
                            after, delays = event["seq"], backoff()
                            yield event
            except Error as error:
                if not self._transport.is_transient(error):
                    raise
            time.sleep(next(delays))

    def metrics(
        self,
        job: JobOrId,
        *,
        split: str | None = None,
        names: str | Sequence[str] | None = None,
        max_points: int | None = None,
    ) -> list[Record]:
        """Flat records, as pandas.DataFrame takes them: seq, step, time, split and each metric."""
        names = names if names is None or isinstance(names, str) else ",".join(names)
        rows = self._list(job_path(job, "metrics"), split=split, names=names, max_points=max_points)
        records = []
        for row in rows:
            values = row.pop("values")
            records.append(row | {name: values[name] for name in values if name not in row})
        return records

    def profile(self, job: JobOrId) -> Record:
        """Where a training step's time goes, with `phases` and `layers` as flat records."""
        return self._json(Request("GET", job_path(job, "profile")))

    def report(
        self, job: JobOrId, *, split: str | None = None, checkpoint: int | str | None = None
    ) -> Record:
        """The report of a classifier or a regressor on one of the job's evaluation sets."""
        query = {"split": split, "checkpoint": checkpoint}
        return self._json(Request("GET", job_path(job, "report"), query))

    def models(self) -> list[Record]:
        """The named models, by name."""
        return list(self._list("/v1/models"))

    def model(self, name: str) -> Record:
        """A named model, with its current `version`, its `versions` and its `history`."""
        return self._json(Request("GET", model_path(name)))

    def publish(self, job: JobOrId, name: str, *, checkpoint: int | str | None = None) -> Record:
        """Makes the job's weights the current version of a named model, and returns the model."""
        body = {"job": job if isinstance(job, str) else job["id"], "checkpoint": checkpoint}
        return self._json_once(Request("PUT", model_path(name), body=encode(body)))

    def rollback(self, name: str, version: int) -> Record:
        """Makes that version the model's current one, and returns the model."""
        return self._json(Request("PUT", model_path(name), body=encode({"version": version})))

    def delete_model(self, name: str, *, version: int | None = None) -> Record:
        """Deletes a named model, or one version that is not its current one."""
        return self._json_once(Request("DELETE", model_path(name), {"version": version}))

    def upload(self, source: Any, name: str | None = None) -> str:
        """Sends bytes, a file, a folder as a zip archive, or a DataFrame of pandas or Polars, and
        returns the "upload:" path for a spec. It replaces any upload of that name, which by default
        is the file's or the folder's. A folder's upload always has a name that ends in .zip, and a
        DataFrame's one that ends in .parquet or .csv."""
        if is_frame(source):
            with tempfile.TemporaryDirectory(prefix="traind-") as scratch:
                return self.upload(*write_frame(source, Path(scratch), name))
        body = source if isinstance(source, bytes) else Path(source)
        if isinstance(body, Path) and body.is_dir():
            with tempfile.TemporaryDirectory(prefix="traind-") as scratch:
                archive = Path(scratch, "folder.zip")
                if left_out := write_archive(archive, body):
                    warnings.warn(left_out, DataWarning, stacklevel=2)
                return self.upload(archive, archive_name(body, name))
        if name is None:
            if isinstance(body, bytes):
                raise TypeError("an upload of bytes needs a name")
            name = body.name
        request = Request("PUT", f"/v1/uploads/{quote(name, safe='')}", body=body)
        try:
            return str(self._json(request)["path"])
        except Error as error:
            if error.param == "name":
                error.hint = f'choose another, as with name="data.csv"; {error.hint}'
            raise

    def predict(
        self,
        job: JobOrId,
        examples: Any = None,
        *,
        checkpoint: int | str | None = None,
        output: Literal["prediction", "embedding"] | None = None,
        threshold: float | None = None,
        **members: Any,
    ) -> list[Record]:
        """One prediction for each example, by a job or by "model:NAME" or "model:NAME@VERSION".

        `examples` is a list of rows, a DataFrame, an array, or the path or bytes of a table or an
        image. Or name them, as rows, inputs, images, prompts, conversations or histories. Other
        keywords, such as k, go into the request as they are. Each of the daemon's warnings about
        the examples is issued as a DataWarning. With output="embedding", each record has only
        `embedding`: the numbers that the model's head reads.

        A conversation is a list of messages such as {"role": "user", "content": "Hello"}. Prompts
        and conversations take max_tokens, temperature, top_p, seed and stop, which is a text or
        a list of texts and token ids before which an answer ends.
        """
        body, content_type = prediction_body(examples, members)
        path, query = weights_path(job, "predict")
        query |= {"checkpoint": checkpoint, "output": output, "threshold": threshold}
        headers = {"Content-Type": content_type}
        response = self._json(Request("POST", path, query, body, headers))
        for message in response.get("warnings", ()):
            warnings.warn(message, DataWarning, stacklevel=2)
        return list(response["predictions"])

    def download(
        self,
        job: JobOrId,
        path: StrPath,
        *,
        checkpoint: int | str | None = None,
        export: Literal["safetensors", "onnx", "huggingface", "peft"] | None = None,
    ) -> Path:
        """Saves a checkpoint (by default the latest), or an export of one (by default the best),
        as the file `path`. That is replaced whole or not at all. The exports "huggingface" and
        "peft" are zip archives. An export may be of "model:NAME" too."""
        if export:
            route, query = weights_path(job, "export")
            request = Request("GET", route, query | {"format": export, "checkpoint": checkpoint})
        else:
            which = "latest" if checkpoint is None else checkpoint
            request = Request("GET", job_path(job, "checkpoints", which))
        return self._save(request, path)

    def predictions(self, job: JobOrId, path: StrPath) -> Path:
        """Saves the CSV of a job in the mode "predict" as the file `path`."""
        return self._save(Request("GET", job_path(job, "predictions")), path)

    def _save(self, request: Request, path: StrPath) -> Path:
        target = Path(path)
        if target.is_dir():
            raise IsADirectoryError(f"{target} is a folder; give the file's own path")
        self._transport.call(request, lambda response: save(response, target), self._retry_seconds)
        return target
