"""What trainctl and the Python client both pass on: warnings, images and certificates' faults."""

import json
import ssl
import subprocess
import warnings

import pytest

import traind
from support.harness import tiny_spec
from support.images import encode, folder, noise, spec_for
from support.tables import csv_text, customers, save_csv, without
from support.trainctl import UNREACHABLE, Trainctl


def test_a_predictions_warnings_reach_the_user(shared_daemon, tmp_path):
    rows = without(customers(100), "spend", "joined")
    data = {"train": save_csv(shared_daemon, "customers.csv", rows), "target": "churned"}
    job = shared_daemon.run({"data": data, "trainer": {"train_steps": 5}})
    odd = without(rows[:3], "age")
    answer = shared_daemon.post(shared_daemon.path(job, "predict"), {"rows": odd}).expect(200)
    absent, missing = answer["warnings"]

    ctl = Trainctl(tmp_path, shared_daemon.state_dir)
    for options in [], ["--csv"]:
        done = ctl("predict", job["id"], "-", *options, stdin={"rows": odd})
        assert done.stderr == f"trainctl: warning: {absent}\ntrainctl: warning: {missing}\n"
        assert len(done.stdout.splitlines()) == 1 + len(odd)
    assert ctl("predict", job["id"], "-", stdin=csv_text(rows)).stderr == ""

    client = traind.Client(state_dir=shared_daemon.state_dir)
    with pytest.warns(traind.DataWarning) as caught:
        assert client.predict(job, odd) == answer["predictions"]
    assert [(str(each.message), each.filename) for each in caught] == [
        (absent, __file__),
        (missing, __file__),
    ]
    with warnings.catch_warnings(action="error"):
        client.predict(job, rows)


def test_images_of_each_format(shared_daemon, tmp_path):
    job = shared_daemon.run(spec_for(folder(shared_daemon, "pictures")))
    ctl = Trainctl(tmp_path, shared_daemon.state_dir)
    client = traind.Client(state_dir=shared_daemon.state_dir)
    for kind in "WEBP", "GIF", "BMP":
        path = tmp_path / f"picture.{kind.lower()}"
        path.write_bytes(encode(noise(1), kind))
        expected = shared_daemon.predict(job, path.read_bytes())
        assert ctl.json("predict", job["id"], path)["predictions"] == expected
        assert client.predict(job, path) == client.predict(job, images=[path]) == expected


def test_a_spec_may_start_with_a_byte_order_mark(shared_daemon, tmp_path):
    path = tmp_path / "spec.json"
    path.write_text(json.dumps(tiny_spec()), encoding="utf-8-sig")
    plans = [
        Trainctl(tmp_path, shared_daemon.state_dir).json("submit", path, "--dry-run"),
        traind.Client(state_dir=shared_daemon.state_dir).dry_run(path),
    ]
    assert [each["plan"]["total_steps"] for each in plans] == [100, 100]


def test_a_certificate_for_a_host_name_is_explained(start_daemon, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = "-addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
    words = f"openssl {request} {files}".split()
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    certificate = tmp_path / "cert.pem"
    daemon = start_daemon(args=["--tls-cert", certificate, "--tls-key", tmp_path / "key.pem"])
    by_name = daemon.url.replace("127.0.0.1", "localhost")

    ctl = Trainctl(tmp_path, daemon.state_dir)
    assert "--ca-file" in ctl("list", status=UNREACHABLE).stderr
    reason, hint = ctl("list", "--ca-file", certificate, status=UNREACHABLE).stderr.splitlines()
    assert "subject name" in reason
    assert "--url https://NAME:PORT" in hint and "--ca-file" not in hint
    ctl("list", "--ca-file", certificate, "--url", by_name, env={"TRAIND_TOKEN": daemon.token})

    context = ssl.create_default_context(cafile=certificate)
    with pytest.raises(traind.Unreachable, match=r"IP address mismatch.*give url="):
        traind.Client(state_dir=daemon.state_dir, ssl_context=context).jobs()
    assert traind.Client(by_name, daemon.token, ssl_context=context).jobs() == []
