"""Measures training on a GPU through the daemon. bench/gpu runs it, and describes its parts."""

import json
import statistics
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.common.jobs import job_spec, step_seconds, train
from bench.common.report import describe_hardware, make_parser, print_table, spread
from bench.training.finetune import (
    BATCH_SIZE,
    TEXT_MODEL,
    TEXTS,
    daemon,
    job_seconds,
    model_folder,
    run_job,
)
from bench.workloads.definitions import IMAGES, LABELS, WORKLOADS, Json

CUDA = {"device": "cuda"}
PRECISIONS = ("float32", "mixed_bfloat16")
CNN_LOOPS = 100
TEXT_STEPS = 100

Turn = dict[str, dict[str, float]]  # the seconds of a step, by precision and then by contender


def run_peer(module: str, *arguments: object) -> Any:
    command = [sys.executable, "-m", f"bench.peers.{module}", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def time_traind(options: Namespace, spec: Json, warm_loops: int) -> float:
    with daemon(options) as service:
        return statistics.mean(step_seconds(train(service.connect(), spec | CUDA))[warm_loops:])


def report(turns: list[Turn]) -> None:
    print_table(
        ["Precision", "Contender", "Step, ms", "traind's speed over it"],
        (
            [
                precision,
                name,
                spread([turn[precision][name] * 1000 for turn in turns], ".3g"),
                spread(
                    [turn[precision][name] / turn[precision]["traind"] for turn in turns], ".2f"
                ),
            ]
            for precision in PRECISIONS
            for name in turns[0][precision]
        ),
    )


def cnn(options: Namespace) -> None:
    source = {"inputs": f"mnist/{IMAGES}", "labels": f"mnist/{LABELS}"}

    def turn() -> Turn:
        peers = run_peer("torch_gpu", "cnn", options.data / "mnist", 1000)
        workloads = (replace(WORKLOADS["cnn"], source=source, precision=x) for x in PRECISIONS)
        return {
            each.precision: {"traind": time_traind(options, job_spec(each, CNN_LOOPS), 1)}
            | peers[each.precision]
            for each in workloads
        }

    report([turn() for _ in range(options.rounds)])


def text_spec(options: Namespace, **trainer: object) -> Json:
    model = {"pretrained": f"{model_folder(options, TEXT_MODEL)}"}
    return {"data": TEXTS | {"batch_size": BATCH_SIZE}, "model": model, "trainer": trainer}


def finetune(options: Namespace) -> None:
    table = options.data / "banking77" / "train.csv.gz"
    peer = model_folder(options, TEXT_MODEL), table, TEXT_STEPS, "--device", "cuda", "--sort"

    def time_both(precision: str) -> dict[str, float]:
        steps = {"train_steps": 10 * TEXT_STEPS, "steps_per_epoch": 10 * TEXT_STEPS}
        spec = text_spec(options, precision=precision, steps_per_loop=TEXT_STEPS, **steps)
        flags = ["--bfloat16"] if precision == "mixed_bfloat16" else []
        return {
            "traind": time_traind(options, spec | {"mode": "train"}, 0),
            "transformers": BATCH_SIZE / run_peer("finetune", *peer, *flags)["speed"],
        }

    report([{x: time_both(x) for x in PRECISIONS} for _ in range(options.rounds)])


def quality(options: Namespace) -> None:
    def score(precision: str) -> list[str]:
        test = {"eval": {"path": "banking77/test.csv.gz"}}
        with daemon(options) as service:
            client, own = service.connect(), CUDA | {"model_dir": "run"}
            job = run_job(client, text_spec(options, precision=precision) | own)
            spec = {"mode": "eval", "data": test, "trainer": {"checkpoint": "best"}}
            accuracy = run_job(client, spec | own)["metrics"]["val"]["accuracy"]
        return [precision, f"{accuracy:.3f}", f"{job_seconds(job):.1f}"]

    print_table(["Precision", "Test accuracy", "Seconds"], map(score, PRECISIONS))


def describe_gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"]
    return subprocess.check_output(query, text=True).strip()


def main() -> None:
    parts = {part.__name__: part for part in (cnn, finetune, quality)}
    parser = make_parser("bench/gpu", __doc__, [*parts], rounds=3)
    parser.add_argument("--models", type=Path, default=Path(__file__).parents[2] / "build-models")
    options = parser.parse_args()
    if not (options.data / "banking77").is_dir():
        parser.error("--data has to name a folder with mnist/ and banking77/")
    options.models.mkdir(exist_ok=True)
    print(f"{describe_gpu()}; {describe_hardware()}")
    for name in options.names or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
