"""Where a job's time goes, through the API, trainctl and the Python client. No test here says how
long anything should take."""

import json
import re

import pytest

import traind
from support.harness import endless_spec, tiny_spec, until
from support.trainctl import REFUSED, Trainctl

ROUNDING = 1.1e-3  # a sum against its total, both of four significant digits
DENSE = {"type": "dense", "units": 16}
HEAD = {"name": "head", "type": "dense", "units": 3}


def model(*layers):
    return {"layers": [*layers, HEAD]}


def ask(daemon, job, **options):
    return daemon.get(daemon.path(job, "profile"), **options)


def file_of(daemon, job):
    return daemon.model_dir(job) / "logs" / "profile.json"


def by_name(rows):
    return {row["name"]: row for row in rows}


def layer_seconds(layer):
    return layer["forward_seconds"] + layer["backward_seconds"]


def profile_of(daemon, job):
    """The job's profile, once its figures are seen to agree with each other."""
    profile = ask(daemon, job).expect(200)
    step, phases = profile["step_seconds"], profile["phases"]
    assert profile["job"] == job["id"]
    assert 1 <= profile["timed_steps"] < profile["step"]
    assert all(phase["tiles"] >= 1 and phase["seconds"] >= 0 for phase in phases)
    assert sum(phase["seconds"] for phase in phases) == pytest.approx(step, rel=ROUNDING)
    serial = sum(phase["seconds"] for phase in phases if phase["tiles"] == 1)
    assert profile["serial_share"] == pytest.approx(serial / step, rel=2 * ROUNDING)
    assert 0 < sum(map(layer_seconds, profile["layers"])) <= step * (1 + ROUNDING)
    return profile


@pytest.fixture
def ctl(shared_daemon, tmp_path):
    return Trainctl(tmp_path, shared_daemon.state_dir)


def convolutional(**patch):
    layers = model(
        {"name": "conv", "type": "conv2d", "filters": 16, "kernel": 3},
        {"name": "norm", "type": "batch_norm"},
        {"type": "flatten"},
    )
    data = {"batch_size": 64, "train": {"shape": [16, 16, 3]}, "eval": {"shape": [16, 16, 3]}}
    return tiny_spec(model=layers, data=data, trainer={"train_steps": 20}, **patch)


@pytest.fixture(scope="module")
def cnn(shared_daemon):
    return shared_daemon.run(convolutional(name="cnn"))


def test_a_finished_job_has_its_phases_and_layers(shared_daemon, cnn):
    profile = profile_of(shared_daemon, cnn)
    assert (profile["step"], profile["stage"]) == (20, 0)
    assert profile["kernels"] == shared_daemon.get("/v1/info").json["kernels"]
    assert profile == json.loads(file_of(shared_daemon, cnn).read_text())
    assert ask(shared_daemon, cnn, token=shared_daemon.readonly_token).expect(200) == profile

    phases, layers = by_name(profile["phases"]), by_name(profile["layers"])
    assert profile["phases"][0]["name"] == "draw"
    assert phases["draw"]["tiles"] == phases["sums of norm"]["tiles"] == 1
    assert all(row["tiles"] > 1 for name, row in phases.items() if name.startswith("forward"))
    named = [
        (name, row["type"]) for name, row in layers.items() if name in ("conv", "norm", "head")
    ]
    assert named == [("conv", "conv2d"), ("norm", "batch_norm"), ("head", "dense")]
    for name, _ in named:
        assert layers[name]["forward_seconds"] > 0 and layers[name]["backward_seconds"] > 0


def test_tiles_do_not_depend_on_the_threads(shared_daemon, cnn):
    two = profile_of(shared_daemon, cnn)
    one = profile_of(shared_daemon, shared_daemon.run(convolutional(threads=1)))
    assert (one["threads"], two["threads"]) == (1, 2)
    assert [(row["name"], row["tiles"]) for row in one["phases"]] == [
        (row["name"], row["tiles"]) for row in two["phases"]
    ]


def test_a_job_reports_while_it_runs_and_when_it_stops(start_daemon):
    daemon = start_daemon(threads=1)
    job, waiting = daemon.submit(endless_spec()), daemon.submit(tiny_spec())
    assert ask(daemon, waiting).error(404)["message"].endswith("has no profile yet")
    until(lambda: ask(daemon, job).status == 200, "a first profile")
    running = profile_of(daemon, job)
    daemon.wait_for_step(job, running["step"] + 1)
    last_step = daemon.cancel(job)["step"]
    assert profile_of(daemon, job)["step"] == last_step > running["step"]


def test_a_staged_job_reports_its_latest_stage(shared_daemon):
    stages = [{"train_steps": 30}, {"train_steps": 3, "model": model(DENSE | {"name": "added"})}]
    spec = tiny_spec(model=model(), trainer={"train_steps": None}, stages=stages)
    profile = profile_of(shared_daemon, shared_daemon.run(spec))
    assert (profile["step"], profile["stage"], profile["timed_steps"]) == (33, 1, 1)
    assert "added" in by_name(profile["layers"])


def test_a_job_with_workers_reports_the_first(shared_daemon):
    profile = profile_of(shared_daemon, shared_daemon.run(tiny_spec(workers=2)))
    assert (profile["step"], profile["threads"]) == (100, 1)
    assert "update" in by_name(profile["phases"])


def test_jobs_without_a_profile(shared_daemon, cnn):
    evaluation = shared_daemon.run({"mode": "eval", "model_dir": cnn["model_dir"]})
    assert "does not train" in ask(shared_daemon, evaluation).error(404)["message"]
    brief = shared_daemon.run(tiny_spec(trainer={"train_steps": 1}))
    assert ask(shared_daemon, brief).error(404)["message"].endswith("has no profile")
    assert "there is no job" in ask(shared_daemon, "none").error(404)["message"]


def test_a_directory_has_one_profile_and_a_purge_takes_only_its_own(shared_daemon):
    first = shared_daemon.run(tiny_spec(model_dir="reused"))
    second = shared_daemon.run(
        tiny_spec(model_dir="reused", if_exists="resume", trainer={"train_steps": 5000})
    )
    assert f"is from job {second['id']}" in ask(shared_daemon, first).error(404)["message"]
    shared_daemon.request("DELETE", shared_daemon.path(first), purge="true").expect(200)
    assert profile_of(shared_daemon, second)["step"] == 5000
    shared_daemon.request("DELETE", shared_daemon.path(second), purge="true").expect(200)
    assert not file_of(shared_daemon, second).exists()


def test_a_damaged_file_is_refused(shared_daemon, tmp_path):
    job = shared_daemon.run(tiny_spec())
    path = file_of(shared_daemon, job)
    whole = path.read_bytes()
    for contents, status, words in (
        (b"", 404, "has no profile"),
        (whole.replace(f'"{job["id"]}"'.encode(), b"null"), 404, "from another run"),
        (whole[: len(whole) // 2], 422, "is not a profile"),
        (b"[]", 422, "is not a profile"),
        (whole + b" " * 2**23, 422, "at most"),
    ):
        path.write_bytes(contents)
        assert words in ask(shared_daemon, job).error(status)["message"]

    (tmp_path / "outside.json").write_bytes(whole)
    path.unlink()
    path.symlink_to(tmp_path / "outside.json")
    assert "outside the runs root" in ask(shared_daemon, job).error(403)["message"]


def tables_of(text):
    """The summary, and each table's rows as lists of cells."""
    summary, *tables = text.split("\n\n")
    return summary, *(
        [re.split(" {2,}", line.strip()) for line in table.splitlines()[1:]] for table in tables
    )


def test_trainctl_prints_both_tables(ctl, shared_daemon, cnn):
    profile = profile_of(shared_daemon, cnn)
    assert ctl.json("profile", "cnn") == profile
    text = ctl("profile", "cnn").stdout
    summary, phases, layers = tables_of(text)
    assert f"serial share {100 * profile['serial_share']:.1f}%" in summary
    per_second = 1e3 if "time ms" in text else 1e6
    for (share, time, tiles, name), phase in zip(phases, profile["phases"], strict=True):
        assert (name, int(tiles)) == (phase["name"], phase["tiles"])
        assert share == f"{100 * phase['seconds'] / profile['step_seconds']:.1f}%"
        assert float(time) == pytest.approx(phase["seconds"] * per_second, abs=1e-3)
    for (_, forward, backward, *names), layer in zip(layers, profile["layers"], strict=True):
        assert names == [layer["type"], layer["name"]]
        assert float(forward) == pytest.approx(layer["forward_seconds"] * per_second, abs=1e-3)
        assert float(backward) == pytest.approx(layer["backward_seconds"] * per_second, abs=1e-3)


def test_trainctl_folds_a_deep_model(ctl, shared_daemon):
    blocks = {"type": "repeat", "count": 60, "layers": [DENSE, {"type": "batch_norm"}]}
    job = shared_daemon.run(tiny_spec(model=model(blocks), optimizer={"learning_rate": 1e-9}))
    profile = profile_of(shared_daemon, job)
    _, *folded = tables_of(ctl("profile", job["id"]).stdout)
    _, *whole = tables_of(ctl("profile", job["id"], "--all").stdout)
    seconds = {"phases": lambda phase: phase["seconds"], "layers": layer_seconds}
    for key, short, long in zip(seconds, folded, whole, strict=True):
        rows = profile[key]
        assert [cells[-1] for cells in long] == [row["name"] for row in rows]
        assert len(short) < 30 and len(rows) > 100
        counts = [re.fullmatch(r"\((\d+) more\)", cells[-1]) for cells in short]
        assert sum(int(count[1]) if count else 1 for count in counts) == len(rows)
        percents = [100 * seconds[key](row) / profile["step_seconds"] for row in rows]
        shares = [float(cells[0].rstrip("%")) for cells in short]
        assert shares[:15] == pytest.approx(sorted(percents, reverse=True)[:15], abs=0.051)
        assert sum(shares) == pytest.approx(sum(percents), abs=0.051 * len(shares))


def test_trainctl_passes_on_a_refusal(ctl, shared_daemon):
    job = shared_daemon.run(tiny_spec(trainer={"train_steps": 1}))
    assert "has no profile" in ctl("profile", job["id"], status=REFUSED).stderr


def test_the_python_client(shared_daemon, cnn):
    client = traind.Client(state_dir=shared_daemon.state_dir)
    assert client.profile(cnn) == profile_of(shared_daemon, cnn)
