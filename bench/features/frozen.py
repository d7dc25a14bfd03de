"""Measures ten epochs of a head on a frozen encoder against one, through the daemon.

usage: python3 -m bench.features.frozen build/bin/traind
"""

import json
import random
import statistics
import string
import sys
import tempfile
from pathlib import Path

from bench.common.service import Connection, serve
from bench.workloads.definitions import Json

EPOCHS = [1, 10]
ROUNDS = 3
TEXTS = 2000
TEXT_BYTES = 64

RESNET = json.loads((Path(__file__).parents[2] / "examples" / "resnet.json").read_text())
*BODY, FLATTEN, DROPOUT, HEAD = RESNET["model"]["layers"]
IMAGES = {"format": "synthetic", "examples": 20_000, "shape": [28, 28], "classes": 10}
IMAGE_DATA = {"batch_size": 64, "train": IMAGES, "eval": {"fraction": 0.1}}

MODELS: dict[str, Json] = {
    "encoder of width 384 and 6 blocks, 2,000 texts": {
        "data": {
            "batch_size": 32,
            "train": {"path": "texts.csv"},
            "eval": {"fraction": 0.1},
            "target": "label",
            "columns": {"text": {"type": "text", "length": TEXT_BYTES}},
        },
        "model": {"preset": "bert", "width": 384, "depth": 6, "heads": 12},
    },
    "small ResNet and a mean of its 64 channels, 20,000 images": {
        "data": IMAGE_DATA,
        "model": {"layers": [*BODY, {"type": "global_avg_pool"}, DROPOUT, HEAD]},
    },
    "the same with all its 3,136 values": {
        "data": IMAGE_DATA,
        "model": {"layers": [*BODY, FLATTEN, DROPOUT, HEAD]},
    },
}


def write_texts(path: Path) -> None:
    chance = random.Random(0)
    rows = ["text,label"]
    for _ in range(TEXTS):
        letters = chance.choices(string.ascii_lowercase, k=chance.randint(8, TEXT_BYTES))
        rows.append(f"{''.join(letters)},{chance.choice(['yes', 'no'])}")
    path.write_text("\n".join(rows) + "\n")


def run_seconds(client: Connection, model: Json, epochs: int) -> float:
    """From the job's start to its end, with an evaluation and a checkpoint after each epoch."""
    groups = [{"match": "head/.*"}, {"match": ".*", "frozen": True}]
    spec = model | {
        "mode": "train_and_eval",
        "model_dir": "run",
        "if_exists": "replace",
        "optimizer": {"type": "adamw", "groups": groups},
        "trainer": {"train_epochs": epochs},
    }
    job = client.call(client.finish(client.submit(spec)))
    return float(job["finished_at"] - job["started_at"])


def main(traind: Path, folder: Path) -> None:
    data = folder / "data"
    data.mkdir()
    write_texts(data / "texts.csv")
    print("| Frozen encoder | One epoch, s | Ten epochs, s | Ratio |\n|---|---|---|---|")
    with serve(traind, folder, "--data-root", f"{data}") as service:
        client = service.connect()
        for name, model in MODELS.items():
            times: dict[int, list[float]] = {epochs: [] for epochs in EPOCHS}
            for epochs in EPOCHS * ROUNDS:
                times[epochs].append(run_seconds(client, model, epochs))
            one, ten = (statistics.median(times[epochs]) for epochs in EPOCHS)
            print(f"| {name} | {one:.3g} | {ten:.3g} | {ten / one:.2f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory(prefix="traind-bench-") as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
