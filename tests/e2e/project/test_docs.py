"""The manual's specs and commands work as they are printed, and its links lead somewhere."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support.decoders import DECODERS
from support.files import DATASETS, save_npy
from support.harness import BIN_DIR, REPOSITORY, endless_spec, patched
from support.hub import Hub, serving
from support.manual import blocks
from support.pretrained import FIXTURES, TEXTS
from support.tables import csv_text, customers, save_csv, without
from support.torch_files import torch_file

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
CHURN = without(customers(200), "spend")
RATINGS = [
    {"user": user, "item": item, "rating": (user + item) % 9 / 2, "time": at}
    for user in range(20)
    for at, item in enumerate(np.roll([1, 260, 1196, 7, 8, 9], user))
]


def whole_specs():
    for page in PAGES:
        for block in blocks(page, "json"):
            if re.match(r"\{.*\"train\": \{", block, re.S):
                yield pytest.param(block, id=page.stem)


@pytest.fixture
def daemon(start_daemon):
    """Its data root has a made-up file for each that the manual names."""
    daemon = start_daemon(data_roots=[DATASETS] * DATASETS.exists())
    root, random = daemon.data_root, np.random.default_rng(0)
    for folder in "digits", "shakespeare", "pets/cat", "pets/dog":
        (root / folder).mkdir(parents=True)
    arrays = save_npy(daemon, "digits", random.random((50, 8, 8)), np.arange(50) % 10)
    (root / arrays["inputs"]).rename(root / "digits" / "x.npy")
    (root / arrays["labels"]).rename(root / "digits" / "y.npy")
    (root / "shakespeare" / "input.txt").write_text("To train, or not to train.\n" * 200)
    for i in range(20):
        Image.fromarray(random.integers(0, 255, (9, 9, 3), np.uint8)).save(
            root / "pets" / ("cat", "dog")[i % 2] / f"{i}.jpg"
        )
    save_csv(daemon, "churn.csv", CHURN)
    save_csv(daemon, "ratings.csv", RATINGS)
    save_csv(
        daemon,
        "reviews.csv",
        [{"review": f"worth {i} coins", "stars": 1 + i % 5} for i in range(40)],
    )
    for name in "sales-2023.csv.gz", "sales-2024.tsv":
        save_csv(
            daemon, name, [{"day": f"01/0{1 + i % 9}/2024", "returned": i % 2} for i in range(30)]
        )
    return daemon


def shortened(block):
    return patched(json.loads(block), {"trainer": {"train_epochs": None, "train_steps": 2}})


@pytest.mark.slow
@pytest.mark.parametrize("block", list(whole_specs()))
def test_a_spec_trains(daemon, block):
    assert daemon.run(shortened(block))["step"] == 2


def shell(daemon, script, **variables):
    """Runs commands beside the daemon's state folder, with trainctl at hand. Any refusal fails."""
    folder = daemon.state_dir.parent
    (folder / "churn.csv").write_text(csv_text(CHURN))
    for name in "new.csv", "new-customers.csv":
        (folder / name).write_text(csv_text(without(CHURN[:3], "churned")))
    (folder / "job.json").write_text(
        json.dumps({"data": {"train": save_csv(daemon, "t.csv", CHURN), "target": "churned"}})
    )
    for name, target in (
        ("examples", REPOSITORY / "examples"),
        ("cat.jpg", daemon.data_root / "pets/cat/0.jpg"),
    ):
        if not (folder / name).exists():
            (folder / name).symlink_to(target)
    variables |= {"url": daemon.url, "auth": f"Authorization: Bearer {daemon.token}"}
    strict = 'set -euo pipefail\ncurl() { command curl -sS --noproxy "*" --fail-with-body "$@"; }\n'
    env = os.environ | variables | {"PATH": f"{BIN_DIR}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-c", strict + script],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    assert all(job["state"] == "succeeded" for job in daemon.rows("/v1/jobs"))
    return result.stdout


def requests_of(name):
    """A page's commands, but for those that build, test or start the daemon."""
    lines = "".join(blocks(REPOSITORY / name, "sh")).splitlines()
    return "\n".join(
        line for line in lines if not re.match(r"scripts/|cmake |build/bin/traind ", line)
    ).replace("build/bin/", "")


@pytest.mark.slow
@pytest.mark.skipif(not (DATASETS / "fashion-mnist").exists(), reason="needs dataset-fashion-mnist")
@pytest.mark.parametrize(
    ("page", "answer"), [("README.md", "p(yes)"), ("docs/guides/first-job.md", '"probabilities"')]
)
def test_a_walk_through(daemon, page, answer):
    assert answer in shell(daemon, requests_of(page))
    assert len(daemon.rows("/v1/jobs")) >= 2


def test_the_command_for_exporting(daemon):
    job = daemon.run({"data": {"train": save_csv(daemon, "t.csv", CHURN), "target": "churned"}})
    shell(daemon, requests_of("docs/guides/export.md"), id=job["id"])
    assert b"probabilities" in (daemon.state_dir.parent / "model.onnx").read_bytes()


def test_the_commands_for_tables(daemon):
    assert shell(daemon, requests_of("docs/guides/tables.md")).count('"probabilities"') == 3


@pytest.mark.slow
def test_the_commands_for_tuning(daemon):
    assert "importance" in shell(daemon, requests_of("docs/guides/tuning.md"))
    again, sweep = daemon.rows("/v1/jobs", parent="none")
    assert (sweep["step"], again["best"]["value"]) == (20, sweep["best"]["value"])


def test_the_commands_of_trainctl(daemon):
    shell(daemon, blocks(REPOSITORY / "docs/reference/trainctl.md", "sh")[0])
    assert len((daemon.state_dir.parent / "scores.csv").read_text().splitlines()) == 4


def test_the_program_for_the_python_client(daemon):
    program = blocks(REPOSITORY / "docs/reference/python.md", "python")[0]
    path = os.pathsep.join(
        str(init.parents[1])
        for init in (REPOSITORY / "clients" / "python").glob("**/traind/__init__.py")
    )
    script = 'PYTHONPATH="$path" "$python" -c "$program"'
    assert "'probabilities'" in shell(
        daemon, script, path=path, python=sys.executable, program=program
    )


def test_the_commands_of_the_api(daemon):
    script = requests_of("docs/reference/api.md")
    assert shell(daemon, script).count('"probabilities"') == 4
    assert len(list(daemon.state_dir.parent.glob("*.onnx"))) == 1


@pytest.mark.parametrize(("name", "answer"), [("images", '"label"'), ("recommending", '"items"')])
def test_the_predictions_of_a_page(daemon, name, answer):
    job = daemon.run(shortened(blocks(REPOSITORY / f"docs/guides/{name}.md", "json")[0]))
    assert answer in shell(daemon, requests_of(f"docs/guides/{name}.md"), id=job["id"])


@pytest.mark.slow
def test_the_commands_for_language_models(daemon):
    """A tiny model stands in for the one that it pulls."""
    folder = daemon.state_dir.parent
    (folder / "input.txt").write_text("Is the sky blue, or not?\n" * 30)
    script = requests_of("docs/guides/language-models.md").replace(
        "pull HuggingFaceTB/", f"upload {DECODERS / 'llama'} "
    )
    assert shell(daemon, script).count("samples at step") == 2
    assert len(list(folder.glob("dictation*.zip"))) == 2


@pytest.mark.slow
def test_the_commands_for_photos(daemon, tmp_path):
    """A stand-in for the hub serves a tiny DINOv2."""
    page, photos = "docs/guides/photos.md", daemon.state_dir.parent / "photos"
    shutil.copytree(daemon.data_root / "pets", photos)
    (photos / "metadata.csv").write_text(blocks(REPOSITORY / page, "csv")[0])
    script = requests_of(page).replace("pull facebook/", "pull org/model ")
    hub = Hub()
    hub.files = {file.name: file.read_bytes() for file in (FIXTURES / "dinov2").iterdir()}
    variables = {"HF_TOKEN": "", "XDG_CACHE_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
    with serving(hub) as hub.url, serving(hub) as hub.storage_url:
        output = shell(daemon, script, HF_ENDPOINT=hub.url, **variables)
    assert len(daemon.rows("/v1/jobs")) == 5
    for column in "p(dog)", "p(asleep)", "value":
        assert column in output.lower()


def test_the_commands_for_fine_tuning(daemon):
    """Both examples are cut to two steps, on random images."""
    random = np.random.default_rng(0)
    arrays = save_npy(daemon, "images", random.random((20, 28, 28)), np.arange(20) % 10)
    script = requests_of("docs/guides/fine-tuning.md")
    for name in "resnet.json", "fine-tune.json":
        spec = shortened((REPOSITORY / "examples" / name).read_text())
        spec["data"] = {"train": arrays, "eval": arrays, "batch_size": 4}
        (daemon.state_dir.parent / name).write_text(json.dumps(spec))
    shell(daemon, script.replace("examples/", ""))
    assert len(daemon.rows("/v1/jobs")) == 2


def test_the_commands_for_a_gpu_run(daemon):
    page, run = REPOSITORY / "docs/guides/gpu-runs.md", daemon.data_root / "gpu-runs/exp7"
    shutil.copytree(FIXTURES / "bert", run / "checkpoint-5")
    (run / "DONE").touch()
    rows = [{"text": text, "category": ("red", "blue")[i % 2]} for i, text in enumerate(TEXTS)]
    save_csv(daemon, "holdout.csv", rows)
    shutil.copy(daemon.data_root / "holdout.csv", daemon.state_dir.parent)
    (daemon.state_dir.parent / "watch.json").write_text(blocks(page, "json")[0])
    assert "p(green)" in shell(daemon, requests_of(page)).lower()

    shapes = {"conv.weight": (8, 1, 3, 3), "conv.bias": 8, "fc.weight": (10, 128), "fc.bias": 10}
    model = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    (run.parent / "cnn").mkdir()
    (run.parent / "cnn/epoch_1.pt").write_bytes(torch_file({"model": model, "epoch": 1}))
    plan = daemon.dry_run(json.loads(blocks(page, "json")[-1]))["plan"]
    assert (len(plan["checkpoints"]["weights"]), plan["warnings"]) == (4, [])


def test_a_newcomers_mistakes_are_answered_with_what_to_do(daemon):
    def table(path):
        return {"data": {"train": {"path": path}, "target": "churned"}}

    text = csv_text(CHURN)
    daemon.request("PUT", "/v1/uploads/flat.csv", text.replace("\n", "").encode()).expect(201)
    assert "upload:NAME" in daemon.refuse(table("mine.csv"))["hint"]
    assert "trainctl upload" in daemon.refuse(table("upload:churn.csv"))["hint"]
    assert "curl -T" in daemon.refuse(table("upload:flat.csv"))["hint"]
    assert "GET /v1/jobs" in daemon.get("/v1/jobs/null").error(404)["hint"]

    spaced = 'cp churn.csv "my churn.csv"; trainctl upload "my churn.csv" 2>&1 || true'
    assert "trainctl upload FILE NAME" in shell(daemon, spaced)

    route = daemon.path(daemon.run(table(save_csv(daemon, "t.csv", CHURN)["path"])), "predict")
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    for rows, headers, advice in (
        (without(CHURN, "balance"), {}, "add the column"),
        ([CHURN[0] | {"age": "old"}], {}, "correct the cell"),
        (CHURN, form, "--data-binary"),
    ):
        assert (
            advice
            in daemon.post(route, csv_text(rows).encode(), headers=headers).error(422)["hint"]
        )

    running = daemon.submit(endless_spec())
    assert "wait" in daemon.post(daemon.path(running, "predict"), {"inputs": []}).error(404)["hint"]
    daemon.cancel(running)


def test_the_keys_for_other_trainers_are_documented():
    text = {page.stem: page.read_text() for page in PAGES}
    keys = re.findall(r"`(?:trainer|optimizer|data)\.(\w+)", text["other-trainers"])
    assert len(keys) > 20
    for key in keys:
        stem = re.sub(r"_(steps|epochs)$", "_", key)
        assert re.search(f'[`"]{stem}', text["spec"] + text["optimizers"]), key


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    return {
        re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-")
        for title in re.findall(r"^#+ (.*)", prose, re.M)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_an_index_lists_every_page(index):
    index = REPOSITORY / index
    pages = [page for page in PAGES if page.stem != "README"]
    text = index.read_text()
    assert [page for page in pages if f"({page.relative_to(index.parent)})" not in text] == []


def test_the_commands_for_texts(daemon):
    """Tiny models stand in for those that it pulls."""
    tiny = {"all-MiniLM-L6-v2": "sentence-bert", "distilbert-base-uncased": "distilbert-masked"}
    folder = daemon.state_dir.parent
    tickets = [{"text": text, "category": len(text) % 2} for text in TEXTS]
    (folder / "tickets.csv").write_text(csv_text(tickets))
    (folder / "new-tickets.csv").write_text(csv_text(without(tickets[:2], "category")))
    (folder / "notes.txt").write_text("\n".join(TEXTS * 4))
    script = re.sub(
        r"trainctl pull \S+/(\S+)",
        lambda pull: f"trainctl upload {FIXTURES / tiny[pull[1]]} {pull[1]}",
        requests_of("docs/guides/texts.md"),
    )
    assert "p(1)" in shell(daemon, script)
    assert len(daemon.rows("/v1/jobs")) == 4
