"""A job's ONNX export, held to ONNX's own checker and run by ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime

from support.files import save_npy

DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}
TOLERANCE = 1e-4


class Export:
    def __init__(self, daemon, job):
        contents = daemon.export(job, "onnx")
        self.model = onnx.load_from_string(contents)
        onnx.checker.check_model(self.model, full_check=True)
        self.metadata = {entry.key: json.loads(entry.value) for entry in self.model.metadata_props}
        self.operator_sets = {entry.domain: entry.version for entry in self.model.opset_import}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.runtime = onnxruntime.InferenceSession(contents, options)
        self.inputs = {each.name: (each.type, each.shape) for each in self.runtime.get_inputs()}
        (self.output,) = self.runtime.get_outputs()

    def run(self, feed):
        (outputs,) = self.runtime.run(None, feed)
        assert list(outputs.shape[1:]) == self.output.shape[1:]
        return outputs

    def run_rows(self, rows):
        """For a table's rows, in which None is a missing cell and a date is Unix seconds."""
        feed = {}
        for name, column in self.metadata["columns"].items():
            cells = [row[column] for row in rows]
            if self.inputs[name][0] == "tensor(string)":
                feed[name] = np.array([cell or "" for cell in cells], object)
            else:
                with np.errstate(over="ignore"):
                    feed[name] = np.array(cells, np.float64).astype(DTYPES[self.inputs[name][0]])
        return self.run(feed)


def predict(daemon, job, body, labels=None):
    """The daemon's answers as a matrix."""
    answers = daemon.predict(job, body)
    if "value" in answers[0]:
        return np.array([np.ravel(answer["value"]) for answer in answers])
    labels = labels or sorted(answers[0]["probabilities"], key=int)
    return np.array([[answer["probabilities"][label] for label in labels] for answer in answers])


def assert_close(actual, expected, tolerance=TOLERANCE):
    assert np.ptp(expected, axis=0).max() > 10 * tolerance, "the rows are too alike to tell"
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def train(daemon, source, layers, loss="softmax_cross_entropy", **trainer):
    """A few large steps, so that no bias, scale or statistic keeps its first value."""
    spec = {
        "data": {"batch_size": 8, "train": source},
        "model": {"layers": layers},
        "loss": loss,
        "optimizer": {"type": "adam", "learning_rate": 0.002},
        "trainer": {"train_steps": 6} | trainer,
    }
    return daemon.run(spec)


def check_arrays(daemon, name, shape, layers, outputs=3):
    """Trains `layers` to give values, which hide less than probabilities do."""
    random = np.random.default_rng(1)
    inputs = random.normal(size=(19, *shape)).astype(np.float32)
    labels = random.normal(size=(19, outputs)).astype(np.float32)
    head = [{"type": "flatten"}, {"type": "dense", "units": outputs}]
    job = train(daemon, save_npy(daemon, name, inputs, labels), layers + head, "mse")
    export = Export(daemon, job)
    assert export.inputs == {"inputs": ("tensor(float)", ["N", *shape])}
    assert export.output.name == "value"
    assert_close(export.run({"inputs": inputs}), predict(daemon, job, {"inputs": inputs.tolist()}))
