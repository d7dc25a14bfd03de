"""Times examples/bert.json, which grows from 2 to 4 blocks, beside 4 blocks from the start.

Both make the same number of steps. The goal is the worse of their lowest validation losses.
"""

import argparse
import json
import tempfile
from pathlib import Path

from bench.common.service import Connection, serve
from bench.workloads.definitions import Json

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "bert.json"

Curve = list[tuple[float, float]]


def full_depth(grown: Json) -> Json:
    spec = {key: value for key, value in grown.items() if key not in ("stages", "model_dir")}
    steps = sum(stage["train_steps"] for stage in grown["stages"])
    return spec | {
        "model": grown["model"] | grown["stages"][-1]["model"],
        "trainer": grown["trainer"] | {"train_steps": steps},
    }


def learning_curve(client: Connection, spec: Json) -> Curve:
    """The seconds since the job started, and the loss, at each evaluation."""
    path = client.finish(client.submit(spec))
    start = client.call(path)["started_at"]
    rows = client.call(f"{path}/metrics?split=val")["data"]
    return [(row["time"] - start, row["values"]["loss"]) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser("python3 -m bench.features.stacking", description=__doc__)
    parser.add_argument("--traind", type=Path, default=Path("build/bin/traind"))
    parser.add_argument("data", help="a folder that holds shakespeare/input.txt")
    arguments = parser.parse_args()
    grown = json.loads(EXAMPLE.read_text())
    with (
        tempfile.TemporaryDirectory(prefix="traind-bench-") as folder,
        serve(arguments.traind, Path(folder), "--data-root", arguments.data) as service,
    ):
        specs = {"grown from 2 to 4 blocks": grown, "4 blocks from the start": full_depth(grown)}
        curves = {name: learning_curve(service.connect(), spec) for name, spec in specs.items()}

    goal = max(min(loss for _, loss in curve) for curve in curves.values())
    print(f"| Model | Seconds to a loss of {goal:.3f} | Seconds in all | Final loss |")
    print("|---|---|---|---|")
    for name, curve in curves.items():
        reached = next(seconds for seconds, loss in curve if loss <= goal)
        print(f"| {name} | {reached:.1f} | {curve[-1][0]:.1f} | {curve[-1][1]:.3f} |")


if __name__ == "__main__":
    main()
