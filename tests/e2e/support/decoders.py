"""The tiny language models of tests/fixtures/decoders, and the conversations they were tried on.

tests/fixtures/make_decoders.py makes them, and records what transformers gives. Run it again after
a change to the data below.
"""

import io
import json
import shutil
import subprocess
import zipfile

from support.harness import BIN_DIR, DEADLINE_SECONDS, REPOSITORY, patched
from support.pretrained import LEARNING_RATE, TEXTS, UPDATES

DECODERS = REPOSITORY / "tests" / "fixtures" / "decoders"

# The type of each model's weights. "llama" is like SmolLM2, "llama2" has a tokenizer in the manner
# of SentencePiece, and "llama3" scales its rotary positions. "gpt2" has no chat template.
DTYPES = {
    "gpt2": "float32",
    "llama": "bfloat16",
    "llama2": "float16",
    "llama3": "bfloat16",
    "qwen2": "bfloat16",
    "qwen3": "float32",
}
POSITIONS = 320
NEW_TOKENS = 24


def turns(*contents, system=None):
    said = [
        {"role": ("user", "assistant")[i % 2], "content": each} for i, each in enumerate(contents)
    ]
    return ([{"role": "system", "content": system}] if system else []) + said


CONVERSATIONS = [
    turns(TEXTS[3], TEXTS[0]),
    turns(TEXTS[2], TEXTS[8], TEXTS[6], TEXTS[5], system=TEXTS[4]),
    turns(TEXTS[9], TEXTS[7]),
    turns(" the sky \n", "\n is blue ", TEXTS[10], "", "?", TEXTS[11]),
    turns("a", "b"),
]
QUESTIONS = [said[:-1] for said in CONVERSATIONS]
PROMPTS = [TEXTS[0], TEXTS[2], TEXTS[7]]
GREEDY = {"temperature": 0, "max_tokens": NEW_TOKENS}


def copy_decoder(daemon, name, path=None):
    """Copies a model under the data root, and returns the path by which a spec names it."""
    path = path or f"models/{name}"
    shutil.copytree(DECODERS / name, daemon.data_root / path, dirs_exist_ok=True)
    return path


def write_chats(daemon, conversations=CONVERSATIONS, name="chats.jsonl"):
    lines = [json.dumps({"messages": said}, ensure_ascii=False) + "\n" for said in conversations]
    (daemon.data_root / name).write_text("".join(lines))
    return {"path": name}


def chat_spec(daemon, name="llama", **patch):
    """Ten updates of the adapters with plain SGD, on all the conversations at once."""
    source = write_chats(daemon)
    spec = {
        "data": {"train": source, "eval": source, "batch_size": len(CONVERSATIONS)},
        "model": {"pretrained": copy_decoder(daemon, name)},
        "optimizer": {"type": "sgd", "learning_rate": LEARNING_RATE},
        "trainer": {"train_steps": UPDATES},
    }
    return patched(spec, patch)


def short_chats(daemon):
    """The `data` of a model so wide that a sanitizer would take minutes over the long ones."""
    source = write_chats(daemon, [CONVERSATIONS[i] for i in (0, 3, 4)], "short.jsonl")
    return {"train": source, "eval": source, "batch_size": 2}


def greedy(daemon, job, **examples):
    """The texts for `prompts` or for `conversations`."""
    return [each["text"] for each in daemon.predict(job, examples | GREEDY, checkpoint="latest")]


def unpack(daemon, job, format, folder):
    zipfile.ZipFile(io.BytesIO(daemon.export(job, format, checkpoint="latest"))).extractall(folder)
    return folder


def chat_tokens(folder, jinja, conversations):
    """What traind makes of each: `ids`, and if it ends with the assistant's turn, `learnt`."""
    requests = "".join(json.dumps({"chat": said, "jinja": jinja}) + "\n" for said in conversations)
    command = [BIN_DIR / "tokenize", folder / "tokenizer.json"]
    output = subprocess.check_output(command, input=requests.encode(), timeout=DEADLINE_SECONDS)
    return [json.loads(line) for line in output.splitlines()]


def recorded(name):
    """What transformers gives, as make_decoders.py lists it."""
    return json.loads((DECODERS / "expected.json").read_text())[name]
