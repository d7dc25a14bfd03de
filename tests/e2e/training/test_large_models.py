"""Models that are large enough for the wide schedule: their plans, their tiles and their bits."""

from pathlib import Path

import numpy as np
import pytest

from support.files import bits, final_weights, history, save_npy
from support.harness import SANITIZED, patched
from support.onnx_export import predict

MB = 10**6
VOCABULARY = 30_522
CLIPPED = {"type": "adamw", "clip_norm": 1, "learning_rate": 1e-4, "schedule": "constant"}
MEAN = [{"type": "sequence_mean", "mask_padding": True}, {"type": "dense", "units": 4}]
TIED = [{"type": "unembedding", "tied": "tokens"}]


def encoder(width, blocks, end, **block):
    block |= {"type": "transformer_block", "heads": width // 64, "mask_padding": True}
    return [
        {"name": "tokens", "type": "embedding", "width": width, "vocabulary": VOCABULARY},
        {"type": "position_embedding"},
        {"name": "blocks", "type": "repeat", "count": blocks, "layers": [block]},
        {"type": "layer_norm"},
        *end,
    ]


def random_texts(examples, length, masked=False):
    """Random ids, with a class for each text or with labels at a sixth of the positions."""
    random = np.random.default_rng(0)
    ids = random.integers(0, VOCABULARY, (examples, length), dtype=np.int32)
    ids[np.arange(length) >= random.integers(1, length + 1, (examples, 1))] = -1
    labels = random.integers(0, 4, examples, dtype=np.int32)
    if masked:
        labels = np.where(np.arange(length) % 6 == 0, ids, -1).astype(np.int32)
    return ids, labels


def texts(daemon, examples, length, masked=False):
    name = f"texts-{examples}-{length}-{masked}"
    return save_npy(daemon, name, *random_texts(examples, length, masked))


def training(source, batch_size, layers, steps=3):
    return {
        "mode": "train",
        "data": {"batch_size": batch_size, "train": source},
        "model": {"layers": layers},
        "optimizer": CLIPPED,
        "trainer": {"train_steps": steps},
    }


def convolution(filters, kernel=3, stride=1):
    conv = {"type": "conv2d", "filters": filters, "kernel": kernel, "stride": stride}
    return [conv | {"use_bias": False}, {"type": "batch_norm", "activation": "relu"}]


def convnet(widths):
    pool = {"type": "max_pool", "size": 3, "stride": 2, "padding": "same"}
    layers = [*convolution(64, 7, 2), pool]
    for before, filters in zip([64, *widths], widths, strict=False):
        layers += convolution(filters, stride=1 if filters == before else 2)
    return [*layers, {"type": "global_avg_pool"}, {"type": "dense", "units": 4}]


def photos(side):
    return {"format": "synthetic", "examples": 32, "shape": [side, side, 3], "classes": 4}


@pytest.fixture
def large(start_daemon):
    """Each test has its own, since a few of these jobs write a gigabyte."""
    return start_daemon(threads=16, args=["--memory", 64 * 2**30])


def beyond_the_state(daemon, spec):
    """The planned bytes besides the weights, AdamW's two arrays, and a snapshot of all three. Also
    the bytes of the weights."""
    plan = daemon.dry_run(spec)["plan"]
    weights = 4 * plan["parameters"]
    return plan["memory_bytes"] - 6 * weights, weights


@pytest.mark.parametrize("end", [MEAN, TIED], ids=["classes", "masked tokens"])
def test_bert_base_has_one_copy_of_its_gradients_at_any_batch(large, end):
    source = texts(large, 256, 512, masked=end is TIED)
    for batch_size in 2, 32, 256:
        rest, weights = beyond_the_state(large, training(source, batch_size, encoder(768, 12, end)))
        # A block keeps 16 vectors for each token, and a wave has 1,024 tokens.
        activations = 1024 * 12 * 16 * 768 * 4
        assert weights > 430 * MB
        assert rest < weights + activations + 200 * MB


def test_a_table_has_no_gradient_for_the_rows_that_a_batch_leaves_alone(large):
    spec = training(texts(large, 64, 16), 32, encoder(384, 6, MEAN))
    larger = patched(spec, {"model": {"layers": encoder(384, 6, MEAN)}})
    larger["model"]["layers"][0]["vocabulary"] *= 10
    (few, few_weights), (many, many_weights) = (beyond_the_state(large, s) for s in (spec, larger))
    assert many - few < 0.01 * (many_weights - few_weights)


def test_frozen_weights_are_held_once(large):
    spec = training(texts(large, 64, 64), 16, encoder(768, 12, MEAN, dropout=0.1))
    spec["optimizer"] = CLIPPED | {"groups": [{"match": "(tokens|pos|blocks).*", "frozen": True}]}
    plan = large.dry_run(spec)["plan"]
    assert plan["memory_bytes"] < 2 * 4 * plan["parameters"] + 60 * MB  # with their snapshot


def test_a_frozen_dense_layer_keeps_no_input_for_the_gradient_that_passes_through_it(large):
    def planned(blocks):
        spec = training(texts(large, 64, 64), 16, encoder(768, blocks, MEAN))
        spec["optimizer"] = CLIPPED | {"groups": [{"match": "blocks.*", "frozen": True}]}
        plan = large.dry_run(spec)["plan"]
        return plan["memory_bytes"] - 2 * 4 * plan["parameters"]

    # Of a token's 16 vectors, only dense layers read those of the two norms and the GELU's four.
    assert (planned(12) - planned(6)) / (6 * 1024 * 768 * 4) < 11.5


@pytest.mark.parametrize(
    ("width", "batch_size", "length", "most"), [(384, 32, 16, 800), (768, 16, 64, 2200)]
)
def test_the_plans_of_encoders(large, width, batch_size, length, most):
    spec = training(texts(large, 64, length), batch_size, encoder(width, 6, MEAN))
    assert large.dry_run(spec)["plan"]["memory_bytes"] < most * MB


def test_the_plan_of_a_network_as_large_as_resnet_18(large):
    spec = training(photos(224), 16, convnet([64] * 4 + [128] * 4 + [256] * 4 + [512] * 4))
    plan = large.dry_run(spec | {"threads": 2})["plan"]
    assert plan["parameters"] > 11_000_000
    assert plan["memory_bytes"] < 900 * MB


def small_spec(daemon, name):
    """Each is just large enough for the wide schedule."""
    if name == "photos":
        return training(photos(48), 2, convnet([64, 256, 512, 512]))
    masked = name == "masked tokens"
    layers = encoder(256, 4, TIED if masked else MEAN, dropout=0.1)
    spec = training(texts(daemon, 40, 24, masked), 5, layers)
    if name == "bfloat16 micro-batches":
        spec["trainer"] |= {"precision": "mixed_bfloat16", "micro_batches": 2}
    return spec


KINDS = ["classes", "masked tokens", "bfloat16 micro-batches", "photos"]


@pytest.mark.parametrize("name", KINDS)
def test_the_same_bits_on_up_to_16_threads_and_after_resuming(large, name):
    spec = small_spec(large, name)
    counts = [16] if SANITIZED else [1, 3, 16]
    jobs = [large.run(spec | {"threads": threads}) for threads in counts]
    profile = large.get(large.path(jobs[-1], "profile")).expect(200)
    assert profile["threads"] == 16
    assert sum(phase["tiles"] >= 32 for phase in profile["phases"]) > 10

    folder = {"model_dir": name.replace(" ", "-"), "if_exists": "resume"}
    large.run(patched(spec, {"trainer": {"train_steps": 1}, "threads": 5}) | folder)
    resumed = large.run(spec | folder | {"threads": 2})
    assert large.events(resumed, "train_begin")[0]["step"] == 1
    wanted = bits(final_weights(large, jobs[0]))
    assert all(bits(final_weights(large, job)) == wanted for job in [*jobs[1:], resumed])
    assert all(history(large, job) == history(large, jobs[0]) for job in jobs[1:])


def bfloat16_kernels(usual):
    processor = Path("/proc/cpuinfo").read_text().split()
    if usual == "avx512" and "avx512_bf16" in processor:
        if "AuthenticAMD" in processor:
            return "avx512_bf16"
        if "GenuineIntel" in processor and "amx_bf16" in processor:
            return "avx512_amx"
    return usual


@pytest.mark.slow
def test_only_a_large_model_in_bfloat16_uses_the_instructions_for_it(large):
    def kernels(spec):
        return large.get(large.path(large.run(spec), "profile")).expect(200)["kernels"]

    usual = large.get("/v1/info").expect(200)["kernels"]
    spec = small_spec(large, "bfloat16 micro-batches")
    assert kernels(spec) == bfloat16_kernels(usual)
    assert kernels(patched(spec, {"trainer": {"precision": "float32"}})) == usual
    assert kernels(spec | {"model": {"layers": encoder(64, 1, MEAN)}}) == usual
    # A few long rows make a small model wide, which one row of a prediction may not.
    long = training(texts(large, 8, 512), 4, encoder(128, 4, MEAN), steps=2)
    assert kernels(patched(long, {"trainer": {"precision": "mixed_bfloat16"}})) == usual


def test_a_half_frozen_model_in_bfloat16_predicts_as_it_was_evaluated(large):
    """Neither half would be large by itself."""
    source = texts(large, 12, 24)
    spec = training(source, 6, encoder(256, 4, MEAN), steps=2)
    spec["data"]["eval"] = texts(large, 5, 24)
    frozen = {"groups": [{"match": "(tokens|pos|blocks/[01]/).*", "frozen": True}]}
    mixed = {"precision": "mixed_bfloat16"}
    job = large.run(
        patched(spec, {"mode": "train_and_eval", "optimizer": frozen, "trainer": mixed})
    )
    ids, labels = random_texts(5, 24)
    chances = predict(large, job, {"inputs": ids.tolist()}, list("0123"))
    loss = -np.log(chances[np.arange(5), labels]).mean()
    assert loss == pytest.approx(history(large, job)[-1][2]["loss"], abs=1e-6)


def test_two_workers_learn_what_one_does(large):
    spec = patched(
        small_spec(large, "classes"), {"optimizer": {"type": "sgd", "learning_rate": 0.1}}
    )
    wanted = final_weights(large, large.run(spec))
    for name, values in final_weights(large, large.run(spec | {"workers": 2})).items():
        np.testing.assert_allclose(values, wanted[name], atol=2e-6, err_msg=name)


@pytest.mark.parametrize("split", [{}, {"micro_batches": 3}], ids=["whole", "micro-batches"])
def test_listing_a_tables_rows_changes_no_update(large, split):
    """A norm that is never reached makes the optimizer collect the gradients, as a list of rows."""
    layers = [{"type": "embedding", "width": 24, "vocabulary": VOCABULARY}, *MEAN]
    spec = training(texts(large, 40, 24), 9, layers, steps=12)
    spec["optimizer"] = {"type": "sgd", "learning_rate": 0.5, "momentum": 0.9, "weight_decay": 0.1}
    wanted = final_weights(large, large.run(spec))
    listed = large.run(patched(spec, {"optimizer": {"clip_norm": 1e9}, "trainer": split}))
    for name, values in final_weights(large, listed).items():
        np.testing.assert_allclose(
            values, wanted[name], rtol=0, atol=1e-6 * bool(split), err_msg=name
        )
