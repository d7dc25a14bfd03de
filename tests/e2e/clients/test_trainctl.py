"""trainctl against the real daemon, as a person and as a script would use it."""

import csv
import io
import json
import os
import pty
import re
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.harness import (
    DEADLINE_SECONDS,
    REPOSITORY,
    SANITIZER_REPORT,
    diverging_spec,
    endless_spec,
    tiny_spec,
)
from support.images import encode, noise
from support.trainctl import DIFFERENT, FAILED, REFUSED, TRAINCTL, UNREACHABLE, USAGE, Trainctl

CONTROLS = re.compile("[\0-\t\x0b-\x1f\x7f-\x9f]")
LABELS = ["no", 'yes, "sure"']


@pytest.fixture
def ctl(shared_daemon, tmp_path):
    return Trainctl(tmp_path, shared_daemon.state_dir)


@pytest.fixture(scope="module")
def tiny(shared_daemon):
    return shared_daemon.run(tiny_spec(name="tiny", labels={"team": "a&b"}))


@pytest.fixture
def closed_url():
    """A port of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_from_a_table_to_predictions(ctl, shared_daemon):
    with (ctl.folder / "churn.csv").open("w", newline="") as file:
        rows = [(i % 17, "xyz"[i % 3], LABELS[i % 17 > 8]) for i in range(200)]
        csv.writer(file).writerows([("months", "plan", "left"), *rows])
    assert ctl("upload", "churn.csv").stdout == "upload:churn.csv\n"
    assert "name of an upload" in ctl("upload", "churn.csv", "..", status=REFUSED).stderr
    job = ["submit", "-s", "data.train.path=upload:churn.csv", "-s", "data.target=left"]
    job += ["-s", "name=churn", "-s", "trainer.train_steps=10"]

    shown, plan = ctl(*job, "--dry-run"), ctl.json(*job, "--dry-run")["plan"]
    assert re.search(r"^plan +categorical +feature", shown.stdout, re.M)
    assert f"classes    no {plan['data']['train']['classes']['no']}, yes" in shown.stdout
    assert f"accuracy {plan['data']['val']['baseline']['accuracy']:.4g}" in shown.stdout
    assert plan["warnings"][0] in shown.stderr
    ctl("show", "churn", status=REFUSED)

    lines = ctl(*job, "--follow").stdout.splitlines()
    assert lines[-1].startswith("succeeded: step 10/10 (100%)")
    rows_csv = "months,plan\n1,x\n16,y\n"
    expected = shared_daemon.predict(lines[0], rows_csv)
    assert ctl.json("predict", "churn", "-", stdin=rows_csv)["predictions"] == expected
    as_csv = csv.DictReader(
        io.StringIO(ctl("predict", "churn", "-", "--csv", stdin=rows_csv).stdout)
    )
    assert [
        {"label": row["label"], "probabilities": {c: float(row[f"p({c})"]) for c in LABELS}}
        for row in as_csv
    ] == expected
    table = ctl("predict", "churn", "-", stdin={"rows": [{"months": 1, "plan": "x"}]}).stdout
    assert f"{expected[0]['probabilities']['no']:.4g}" in table.splitlines()[1]


def test_predicts_from_an_image(ctl, shared_daemon):
    for index, label in enumerate(["cat", "dog"] * 4):
        path = shared_daemon.data_root / "pets" / label / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(noise(index, 8, 8)))
    spec = tiny_spec(mode="train", trainer={"train_steps": 1, "eval_every_steps": None})
    spec["data"] = {"batch_size": 2, "train": {"format": "images", "path": "pets"}}
    spec["model"] = {"layers": [{"type": "flatten"}, {"type": "dense", "units": 2}]}
    job = shared_daemon.run(spec)
    expected = shared_daemon.predict(job, path.read_bytes())
    assert ctl.json("predict", job["id"], path)["predictions"] == expected


def test_settings(ctl):
    settings = [
        "model.layers[0].units=5",
        "model.layers.0.activation=relu",
        'model.layers[1]={"type": "dense", "units": 3}',
        "metrics[0]=accuracy",
        "labels.note=a=b",
        'name="7"',
    ]
    words = [word for setting in settings for word in ("--set", setting)]
    spec = ctl.json("submit", "-", "--dry-run", *words, stdin=tiny_spec())["spec"]
    assert [layer["units"] for layer in spec["model"]["layers"]] == [5, 3]
    assert spec["model"]["layers"][0]["activation"] == "relu"
    assert (spec["name"], spec["labels"]) == ("7", {"note": "a=b"})

    for setting, message in [
        ("seed", "takes KEY=VALUE"),
        ("a..b=1", "takes KEY=VALUE"),
        ("model.layers[x]=1", "takes KEY=VALUE"),
        ("model.layers[2].units=1", "model.layers is a list; give an index up to 1"),
        ("data.batch_size.x=1", '"data.batch_size" is not an object'),
        ("data[0]=1", '"data" is not a list'),
    ]:
        assert message in ctl("submit", "-", "-s", setting, stdin=tiny_spec(), status=USAGE).stderr


def test_refusals_and_failures(ctl, shared_daemon):
    bad = tiny_spec(model_dir="../x")
    refusal = shared_daemon.refuse(bad, 403)
    done = ctl("submit", "-", "--json", stdin=bad, status=REFUSED)
    assert json.loads(done.stdout) == {"error": refusal}
    assert done.stderr == f"trainctl: {refusal['message']}\ntrainctl: hint: {refusal['hint']}\n"
    assert "line 2" in ctl("submit", "-", stdin="{\n,", status=USAGE).stderr

    done = ctl("submit", "-", "-f", "--json", stdin=diverging_spec(), status=FAILED)
    job = json.loads(done.stdout.splitlines()[-1])
    assert job["reason"] == "diverged"
    assert job["error"]["message"] in done.stderr
    assert job["error"]["message"] in ctl("show", job["id"]).stdout


def test_a_lost_answer_starts_no_second_job(ctl, shared_daemon):
    """A relay passes each submission on, and drops the first answer."""
    answers = []

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            key = {"Idempotency-Key": self.headers["Idempotency-Key"]}
            answers.append(shared_daemon.post(self.path, body, headers=key))
            if len(answers) > 1:
                self.send_response(answers[-1].status)
                self.end_headers()
                self.wfile.write(answers[-1].body)

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        url = f"127.0.0.1:{relay.server_port}"
        printed = ctl("submit", "-", "--url", url, stdin=tiny_spec()).stdout
        relay.shutdown()
    assert [answer.status for answer in answers] == [201, 200]
    assert printed.strip() == shared_daemon.wait(answers[0].json)["id"]

    first, again = (ctl("submit", "-", "--idempotency-key=k", stdin=tiny_spec()) for _ in "12")
    assert first.stdout == again.stdout
    shared_daemon.wait(first.stdout.strip())


def test_reading_a_job(ctl, shared_daemon, tiny):
    for word in (tiny["id"], tiny["id"][:-1], "tiny"):
        assert ctl.json("show", word) == tiny
    assert json.loads(ctl("show", "tiny", "--spec").stdout) == tiny["spec"]
    assert [job["id"] for job in ctl.json("list", "--label", "team=a&b")] == [tiny["id"]]
    assert ctl.json("list", "--state", "paused") == []
    assert len(ctl.json("list", "--limit", 1)) == 1
    assert re.search(rf"^{tiny['id']} +tiny +succeeded +100/100", ctl("list").stdout, re.M)

    rows = shared_daemon.metrics(tiny)
    assert ctl.json("metrics", "tiny") == rows
    as_csv = csv.DictReader(io.StringIO(ctl("metrics", "tiny", "--csv").stdout))
    assert [float(row["loss"]) for row in as_csv] == [row["values"]["loss"] for row in rows]
    table = ctl("metrics", "tiny", "--split", "val", "--names", "loss").stdout
    assert [line.split()[:2] for line in table.splitlines()] == [
        ["step", "split"],
        ["50", "val"],
        ["100", "val"],
    ]
    lines = ctl("events", "tiny", "--json").stdout.splitlines()
    assert [json.loads(line) for line in lines] == shared_daemon.events(tiny)
    assert ctl("events", "tiny", "--type", "eval").stdout.count("eval: ") == 2
    assert " state: succeeded\n" in ctl("events", "tiny").stdout


def test_a_shared_prefix_is_refused_and_a_shared_name_means_the_newest(daemon, tmp_path):
    ctl, seen = Trainctl(tmp_path, daemon.state_dir), set()
    while (job := daemon.submit(tiny_spec(name="twin")))["id"][0] not in seen:
        seen.add(job["id"][0])
    assert "2 jobs' ids start with" in ctl("cancel", job["id"][0], status=REFUSED).stderr
    assert ctl.json("show", "twin")["id"] == job["id"]


def test_following_survives_a_restart(daemon, tmp_path):
    ctl = Trainctl(tmp_path, daemon.state_dir)
    job = daemon.submit(endless_spec(name="long"))
    assert " paused " in ctl("pause", "long").stdout
    with ctl.start("watch", "long") as watch, ctl.start("events", "long", "-f", "--json") as events:
        try:
            assert watch.stdout.readline().startswith("paused: step")
            first = os.read(events.stdout.fileno(), 1).decode()
            daemon.stop()
            assert "trying again" in watch.stderr.readline()
            daemon.start()
            assert ctl.json("resume", "long")["state"] in ("queued", "running")
            assert ctl("cancel", "long").stdout.startswith(f"{job['id']} cancelled")
            watched, notes = watch.communicate(timeout=DEADLINE_SECONDS)
            followed, more_notes = events.communicate(timeout=DEADLINE_SECONDS)
        finally:
            watch.kill()
            events.kill()
    assert not SANITIZER_REPORT.search(notes + more_notes)
    assert (watch.returncode, events.returncode) == (FAILED, FAILED)
    assert watched.splitlines()[-1].startswith("cancelled")
    assert [json.loads(line) for line in (first + followed).splitlines()] == daemon.events(job)


def test_watch_draws_on_a_terminal(ctl, shared_daemon, tiny):
    ours, theirs = pty.openpty()
    screen = b""
    with ctl.start("watch", "tiny", stdout=theirs, TERM="xterm", LC_ALL="C.UTF-8") as watch:
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                screen += piece
        assert watch.wait() == 0, watch.stderr.read()
    os.close(ours)
    assert "█" * 30 + "  step 100/100 (100%)" in screen.decode()
    curve = re.search("loss +[^ ]+ ([▁-█]+) ", screen.decode())[1]
    losses = [row["values"]["loss"] for row in shared_daemon.metrics(tiny, split="train")]
    assert len(curve) == len(losses)
    assert (curve[np.argmin(losses)], curve[np.argmax(losses)]) == ("▁", "█")


def test_control_characters_are_escaped(ctl, shared_daemon):
    text = "é\x1b[2J\x9b\x7f\r"
    job = shared_daemon.run(tiny_spec(labels={"note": text}))
    save_file({text: np.zeros(1, np.float32)}, ctl.folder / "odd")
    for words in (["show", job["id"]], ["inspect", "odd"]):
        assert r"é\x1b[2J\xc2\x9b\x7f\x0d" in ctl(*words).stdout
        assert not CONTROLS.search(ctl(*words, "--json").stdout)
    assert ctl.json("show", job["id"])["labels"] == {"note": text}
    assert not CONTROLS.search(ctl("show", text, status=REFUSED).stderr)


def test_finding_the_daemon(start_daemon, tmp_path_factory, tmp_path, closed_url):
    path = tmp_path_factory.mktemp("s") / "socket"
    daemon = start_daemon(args=["--socket", path])
    ctl, url, state = Trainctl(tmp_path, daemon.state_dir), daemon.url, daemon.state_dir
    nowhere = {"TRAIND_SOCKET": tmp_path / "none", "TRAIND_STATE_DIR": tmp_path / "none"}
    proxies = {"http_proxy": closed_url, "all_proxy": closed_url, "no_proxy": "", "NO_PROXY": ""}
    for flags in (
        ["--url", url, "--token", daemon.token],
        ["--socket", path],
        ["--state-dir", state],
    ):
        assert ctl.json("list", *flags, env=nowhere | proxies | {"TRAIND_URL": closed_url}) == []
    ctl("list", env=nowhere | {"TRAIND_URL": url, "TRAIND_TOKEN": daemon.token})
    ctl("list", env=nowhere | {"TRAIND_SOCKET": path})

    (tmp_path / "state").mkdir()
    for name in ("address", "token.readonly"):
        (tmp_path / "state" / name).symlink_to(state / name)
    ctl("list", env={})
    assert ctl.json("submit", "-", stdin={}, env={}, status=REFUSED)["error"]["code"] == "forbidden"

    # No token goes to an address that it was not given for.
    other = {"TRAIND_URL": closed_url, "TRAIND_TOKEN": daemon.token}
    for env in ({}, {"TRAIND_STATE_DIR": state}, other):
        assert "--token" in ctl("list", "--url", url, env=env, status=REFUSED).stderr
    ctl("list", "--url", url, "--state-dir", state, status=USAGE)
    assert closed_url in ctl("list", "--url", closed_url, status=UNREACHABLE).stderr
    assert "none/address" in ctl("list", "--state-dir", "none", status=UNREACHABLE).stderr


@pytest.mark.skipif(
    any(map(os.path.exists, ["/run/traind", "/var/lib/traind"])),
    reason="it would find this machine's service",
)
def test_says_where_it_looked(tmp_path):
    said = Trainctl(tmp_path, None)("list", env={}, status=UNREACHABLE).stderr
    assert re.search("TRAIND_URL.*state/address.*/run/traind/socket.*/var/lib/traind", said)


def test_export_inspect_and_diff(ctl, shared_daemon, tiny):
    name = ctl("export", "tiny", "--checkpoint", 50).stdout.strip()
    assert (ctl.folder / name).read_bytes() == shared_daemon.export(tiny, checkpoint=50)
    ctl("export", "tiny", "-o", "model.onnx")
    ctl("export", "tiny", "-o", "model.onnx", "--checkpoint", 7, status=REFUSED)
    assert (ctl.folder / "model.onnx").read_bytes() == shared_daemon.export(tiny, "onnx")
    assert sorted(os.listdir(ctl.folder)) == sorted([name, "model.onnx"])

    half, last = sorted((shared_daemon.model_dir(tiny) / "checkpoints").iterdir())
    a, b = load_file(half), load_file(last)
    report = ctl.json("inspect", last)
    assert (report["step"], report["parameters"], report["owner"]) == (100, 16 * 3 + 3, tiny["id"])
    assert len(report["tensors"]) == 2
    for row in report["tensors"]:
        values = b[row["name"]].astype(np.float64)
        expected = [values.mean(), values.std(), values.min(), values.max()]
        assert [row[key] for key in ("mean", "std", "min", "max")] == pytest.approx(expected)
    assert {row["name"] for row in ctl.json("inspect", last, "--all")["tensors"]} == set(b)

    assert ctl("diff", name, half).stdout == "0 of 2 tensors differ; steps [50, 50]\n"
    ctl("diff", name, half, "--all", status=DIFFERENT)
    rows = ctl.json("diff", half, last, status=DIFFERENT)["tensors"]
    assert len(rows) == 2
    for row in rows:
        x, y = (tensors[f"params/{row['name']}"].astype(np.float64) for tensors in (a, b))
        assert row["max_difference"] == pytest.approx(np.abs(x - y).max())
        assert row["relative"] == pytest.approx(np.linalg.norm(x - y) / np.linalg.norm(x))

    other = shared_daemon.run(tiny_spec(name="other", optimizer={"learning_rate": 0.25}))
    ctl("export", other["id"], "-o", "other")
    shown = ctl("diff", name, "other", status=DIFFERENT).stdout
    assert re.search(r"^optimizer.learning_rate +0.1 +0.25$", shown, re.M)

    damaged = bytearray(last.read_bytes())
    damaged[-1] ^= 1
    (ctl.folder / "damaged").write_bytes(damaged)
    assert "checksum" in ctl("inspect", "damaged", status=USAGE).stderr
    ctl("diff", last, "missing", status=USAGE)


def test_diff_of_other_tools_files(ctl):
    nan = np.array([np.nan, 1], np.float32)
    save_file(
        {"nan": nan, "big": np.array([2**40]), "w": np.zeros(2), "old": nan}, ctl.folder / "a"
    )
    save_file({"nan": nan, "big": np.array([2**40 + 1]), "w": np.zeros(3)}, ctl.folder / "b")
    rows = ctl.json("diff", "a", "b", status=DIFFERENT)["tensors"]
    assert {row["name"]: row["b"] for row in rows} == {
        "big": "int64 [1]",
        "old": None,
        "w": "float64 [3]",
    }
    assert [row["not_finite"] for row in ctl.json("inspect", "b")["tensors"]] == [0, 1, 0]


def test_does_not_load_openblas():
    assert b"libopenblas" not in TRAINCTL.read_bytes()


def test_help_and_manuals_agree(ctl):
    commands = re.findall(r"^  ([a-z]+) ", ctl("--help").stdout, re.M)
    assert len(commands) == 25
    man = (REPOSITORY / "man/trainctl.1").read_text().replace("\\-", "-")
    page = (REPOSITORY / "docs/reference/trainctl.md").read_text()
    for command in commands:
        text = ctl(command, "--help").stdout
        assert f"Examples:\n  trainctl {command} " in text
        for word in [command, *re.findall(r"--[a-z-]+", text)]:
            assert word in man
            assert word in page
    assert 'did you mean "list"' in ctl("lst", status=USAGE).stderr
    for words in (["show"], ["list", "--csv"], ["list", "--limit", "x"], ["list", "--no"], []):
        ctl(*words, status=USAGE)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["pa"], ["pause"]),
        (["submit", "--dr"], ["--dry-run"]),
        (["watch", "--json", "tiny"], ["tiny"]),
        (["export", "tiny", "--format", "o"], ["onnx"]),
        (["predict", "tiny", "t"], []),
    ],
)
def test_completion(ctl, tiny, words, offered):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _trainctl "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    source = REPOSITORY / "clients/trainctl/completion.bash"
    command = ["bash", "-c", script, source, TRAINCTL, *words]
    assert subprocess.check_output(command, env=ctl.environment(), text=True).split() == offered
