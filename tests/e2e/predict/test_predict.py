"""Predictions and exports of models of arrays, against a forward pass in NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load

from support.files import bits, final_weights, metadata, save_npy
from support.harness import endless_spec, tiny_spec, until

RNG = np.random.default_rng(5)
IMAGES = RNG.integers(256, size=(70, 4, 3, 2), dtype=np.uint8)
CLASSES = RNG.integers(3, size=70)


def train(daemon, labels, units, loss, **patch):
    hidden = {"name": "hidden", "type": "dense", "units": 8, "activation": "relu"}
    layers = [{"type": "flatten"}, hidden, {"name": "head", "type": "dense", "units": units}]
    source = save_npy(daemon, "images", IMAGES, labels)
    spec = tiny_spec(model={"layers": layers}, loss=loss, **patch)
    spec["optimizer"] = {"type": "adam", "learning_rate": 0.01}
    return daemon.run(spec | {"data": {"batch_size": 8, "train": source, "eval": source}})


def forward(file, images):
    weights = {name.removeprefix("params/"): value for name, value in load(file).items()}
    hidden = images.reshape(len(images), -1) / 255 @ weights["hidden/kernel"]
    hidden = np.maximum(hidden + weights["hidden/bias"], 0)
    return hidden @ weights["head/kernel"] + weights["head/bias"]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def probabilities(predictions):
    return np.array([list(each["probabilities"].values()) for each in predictions])


def ask(daemon, job, body, **options):
    return daemon.post(daemon.path(job, "predict"), body, **options)


def in_use(daemon):
    return daemon.get("/v1/info").expect(200)["memory_bytes_in_use"]


@pytest.fixture(scope="module")
def classifier(shared_daemon):
    best = {"metric": "val/loss", "goal": "max"}  # so that it is not the latest
    trainer = {"train_steps": 150, "keep_last": 2, "best": best}
    return train(shared_daemon, CLASSES, 3, "softmax_cross_entropy", trainer=trainer)


@pytest.mark.parametrize(
    ("choice", "step"), [(None, 50), ("best", 50), ("latest", 150), (100, 100)]
)
def test_each_checkpoint_predicts_as_its_weights_do(shared_daemon, classifier, choice, step):
    logits = forward(shared_daemon.download(classifier, choice or "best"), IMAGES)
    body, chosen = {"inputs": IMAGES.tolist()}, {"checkpoint": choice} if choice else {}
    token = shared_daemon.readonly_token
    answer = ask(shared_daemon, classifier, body, token=token, **chosen).expect(200)
    assert answer["step"] == step
    assert list(answer["predictions"][0]["probabilities"]) == ["0", "1", "2"]
    assert [each["label"] for each in answer["predictions"]] == logits.argmax(1).tolist()
    np.testing.assert_allclose(probabilities(answer["predictions"]), softmax(logits), atol=1e-5)
    assert ask(shared_daemon, classifier, body | chosen).json == answer


def test_an_answer_depends_on_neither_layout_nor_company(shared_daemon, classifier):
    def predict(images):
        return shared_daemon.predict(classifier, {"inputs": images.tolist()})

    together = predict(IMAGES)
    assert predict(IMAGES.reshape(70, -1)) == together
    assert predict(IMAGES[:, None, ..., None].astype(float)) == together
    assert predict(IMAGES[33:34]) == together[33:34]
    assert predict(IMAGES[:0]) == []
    assert predict(np.tile(IMAGES, (160, 1, 1, 1))) == together * 160  # over 1 MiB each way


@pytest.mark.parametrize("units", [1, 3])
def test_yes_or_no_outputs(shared_daemon, units):
    labels = np.eye(3)[CLASSES][:, :units]
    job = train(shared_daemon, labels, units, "sigmoid_cross_entropy")
    yes = 1 / (1 + np.exp(-forward(shared_daemon.export(job), IMAGES)))
    predictions = shared_daemon.predict(job, {"inputs": IMAGES.tolist()})
    expected = np.hstack([1 - yes, yes]) if units == 1 else yes
    np.testing.assert_allclose(probabilities(predictions), expected, atol=1e-5)
    chosen = [int(p[0] > 0.5) if units == 1 else np.flatnonzero(p > 0.5).tolist() for p in yes]
    assert [each["label"] for each in predictions] == chosen


def test_confident_answers_keep_their_ranking(shared_daemon):
    job = train(shared_daemon, CLASSES % 2, 1, "sigmoid_cross_entropy")
    file = shared_daemon.export(job)
    surest = IMAGES[forward(file, IMAGES).argmax()]
    brighter = np.array([surest * factor for factor in np.geomspace(1, 1000, 300)])
    logits = forward(file, brighter)[:, 0]
    chosen = brighter[(logits > 18) & (logits < 30)]
    yes = probabilities(shared_daemon.predict(job, {"inputs": chosen.tolist()}))[:, 1]
    assert len(yes) > 5 and (yes.astype(np.float32) == 1).all() and (np.diff(yes) > 0).all()


@pytest.mark.parametrize("shape", [(70,), (70, 2)])
def test_values(shared_daemon, shape):
    labels = np.random.default_rng(1).normal(size=shape)
    job = train(shared_daemon, labels, labels[0].size, "mse")
    values = [each["value"] for each in shared_daemon.predict(job, {"inputs": IMAGES.tolist()})]
    assert np.shape(values) == shape
    expected = forward(shared_daemon.export(job), IMAGES).reshape(shape)
    np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        (b"", 400, None),
        (b'{"inputs": [', 400, None),
        (b"a,b\n1,2\n", 422, None),
        ([[0] * 24], 422, None),
        ({}, 422, None),
        ({"inputs": [], "rows": []}, 422, None),
        ({"rows": [{"a": 1}]}, 422, "rows"),
        ({"inputs": 3}, 422, "inputs"),
        ({"inputs": [0] * 24}, 422, "inputs[0]"),
        ({"inputs": [[0] * 24, [0] * 23]}, 422, "inputs[1]"),
        ({"inputs": [IMAGES[0].T.tolist()]}, 422, "inputs[0]"),
        *(({"inputs": [[bad] * 24]}, 422, "inputs[0]") for bad in (None, "1", 1e39, [], {})),
        ({"inputs": [], "checkpoint": "first"}, 400, "checkpoint"),
        ({"inputs": [], "checkpoint": 7}, 404, None),
        ({"inputs": [], "checkpoint": 50}, 410, None),
    ],
)
def test_a_bad_request_is_explained(shared_daemon, classifier, body, status, param):
    assert ask(shared_daemon, classifier, body).error(status)["param"] == param


def test_ids_are_checked_against_the_vocabulary(shared_daemon):
    source = save_npy(shared_daemon, "ids", np.arange(32).reshape(16, 2) % 11, np.arange(16) % 3)
    layers = [{"type": "embedding", "vocabulary": 11, "width": 3}, {"type": "flatten"}]
    spec = tiny_spec(model={"layers": [*layers, {"type": "dense", "units": 3}]})
    job = shared_daemon.run(spec | {"data": {"batch_size": 8, "train": source, "eval": source}})
    assert len(shared_daemon.predict(job, {"inputs": [[0, 10], [-1, 3]]})) == 2
    for bad in 11, -2, 0.5, 1e30:
        error = ask(shared_daemon, job, {"inputs": [[0, 1], [2, bad]]}).error(422)
        assert error["param"] == "inputs[1]" and "from 0 to 10" in error["message"]


def test_a_body_has_a_limit(shared_daemon, classifier):
    headers = {"Content-Length": str((64 << 20) + 1)}
    assert ask(shared_daemon, classifier, None, headers=headers).status == 413


def test_an_export_has_the_weights_and_no_more(shared_daemon, classifier, tmp_path):
    response = shared_daemon.get(shared_daemon.path(classifier, "export"), checkpoint="latest")
    name = f"{classifier['id']}-step-000000150.safetensors"
    assert response.headers["Content-Disposition"] == f'attachment; filename="{name}"'
    final = final_weights(shared_daemon, classifier)
    assert bits(load(response.body)) == {f"params/{k}": v for k, v in bits(final).items()}
    assert len(load(shared_daemon.download(classifier))) > len(final)

    (tmp_path / name).write_bytes(response.body)
    written = metadata(shared_daemon.model_dir(classifier) / "exports/model.safetensors")
    assert metadata(tmp_path / name) | {"checksum": ""} == written | {"checksum": ""}
    assert not list(shared_daemon.state_dir.glob(".*"))
    for query, status in ({"format": "pt"}, 400), ({"checkpoint": 50}, 410):
        assert shared_daemon.get(shared_daemon.path(classifier, "export"), **query).status == status


def test_a_damaged_checkpoint_is_not_served(daemon):
    job = daemon.run(tiny_spec())
    path = daemon.model_dir(job) / "exports/best.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    assert ask(daemon, job, {"inputs": []}).error(422)["code"] == "corrupt"
    assert daemon.get(daemon.path(job, "export")).error(422)["code"] == "corrupt"
    assert in_use(daemon) == 0


def test_predictions_follow_a_job_that_trains(daemon):
    trainer = {"eval_every_steps": 500, "steps_per_loop": 500, "keep_last": 1}
    job = daemon.submit(endless_spec(trainer=trainer, optimizer={"learning_rate": 1e-5}))
    until(lambda: daemon.checkpoints(job), "a checkpoint")
    inputs = np.random.default_rng(2).normal(size=(3, 16))
    body = {"inputs": inputs.tolist()}

    def follow(query):
        steps = set()

        def moved_on():
            steps.add(ask(daemon, job, body, **query).expect(200)["step"])
            return len(steps) >= 8

        until(moved_on, "predictions from newer weights")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(follow, [{}, {"checkpoint": "best"}, {"checkpoint": "latest"}]))
    daemon.cancel(job)
    bias, kernel = (value for _, value in sorted(load(daemon.download(job, "best")).items()))
    found = probabilities(daemon.predict(job, body))
    np.testing.assert_allclose(found, softmax(inputs @ kernel + bias), atol=1e-5)


def test_loaded_models_live_on_what_jobs_leave(start_daemon):
    layers = [{"type": "dense", "units": units} for units in (600, 600, 3)]
    patch = {"model": {"layers": layers}, "optimizer": {"learning_rate": 1e-4}}
    daemon = start_daemon()
    job = daemon.run(tiny_spec(trainer={"train_steps": 2}, **patch))
    body = {"inputs": [[1] * 16]}
    expected = daemon.predict(job, body)
    loaded = until(lambda: in_use(daemon), "the model to count")
    assert loaded > 600 * 600 * 4
    assert daemon.predict(job, body) == expected and in_use(daemon) == loaded

    filling = daemon.dry_run(endless_spec(**patch))["plan"]["memory_bytes"]
    daemon.args = ["--memory", filling + loaded // 2]
    assert daemon.restart().predict(job, body) == expected
    hog = daemon.submit(endless_spec(**patch))
    daemon.wait_for_step(hog, 1)
    assert in_use(daemon) == filling
    assert "jobs hold" in ask(daemon, job, body).error(503)["message"]
    daemon.cancel(hog)
    assert daemon.predict(job, body) == expected

    daemon.args = ["--memory", loaded + loaded // 2]  # for one copy, which requests share
    daemon.restart()
    with ThreadPoolExecutor(4) as pool:
        assert all(each == expected for each in pool.map(daemon.predict, [job] * 12, [body] * 12))
    assert "body" in ask(daemon, job, {"inputs": [[1] * 16] * 10**4}).error(422)["message"]
    daemon.args = ["--memory", loaded // 2]
    assert ask(daemon.restart(), job, body).error(422)["code"] == "out_of_memory"


@pytest.mark.full
def test_an_idle_model_is_dropped(daemon):
    daemon.predict(daemon.run(tiny_spec()), {"inputs": []})
    assert in_use(daemon) > 0
    until(lambda: in_use(daemon) == 0, "the model to be dropped", timeout=90)
