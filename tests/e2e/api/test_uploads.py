"""Uploads: how they arrive, what a failure leaves, and how jobs keep theirs."""

import errno
import io
import os
import random
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from support.faults import faulty, preloads
from support.files import bits, final_weights, names_in
from support.harness import Response, endless_spec, tiny_spec, until

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def put(daemon, name, body, **options):
    return daemon.request("PUT", f"/v1/uploads/{name}", body, **options)


def contents(daemon, name):
    response = daemon.get(f"/v1/uploads/{name}")
    return response.body if response.status == 200 else response.status


def begin_put(daemon, name, **headers):
    """A connection that has sent the headers of a PUT, and no more."""
    connection = daemon.connect()
    connection.putrequest("PUT", f"/v1/uploads/{name}")
    connection.putheader("Authorization", f"Bearer {daemon.token}")
    for header, value in headers.items():
        connection.putheader(header.replace("_", "-"), value)
    connection.endheaders()
    return connection


def answer(connection):
    with closing(connection):
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())


def put_in_chunks(daemon, name, chunks):
    connection = begin_put(daemon, name, Transfer_Encoding="chunked")
    connection.send(b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""]))
    return answer(connection)


def arriving_bytes(daemon):
    """The sizes of the files that the daemon has open in the folder of uploads."""
    sizes = []
    for entry in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        try:
            if "/uploads/" in os.readlink(entry):
                sizes.append(entry.stat().st_size)
        except FileNotFoundError:
            continue
    return sizes


def test_an_upload_is_stored_listed_replaced_and_deleted(daemon):
    assert daemon.get("/v1/uploads").expect(200) == {"data": [], "next": "", "has_more": False}
    sizes = {"a.csv": 0, "b-1": 1, "c_": MIB, "d": MIB + 1, "e" * 200: 5 * MIB + 17}
    for name, size in sizes.items():
        stored = put(daemon, name, noise(size)).expect(201)
        assert (stored["name"], stored["path"], stored["bytes"]) == (name, f"upload:{name}", size)
    daemon.kill()
    daemon.start()
    assert all(contents(daemon, name) == noise(size) for name, size in sizes.items())
    listed = daemon.rows("/v1/uploads", limit=2)
    assert [(row["name"], row["bytes"]) for row in listed] == list(sizes.items())

    assert put(daemon, "d", b"new").expect(200)["bytes"] == 3
    assert contents(daemon, "d") == b"new"
    assert daemon.request("DELETE", "/v1/uploads/d").expect(200)["name"] == "d"
    assert daemon.request("DELETE", "/v1/uploads/d").status == contents(daemon, "d") == 404


@pytest.mark.parametrize("name", [".hidden", "..", "a/b", "..%2Ftoken", "a%20b", "%FF", "x" * 201])
def test_an_unsafe_name_is_refused(shared_daemon, name):
    for method in "PUT", "GET", "DELETE":
        assert shared_daemon.request(method, f"/v1/uploads/{name}").error(400)["param"] == "name"


def test_the_read_only_token_only_reads(shared_daemon):
    shared_daemon.upload("kept", b"1")
    token = shared_daemon.readonly_token
    for method in "PUT", "DELETE":
        assert shared_daemon.request(method, "/v1/uploads/kept", b"2", token=token).status == 403
    assert shared_daemon.get("/v1/uploads/kept", token=token).body == b"1"


@pytest.mark.parametrize("largest", [40, 5000, 3 * MIB])
def test_chunks_of_any_size_arrive_in_order(shared_daemon, largest):
    rng, data, chunks, at = random.Random(largest), noise(2 * MIB + 5), [], 0
    while at < len(data):
        chunks.append(data[at : (at := at + rng.randint(1, largest))])
    assert put_in_chunks(shared_daemon, "chunks", chunks).json["bytes"] == len(data)
    assert contents(shared_daemon, "chunks") == data


def test_a_client_that_asks_first_is_told_to_go_on_or_refused(start_daemon):
    daemon = start_daemon(args=["--upload-limit", "2M"])
    connection = begin_put(daemon, "a", Content_Length=2 * MIB, Expect="100-continue")
    assert connection.sock.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 100"
    connection.send(noise(2 * MIB))
    answer(connection).expect(201)

    early = answer(begin_put(daemon, "a", Content_Length=2 * MIB + 1, Expect="100-continue"))
    assert str(2 * MIB) in early.error(413)["message"]
    assert answer(begin_put(daemon, "a", Content_Length=1 << 40)).status == 413
    assert put(daemon, "a", bytes(3 * MIB)).status == 413
    assert put_in_chunks(daemon, "a", [bytes(MIB)] * 3).status == 413
    assert contents(daemon, "a") == noise(2 * MIB)
    until(lambda: not arriving_bytes(daemon), "the refused upload to be dropped")
    assert names_in(daemon.state_dir / "uploads") == ["a"]


def test_more_than_the_disk_holds_is_refused_at_once(start_daemon):
    daemon = start_daemon(args=["--upload-limit", "1000000T"])
    size = 2 * shutil.disk_usage(daemon.state_dir).total
    assert answer(begin_put(daemon, "a", Content_Length=size)).error(507)["code"] == "disk_full"


@pytest.mark.parametrize("ending", ["hang up", "stall", "kill", "stop"])
def test_an_upload_that_is_cut_short_leaves_the_old_one(start_daemon, ending):
    daemon = start_daemon(args=["--client-timeout", "1" if ending == "stall" else "30"])
    daemon.upload("a", b"old")
    with closing(begin_put(daemon, "a", Content_Length=8 * MIB)) as connection:
        connection.send(noise(3 * MIB))
        until(lambda: sum(arriving_bytes(daemon)) >= 2 * MIB, "blocks to reach the disk")
        assert contents(daemon, "a") == b"old"
        if ending == "stall":
            assert answer(connection).status == 408
        elif ending != "hang up":
            getattr(daemon, ending)()
            daemon.start()
    until(lambda: not arriving_bytes(daemon), "the upload to be dropped")
    assert names_in(daemon.state_dir / "uploads") == ["a"]
    assert contents(daemon, "a") == b"old"


@pytest.mark.slow
def test_an_upload_that_keeps_coming_may_outlast_the_timeout(start_daemon):
    daemon = start_daemon(args=["--client-timeout", "1"])
    connection = begin_put(daemon, "a", Content_Length=8 * 65536)
    for _ in range(8):
        connection.send(bytes(65536))
        time.sleep(0.2)
    answer(connection).expect(201)


def test_racing_uploads_leave_one_whole_file(shared_daemon):
    versions = [noise(2 * MIB + seed, seed) for seed in range(6)]

    def send_and_read(data):
        shared_daemon.upload("raced", data)
        return contents(shared_daemon, "raced") in versions

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(send_and_read, versions))


@preloads
def test_a_failure_at_each_call_leaves_the_old_file_or_the_new(tmp_path):
    new = noise(2 * MIB + 1)

    def attempt(name, **fault):
        """The status of a replacing upload, and what is there after a kill."""
        (tmp_path / name / "state/uploads").mkdir(parents=True)
        (tmp_path / name / "state/uploads/a").write_bytes(b"old")
        daemon = faulty(tmp_path / name, FAULT_ROOT=tmp_path / name / "state/uploads", **fault)
        try:
            status = put(daemon.start(), "a", new).status
            assert names_in(daemon.state_dir / "uploads") == ["a"]
            daemon.kill()
            return status, contents(daemon.start(), "a")
        finally:
            daemon.kill()

    assert attempt("unbroken") == (200, new)
    calls = [line.split()[1] for line in (tmp_path / "unbroken/calls").read_text().splitlines()]
    assert calls == ["write"] * 3 + ["sync", "rename", "sync"]
    for at in range(1, len(calls) + 1):
        cause, status = [(errno.EIO, 500), (errno.ENOSPC, 507)][at % 2]
        left = new if at == len(calls) else b"old"
        assert attempt(str(at), FAULT_AT=at, FAULT_ERRNO=cause) == (status, left)


# In jobs


def upload_arrays(daemon, seed):
    rng = np.random.default_rng(seed)
    arrays = {"inputs": rng.normal(size=(64, 16)), "labels": rng.integers(3, size=64)}
    source = {"format": "npy", "examples": None, "shape": None, "classes": None}
    for field, array in arrays.items():
        np.save(file := io.BytesIO(), array)
        source[field] = daemon.upload(f"{field}.npy", file.getvalue())
    return source


def test_a_missing_upload_is_named(shared_daemon):
    source = upload_arrays(shared_daemon, 0)
    for path, words in ("upload:absent.npy", "upload:absent.npy"), ("upload:../token", "name"):
        error = shared_daemon.refuse(tiny_spec(data={"train": source | {"labels": path}}))
        assert error["param"] == "data.train.labels" and words in error["message"]
    until(lambda: not list(shared_daemon.state_dir.glob("pins/*")), "the pins to go")


def test_a_job_keeps_its_uploads(start_daemon):
    daemon = start_daemon(threads=1)
    spec = tiny_spec(data={"train": upload_arrays(daemon, 0)})
    first = daemon.run(spec)
    warm = daemon.upload("warm.safetensors", daemon.export(first))
    later = {"train_steps": 20, "data": {"train": spec["data"]["train"] | {"scale": 2}}}
    spec |= {"stages": [{"train_steps": 20}, later], "trainer": {"init_from": {"path": warm}}}
    undisturbed = daemon.run(spec)

    blocker = daemon.submit(endless_spec())
    job = daemon.submit(spec)
    upload_arrays(daemon, 1)
    for name in "labels.npy", "warm.safetensors":
        daemon.request("DELETE", f"/v1/uploads/{name}").expect(200)
    daemon.kill()
    daemon.start().cancel(blocker)
    daemon.wait(job)
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, undisturbed))
    until(lambda: not list(daemon.state_dir.glob("pins/*")), "the pins to go")


def test_an_evaluation_reads_what_the_trainer_keeps(daemon):
    trainer = {"train_steps": 10**9, "eval_every_steps": 5000, "steps_per_loop": 5000}
    spec = endless_spec(model_dir="m", data={"eval": upload_arrays(daemon, 0)}, trainer=trainer)
    job = daemon.submit(spec)
    until(lambda: daemon.checkpoints(job), "a checkpoint")
    daemon.post(daemon.path(job, "pause")).expect(200)
    upload_arrays(daemon, 1)

    def loss(**more):
        scored = daemon.run({"mode": "eval", "model_dir": "m"} | more)
        return scored["step"], scored["metrics"]["val"]["loss"]

    own = [(row["step"], row["values"]["loss"]) for row in daemon.metrics(job, split="val")]
    assert loss() in own
    replaced = loss(data={"eval": spec["data"]["eval"]})
    assert replaced not in own
    daemon.cancel(job)
    until(lambda: not list(daemon.state_dir.glob("pins/*")), "the pins to go")
    assert loss() == replaced


def test_a_form_is_not_taken_for_a_file(daemon):
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    error = daemon.request("PUT", "/v1/uploads/form.csv", b"--x", headers=headers).error(400)
    assert "curl -T" in error["message"]
    assert daemon.get("/v1/uploads/form.csv").status == 404
