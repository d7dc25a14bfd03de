"""The sweep that traind and its peer both run, of the CNN of examples/mnist.json."""

from bench.workloads.definitions import Json

TRIALS, STEPS, BATCH_SIZE = 30, 900, 32
EVALUATIONS, VAL_EXAMPLES = 9, 3200

PARAMETERS: dict[str, Json] = {
    "optimizer.learning_rate": {"min": 0.001, "max": 0.5, "scale": "log", "integer": False},
    "optimizer.momentum": {"min": 0.1, "max": 0.95, "scale": "linear", "integer": False},
    "model.layers[5].units": {"min": 32, "max": 512, "scale": "log", "integer": True},
}
