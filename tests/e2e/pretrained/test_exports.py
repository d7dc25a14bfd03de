"""Embeddings, and the exports of fine-tuned models. The tests with the mark `peers` open them with
the libraries that they are for, and hold their answers to those of the predict route."""

import csv
import io
import json
import zipfile

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load, load_file

import traind
from support.harness import patched, tiny_spec
from support.images import listed
from support.onnx_export import Export, assert_close
from support.pretrained import (
    CLASSES,
    FIXTURES,
    IMAGE_MODELS,
    LABELS,
    MASKED_MODELS,
    TEXT_MODELS,
    TEXTS,
    as_png,
    copy_model,
    photo,
    photos,
    tuning_spec,
)
from support.trainctl import REFUSED, Trainctl

CUT = 20  # tokens, which is fewer than any model's own limit, and than the longest text has
LORA = {"tune": "lora", "lora": {"rank": 3, "alpha": 5}}
# Large steps, so that an adapter or a new head moves far from its start.
TRAINING = {"optimizer": {"type": "adam", "learning_rate": 0.01}, "trainer": {"train_steps": 6}}

# Labels other than the fixtures' own. Each task has its target's cells and type.
TASKS = {
    "classes": ([["one", "zwölf", "3", "x y"][i % 4] for i in range(len(TEXTS))], "categorical"),
    "two classes": ([["no", "yes"][i % 2] for i in range(len(TEXTS))], "categorical"),
    "labels": (
        ["|".join("abc"[j] for j in range(3) if (i % 7 + 1) >> j & 1) for i in range(len(TEXTS))],
        {"type": "categorical", "separator": "|"},
    ),
    "value": ([20 + 0.25 * (i * 5 % 12) for i in range(len(TEXTS))], "numeric"),
}
PROBLEM_TYPES = {
    "classes": "single_label_classification",
    "two classes": "single_label_classification",
    "labels": "multi_label_classification",
    "value": "regression",
}


def write_table(daemon, name, **columns):
    with (daemon.data_root / name).open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return {"path": name}


def task_spec(daemon, name, task="classes", **patch):
    spec = tuning_spec(daemon, name, **TRAINING)
    if name in IMAGE_MODELS:
        for index, image in enumerate(photos()):
            folder = daemon.data_root / "others" / TASKS["classes"][0][index]
            folder.mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{index}.png")
        data = {"train": {"path": "others"}, "eval": {"path": "others"}}
    else:
        cells, kind = TASKS[task]
        source = write_table(daemon, f"{task}.csv", text=TEXTS, label=cells)
        columns = {"text": {"type": "text", "length": CUT}, "label": kind}
        data = {"train": source, "eval": source, "columns": columns}
    return patched(patched(spec, {"data": data}), patch)


def masked_spec(daemon, name, **patch):
    (daemon.data_root / "corpus.txt").write_text("\n".join(TEXTS * 4))
    source = {"path": "corpus.txt", "length": CUT, "objective": "masked"}
    spec = {
        "data": {"batch_size": 8, "train": source},
        "model": {"pretrained": copy_model(daemon, name), "tune": "full"},
    }
    return patched(spec | TRAINING, patch)


def examples_for(name):
    return photos() if name in IMAGE_MODELS else TEXTS


def body_for(name):
    if name in IMAGE_MODELS:
        return listed(*map(as_png, photos()))
    return {"rows": [{"text": text} for text in TEXTS]}


def predicted(daemon, job, name, labels, **query):
    """The route's probabilities, in the order of `labels`, or its values."""
    answers = daemon.predict(job, body_for(name), **query)
    if "value" in answers[0]:
        return np.array([[answer["value"]] for answer in answers])
    assert sorted(answers[0]["probabilities"]) == sorted(labels)
    return np.array([[answer["probabilities"][label] for label in labels] for answer in answers])


def embedded(daemon, job, body):
    answers = daemon.predict(job, body, output="embedding")
    assert all(list(answer) == ["embedding"] for answer in answers)
    return np.array([answer["embedding"] for answer in answers])


def files_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def unpack(daemon, job, kind, folder):
    with zipfile.ZipFile(io.BytesIO(daemon.export(job, kind))) as archive:
        archive.extractall(folder)
    return folder


def read_json(folder, name):
    return json.loads((folder / name).read_text())


def labels_in(config):
    return config.get("label_names") or list(config["id2label"].values())


def softmax(logits):
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def interpret(logits, config):
    """What a pipeline makes of the logits, going by the export's own config."""
    logits = np.asarray(logits, np.float64)
    match config.get("problem_type"):
        case "regression":
            return logits
        case "multi_label_classification":
            return 1 / (1 + np.exp(-logits))
    return softmax(logits)


def refusal(daemon, job, kind):
    return daemon.get(daemon.path(job, "export"), format=kind).error(422)


@pytest.fixture(scope="module")
def sentence_job(shared_daemon):
    return shared_daemon.run(task_spec(shared_daemon, "sentence-bert", model=LORA))


# Embeddings


def test_an_embedding_is_what_the_last_dense_layer_reads(shared_daemon):
    layers = [
        {"name": "hidden", "type": "dense", "units": 5, "activation": "relu"},
        {"type": "dense", "units": 3},
    ]
    job = shared_daemon.run(tiny_spec(model={"layers": layers}))
    inputs = np.random.default_rng(0).normal(size=(37, 16))
    weights = load(shared_daemon.export(job, checkpoint="latest"))
    expected = np.maximum(
        inputs @ weights["params/hidden/kernel"] + weights["params/hidden/bias"], 0
    )
    body = {"inputs": inputs.tolist(), "checkpoint": "latest"}
    assert_close(embedded(shared_daemon, job, body), expected, 1e-5)


def test_a_model_without_an_embedding_says_so(shared_daemon):
    job = shared_daemon.run(tiny_spec())
    path, body = shared_daemon.path(job, "predict"), {"inputs": [[0] * 16]}
    error = shared_daemon.post(path, body, output="embedding").error(422)
    assert error["param"] == "output"
    assert "has no embedding" in error["message"]
    assert (
        "prediction or embedding"
        in shared_daemon.post(path, body, output="x").error(400)["message"]
    )
    assert shared_daemon.predict(job, body, output="prediction") == shared_daemon.predict(job, body)


def test_the_clients_get_embeddings_and_archives(shared_daemon, sentence_job, tmp_path):
    daemon, job = shared_daemon, sentence_job
    body = body_for("sentence-bert")
    expected = embedded(daemon, job, body)
    np.testing.assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-5)

    trainctl = Trainctl(tmp_path, daemon.state_dir)
    lines = trainctl("predict", job["id"], "-", "--embedding", stdin=body).stdout.splitlines()
    assert lines[0] == ",".join(f"embedding_{i}" for i in range(16))
    assert np.array_equal(np.loadtxt(lines[1:], delimiter=","), expected)
    for words, file, kind in [
        (["--format", "peft"], f"{job['id']}.peft.zip", "peft"),
        (["-o", "mine.peft.zip"], "mine.peft.zip", "peft"),
        (["-o", "mine.zip"], "mine.zip", "huggingface"),
    ]:
        trainctl("export", job["id"], *words)
        assert (tmp_path / file).read_bytes() == daemon.export(job, kind)
    assert "peft" in trainctl("export", job["id"], "--format", "gguf", status=REFUSED).stderr

    client = traind.Client(state_dir=daemon.state_dir)
    with pytest.warns(traind.DataWarning, match=f"more than {CUT} tokens"):
        answers = client.predict(job, body["rows"], output="embedding")
    assert np.array_equal([answer["embedding"] for answer in answers], expected)
    saved = client.download(job, tmp_path / "client.zip", export="huggingface")
    assert saved.read_bytes() == daemon.export(job, "huggingface")


# The archives


def test_the_files_of_a_sentence_model(shared_daemon, sentence_job):
    response = shared_daemon.get(shared_daemon.path(sentence_job, "export"), format="huggingface")
    assert response.headers["Content-Disposition"].endswith('.huggingface.zip"')
    files, base = files_of(response.body), FIXTURES / "sentence-bert"
    own = {path.relative_to(base).as_posix() for path in base.rglob("*") if path.is_file()}
    assert set(files) == own | {"head/config.json", "head/model.safetensors"}
    for name in "tokenizer.json", "modules.json", "1_Pooling/config.json":
        assert files[name] == (base / name).read_bytes()
    assert json.loads(files["tokenizer_config.json"])["model_max_length"] == CUT
    assert json.loads(files["sentence_bert_config.json"])["max_seq_length"] == CUT
    config = json.loads(files["config.json"])
    assert config["architectures"] == ["BertModel"]
    assert config["label2id"] == {name: int(i) for i, name in config["id2label"].items()}
    assert set(config["label2id"]) == set(TASKS["classes"][0])


def test_an_adapter_is_the_difference_from_the_base(shared_daemon, sentence_job):
    base = load_file(FIXTURES / "sentence-bert" / "model.safetensors")
    merged = load(files_of(shared_daemon.export(sentence_job, "huggingface"))["model.safetensors"])
    files = files_of(shared_daemon.export(sentence_job, "peft"))
    adapter, config = (
        load(files["adapter_model.safetensors"]),
        json.loads(files["adapter_config.json"]),
    )
    assert (config["r"], config["lora_alpha"], len(config["target_modules"])) == (3, 5, 12)
    assert len(adapter) == 2 * 12
    assert set(merged) == set(base)
    for name, tensor in base.items():
        module = name.removesuffix(".weight")
        if module in config["target_modules"]:
            a, b = (adapter[f"base_model.model.{module}.lora_{each}.weight"] for each in "AB")
            assert abs(b @ a).max() > 1e-3
            np.testing.assert_allclose(merged[name], tensor + 5 / 3 * b @ a, atol=1e-6)
        else:
            assert np.array_equal(merged[name], tensor), name


@pytest.mark.parametrize("name", ["bert", "distilbert", "dinov2", "resnet-basic", "timm-resnet"])
def test_a_frozen_body_comes_back_as_it_was(shared_daemon, name):
    job = shared_daemon.run(task_spec(shared_daemon, name, model={"tune": "head"}))
    files = files_of(shared_daemon.export(job, "huggingface"))
    base, exported = (
        load_file(FIXTURES / name / "model.safetensors"),
        load(files["model.safetensors"]),
    )
    assert set(exported) == set(base)
    for key, tensor in exported.items():
        assert tensor.dtype == (np.int64 if key.endswith("tracked") else np.float32)
        assert np.array_equal(tensor, base[key]) != (
            "classifier" in key or key.startswith("fc.")
        ), key
    assert json.loads(files["config.json"]).get("dtype", "float32") == "float32"


@pytest.mark.parametrize(
    ("name", "task", "model"),
    [
        ("sentence-bert", "value", LORA),
        ("bert-masked", "labels", {}),
        ("roberta", "classes", LORA),
        ("vit", "classes", LORA),
        ("timm-resnet", "classes", {}),
    ],
)
def test_an_export_is_a_pretrained_model_again(shared_daemon, name, task, model):
    daemon = shared_daemon
    spec = task_spec(daemon, name, task, model=model)
    first = daemon.run(spec)
    archive = daemon.export(first, "huggingface")
    labels = labels_in(json.loads(files_of(archive)["config.json"]))
    again = {
        "model": {"pretrained": daemon.upload("tuned.zip", archive), "tune": "head", "lora": None},
        "optimizer": {"type": "sgd", "learning_rate": 1e-30},
        "trainer": {"train_steps": 1},
    }
    second = daemon.run(patched(spec, again))
    assert_close(predicted(daemon, second, name, labels), predicted(daemon, first, name, labels))


def test_exports_are_reproducible_and_of_the_chosen_step(shared_daemon):
    daemon = shared_daemon
    spec = task_spec(daemon, "distilbert", model=LORA, trainer={"eval_every_steps": 3})
    first, second = daemon.run(spec), daemon.run(spec)
    for kind in "huggingface", "peft":
        early = daemon.export(first, kind, checkpoint=3)
        assert early == daemon.export(second, kind, checkpoint=3)
        assert early != daemon.export(first, kind, checkpoint=6)
        best = daemon.export(first, kind, checkpoint="best")
        assert best == daemon.export(first, kind, checkpoint=first["best"]["step"])


def test_models_without_such_a_form_are_refused(shared_daemon):
    daemon = shared_daemon
    plain = daemon.run(tiny_spec())
    for kind in "huggingface", "peft":
        assert "model.pretrained" in refusal(daemon, plain, kind)["message"]

    full = daemon.run(task_spec(daemon, "bert"))
    error = refusal(daemon, full, "peft")
    assert 'model.tune is "full"' in error["message"]
    assert "huggingface" in error["hint"]

    start = {"path": f"run:{full['model_dir']}/exports/model.safetensors"}
    warm = daemon.run(task_spec(daemon, "bert", model=LORA, trainer={"init_from": start}))
    assert "trainer.init_from" in refusal(daemon, warm, "peft")["message"]

    stages = [{"train_steps": 2}, {"train_steps": 2, "model": LORA}]
    staged = daemon.run(
        task_spec(daemon, "bert", stages=stages, trainer={"train_steps": None, "best": None})
    )
    error = daemon.get(daemon.path(staged, "export"), format="peft", checkpoint=4).error(422)
    assert "stages[0] trained the whole model" in error["message"]


def test_layers_of_ones_own_are_refused_unless_only_dropout_differs(shared_daemon):
    daemon = shared_daemon
    spec = task_spec(daemon, "bert")
    layers = daemon.dry_run(spec)["spec"]["model"]["layers"]
    (block,) = next(layer["layers"] for layer in layers if layer["name"] == "blocks")
    block["dropout"] = 0.3
    layers.insert(-1, {"type": "dropout", "rate": 0.5})
    job = daemon.run(patched(spec, {"model": {"layers": layers}}))
    assert "config.json" in files_of(daemon.export(job, "huggingface"))

    block["heads"] *= 2
    job = daemon.run(patched(spec, {"model": {"layers": layers}}))
    assert 'layer "blocks" is not as' in refusal(daemon, job, "huggingface")["message"]


# ONNX


def tokenized(export, texts):
    """The graph's inputs, from the tokenizer that comes with it."""
    encodings = tokenizers.Tokenizer.from_str(
        json.dumps(export.metadata["tokenizer"])
    ).encode_batch(texts)
    members = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {
        name: np.array([getattr(encoding, member) for encoding in encodings])
        for name, member in members.items()
        if name in export.inputs
    }


@pytest.mark.parametrize(
    ("name", "task", "model"),
    [
        ("bert", "classes", {}),
        ("sentence-bert", "labels", LORA),
        ("distilbert", "value", {}),
        ("roberta", "two classes", LORA),
        ("xlm-roberta", "classes", {"tune": "head"}),
    ],
)
def test_onnx_takes_tokens_of_any_length(shared_daemon, name, task, model):
    job = shared_daemon.run(task_spec(shared_daemon, name, task, model=model))
    export = Export(shared_daemon, job)
    assert ("token_type_ids" in export.inputs) == ("bert" in name.split("-"))
    expected = predicted(shared_daemon, job, name, export.metadata.get("labels"))
    assert_close(export.run(tokenized(export, TEXTS)), expected)
    assert_close(
        np.concatenate([export.run(tokenized(export, [text])) for text in TEXTS]), expected
    )


def test_only_onnx_has_a_head_that_reads_other_columns(shared_daemon):
    columns = {
        "text": TEXTS,
        "size": [float(len(text)) for text in TEXTS],
        "shop": [["north", "south"][i % 2] for i in range(len(TEXTS))],
    }
    source = write_table(shared_daemon, "wide.csv", **columns, label=[CLASSES[i] for i in LABELS])
    data = {"train": source, "eval": source}
    job = shared_daemon.run(tuning_spec(shared_daemon, "bert", data=data, **TRAINING))
    error = refusal(shared_daemon, job, "huggingface")
    assert "other columns" in error["message"]
    assert "ONNX" in error["hint"]

    export = Export(shared_daemon, job)
    feed = {
        "size": np.array(columns["size"], np.float32),
        "shop": np.array(columns["shop"], object),
    }
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    answers = shared_daemon.predict(job, {"rows": rows})
    expected = [
        [each["probabilities"][name] for name in export.metadata["labels"]] for each in answers
    ]
    assert_close(export.run(feed | tokenized(export, TEXTS)), np.array(expected))


def masked_prompts(name):
    mask = "<mask>" if "roberta" in name else "[MASK]"
    return mask, [f"the {mask} is blue", f"{mask} water", f"the light is red and the sky {mask}"]


def check_fillings(daemon, job, prompts, probabilities):
    """`probabilities` are over the vocabulary, at the mask of each prompt."""
    answers = daemon.predict(job, {"prompts": prompts})
    expected = np.array([answer["probabilities"] for answer in answers])
    assert_close(np.max(probabilities, -1, keepdims=True), expected)


@pytest.mark.parametrize("name", MASKED_MODELS)
def test_onnx_fills_in_masks_at_any_length(shared_daemon, name):
    job = shared_daemon.run(masked_spec(shared_daemon, name))
    export = Export(shared_daemon, job)
    mask, prompts = masked_prompts(name)
    (mask_id,) = (
        each["id"]
        for each in export.metadata["tokenizer"]["added_tokens"]
        if each["content"] == mask
    )
    feed = tokenized(export, prompts)
    (outputs,) = export.runtime.run(None, feed)
    assert outputs.shape[1] == feed["input_ids"].shape[1] < CUT
    assert isinstance(export.output.shape[1], str)
    check_fillings(shared_daemon, job, prompts, outputs[feed["input_ids"] == mask_id])


# What each processor does to an image of this size is to crop its middle, if anything.
UNRESIZED = {
    "vit": 24,
    "dinov2": 27,
    "resnet-basic": 32,
    "resnet-bottleneck": 32,
    "timm-resnet": 42,
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_onnx_takes_pixels(shared_daemon, name):
    model = LORA if name == "dinov2" else {}
    job = shared_daemon.run(task_spec(shared_daemon, name, model=model))
    export = Export(shared_daemon, job)
    size, crop = UNRESIZED[name], export.inputs["inputs"][1][1]
    images = [photo(index, (size, size)) for index in range(4)]
    middle = slice((size - crop) // 2, (size - crop) // 2 + crop)
    answers = shared_daemon.predict(job, listed(*map(as_png, images)))
    expected = [
        [each["probabilities"][label] for label in export.metadata["labels"]] for each in answers
    ]
    pixels = np.array(images, np.float32)[:, middle, middle]
    assert_close(export.run({"inputs": pixels}), np.array(expected))


# Hugging Face's libraries

TRANSFORMERS = [*TEXT_MODELS, "bert-masked", "vit", "dinov2"]
CASES = [
    *((name, task) for name in TEXT_MODELS for task in TASKS),
    *((name, "classes") for name in [*MASKED_MODELS, *IMAGE_MODELS]),
]


def check_nothing_is_missing(folder):
    """RoBERTa's classifier and a masked model have no place for the export's pooler."""
    import transformers

    (kind,) = read_json(folder, "config.json")["architectures"]
    _, report = getattr(transformers, kind).from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["mismatched_keys"]
    assert all(".pooler." in key for key in report["unexpected_keys"])


def sentence_logits(model, folder):
    from sentence_transformers.sentence_transformer.modules import Dense

    model.append(Dense.load(str(folder / "head")))
    return model.encode(TEXTS)


def check_folder(daemon, job, name, folder):
    from sentence_transformers import SentenceTransformer

    from support import peers

    config = read_json(unpack(daemon, job, "huggingface", folder), "config.json")
    if name != "timm-resnet":
        check_nothing_is_missing(folder)
    if name == "sentence-bert":
        model = SentenceTransformer(str(folder), device="cpu")
        assert_close(model.encode(TEXTS), embedded(daemon, job, body_for(name)))
        logits = sentence_logits(model, folder)
    else:
        logits, _ = peers.open_peer(folder, None).outputs(examples_for(name))
    assert_close(interpret(logits, config), predicted(daemon, job, name, labels_in(config)))
    return config


@pytest.mark.peers
@pytest.mark.parametrize(("name", "task"), CASES)
def test_its_library_opens_a_folder(shared_daemon, tmp_path, name, task):
    job = shared_daemon.run(task_spec(shared_daemon, name, task))
    config = check_folder(shared_daemon, job, name, tmp_path)
    assert name == "timm-resnet" or config["problem_type"] == PROBLEM_TYPES[task]


@pytest.mark.peers
def test_a_single_logit_becomes_two(shared_daemon, tmp_path):
    spec = task_spec(shared_daemon, "bert", "two classes", loss="sigmoid_cross_entropy")
    job = shared_daemon.run(spec)
    assert check_folder(shared_daemon, job, "bert", tmp_path)["id2label"] == {"0": "no", "1": "yes"}


def adapted(model, folder):
    from peft import PeftModel

    model = PeftModel.from_pretrained(model, folder).eval()
    stored = load_file(folder / "adapter_model.safetensors")
    in_use = [name for name, _ in model.named_parameters() if ".lora_" in name]
    assert len(in_use) == sum(".lora_" in name for name in stored) > 0
    return model


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "task", "match"),
    [
        *((name, "classes", ".*") for name in TRANSFORMERS),
        *((name, "classes", "value|blocks/1/.*/out") for name in ["bert", "vit", "dinov2"]),
        ("distilbert", "value", ".*"),
        ("roberta", "labels", ".*"),
        ("sentence-bert", "value", "mlp_out"),
    ],
)
def test_peft_opens_an_adapter(shared_daemon, tmp_path, name, task, match):
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer

    from support import peers

    daemon, base = shared_daemon, FIXTURES / name
    job = daemon.run(task_spec(daemon, name, task, model=patched(LORA, {"lora": {"match": match}})))
    check_folder(daemon, job, name, tmp_path / "merged")
    folder = unpack(daemon, job, "peft", tmp_path / "adapter")
    labels = read_json(folder, "labels.json")
    if name == "sentence-bert":
        model = SentenceTransformer(str(base), device="cpu")
        model.max_seq_length = CUT
        model.load_adapter(str(folder))
        logits = sentence_logits(model, folder)
    else:
        peer = peers.open_peer(tmp_path / "merged", None)
        kind = getattr(transformers, peer.model.config.architectures[0])
        model = kind.from_pretrained(
            base, dtype=torch.float32, ignore_mismatched_sizes=True, **labels
        )
        peer.model = adapted(model, folder)
        logits = peer.logits(examples_for(name)).detach()
    assert_close(interpret(logits, labels), predicted(daemon, job, name, labels_in(labels)))


@pytest.mark.peers
@pytest.mark.parametrize("tune", [{}, LORA], ids=["full", "lora"])
@pytest.mark.parametrize("name", [*MASKED_MODELS, "xlm-roberta", "sentence-bert"])
def test_transformers_fills_in_masks(shared_daemon, tmp_path, name, tune):
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    job = shared_daemon.run(masked_spec(shared_daemon, name, model=tune))
    folder = unpack(shared_daemon, job, "huggingface", tmp_path / "merged")
    check_nothing_is_missing(folder)
    models = [AutoModelForMaskedLM.from_pretrained(folder)]
    if tune:
        base = AutoModelForMaskedLM.from_pretrained(FIXTURES / name, dtype=torch.float32)
        models.append(adapted(base, unpack(shared_daemon, job, "peft", tmp_path / "adapter")))
    tokenizer, (_, prompts) = AutoTokenizer.from_pretrained(folder), masked_prompts(name)
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    for model in models:
        logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
        check_fillings(shared_daemon, job, prompts, softmax(logits.detach().numpy()))

    if name == "sentence-bert":
        states = models[0].bert(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        means = torch.nn.functional.normalize(states.sum(1)).detach().numpy()
        assert_close(SentenceTransformer(str(folder), device="cpu").encode(prompts), means)
