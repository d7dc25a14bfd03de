"""Measures a language model in the daemon. bench/lora runs it, and describes its parts."""

import json
import random
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from bench.common.jobs import fresh_daemon, train
from bench.common.report import describe_hardware, make_parser, print_table, spread
from bench.common.service import Connection, Service
from bench.training.finetune import model_folder
from bench.workloads.definitions import Json, peak_bytes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH_SIZE = 8
WARM_UP_STEPS = 2
STEPS = 5
NEW_TOKENS = 64
PROMPT = "Once upon a time, in a small village by the sea,"
# traind's precisions, and the peer's flags for the same. Without instructions for bfloat16, nobody
# would have PyTorch compute in it: its products are then up to 70 times slower.
PRECISIONS: dict[str, list[str]] = {"float32": []}
if "bf16" in Path("/proc/cpuinfo").read_text():
    PRECISIONS["mixed_bfloat16"] = ["--bfloat16"]
PEERS = {"PEFT, sorted by length": "sorted", "PEFT, packed": "packed"}
TIGHT_BUDGET = "1G"


def write_conversations(options: Namespace) -> None:
    """A play's speeches, two, four or six at a time. timed.jsonl lacks those of the warm-up."""
    text = (options.data / "shakespeare" / "input.txt").read_text()
    speeches = (speech for speech in text.split("\n\n") if "\n" in speech)
    choice, lines = random.Random(0), []
    for _ in range((WARM_UP_STEPS + STEPS) * BATCH_SIZE):
        roles = ["user", "assistant"] * choice.randint(1, 3)
        messages = [{"role": role, "content": next(speeches)} for role in roles]
        lines.append(json.dumps({"messages": messages}) + "\n")
    (options.scratch / "all.jsonl").write_text("".join(lines))
    (options.scratch / "timed.jsonl").write_text("".join(lines[WARM_UP_STEPS * BATCH_SIZE :]))


@contextmanager
def daemon(options: Namespace, *flags: str) -> Iterator[Service]:
    models = f"{options.models.resolve()}"
    with fresh_daemon(options.traind, options.scratch, "--data-root", models, *flags) as service:
        yield service


def job_spec(options: Namespace, file: str, steps: int, precision: str = "float32") -> Json:
    return {
        "mode": "train",
        "data": {"train": {"path": file}, "evals": {}, "batch_size": BATCH_SIZE, "shuffle": False},
        "model": {"pretrained": f"{model_folder(options, MODEL)}"},
        "trainer": {"train_steps": steps, "steps_per_loop": 1, "precision": precision},
    }


def train_traind(options: Namespace, precision: str, *flags: str) -> Json:
    """The memory is the daemon's peak over the whole job, with its checkpoint and its export."""
    with daemon(options, *flags) as service:
        client = service.connect()
        rows = train(client, job_spec(options, "all.jsonl", WARM_UP_STEPS + STEPS, precision))
        peak = peak_bytes(service.pid)
        plan = client.call("/v1/jobs?dry_run=true", job_spec(options, "timed.jsonl", 1))["plan"]
    seconds = rows[-1]["time"] - rows[WARM_UP_STEPS - 1]["time"]
    return {"speed": plan["data"]["train"]["tokens"] / seconds, "peak_bytes": peak}


def run_peer(options: Namespace, task: str, file: str, count: int, *flags: str) -> Json:
    arguments = [task, model_folder(options, MODEL), options.scratch / file, count, *flags]
    command = [sys.executable, "-m", "bench.peers.lora", *map(str, arguments)]
    result = dict(json.loads(subprocess.run(command, check=True, capture_output=True).stdout))
    options.versions = result["versions"]
    return result


def train_peer(options: Namespace, precision: str, batching: str, *flags: str) -> Json:
    flags = ("--batching", batching, *PRECISIONS[precision], *flags)
    return run_peer(options, "train", "all.jsonl", STEPS, *flags)


def speed_rows(case: str, turns: list[dict[str, float]]) -> Iterator[list[str]]:
    for name in turns[0]:
        ratios = spread([turn["traind"] / turn[name] for turn in turns], ".2f")
        speeds = spread([turn[name] for turn in turns], ".0f")
        yield [case, name, speeds, "" if name == "traind" else ratios]


def training(options: Namespace) -> None:
    def turn(precision: str) -> dict[str, float]:
        return {"traind": train_traind(options, precision)["speed"]} | {
            name: train_peer(options, precision, batching)["speed"]
            for name, batching in PEERS.items()
        }

    rows = (
        row
        for precision in PRECISIONS
        for row in speed_rows(precision, [turn(precision) for _ in range(options.rounds)])
    )
    print_table(["Precision", "Contender", "Tokens a second", "traind's speed over it"], rows)


def memory(options: Namespace) -> None:
    def rows(precision: str, recomputes: bool) -> Iterator[list[str]]:
        ours = train_traind(options, precision, *["--memory", TIGHT_BUDGET] * recomputes)
        flags = ["--frugal", *["--recompute"] * recomputes]
        runs = {"traind": ours} | {
            name: train_peer(options, precision, batching, *flags)
            for name, batching in PEERS.items()
        }
        for name, run in runs.items():
            ratio = "" if run is ours else f"{ours['peak_bytes'] / run['peak_bytes']:.2f}"
            figures = [f"{run['speed']:.0f}", f"{run['peak_bytes'] / 1e6:,.0f}", ratio]
            yield [precision, "recomputed" if recomputes else "kept", name, *figures]

    print_table(
        [
            "Precision",
            "Activations",
            "Contender",
            "Tokens a second",
            "Peak, MB",
            "traind's over it",
        ],
        (row for case in product(PRECISIONS, (False, True)) for row in rows(*case)),
    )


def generation(options: Namespace) -> None:
    def turn(client: Connection, route: str, prompts: list[str]) -> dict[str, float]:
        client.call(route, {"prompts": prompts, "max_tokens": 4})
        began = time.perf_counter()
        answer = client.call(
            route, {"prompts": prompts, "max_tokens": NEW_TOKENS, "temperature": 0}
        )
        seconds = time.perf_counter() - began
        speeds = {"traind": sum(each["token_count"] for each in answer["predictions"]) / seconds}
        (options.scratch / "prompts.json").write_text(json.dumps(prompts))
        # For one prompt, half the bytes to read can pay on any processor.
        for name, flags in ("float32", []), ("bfloat16", ["--bfloat16"]):
            result = run_peer(options, "generate", "prompts.json", NEW_TOKENS, *flags)
            speeds[f"transformers, {name}"] = result["speed"]
        return speeds

    with daemon(options) as service:
        job = service.connect().submit(job_spec(options, "all.jsonl", 1))
        route = f"{service.connect().finish(job)}/predict"
        rows = (
            row
            for count in (1, 8)
            for row in speed_rows(
                f"{count}",
                [turn(service.connect(), route, [PROMPT] * count) for _ in range(options.rounds)],
            )
        )
        print_table(["Prompts", "Contender", "Tokens a second", "traind's speed over it"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (training, memory, generation)}
    parser = make_parser("bench/lora", __doc__, [*parts], rounds=3)
    parser.add_argument("--models", type=Path, default=Path(__file__).parents[2] / "build-models")
    options = parser.parse_args()
    if not (options.data / "shakespeare" / "input.txt").is_file():
        parser.error("--data has to name a folder with shakespeare/input.txt")
    options.models.mkdir(exist_ok=True)
    print(describe_hardware())
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as scratch:
        options.scratch = Path(scratch)
        write_conversations(options)
        for name in options.names or parts:
            parts[name](options)
    print(f"\n{options.versions}")


if __name__ == "__main__":
    main()
