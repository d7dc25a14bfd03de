"""Each architecture gives the outputs of the library that it was made for, and learns as it does.

tests/fixtures/make_pretrained.py recorded the expected values.
"""

import functools

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.harness import patched
from support.pretrained import (
    IMAGE_MODELS,
    MASKED_MODELS,
    TEXT_MODELS,
    TEXTS,
    assert_fills_masks,
    assert_matches,
    copy_model,
    expected,
    log_softmax,
    photos,
    predicted_embeddings,
    predicted_logs,
    tuning_spec,
    unchanged,
    whole_weights,
)

each_model = pytest.mark.parametrize("name", TEXT_MODELS + IMAGE_MODELS)


def examples_for(name):
    return photos() if name in IMAGE_MODELS else TEXTS


def frozen_job(daemon, spec):
    """With a frozen body, batch norms keep their statistics too."""
    return daemon.run(unchanged(patched(spec, {"model": {"tune": "head"}})))


@pytest.fixture(scope="module")
def untrained(shared_daemon):
    return functools.cache(lambda name: frozen_job(shared_daemon, tuning_spec(shared_daemon, name)))


@pytest.mark.parametrize("name", [*sorted({*TEXT_MODELS} - {"sentence-bert"}), *IMAGE_MODELS])
def test_a_model_keeps_the_outputs_of_its_head(shared_daemon, untrained, name):
    ours = predicted_logs(shared_daemon, untrained(name), examples_for(name))
    assert_matches(ours, log_softmax(expected(name)["logits"]))


@each_model
def test_the_embedding_is_what_the_head_reads(shared_daemon, untrained, name):
    ours = predicted_embeddings(shared_daemon, untrained(name), examples_for(name))
    assert_matches(ours, expected(name)["embeddings"])


def copy_trained_model(daemon, name):
    """The model's folder, with the weights that its own library arrived at."""
    path = copy_model(daemon, name, f"trained/{name}")
    for file in (daemon.data_root / path).glob("model*.safetensors*"):
        file.unlink()
    tensors = {
        key.removeprefix("weights/"): tensor
        for key, tensor in expected(name).items()
        if key.startswith("weights/")
    }
    save_file(tensors, daemon.data_root / path / "model.safetensors")
    return path


@each_model
def test_ten_updates_give_the_same_weights(shared_daemon, untrained, name):
    """The daemon reads the library's weights, which brings them into its own layout."""
    spec = tuning_spec(shared_daemon, name)
    job = shared_daemon.run(spec)
    outputs = predicted_logs(shared_daemon, job, examples_for(name))
    assert_matches(outputs, log_softmax(expected(name)["trained/logits"]))

    trained = patched(spec, {"model": {"pretrained": copy_trained_model(shared_daemon, name)}})
    jobs = job, frozen_job(shared_daemon, trained), untrained(name)
    ours, theirs, first = (whole_weights(shared_daemon, each) for each in jobs)
    assert ours.keys() == theirs.keys()
    # sentence-transformers saves no head, and the outputs above vouch for ours.
    names = [key for key in ours if name != "sentence-bert" or not key.startswith("head/")]
    for key in names:
        assert_matches(ours[key], theirs[key], key)
    assert np.median([abs(theirs[key] - first[key]).max() for key in names]) > 5e-4


@pytest.mark.parametrize("name", MASKED_MODELS)
def test_masked_tokens_are_filled_in_alike(shared_daemon, name):
    folder, recorded = shared_daemon.data_root / copy_model(shared_daemon, name), expected(name)
    assert_fills_masks(shared_daemon, folder, recorded["ids"], recorded["logits"])
