"""The package in clients/python, against the real daemon and the harness's own requests."""

import json
import math
import os
import re
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import numpy as np
import pytest

import traind
from support.churn import TEST, TRAIN, as_csv
from support.decoders import QUESTIONS, chat_spec
from support.harness import (
    DEADLINE_SECONDS,
    REPOSITORY,
    diverging_spec,
    endless_spec,
    tiny_spec,
    until,
)
from support.images import encode, listed, noise, write_tree
from support.images import spec_for as image_spec
from support.interactions import rows_of, walks
from support.interactions import spec_for as history_spec
from support.text import language_spec
from traind import _discovery


@pytest.fixture(autouse=True)
def nothing_to_find(monkeypatch, tmp_path):
    """No test may reach a daemon that the machine happens to run."""
    for name in "URL", "TOKEN", "SOCKET", "STATE_DIR":
        monkeypatch.delenv(f"TRAIND_{name}", raising=False)
    monkeypatch.setattr(_discovery, "SERVICE_SOCKET", tmp_path / "service.socket")
    monkeypatch.setattr(_discovery, "SERVICE_STATE_DIR", tmp_path / "service")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def client(shared_daemon):
    return traind.Client(state_dir=shared_daemon.state_dir)


@pytest.fixture(scope="module")
def tiny(client):
    return client.wait(client.submit(tiny_spec()))


def raised(kind, function, *args, **options):
    with pytest.raises(kind) as caught:
        function(*args, **options)
    return caught.value


@contextmanager
def breaking_relay(daemon, cuts):
    """Yields a URL of the daemon. Each connection's answer ends after as many bytes as the next of
    `cuts`, which are used up; the later ones are whole."""
    address = urlsplit(daemon.url)

    def forward(source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            left = cuts.pop(0) if cuts else 1 << 40
            with socket.create_connection((address.hostname, address.port)) as upstream:
                sender = threading.Thread(target=forward, args=(self.request, upstream))
                sender.start()
                with suppress(OSError):
                    while left and (chunk := upstream.recv(min(left, 65536))):
                        self.request.sendall(chunk)
                        left -= len(chunk)
                    self.request.shutdown(socket.SHUT_WR)
                sender.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
            thread.join()


# Jobs


def test_a_job_and_its_rows_are_the_daemons(shared_daemon, client, tiny):
    assert tiny == client.job(tiny["id"]) == shared_daemon.job(tiny)
    assert list(client.stream(tiny)) == shared_daemon.events(tiny)
    assert client.dry_run(tiny_spec())["plan"] == shared_daemon.dry_run(tiny_spec())["plan"]
    val = client.metrics(tiny, split="val", names=["loss", "accuracy"])
    assert [record["step"] for record in val] == [50, 100]
    assert set(val[1]) == {"seq", "step", "time", "split", "loss", "accuracy"}
    assert val[1]["loss"] == tiny["metrics"]["val"]["loss"]


def test_lists_are_read_past_their_first_page(client):
    spec = tiny_spec(trainer={"train_steps": 1100, "steps_per_loop": 1, "eval_every_steps": 1100})
    job = client.wait(client.submit(spec))
    assert [row["step"] for row in client.metrics(job, split="train")] == list(range(1, 1101))
    assert 2 <= len(client.metrics(job, max_points=20)) <= 20


def test_jobs_are_filtered_and_controlled(client, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(endless_spec(labels={"team": "a&b", "n": "1"})))
    job = client.submit("job.json")
    assert client.pause(job)["state"] == "paused"
    assert "is paused" in str(raised(TimeoutError, client.wait, job, timeout=0.05))
    for query in {"labels": {"team": "a&b", "n": "1"}}, {"state": "paused"}, {"limit": 1}:
        assert [each["id"] for each in client.jobs(**query)] == [job["id"]]
    assert client.jobs(labels={"team": "a&b", "n": "2"}) == []
    assert client.resume(job)["state"] in ("queued", "running")
    assert client.cancel(job)["state"] == "cancelled"
    assert raised(traind.JobFailed, client.wait, job).code == "cancelled"


def test_errors_say_what_the_daemon_said(shared_daemon, client):
    spec = tiny_spec(model_dir="../x")
    error, said = raised(traind.Error, client.submit, spec), shared_daemon.refuse(spec, 403)
    assert error.status == 403 and said["hint"] in str(error)
    assert {name: getattr(error, name) for name in said} == said
    assert raised(traind.Error, client.wait, "no such job").status == 404
    assert raised(traind.Error, list, client.stream("none")).status == 404

    failure = raised(traind.JobFailed, client.wait, client.submit(diverging_spec()))
    assert failure.code == "diverged" and failure.job["error"]["message"] in str(failure)


# Breaks


def test_a_lost_answer_makes_no_second_job(shared_daemon, client):
    cuts = [40, 300]  # in the answer's head, and in its body
    with breaking_relay(shared_daemon, cuts) as url:
        job = traind.Client(url, shared_daemon.token).submit(tiny_spec(labels={"once": "1"}))
    assert not cuts and client.jobs(labels={"once": "1"})[-1]["id"] == job["id"]
    assert len(client.jobs(labels={"once": "1"})) == 1
    first, second = (client.submit(tiny_spec(), idempotency_key="mine") for _ in range(2))
    assert client.wait(first)["id"] == second["id"]


def test_a_stream_that_is_cut_anywhere_gives_each_event_once(shared_daemon, tiny):
    cuts = np.random.default_rng(0).integers(450, 900, size=5).tolist()
    with breaking_relay(shared_daemon, cuts) as url:
        events = list(traind.Client(url, shared_daemon.token).stream(tiny))
    assert not cuts and events == shared_daemon.events(tiny)


def test_a_download_is_whole_or_absent(shared_daemon, client, tiny, tmp_path):
    path, whole = tmp_path / "model", shared_daemon.download(tiny)
    path.write_bytes(b"old")
    with breaking_relay(shared_daemon, [len(whole), 20, len(whole)]) as url:
        hasty = traind.Client(url, shared_daemon.token, retry_seconds=0)
        raised(traind.Unreachable, hasty.download, tiny, path)
        assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
        assert traind.Client(url, shared_daemon.token).download(tiny, path).read_bytes() == whole
    assert client.download(tiny, path, checkpoint=50).read_bytes() == shared_daemon.download(
        tiny, 50
    )
    assert client.download(tiny, path, export="onnx").read_bytes() == shared_daemon.export(
        tiny, "onnx"
    )
    raised(FileNotFoundError, client.download, tiny, "no/such/folder")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_waiting_and_streaming_survive_a_restart_with_a_new_token(daemon, end):
    client = traind.Client(state_dir=daemon.state_dir, retry_seconds=0)
    job = client.submit(endless_spec())
    client.pause(job)
    events = []
    streaming = threading.Thread(target=events.extend, args=(client.stream(job),), daemon=True)
    streaming.start()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.wait, job, DEADLINE_SECONDS)
        until(lambda: events and b"long_polls 1" in daemon.get("/metrics").body, "both to wait")
        getattr(daemon, end)()
        (daemon.state_dir / "token").unlink()
        daemon.start().cancel(job)
        assert raised(traind.JobFailed, waiting.result).code == "cancelled"
    streaming.join(DEADLINE_SECONDS)
    assert not streaming.is_alive()
    assert events == daemon.events(job)


# Uploads and predictions


def test_an_upload_is_streamed_and_its_refusal_is_read(start_daemon, tmp_path):
    daemon = start_daemon(args=["--upload-limit", "8M"])
    client, contents = traind.Client(daemon.url, daemon.token), os.urandom(8 << 20)
    (tmp_path / "big.bin").write_bytes(contents)
    tracemalloc.start()
    try:
        assert client.upload("big.bin") == "upload:big.bin"
        assert tracemalloc.get_traced_memory()[1] < len(contents) / 2
    finally:
        tracemalloc.stop()
    assert daemon.get("/v1/uploads/big.bin").body == contents
    assert raised(traind.Error, client.upload, contents + b"!", "more").code == "too_large"
    assert client.upload(b"", "empty") == "upload:empty"
    raised(FileNotFoundError, client.upload, "absent.csv")


class Frame:
    """As much of a pandas DataFrame as the client uses."""

    columns = ("months", "plan")

    def __init__(self, missing):
        self.missing = missing

    def __len__(self):
        return len(TEST)

    def to_dict(self, orient):
        assert orient == "records"
        months = (
            self.missing if row["months"] is None else np.int64(row["months"]) for row in TEST
        )
        return [{"months": n, "plan": row["plan"]} for n, row in zip(months, TEST, strict=True)]


class NotAvailable:
    """Behaves as pandas.NA does."""

    def __ne__(self, other):
        return self

    def __bool__(self):
        raise TypeError


def test_every_format_of_a_table_predicts_the_same(shared_daemon, client, tmp_path):
    path = client.upload(as_csv(TRAIN, ["months", "plan", "churned"]), "churn.csv")
    spec = {"data": {"train": {"path": path}, "target": "churned"}, "trainer": {"train_steps": 20}}
    job = client.wait(client.submit(spec))
    (tmp_path / "new.csv").write_bytes(as_csv(TEST))
    (tmp_path / "new.tsv").write_bytes(as_csv(TEST, delimiter="\t"))
    expected = shared_daemon.predict(job, as_csv(TEST))
    frames = [Frame(missing) for missing in (math.nan, np.float32("nan"), NotAvailable())]
    for examples in TEST, iter(TEST), "new.csv", tmp_path / "new.tsv", as_csv(TEST), *frames:
        assert client.predict(job, examples) == expected


def test_arrays_and_images_are_predicted(shared_daemon, client, tiny, tmp_path):
    inputs = np.random.default_rng(0).normal(size=(3, 16)).astype("f")
    expected = shared_daemon.predict(tiny, {"inputs": inputs.tolist()}, checkpoint=50)
    assert client.predict(tiny, inputs, checkpoint=50) == expected
    assert client.predict(tiny, list(inputs), checkpoint=100) != expected

    files = {f"{label}/{i}.png": encode(noise(i)) for label in "ab" for i in range(4)}
    write_tree(shared_daemon.data_root / "pets", files)
    job = client.wait(client.submit(image_spec("pets")))
    path = shared_daemon.data_root / "pets/a/0.png"
    expected = shared_daemon.predict(job, listed(files["a/0.png"], files["a/1.png"]))
    assert client.predict(job, path) == expected[:1]
    assert client.predict(job, [path, files["a/1.png"]]) == expected


def test_prompts_and_histories_take_their_options(shared_daemon, client):
    (shared_daemon.data_root / "cycle.txt").write_text("abcdefgh" * 125)
    for spec, body in [
        (language_spec("gpt"), {"prompts": ["ab"], "max_tokens": 3}),
        (history_spec(shared_daemon, rows_of(walks()), steps=2), {"histories": [["i3"]], "k": 2}),
    ]:
        job = client.wait(client.submit(spec))
        assert client.predict(job, **body) == shared_daemon.predict(job, body)
    assert "prompts=" in str(raised(TypeError, client.predict, job, ["ab"]))
    assert "either" in str(raised(TypeError, client.predict, job))


def test_conversations_are_answered_up_to_a_stop(shared_daemon, client):
    job = client.wait(client.submit(chat_spec(shared_daemon, trainer={"train_steps": 1})))
    body = {"conversations": QUESTIONS, "max_tokens": 8, "top_p": 0.5, "seed": 1}
    answers = client.predict(job, **body)
    assert answers == shared_daemon.predict(job, body) != client.predict(job, **body | {"top_p": 1})
    text = answers[0]["text"]
    letter = re.findall("[a-z]", text)[-1]
    for stop in letter, [letter], (letter,):
        first = client.predict(job, **body, stop=stop)[0]
        assert (first["text"], first["finish_reason"]) == (text.split(letter)[0], "stop")
    assert "either" in str(raised(TypeError, client.predict, job, prompts=["a"], **body))


# Finding the daemon


def test_each_way_to_a_daemon_comes_before_the_next(start_daemon, tiny, shared_daemon, monkeypatch):
    """The ways are added from last to first, and lead to two daemons in turn."""
    other = start_daemon(args=["--socket", os.path.abspath("s")])

    def finds(daemon, **options):
        assert bool(traind.Client(**options).jobs()) == (daemon is shared_daemon)

    tried = str(raised(traind.Unreachable, traind.Client))
    assert re.search("TRAIND_URL.*state/address.*service.socket.*service/address", tried)
    os.symlink(shared_daemon.state_dir, "service")
    finds(shared_daemon)
    os.symlink("s", "service.socket")
    finds(other)
    os.symlink(shared_daemon.state_dir, "state")
    finds(shared_daemon)
    monkeypatch.setenv("TRAIND_STATE_DIR", str(other.state_dir))
    finds(other)
    monkeypatch.setenv("TRAIND_STATE_DIR", "state")
    monkeypatch.setenv("TRAIND_SOCKET", "s")
    finds(other)
    monkeypatch.setenv("TRAIND_URL", shared_daemon.url)
    monkeypatch.setenv("TRAIND_TOKEN", shared_daemon.token)
    finds(shared_daemon)
    finds(other, socket="s")
    finds(other, state_dir=other.state_dir)
    finds(other, url=other.url, token=other.token)


def test_a_folders_token_goes_with_its_address_only(shared_daemon, monkeypatch):
    """The daemon would accept the token, so 401 shows that it was not sent."""
    os.symlink(shared_daemon.state_dir, "state")
    monkeypatch.setenv("TRAIND_STATE_DIR", "state")
    assert raised(traind.Error, traind.Client(shared_daemon.url).jobs).status == 401
    raised(ValueError, traind.Client, shared_daemon.url, state_dir="state")
    monkeypatch.setenv("TRAIND_URL", shared_daemon.url)
    assert raised(traind.Error, traind.Client().jobs).status == 401


def test_the_token_variable_serves_a_url_unless_it_is_anothers(shared_daemon, tiny, monkeypatch):
    monkeypatch.setenv("TRAIND_TOKEN", shared_daemon.token)
    assert traind.Client(shared_daemon.url).job(tiny) == tiny
    monkeypatch.setenv("TRAIND_URL", f"{shared_daemon.url}/another")
    assert raised(traind.Error, traind.Client(shared_daemon.url).jobs).status == 401


def test_the_read_only_token_is_the_second_choice(shared_daemon, tiny):
    os.mkdir("state")
    for name in "address", "token.readonly":
        shutil.copy(shared_daemon.state_dir / name, "state")
    assert traind.Client().job(tiny) == tiny
    assert raised(traind.Error, traind.Client().submit, tiny_spec()).status == 403


def test_a_named_daemon_that_is_absent_is_not_replaced_or_awaited(shared_daemon):
    os.symlink(shared_daemon.state_dir, "state")
    for way in "socket", "state_dir":
        assert "absent" in str(
            raised(traind.Unreachable, traind.Client(**{way: "absent"}).wait, "x")
        )
    raised(ValueError, traind.Client, "127.0.0.1")


def test_https_trusts_only_what_it_is_told_to(start_daemon, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"openssl {request} {files}".split(), check=True, capture_output=True)
    daemon = start_daemon(
        args=["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    )
    error = raised(traind.Unreachable, traind.Client(state_dir=daemon.state_dir).jobs)
    assert isinstance(error.__cause__, ssl.SSLCertVerificationError)
    context = ssl.create_default_context(cafile="cert.pem")
    client = traind.Client(state_dir=daemon.state_dir, ssl_context=context)
    assert client.wait(client.submit(tiny_spec()))["step"] == 100


@pytest.mark.slow
def test_it_installs_with_pip_and_runs_the_manuals_example(shared_daemon, tmp_path):
    shutil.copytree(REPOSITORY / "clients/python", "copy")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--disable-pip-version-check", "--target", "site", "./copy"], check=True)
    shutil.rmtree("copy")
    version = shared_daemon.get("/v1/info").json["version"]
    assert (tmp_path / f"site/traind-{version}.dist-info").is_dir()
    assert (tmp_path / "site/traind/py.typed").exists()

    (tmp_path / "churn.csv").write_bytes(as_csv(TRAIN, ["months", "plan", "churned"]))
    example = re.search(
        r"```python\n(.*?)```", (REPOSITORY / "docs/reference/python.md").read_text(), re.S
    )[1]
    env = {"PYTHONPATH": "site", "TRAIND_STATE_DIR": str(shared_daemon.state_dir)}
    command = [sys.executable, "-S", "-c", example]  # -S leaves only the standard library
    output = subprocess.check_output(command, env=env, text=True)
    assert "'probabilities'" in output and (tmp_path / "churn.onnx").stat().st_size > 0
