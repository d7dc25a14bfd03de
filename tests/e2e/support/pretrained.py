"""The tiny pretrained models of tests/fixtures/pretrained, and the data that they were tried on.

tests/fixtures/make_pretrained.py makes them, and records what transformers, sentence-transformers
and timm give on this data. Run it again after a change to the data or to the training below.
"""

import base64
import csv
import io
import shutil

import numpy as np
from PIL import Image
from safetensors.numpy import load, load_file
from tokenizers import Tokenizer

from support.harness import REPOSITORY, patched

FIXTURES = REPOSITORY / "tests" / "fixtures" / "pretrained"

# These have a head for CLASSES, but for "sentence-bert", which has none. "distilbert" is in
# float16, and "xlm-roberta" in shards of bfloat16.
TEXT_MODELS = ["bert", "sentence-bert", "distilbert", "roberta", "xlm-roberta"]
IMAGE_MODELS = ["vit", "dinov2", "resnet-basic", "resnet-bottleneck", "timm-resnet"]
# These have a head for masked tokens, and "bert-masked" has the older names of tensors.
MASKED_MODELS = ["bert-masked", "distilbert-masked", "roberta-masked"]

CLASSES = ["blue", "green", "red"]
LENGTH = 32  # the tokens that each model of text has positions for
TEXTS = [
    "The sky is blue.",
    "Grass is green, and so are the leaves of most trees.",
    "Red",
    "Is the sea as blue as the sky?",
    "A green light says go!",
    "Roses are red, and the café sells 12 of them.",
    "Deep blue water",
    "The frog sat in the green grass, and the rain fell on the leaves all day and all night, so "
    "that the river rose over the road and the trees stood in the water.",
    "Stop at the red light",
    "Her eyes are blue 青",
    "Peas and beans are GREEN",
    "The fire is red and hot.",
]
PROMPTS = ["The sky is [MASK].", "[MASK] water", "A green [MASK] says go!", "the sea is [MASK]"]
PHOTO_SIZES = [(37, 53), (53, 37), (32, 32), (91, 40), (19, 23), (64, 65)]  # height and width
LABELS = [index % len(CLASSES) for index in range(len(TEXTS))]  # of the texts, and of the photos

UPDATES = 10
LEARNING_RATE = 0.05


def photo(index, size=None):
    """Waves and sharp edges, so that a wrong filter or a shift by a pixel shows."""
    height, width = size or PHOTO_SIZES[index // 2]
    y, x, channel = np.mgrid[:height, :width, :3]
    waves = abs((x * (7 + index) + y * (5 + 4 * channel) + 40 * channel) % 256 - 128)
    checks = (x // (3 + index % 4) + y // 5 + channel) % 2
    tint = channel == 2 - LABELS[index]
    return Image.fromarray((waves + 87 * checks + 40 * tint).astype(np.uint8))


def photos():
    return [photo(index) for index in range(len(LABELS))]


def as_png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def write_photos(daemon, classes=CLASSES):
    """Writes a folder for each class, and returns the `data` of a spec."""
    for index, (image, label) in enumerate(zip(photos(), LABELS, strict=True)):
        folder = daemon.data_root / "photos" / classes[label]
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{index}.png")
    return {"train": {"path": "photos"}, "eval": {"path": "photos"}}


def write_texts(daemon):
    """Writes a table of `text` and `label`, and returns the `data` of a spec."""
    with (daemon.data_root / "texts.csv").open("w", newline="") as file:
        rows = zip(TEXTS, (CLASSES[label] for label in LABELS), strict=True)
        csv.writer(file).writerows([("text", "label"), *rows])
    source = {"path": "texts.csv"}
    return {"train": source, "eval": source, "target": "label", "columns": {"text": "text"}}


def copy_model(daemon, name, path=None):
    """Copies a model under the data root, and returns the path by which a spec names it."""
    path = path or f"models/{name}"
    shutil.copytree(FIXTURES / name, daemon.data_root / path, dirs_exist_ok=True)
    return path


def tuning_spec(daemon, name, **patch):
    """A job that makes the updates that the fixtures record: plain SGD, on all the data at once."""
    data = write_photos(daemon) if name in IMAGE_MODELS else write_texts(daemon)
    spec = {
        "data": data | {"batch_size": len(LABELS)},
        "model": {"pretrained": copy_model(daemon, name), "tune": "full"},
        "optimizer": {"type": "sgd", "learning_rate": LEARNING_RATE},
        "trainer": {"train_steps": UPDATES},
    }
    return patched(spec, patch)


def unchanged(spec):
    """The same job, but with one update that is too small to change a weight."""
    return patched(spec, {"optimizer": {"learning_rate": 1e-30}, "trainer": {"train_steps": 1}})


def request_for(examples):
    """The body that asks for predictions on texts, on images, or on the bytes of image files."""
    if isinstance(examples[0], str):
        return {"rows": [{"text": text} for text in examples]}
    files = [each if isinstance(each, bytes) else as_png(each) for each in examples]
    return {"images": [base64.b64encode(file).decode() for file in files]}


def predicted_logs(daemon, job, examples, classes=CLASSES):
    """The logarithms of the probabilities, which are the logits less a constant for each row."""
    predictions = daemon.predict(job, request_for(examples), checkpoint="latest")
    return np.log([[each["probabilities"][name] for name in classes] for each in predictions])


def predicted_embeddings(daemon, job, examples):
    predictions = daemon.predict(job, request_for(examples), output="embedding")
    return np.array([each["embedding"] for each in predictions])


def whole_weights(daemon, job):
    """The last weights, with the frozen ones."""
    tensors = load(daemon.export(job, checkpoint="latest"))
    names = [name for name in tensors if name.startswith("params/")]
    return {name.removeprefix("params/"): tensors[name] for name in names}


def log_softmax(logits):
    logits = np.asarray(logits, np.float64)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def assert_matches(ours, theirs, what=""):
    """`pytest -rP` shows how close they were."""
    np.testing.assert_allclose(ours, np.asarray(theirs), rtol=0, atol=1e-4, err_msg=what)
    print(f"{abs(ours - np.asarray(theirs)).max():.1e} {what}")


def assert_fills_masks(daemon, folder, ids, logits):
    """`ids` are those of PROMPTS, and `logits` another library's at their masks."""
    (daemon.data_root / "corpus.txt").write_text("\n".join(TEXTS * 4))
    spec = {
        "data": {"train": {"format": "text", "path": "corpus.txt", "length": 16}, "batch_size": 2},
        "model": {"pretrained": str(folder)},
        "optimizer": {"type": "sgd"},
    }
    predictions = daemon.predict(daemon.run(unchanged(spec)), {"prompts": PROMPTS})
    logs = log_softmax(logits)
    assert_matches(np.log([each["probabilities"][0] for each in predictions]), logs.max(-1))

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    mask = tokenizer.token_to_id("[MASK]") or tokenizer.token_to_id("<mask>")
    filled = np.where(np.asarray(ids) == mask, logs.argmax(-1)[:, None], ids)
    texts = [tokenizer.decode(row[row >= 0].tolist()) for row in filled]
    assert [each["text"] for each in predictions] == texts


def expected(name):
    """What the model's own library gives, as make_pretrained.py lists it."""
    return load_file(FIXTURES / "expected" / f"{name}.safetensors")
