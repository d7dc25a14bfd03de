"""Models with a label at each position, trained on arrays of ids."""

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import save_file
from scipy.special import log_softmax, softmax
from sklearn import metrics as sk

from support.files import bits, final_weights, history, save_npy
from support.harness import patched

NO_ID = -1
IDS, LENGTH, ROWS = 23, 7, 61
TABLE = {"type": "embedding", "name": "table", "vocabulary": IDS, "width": 9}
HIDDEN = {"type": "dense", "name": "hidden", "units": 9, "activation": "gelu"}
TIED = {"type": "unembedding", "name": "head", "tied": "table", "use_bias": True}
OWN = {"type": "unembedding", "name": "head", "vocabulary": IDS}
METRICS = ["accuracy", "top_k_accuracy", "hit_rate", "ndcg", "perplexity"]

random = np.random.default_rng(5)
INPUTS = random.integers(NO_ID, IDS, size=(ROWS, LENGTH)).astype(np.int32)
COUNTED = (INPUTS != NO_ID) & (random.random(INPUTS.shape) < random.random((ROWS, 1)))
LABELS = np.where(COUNTED, (3 * INPUTS + 1) % IDS, NO_ID).astype(np.int32)


def spec_of(daemon, layers=(TABLE, HIDDEN, TIED), labels=LABELS, name="tokens", **patch):
    source = save_npy(daemon, name, INPUTS, labels)
    spec = {
        "data": {"batch_size": 8, "train": source, "eval": source},
        "model": {"layers": list(layers)},
        "metrics": METRICS,
        "optimizer": {"type": "adam", "learning_rate": 0.03, "clip_norm": 1},
        "trainer": {"train_steps": 30},
    }
    return patched(spec, patch)


def with_table(daemon, table, **patch):
    """A model that does not learn, whose logits are products of the rows of `table`."""
    save_file({"table/embedding": table.astype(np.float32)}, daemon.data_root / "table.safetensors")
    still = {
        "optimizer": {"learning_rate": 0},
        "trainer": {"init_from": {"path": "table.safetensors"}},
    }
    return spec_of(daemon, [TABLE, TIED], **patched(still, patch))


@pytest.mark.parametrize("precision", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("head", [TIED, OWN], ids=["tied", "own"])
def test_learns_a_permutation(shared_daemon, head, precision):
    trainer = {"train_steps": 400, "eval_every_steps": 400, "precision": precision}
    job = shared_daemon.run(spec_of(shared_daemon, [TABLE, HIDDEN, head], trainer=trainer))
    assert job["metrics"]["val"]["accuracy"] == 1
    assert job["metrics"]["val"]["examples"] == ROWS


def test_metrics_are_means_over_the_positions_that_count(shared_daemon):
    table = np.random.default_rng(1).integers(-1, 2, size=(IDS, 9))  # so that many logits tie
    logits, labels = table[INPUTS[COUNTED]] @ table.T, LABELS[COUNTED]
    truth, log_p = np.eye(IDS)[labels], log_softmax(logits.astype(float), axis=1)
    own = (logits * truth).sum(1, keepdims=True)
    above, tied = (logits > own).sum(1), (logits == own).sum(1)
    assert tied.max() > 3

    def share(k):
        return np.mean([np.mean(np.arange(a, a + t) < k) for a, t in zip(above, tied, strict=True)])

    loss = -(truth * log_p).sum(1).mean()
    expected = {
        "loss": loss,
        "perplexity": np.exp(loss),
        "accuracy": share(1),
        "top_k_accuracy": share(5),
        "hit_rate": share(10),
        "ndcg": sk.ndcg_score(truth, logits, k=10),
    }
    smoothed = -((0.8 * truth + 0.2 / IDS) * log_p).sum(1).mean()
    evaluations = []
    for batch_size in 1, 8, ROWS:
        spec = with_table(
            shared_daemon,
            table,
            data={"batch_size": batch_size},
            loss={"type": "softmax_cross_entropy", "label_smoothing": 0.2},
            trainer={"train_steps": ROWS // batch_size},
        )
        got = shared_daemon.run(spec)["metrics"]
        evaluations.append(got["val"])
        if ROWS % batch_size == 0:
            train = {name: got["train"][name] for name in expected}
            assert train == pytest.approx(expected | {"loss": smoothed}, rel=1e-6)
    assert evaluations == [evaluations[0]] * 3
    assert evaluations[0] == pytest.approx(expected | {"examples": ROWS}, rel=1e-6)


def test_a_model_that_tells_nothing_apart_scores_as_a_guess(shared_daemon):
    got = shared_daemon.run(with_table(shared_daemon, np.zeros((IDS, 9))))["metrics"]["val"]
    assert [got["accuracy"], got["hit_rate"]] == pytest.approx([1 / IDS, 10 / IDS])
    assert got["perplexity"] == pytest.approx(IDS)


def test_no_position_counts(shared_daemon):
    job = shared_daemon.run(spec_of(shared_daemon, labels=np.full_like(LABELS, NO_ID), name="none"))
    assert job["metrics"]["train"]["loss"] == job["metrics"]["val"]["loss"] == 0
    assert job["metrics"]["val"]["accuracy"] is None
    assert all(np.isfinite(array).all() for array in final_weights(shared_daemon, job).values())


def test_a_tied_table_is_one_parameter_that_can_be_frozen(shared_daemon):
    table = np.random.default_rng(2).normal(size=(IDS, 9)).astype(np.float32)
    frozen = {"learning_rate": 0.1, "groups": [{"match": "table/.*", "frozen": True}]}
    spec = with_table(shared_daemon, table, optimizer=frozen)
    plan = shared_daemon.dry_run(spec)["plan"]
    assert [layer["parameters"] for layer in plan["layers"]] == [table.size, IDS]
    assert plan["layers"][-1]["output_shape"] == [LENGTH, IDS]
    weights = final_weights(shared_daemon, shared_daemon.run(spec))
    assert set(weights) == {"table/embedding", "head/bias"}
    assert np.array_equal(weights["table/embedding"], table)
    assert weights["head/bias"].all()


def test_resumes_in_the_middle_of_a_loop(daemon):
    never = 10**9
    trainer = dict.fromkeys(["train_steps", "steps_per_epoch", "eval_every_steps"], never)
    spec = spec_of(daemon, model_dir="broken", trainer=trainer | {"steps_per_loop": 100_000})
    first = daemon.submit(spec)
    daemon.wait_for_step(first, 5)
    spec = patched(spec, {"trainer": {"train_steps": daemon.cancel(first)["step"] + 5}})
    resumed = daemon.run(spec | {"if_exists": "resume", "threads": 1})
    unbroken = daemon.run(spec | {"model_dir": "unbroken"})
    assert bits(final_weights(daemon, resumed)) == bits(final_weights(daemon, unbroken))
    assert history(daemon, resumed) == history(daemon, unbroken)


@pytest.mark.parametrize("head", [TIED, OWN], ids=["tied", "own"])
def test_onnx_gives_every_position_its_probabilities(shared_daemon, head):
    job = shared_daemon.run(spec_of(shared_daemon, [TABLE, head], trainer={"train_steps": 5}))
    weights, contents = (
        final_weights(shared_daemon, job),
        shared_daemon.export(job, "onnx", checkpoint="latest"),
    )
    model = onnx.load_from_string(contents)
    onnx.checker.check_model(model, full_check=True)
    stored = [np.prod(each.dims) for each in model.graph.initializer]
    assert stored.count(IDS * 9) == (1 if head is TIED else 2)

    table = weights["table/embedding"]
    logits = table[INPUTS] * (INPUTS != NO_ID)[..., None] @ weights.get("head/kernel", table.T)
    runtime = onnxruntime.InferenceSession(contents)
    assert runtime.get_outputs()[0].shape == ["N", LENGTH, IDS]
    (got,) = runtime.run(["probabilities"], {"inputs": INPUTS.astype(np.float32)})
    np.testing.assert_allclose(got, softmax(logits + weights.get("head/bias", 0), -1), atol=1e-6)


@pytest.mark.parametrize(
    ("layers", "param", "words"),
    [
        ([TABLE, {"type": "dense", "units": IDS}], "model.layers[1]", "unembedding"),
        ([TABLE, {"type": "unembedding"}], "model.layers[1].vocabulary", "is required"),
        ([TABLE, HIDDEN, TIED | {"tied": "hidden"}], "model.layers[2].tied", "no earlier"),
        ([TABLE, HIDDEN | {"units": 4}, TIED], "model.layers[2].tied", "has width 4"),
        ([TABLE | {"sparse": True}, TIED], "model.layers[1].tied", "sparse"),
        ([TABLE, TIED | {"vocabulary": 30}], "model.layers[1].vocabulary", "has 23 ids"),
    ],
)
def test_refuses_a_model(shared_daemon, layers, param, words):
    error = shared_daemon.refuse(spec_of(shared_daemon, layers))
    assert error["param"] == param
    assert words in f"{error['message']} {error['hint']}"


@pytest.mark.parametrize("metric", ["auc", "f1", "rmse", "mean_input"])
def test_refuses_a_metric(shared_daemon, metric):
    error = shared_daemon.refuse(spec_of(shared_daemon, metrics=["accuracy", metric]))
    assert error["param"] == "metrics[1]"
    assert metric in error["message"]


@pytest.mark.parametrize("label", [IDS, -2, 0.5])
def test_names_a_label_that_is_no_id(shared_daemon, label):
    labels = LABELS.astype(np.float32)
    labels[40, 3] = label
    job = shared_daemon.run(spec_of(shared_daemon, labels=labels, name="bad"), "failed")
    assert job["error"]["param"].endswith(".labels")
    assert f"row 40 (counting from 0) has the id {label}" in job["error"]["message"]


def test_predict_refuses_arrays(shared_daemon):
    job = shared_daemon.run(spec_of(shared_daemon))
    answer = shared_daemon.post(shared_daemon.path(job, "predict"), {"inputs": INPUTS.tolist()})
    assert "ONNX" in answer.error(422)["hint"]
