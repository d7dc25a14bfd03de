"""Models that load, but whose outputs do not suit the requests that their data calls for."""

import json

import pytest

from support.files import metadata, step_file
from support.kinds import spec_of
from support.older_models import with_metadata

TOKENS = {"name": "tokens", "type": "embedding", "width": 4}
TIED = {"name": "head", "type": "unembedding", "tied": "tokens"}


@pytest.mark.parametrize(
    ("kind", "body"), [("text", {"prompts": ["abcd"]}), ("interactions", {"histories": [["i1"]]})]
)
def test_a_model_with_fewer_outputs_than_tokens_takes_no_sequences(daemon, kind, body):
    """The checkpoint's metadata is changed so that its layers pool four tokens into one."""
    spec = spec_of(kind, daemon) | {"model": {"layers": [TOKENS, TIED]}}
    job = daemon.run(spec)
    path = daemon.model_dir(job) / "checkpoints" / step_file(4)
    spec, preprocessing = (json.loads(metadata(path)[key]) for key in ("spec", "preprocessing"))
    spec["model"]["layers"].insert(1, {"type": "max_pool", "size": 2})
    preprocessing |= {"input_shape": [2, 2], "label_shape": [1]}
    path.write_bytes(with_metadata(path, spec=spec, preprocessing=preprocessing))

    error = daemon.post(daemon.path(job, "predict"), body, checkpoint=4).error(422)
    assert "is not what this model takes" in error["message"]


def test_a_tokenizer_with_more_ids_than_the_model_takes_no_prompts(daemon):
    job = daemon.run(spec_of("text", daemon))
    path = daemon.model_dir(job) / "checkpoints" / step_file(4)
    preprocessing = json.loads(metadata(path)["preprocessing"])
    preprocessing["fitted"] |= {"bytes": False, "vocabulary": 300}
    path.write_bytes(with_metadata(path, preprocessing=preprocessing))

    answer = daemon.post(daemon.path(job, "predict"), {"prompts": [[299]]}, checkpoint=4)
    assert "is not what this model takes" in answer.error(422)["message"]


@pytest.mark.parametrize("body", [{"rows": [{"note": "basic"}]}, "note\nbasic\n"])
def test_a_table_model_that_predicts_tokens_refuses_rows(daemon, body):
    """A text of one token, followed by an unembedding, gets the loss over tokens."""
    spec = spec_of("text_column", daemon) | {"loss": "softmax_cross_entropy", "metrics": []}
    spec["data"]["columns"]["note"]["length"] = 1
    spec["model"] = {"layers": [TOKENS, {"type": "unembedding", "vocabulary": 2}]}
    error = daemon.post(daemon.path(daemon.run(spec), "predict"), body).error(422)
    assert "at every position" in error["message"]
