"""Beside transformers, sentence-transformers, timm and PEFT themselves: real checkpoints, options
that the tiny models lack, and low-rank adapters."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from support.harness import patched
from support.pretrained import (
    CLASSES,
    IMAGE_MODELS,
    LABELS,
    LEARNING_RATE,
    PROMPTS,
    TEXTS,
    UPDATES,
    assert_fills_masks,
    assert_matches,
    copy_model,
    log_softmax,
    photo,
    predicted_embeddings,
    predicted_logs,
    tuning_spec,
    unchanged,
    whole_weights,
    write_photos,
    write_texts,
)

pytestmark = pytest.mark.peers

ODD_SIZES = [(1, 1), (2, 57), (24, 24), (25, 24), (27, 30), (42, 43), (45, 42), (301, 67)]


@pytest.fixture(scope="module")
def peers():
    from support import peers

    return peers


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def image_files(sizes):
    images = [photo(index, size) for index, size in enumerate(sizes)]
    last = images[-1]
    return [
        *(encoded(image, "PNG") for image in [*images, last.convert("L"), last.convert("P")]),
        encoded(last, "JPEG", quality=90),
    ]


def opened(examples):
    return [
        each if isinstance(each, str) else Image.open(io.BytesIO(each)).convert("RGB")
        for each in examples
    ]


# Variants of the tiny models

CONFIG, PROCESSOR, POOLING = "config.json", "preprocessor_config.json", "1_Pooling/config.json"
NO_TYPE = {"image_processor_type": None}
OLDER_POOLING = {"pooling_mode": None, "embedding_dimension": None, "word_embedding_dimension": 16}
FROM_THE_LEFT = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}

VARIANTS = [
    *((name, CONFIG, {}) for name in IMAGE_MODELS),
    *(("bert", CONFIG, {"hidden_act": each}) for each in ("gelu_new", "relu", "silu")),
    ("bert", CONFIG, {"layer_norm_eps": 0.1, "num_attention_heads": 8}),
    ("bert", "tokenizer_config.json", {"model_max_length": 9}),
    ("bert", "tokenizer_config.json", {"model_max_length": 9, "truncation_side": "left"}),
    ("roberta", "tokenizer.json", {"truncation": FROM_THE_LEFT}),
    ("distilbert", CONFIG, {"activation": "relu"}),
    ("sentence-bert", POOLING, {"pooling_mode": "cls"}),
    ("sentence-bert", POOLING, {"pooling_mode": ["mean", "cls", "max"]}),
    (
        "sentence-bert",
        POOLING,
        OLDER_POOLING | {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
    ),
    ("sentence-bert", "sentence_bert_config.json", {"max_seq_length": 7}),
    ("vit", PROCESSOR, {"resample": 3, "do_normalize": False}),
    ("vit", PROCESSOR, {"rescale_factor": 0.01, "image_mean": [1, 2, 0.5]}),
    ("vit", PROCESSOR, NO_TYPE | {"feature_extractor_type": "ViTFeatureExtractor", "size": 24}),
    (
        "vit",
        PROCESSOR,
        {"image_processor_type": "DeiTImageProcessor", "size": 31, "crop_size": 24},
    ),
    ("dinov2", PROCESSOR, {"size": {"shortest_edge": 42}, "crop_size": 42, "resample": 2}),
    (
        "dinov2",
        PROCESSOR,
        {"size": {"shortest_edge": 55}, "crop_size": {"height": 18, "width": 54}},
    ),
    ("resnet-basic", PROCESSOR, {"size": {"shortest_edge": 33}, "crop_pct": 0.7}),
    ("resnet-basic", PROCESSOR, {"size": {"shortest_edge": 384}}),
    ("resnet-bottleneck", CONFIG, {"downsample_in_bottleneck": True}),
    ("resnet-bottleneck", CONFIG, {"downsample_in_first_stage": True}),
    ("timm-resnet", CONFIG, {"pretrained_cfg": {"interpolation": "bilinear", "crop_pct": 1.0}}),
    ("timm-resnet", CONFIG, {"pretrained_cfg": {"input_size": [3, 37, 37], "crop_pct": 0.875}}),
]


@pytest.mark.parametrize(("name", "file", "patch"), VARIANTS, ids=str)
def test_a_variant_gives_the_same_outputs(shared_daemon, peers, tmp_path, name, file, patch):
    path = copy_model(shared_daemon, name, f"variants/{tmp_path.name}")
    folder = shared_daemon.data_root / path
    (folder / file).write_text(json.dumps(patched(json.loads((folder / file).read_text()), patch)))
    spec = tuning_spec(shared_daemon, name, model={"pretrained": path, "tune": "head"})
    job = shared_daemon.run(unchanged(spec))

    examples = image_files(ODD_SIZES) if name in IMAGE_MODELS else TEXTS
    logits, embeddings = peers.open_peer(folder, len(CLASSES)).outputs(opened(examples))
    if name == "sentence-bert":
        assert_matches(predicted_embeddings(shared_daemon, job, examples), embeddings)
    else:
        assert_matches(predicted_logs(shared_daemon, job, examples), log_softmax(logits))


# LoRA

BERT_MODULES = {
    "attention/query": "attention.self.query",
    "attention/key": "attention.self.key",
    "attention/value": "attention.self.value",
    "attention/out": "attention.output.dense",
    "mlp_in": "intermediate.dense",
    "mlp_out": "output.dense",
}


@pytest.mark.parametrize("match", [".*", "query|value"])
def test_adapters_learn_as_those_of_peft(shared_daemon, peers, match):
    import peft
    import torch

    lora = {"rank": 3, "alpha": 12, "match": match}
    spec = tuning_spec(shared_daemon, "bert", model={"tune": "lora", "lora": lora})
    first = whole_weights(shared_daemon, shared_daemon.run(unchanged(spec)))
    job = shared_daemon.run(spec)
    last = whole_weights(shared_daemon, job)

    modules = {
        f"blocks/{block}/block/{ours}": f"bert.encoder.layer.{block}.{theirs}"
        for block in range(2)
        for ours, theirs in BERT_MODULES.items()
        if match == ".*" or ours.endswith(("query", "value"))
    }
    assert {key for key in last if "lora_a" in key} == {f"{each}/lora_a" for each in modules}
    peer = peers.TextPeer(shared_daemon.data_root / spec["model"]["pretrained"])
    config = peft.LoraConfig(
        task_type="SEQ_CLS", r=3, lora_alpha=12, target_modules=list(modules.values())
    )
    adapters = {}
    peer.model = peft.get_peft_model(peer.model, config)
    for ours, theirs in modules.items():
        module = peer.model.get_base_model().get_submodule(theirs)
        module.lora_A.default.weight.data = torch.tensor(first[f"{ours}/lora_a"].T.copy())
        adapters[f"{ours}/lora_a"] = module.lora_A.default.weight
        adapters[f"{ours}/lora_b"] = module.lora_B.default.weight
    peer.train(TEXTS, LABELS, LEARNING_RATE, UPDATES)

    for key, weight in adapters.items():
        assert_matches(last[key], weight.detach().T, key)
    assert np.median([abs(last[key]).max() for key in adapters if "lora_b" in key]) > 1e-3
    logits = peer.logits(TEXTS).detach()
    assert_matches(predicted_logs(shared_daemon, job, TEXTS), log_softmax(logits))


# Real checkpoints

REAL_TEXTS = [
    *TEXTS,
    "Größere Übungen für naïve Cafés, 東京タワー, привет и 🙂!",
    "I lost my card and my PIN, so what do I do now? " * 60,
]
REAL_SIZES = [(224, 224), (100, 161), (515, 384), (333, 500)]
REAL_ENCODERS = [
    "google-bert/bert-base-uncased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
REAL_SENTENCE_MODELS = [
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
REAL_CLASSIFIERS = [
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
]


@pytest.fixture
def folder(name, tmp_path):
    """The real model `name`, from the hub or from a folder of its name in $TRAIND_TEST_MODELS."""
    if models := os.environ.get("TRAIND_TEST_MODELS"):
        return Path(models, name.partition("/")[2]).resolve()
    snapshot_download(name, allow_patterns=["*.json", "model.safetensors"], local_dir=tmp_path)
    return tmp_path


def frozen_job(daemon, folder, data):
    model = {"pretrained": str(folder), "tune": "head"}
    return daemon.run(unchanged({"data": data, "model": model}))


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "facebook/dinov2-small",
        *(
            pytest.param(name, marks=pytest.mark.full)
            for name in REAL_SENTENCE_MODELS + REAL_ENCODERS
        ),
    ],
)
def test_a_real_model_gives_the_same_embeddings(start_daemon, peers, folder):
    daemon, reads_text = start_daemon(data_roots=[folder]), (folder / "tokenizer.json").exists()
    job = frozen_job(daemon, folder, write_texts(daemon) if reads_text else write_photos(daemon))
    examples = REAL_TEXTS if reads_text else image_files(REAL_SIZES)
    _, embeddings = peers.open_peer(folder, len(CLASSES)).outputs(opened(examples))
    assert_matches(predicted_embeddings(daemon, job, examples), embeddings)


@pytest.mark.hub
@pytest.mark.full
@pytest.mark.parametrize("name", REAL_CLASSIFIERS)
def test_a_real_classifier_gives_the_same_outputs(start_daemon, peers, folder):
    """The data has three of its classes, so the daemon keeps those units of its head."""
    names = json.loads((folder / CONFIG).read_text()).get("id2label", {})
    units = [954, 7, 281]
    classes = [names.get(str(unit), str(unit)) for unit in units]
    daemon, examples = start_daemon(data_roots=[folder]), image_files(REAL_SIZES)
    job = frozen_job(daemon, folder, write_photos(daemon, classes))
    logits, embeddings = peers.open_peer(folder, len(CLASSES)).outputs(opened(examples))
    assert_matches(predicted_embeddings(daemon, job, examples), embeddings)
    assert_matches(predicted_logs(daemon, job, examples, classes), log_softmax(logits[:, units]))


@pytest.mark.hub
@pytest.mark.full
@pytest.mark.parametrize("name", REAL_ENCODERS)
def test_a_real_encoder_fills_in_masks_alike(start_daemon, peers, folder):
    assert_fills_masks(
        start_daemon(data_roots=[folder]), folder, *peers.fill_masks(folder, PROMPTS)
    )
