"""Measures fine-tuning through the daemon. bench/finetune runs it, and describes its parts."""

import json
import os
import statistics
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from huggingface_hub import snapshot_download

from bench.common.jobs import fresh_daemon, step_seconds, train
from bench.common.report import describe_hardware, make_parser, print_table, spread
from bench.common.service import Connection, Service
from bench.workloads.definitions import Json, peak_bytes

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "facebook/dinov2-small"
BATCH_SIZE = 32
STEPS = 100
LOOP_STEPS = 10
TEXTS = {"train": {"path": "banking77/train.csv.gz"}, "target": "category"}
PHOTOS = {"train": {"path": "trashnet/train"}}
# Each model's data, batch size, and the steps that are timed.
COSTED: dict[str, tuple[Json, int, int]] = {
    TEXT_MODEL: (TEXTS, 32, 20),
    "distilbert/distilbert-base-uncased": (TEXTS, 32, 8),
    "google-bert/bert-base-uncased": (TEXTS, 32, 6),
    IMAGE_MODEL: (PHOTOS, 16, 2),
    "google/vit-base-patch16-224": (PHOTOS, 16, 1),
    "timm/resnet18.a1_in1k": (PHOTOS, 16, 4),
    "microsoft/resnet-50": (PHOTOS, 16, 2),
}


def model_folder(options: Namespace, name: str) -> Path:
    folder: Path = options.models.resolve() / name.split("/")[1]
    if not folder.exists():
        snapshot_download(name, local_dir=folder, allow_patterns=["*.json", "model.safetensors"])
    return folder


@contextmanager
def daemon(options: Namespace) -> Iterator[Service]:
    models = f"{options.models.resolve()}"
    with fresh_daemon(options.traind, options.data.resolve(), "--data-root", models) as service:
        yield service


def run_job(client: Connection, spec: Json) -> Json:
    return client.call(client.finish(client.submit(spec)))


def job_seconds(job: Json) -> float:
    return float(job["finished_at"] - job["started_at"])


def time_traind(options: Namespace, **environment: str) -> Json:
    """The memory is the daemon's peak over the whole job, with its evaluation and checkpoint."""
    spec = {
        "data": TEXTS | {"batch_size": BATCH_SIZE},
        "model": {"pretrained": f"{model_folder(options, TEXT_MODEL)}"},
        "trainer": {"train_steps": STEPS + LOOP_STEPS, "steps_per_loop": LOOP_STEPS},
    }
    with mock.patch.dict(os.environ, environment), daemon(options) as service:
        seconds = statistics.mean(step_seconds(train(service.connect(), spec)))
        return {"speed": BATCH_SIZE / seconds, "peak_bytes": peak_bytes(service.pid)}


def time_peer(options: Namespace, *flags: str) -> Json:
    table = options.data / "banking77" / "train.csv.gz"
    arguments = [f"{model_folder(options, TEXT_MODEL)}", f"{table}", f"{STEPS // 2}", *flags]
    command = [sys.executable, "-m", "bench.peers.finetune", *arguments]
    return dict(json.loads(subprocess.run(command, check=True, capture_output=True).stdout))


def speed(options: Namespace) -> None:
    turns = [
        {
            "traind": time_traind(options),
            "traind, held to AVX2": time_traind(options, TRAIND_KERNELS="avx2"),
            "transformers, sorted by length": time_peer(options, "--sort"),
            "transformers, unsorted": time_peer(options),
        }
        for _ in range(options.rounds)
    ]
    print_table(
        ["Contender", "Examples a second", "traind's speed over it"],
        (
            [
                name,
                spread([turn[name]["speed"] for turn in turns], ".0f"),
                spread([turn["traind"]["speed"] / turn[name]["speed"] for turn in turns], ".2f"),
            ]
            for name in turns[0]
        ),
    )
    ours = max(turn["traind"]["peak_bytes"] for turn in turns)
    peer = time_peer(options, "--sort", "--plain-allocator")
    theirs = peer["peak_bytes"]
    print(f"\nMemory: {ours / 1e6:.0f} MB against {theirs / 1e6:.0f} MB, or {ours / theirs:.2f}.")
    print(peer["versions"])


def head(options: Namespace) -> None:
    model = {"pretrained": f"{model_folder(options, TEXT_MODEL)}", "tune": "head"}
    times: dict[int, list[float]] = {1: [], 10: []}
    with daemon(options) as service:
        for epochs in [*times] * options.rounds:
            spec = {"data": TEXTS, "model": model, "trainer": {"train_epochs": epochs}}
            times[epochs].append(job_seconds(run_job(service.connect(), spec)))
    ratios = [ten / one for one, ten in zip(*times.values(), strict=True)]
    cells = [spread(values, ".3g") for values in (*times.values(), ratios)]
    print_table(["One epoch, s", "Ten epochs, s", "Ratio"], [cells])


def cost(options: Namespace, name: str, tune: str) -> str:
    data, batch_size, steps = COSTED[name]
    spec = {
        "mode": "train",
        "data": data | {"batch_size": batch_size},
        "model": {"pretrained": f"{model_folder(options, name)}", "tune": tune},
        "trainer": {"train_steps": 1 + steps, "steps_per_loop": 1},
    }
    with daemon(options) as service:
        seconds = statistics.mean(step_seconds(train(service.connect(), spec)))
        return f"{batch_size / seconds:.4g}, in {peak_bytes(service.pid) / 1e9:.1f} GB"


def costs(options: Namespace) -> None:
    rows = ([name, *(cost(options, name, tune) for tune in ("head", "full"))] for name in COSTED)
    print_table(["Model", "Examples a second for a head", "For all weights"], rows)


def score(options: Namespace, data: Json, test: str, name: str, **tune: str) -> list[str]:
    model = {"pretrained": f"{model_folder(options, name)}", **tune}
    with daemon(options) as service:
        client = service.connect()
        job = run_job(client, {"data": data, "model": model, "model_dir": "run"})
        spec = {"mode": "eval", "model_dir": "run", "data": {"eval": {"path": test}}}
        scored = run_job(client, spec | {"trainer": {"checkpoint": "best"}})
    accuracy = scored["metrics"]["val"]["accuracy"]
    return [test, name, job["spec"]["model"]["tune"], f"{accuracy:.3f}", f"{job_seconds(job):.0f}"]


def quality(options: Namespace) -> None:
    print_table(
        ["Test set", "Model", "Tune", "Accuracy", "Seconds"],
        [
            score(options, TEXTS, "banking77/test.csv.gz", TEXT_MODEL),
            score(options, TEXTS, "banking77/test.csv.gz", TEXT_MODEL, tune="head"),
            score(options, PHOTOS, "trashnet/test", IMAGE_MODEL),
        ],
    )


def main() -> None:
    parts = {part.__name__: part for part in (speed, head, costs, quality)}
    parser = make_parser("bench/finetune", __doc__, [*parts], rounds=3)
    parser.add_argument("--models", type=Path, default=Path(__file__).parents[2] / "build-models")
    options = parser.parse_args()
    if not (options.data / "banking77").is_dir():
        parser.error("--data has to name a folder with banking77/ and trashnet/")
    options.models.mkdir(exist_ok=True)
    print(describe_hardware())
    for name in options.names or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
