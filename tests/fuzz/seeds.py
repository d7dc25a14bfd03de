"""Writes a corpus of seeds for each fuzz target into a folder, with a dictionary of the words in
the sources, and the tree of files that fuzz_path looks into."""

import base64
import gzip
import io
import json
import re
import shutil
import struct
import sys
import zipfile
from pathlib import Path

import table_seeds
from PIL import Image

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "tests" / "fixtures"
CHECKPOINT = FIXTURES / "checkpoint-v1/checkpoints/step-000000010.safetensors"


def with_gzip(files):
    return files + [gzip.compress(file, mtime=0) for file in files[:2]]


def archive():
    layouts = [
        ["cat/1.png", "cat/2.png", "dog/a/b", "dog-like"],
        ["./", "./pets/", "./pets/cat/é", "__MACOSX/pets/._cat", ".DS_Store"],
        ["pets\\cat\\1.png", "pets\\dog\\1.png", "Thumbs.db"],
        ["cat", "cat/1", "../up", "C:/drive"],
    ]
    files = []
    for names in layouts:
        for method, zip64 in (zipfile.ZIP_STORED, True), (zipfile.ZIP_DEFLATED, False):
            with zipfile.ZipFile(file := io.BytesIO(), "w", method) as packed:
                for index, name in enumerate(names):
                    with packed.open(name, "w", force_zip64=zip64) as member:
                        member.write(b"abc" * 9 * index)
            files.append(file.getvalue())
    return files


def idx():
    sizes = {0x08: 1, 0x09: 1, 0x0B: 2, 0x0C: 4, 0x0D: 4, 0x0E: 8}
    return with_gzip(
        [
            struct.pack(f">HBB{len(dims)}I", 0, code, len(dims), *dims) + bytes(range(6 * size))
            for code, size in sizes.items()
            for dims in ([6], [2, 3, 1])
        ]
    )


def npy():
    files = []
    for kind in ("|u1", "|b1", "<i2", ">i4", "<u8", "<f2", "<f4", ">f8"):
        for shape, fortran in (((6,), False), ((2, 3), True)):
            header = repr({"descr": kind, "fortran_order": fortran, "shape": shape}).encode()
            elements = bytes(range(6 * int(kind[2])))
            files.append(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + elements)
    return with_gzip(files) + [path.read_bytes() for path in sorted(FIXTURES.glob("*/*.npy"))]


def npz():
    files = []
    for index, array in enumerate(npy()[:6]):
        method = zipfile.ZIP_DEFLATED if index % 2 else zipfile.ZIP_STORED
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
            for name in "a.npy", "b":
                with archive.open(name, "w", force_zip64=index < 4) as member:
                    member.write(array)
        files.append(file.getvalue())
    return files


def safetensors():
    return [(FIXTURES / "formats/samples.safetensors").read_bytes(), CHECKPOINT.read_bytes()]


def torch():
    """The archives lose their checksums, which would turn away every change to a pickle."""
    files = [path.read_bytes() for path in sorted(FIXTURES.glob("torch/*.pt"))]
    return [re.sub(rb"(?s)(PK\x01\x02.{12}).{4}", rb"\1\0\0\0\0", file) for file in files]


def checkpoint():
    seeds = []
    for path in sorted(FIXTURES.glob("checkpoint-v*/checkpoints/*.safetensors")):
        file = path.read_bytes()
        header = json.loads(file[8 : 8 + struct.unpack_from("<Q", file)[0]])
        seeds.append("\n".join(f"{key}={value}" for key, value in header["__metadata__"].items()))
    return seeds


def spec():
    source = {"format": "synthetic", "examples": 64, "shape": [8, 8, 1], "classes": 3}
    data = {"batch_size": 8, "train": source, "eval": source}
    examples = [json.loads(path.read_text()) for path in sorted(REPOSITORY.glob("examples/*.json"))]
    layers = [
        {"type": "conv2d", "name": "a", "filters": 2, "kernel": [3, 2], "stride": 2},
        {"type": "batch_norm", "name": "b"},
        {"type": "concat", "inputs": ["a", "b"]},
        {"type": "avg_pool", "size": 2, "stride": 1, "padding": "same"},
        {"type": "flatten"},
        {"type": "layer_norm"},
        {"type": "dropout", "rate": 0.5},
        {"type": "dense", "name": "head", "units": 3},
    ]
    base = {"data": data, "model": {"layers": layers}, "trainer": {"train_steps": 40}}
    schedules = [
        {"type": "cosine", "warmup_percent": 0.1, "cooldown_steps": 2, "end": 0.01},
        {"type": "polynomial", "power": 2, "decay_epochs": 2, "warmup_examples": 16},
        {"type": "rsqrt", "timescale_steps": 5},
        {"type": "stair", "boundaries_epochs": [1, 2], "mults": [0.1, 0.01]},
    ]
    groups = [{"match": "a/.*", "frozen": True}, {"match": "head/(kernel|bias)", "lr_mult": 2}]
    adamw = {"type": "adamw", "learning_rate": 0.1, "clip_norm": 1, "groups": groups}
    trainer = {
        "train_epochs": 3,
        "steps_per_loop": 3,
        "evals_per_epoch": 2,
        "eval_batches": 2,
        "checkpoint_every_percent": 0.25,
        "keep_every_examples": 64,
        "best": {"metric": "val_a/accuracy"},
        "early_stopping": {"patience": 2, "min_delta": 0.1},
        "exports": {"body": "a/.*"},
        "precision": "mixed_float16",
    }
    stages = [
        {"train_steps": 5},
        {"train_epochs": 1, "data": {"batch_size": 4}, "rename": [["(a)/(.*)", "$1/$2"]]},
        {"train_examples": 64, "optimizer": {"learning_rate": 0.01}},
    ]
    base["optimizer"] = {"type": "sgd", "learning_rate": 0.1, "momentum": 0.9}
    searches = "grid", "tpe"
    parameters = {
        "optimizer.learning_rate": {"min": 0.01, "max": 1, "scale": "log"},
        "model.layers[0].filters": {"min": 1, "max": 4},
        "model.layers.6": {"values": [{"type": "flatten"}, {"type": "layer_norm"}]},
    }
    patches = [
        *({"optimizer": adamw | {"schedule": schedule}} for schedule in schedules),
        {
            "trainer": trainer,
            "data": {"batch_size": 8, "train": source, "evals": {"a": {"fraction": 0.25}}},
            "metrics": ["accuracy", {"type": "top_k_accuracy", "k": 2}],
        },
        {"stages": stages, "trainer": {}, "labels": {"a": "b"}, "seed": 1, "threads": 2},
        *(
            {"sweep": {"parameters": parameters, "search": each, "prune": True}}
            for each in searches
        ),
        {"mode": "eval"},
        {"publish": {"model": "a", "if_better": True}},
        {"mode": "continuous_eval", "model_dir": "a"},
    ]
    rows = {"batch_size": 8, "train": source | {"shape": [4], "classes": 2}}
    forests = [{"depth": 2, "row_fraction": 0.5}, {"leaves": 5, "bins": 9, "split_noise": 1}]
    specs = [example | {"data": data} for example in examples] + [base | each for each in patches]
    specs += [
        {"data": rows, "model": {"trees": trees}, "trainer": {"train_steps": 4}}
        | {"loss": "sigmoid_cross_entropy"}
        for trees in forests
    ]
    scored = {"predict": {"path": "a.xlsx", "sheet": "b"}, "keep_columns": ["id"]}
    specs += [
        {"mode": "predict", "from": weights, "data": scored, "threshold": 0.5}
        for weights in ({"job": "a", "checkpoint": 3}, {"model": "a", "version": 1})
    ]
    return [json.dumps(each, separators=(",", ":")) for each in specs]


def csv():
    text = 'Title\n\n,a;b;c;d\r\n1.234,5;"x ""y""\nz";31.01.2024 8:30 PM;yes\n(€3);NA;1 Feb 24;0\n'
    return [
        *(text, text.encode("utf-16"), text.encode("cp1252"), gzip.compress(text.encode())),
        'sep=,\na,b,b,\n1e-3,007,2024-01-31T08:30:00.5+02:00,\n"$1,200",5%,inf,\nTotal,,\n',
        '[{"a": 1.5, "b": "01/13/2024", "c": true}, {"A": "2", "c": null, "d": 7}]',
    ]


def predict():
    examples = [[0.5] * 16, [[[True], 3e38, -1, 0]] * 4]
    return with_gzip([json.dumps({"inputs": examples}).encode(), b"a,b\n1,2\n", b'{"rows": [{}]}'])


def image():
    exif = Image.Exif()
    exif[0x112] = 6
    picture = Image.radial_gradient("L").resize((90, 70))
    kinds = [("PNG", mode) for mode in ("1", "L", "LA", "P", "RGBA", "I;16")]
    kinds += [("JPEG", mode) for mode in ("L", "RGB", "CMYK")]
    files = [exif.tobytes().removeprefix(b"Exif\0\0")]
    for index, (kind, mode) in enumerate(kinds):
        file = io.BytesIO()
        picture.convert(mode).save(file, kind, exif=exif, progressive=index % 2)
        files.append(file.getvalue())
    return files + other_images(picture.resize((19, 14)), exif)


def other_images(picture, exif):
    frames = {"save_all": True, "append_images": [picture.rotate(90).convert("RGBA")]}
    kinds = [("BMP", mode, {}) for mode in ("1", "P", "RGB", "RGBA")]
    kinds += [("GIF", "P", {"transparency": 3}), ("GIF", "RGBA", frames)]
    kinds += [("WEBP", "RGB", {"exif": exif}), ("WEBP", "RGBA", {"lossless": True})]
    kinds += [("WEBP", "RGBA", frames)]
    files = []
    for kind, mode, options in kinds:
        file = io.BytesIO()
        picture.convert(mode).save(file, kind, **options)
        files.append(file.getvalue())
    # Pillow writes neither runs nor bit fields.
    runs = bytes([3, 1, 0, 3, 1, 0, 1, 0, 0, 0, 0, 2, 1, 0, 2, 1, 0, 1])
    masks = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
    for bits, compression, table in (8, 1, bytes(range(8))), (4, 2, bytes(8)), (16, 3, masks):
        header = struct.pack("<IiiHHI12xI4x", 40, 4, 2, 1, bits, compression, 2)
        files.append(b"BM" + struct.pack("<8xI", 54 + len(table)) + header + table + runs)
    return files


def tokenizer():
    def part(kind, **options):
        return {"type": kind, **options}

    # One replacement, of "\x01" by "b".
    table = struct.pack("<5I", 16, 3 << 10, 0, 3 << 10 | 0x101, 1 << 31) + b"b\0"
    tokens = ["?", "a", "b", "ab", "##b", "▁", "Ġ", "Ã", "<0xC3>", "<0x89>"]
    vocab = {token: i for i, token in enumerate(tokens)}
    models = [
        part("WordPiece", vocab=vocab, unk_token="?", max_input_chars_per_word=9),
        part("BPE", vocab=vocab, merges=["a b"], unk_token="?", byte_fallback=True, fuse_unk=True),
        part("BPE", vocab=vocab, merges=[["a", "##b"]], continuing_subword_prefix="##"),
        part("Unigram", vocab=[[each, -1.5] for each in tokens], unk_id=0, byte_fallback=True),
    ]
    normalizers = [
        part("BertNormalizer", strip_accents=None),
        part("Precompiled", precompiled_charsmap=base64.b64encode(table).decode()),
        part("Replace", pattern={"Regex": r"(?i:\s{2,})|[^\w]*$|\b"}, content="ab"),
        part("Sequence", normalizers=[part("NFKC"), part("Strip"), part("Prepend", prepend="▁")]),
        part("StripAccents"),
        None,
    ]
    metaspace = part("Metaspace", replacement="▁", prepend_scheme="always")
    pre_tokenizers = [
        part("BertPreTokenizer"),
        part("Sequence", pretokenizers=[part("Digits"), part("ByteLevel")]),
        part("Split", pattern={"Regex": r"\p{L}+|\s+(?!\S)"}, behavior="Contiguous", invert=True),
        part("Split", pattern={"String": "b"}, behavior="MergedWithNext"),
        part("Sequence", pretokenizers=[part("Whitespace"), metaspace]),
        metaspace | {"prepend_scheme": "first"},
    ]
    single = [{"SpecialToken": {"id": "s", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    post_processors = [
        part("TemplateProcessing", single=single, pair=pair, special_tokens={"s": {"ids": [10]}}),
        part("RobertaProcessing", cls=["a", 1], sep=["b", 2]),
        part("Sequence", processors=[part("BertProcessing", cls=["a", 1], sep=["b", 2])]),
    ]
    decoders = [part("WordPiece", prefix="##"), part("ByteLevel"), metaspace, None]
    added = [
        {"id": 10, "content": "<s>", "special": True, "normalized": False, "rstrip": True},
        {"id": 11, "content": " É", "normalized": True, "lstrip": True, "single_word": True},
    ]
    files = [
        {
            "added_tokens": added,
            "normalizer": normalizers[i % 6],
            "pre_tokenizer": pre_tokenizers[i % 6],
            "model": models[i // 6],
            "post_processor": post_processors[i % 3],
            "decoder": decoders[i % 4],
        }
        for i in range(24)
    ]
    text = "abb's <s>  É a\u0301\u0323\x01 12, 中\ufdfa\r\n"
    return [json.dumps(each, ensure_ascii=False) + "\0" + text for each in files]


def pretrained():
    def settings(folder):
        names = [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*.json"))]
        return {
            name: json.loads((folder / name).read_text())
            for name in names
            if not name.endswith(("tokenizer.json", "index.json"))
        }

    models = [settings(path.parent) for path in sorted(FIXTURES.glob("pretrained/*/config.json"))]
    sentence = settings(FIXTURES / "pretrained/sentence-bert")
    flags = {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}
    for pooling in flags, {"pooling_mode": ["mean", "cls"]}:
        models.append(sentence | {"1_Pooling/config.json": pooling})
    older = {"feature_extractor_type": "DeiTFeatureExtractor", "size": 27, "crop_size": [24, 24]}
    models.append(settings(FIXTURES / "pretrained/vit") | {"preprocessor_config.json": older})
    return [json.dumps(each, separators=(",", ":")) for each in models]


def chat():
    spelled = {
        "begin": "<s>",
        "user": "a#{content} ",
        "assistant": "b {content}</s>\n",
        "last_assistant": "b ab{content}</s>",
        "default_system": "é",
        "trim": True,
    }
    chatml = "{{ '<|im_start|>system\\na b<|im_end|>' }}{{ '<|im_start|>' + message['role'] }}"
    templates = [
        *("chatml", "llama3", "zephyr", "plain", spelled),
        chatml,
        chatml + "{% set last_query_index = enable_thinking %}<think>",
        "<|start_header_id|>Cutting Knowledge Date: December 2023<|eot_id|>",
        "{{ '<|user|>\\n' + message['content'] + eos_token }}",
        "{# traind: " + json.dumps(spelled) + " #}",
    ]
    turns = [("system", "a"), ("user", " ab\u2003"), ("assistant", "b é"), ("user", "</s>")]
    messages = [{"role": role, "content": text} for role, text in [*turns, ("assistant", "")]]
    return [
        json.dumps({"template": template, "messages": part})
        for template in templates
        for part in (messages, messages[1:4])
    ]


SEEDS = {
    "chat": chat,
    "pretrained": pretrained,
    "archive": archive,
    "tokenizer": tokenizer,
    "image": image,
    "predict": predict,
    "csv": csv,
    "parquet": table_seeds.parquet,
    "jsonl": table_seeds.jsonl,
    "xlsx": table_seeds.xlsx,
    "idx": idx,
    "npy": npy,
    "npz": npz,
    "text": lambda: npy() + with_gzip([b"To be, or not to be"]),
    "safetensors": safetensors,
    "torch": torch,
    "checkpoint": checkpoint,
    "spec": spec,
    "json": lambda: [r'{"a\"0.10000000000000001\\":[0.1,1e300,-1.5e-7,1e15,"é\ud83d\ude00",null]}'],
    "query": lambda: [
        "after=5&limit=10&state=running&label=a=b&label=c=d&wait=1.5",
        "split=val&names=loss,val/a@1&max_points=100&format=csv&dry_run=true&checkpoint=best",
        "name=a&sort=val/auc&version=2&threshold=0.25",
    ],
    "path": lambda: [
        *("file", "folder/../file", "up/secret", "state/token", "loop", "self/self/file"),
        *("run:a/experiment.json", "run:out/token", "a/b", "out/runs/c", "../root/file"),
    ],
    "setting": lambda: ['a.b[0].c=1\na.b.1={"d": [null]}\nname=x=y'],
    "config": lambda: [
        "# A comment\nstate-dir = /a\ndata-root = /b\ndata-root = /c\nlisten = [::1]:80\n",
        "threads = 4\nmemory = 1.5G\nno-auth = true\nkeep-rows = 5000\n",
    ],
}


def write_dictionary(path):
    """The names that the parsers' tables hold."""
    sources = [*REPOSITORY.glob("lib/**/*.c"), *REPOSITORY.glob("*/query.c")]
    sources += REPOSITORY.glob("daemon/config*.c")
    words = {
        word
        for each in sources
        for word in re.findall(r'"-*([A-Za-z0-9_-]{2,30})"', each.read_text())
    }
    entries = [f'"{word}"\n"\\"{word}\\":1,"\n' for word in sorted(words)]
    path.write_text("".join(entries) + '"../"\n"run:"\n"state/"\n"token"\n"secret"\n')


def make_tree(tree):
    shutil.rmtree(tree, ignore_errors=True)
    files = {
        "secret": "out",
        "root/state/token": "out",
        "root/file": "in",
        "root/folder/file": "in",
        "root/state/runs/a/experiment.json": "in",
    }
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    for name, target in {"up": "..", "self": ".", "loop": "loop", "state/runs/out": ".."}.items():
        (tree / "root" / name).symlink_to(target)


def main(folder):
    for target, make in SEEDS.items():
        corpus = folder / "seeds" / target
        corpus.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(make()):
            (corpus / str(index)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
    write_dictionary(folder / "words.dict")
    make_tree(folder / "tree")
    shutil.copyfile(CHECKPOINT, folder / "model.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
