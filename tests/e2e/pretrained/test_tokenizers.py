"""lib/tokenizer gives what the `tokenizers` package gives, and refuses what it does not know.

The program `tokenize` of tests/tokenize answers for the library.
"""

import base64
import functools
import json
import random
import struct
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from support.harness import BIN_DIR, DEADLINE_SECONDS
from support.varied_texts import varied_texts

LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


@pytest.fixture
def ask(tmp_path):
    """Returns the answers of the tokenizer with this file to the requests."""

    def run(file, requests, *options):
        path = tmp_path / "tokenizer.json"
        path.write_text(file if isinstance(file, str) else json.dumps(file))
        result = subprocess.run(
            [BIN_DIR / "tokenize", path, *options],
            input="".join(json.dumps(each) + "\n" for each in requests).encode(),
            capture_output=True,
            timeout=DEADLINE_SECONDS,
        )
        assert (result.returncode, result.stderr) == (0, b"")
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


# What the package gives, as pairs of a request and its answer.


def expected_splits(reference, texts):
    encodings = reference.encode_batch_fast(texts, add_special_tokens=False)
    for text, each in zip(texts, encodings, strict=True):
        yield {"split": text}, {"ids": each.ids, "types": [0] * len(each), "truncated": False}


def expected_inputs(reference, texts, length):
    texts = [text.replace("\0", "") for text in texts]
    inputs = [(text,) for text in texts] + list(zip(texts, reversed(texts), strict=True))
    wholes = [len(reference.encode(*each)) for each in inputs]
    reference.enable_truncation(length)
    encodings = [reference.encode(*each) for each in inputs]
    reference.no_truncation()
    for given, whole, each in zip(inputs, wholes, encodings, strict=True):
        answer = {"ids": each.ids, "types": each.type_ids, "truncated": whole > length}
        yield {"encode": given, "length": length}, answer


def expected_texts(reference, texts):
    """The ids of texts, and random ones, which split characters or have no token."""
    rng, ids = random.Random(0), range(reference.get_vocab_size() + 5)
    lists = [each.ids for each in reference.encode_batch_fast(texts)]
    lists += [rng.choices(ids[:400] if i % 2 else ids, k=6) for i in range(len(texts))]
    for each, text in zip(lists, reference.decode_batch(lists), strict=True):
        yield {"decode": each}, text.replace("\0", "\ufffd")


def expected_facts(reference, tokens):
    for token in [*tokens, "a", "no such token"]:
        found = reference.token_to_id(token)
        yield {"find": token}, -1 if found is None else found
    single, pair = reference.encode("a z"), reference.encode("a z", "a z")
    before = single.special_tokens_mask.index(0)
    after = len(single) - single.special_tokens_mask[::-1].index(0)
    facts = {
        "id_bound": max(reference.get_vocab().values()) + 1,
        "type_bound": max(single.type_ids + pair.type_ids) + 1,
        "frame": [single.ids[:before], single.ids[after:]],
        "frame_sizes": [reference.num_special_tokens_to_add(each) for each in (False, True)],
    }
    yield {}, facts


def assert_answers(ask, file, cases, *options):
    answers = ask(file, [request for request, _ in cases], *options)
    assert len(answers) == len(cases), answers[0]
    wrong = [(*case, got) for case, got in zip(cases, answers, strict=True) if got != case[1]]
    if wrong:
        request, expected, got = min(wrong, key=lambda each: len(str(each)))
        pytest.fail(f"{len(wrong)} differ, such as {request!a}:\n{got!a}, not\n{expected!a}")


def assert_agrees(ask, file, count):
    reference = Tokenizer.from_str(file)
    reference.no_truncation()
    reference.no_padding()
    added = [token.content for token in reference.get_added_tokens_decoder().values()][:20]
    texts = varied_texts(count, added)
    cases = [
        *expected_splits(reference, texts),
        *expected_texts(reference, texts[: count // 10]),
        *expected_facts(reference, added),
    ]
    for i, length in enumerate((7, 16, 33, 512)):
        cases += expected_inputs(reference, texts[i::100], length)
    assert_answers(ask, file, cases)


# Tokenizers to compare on. Each function returns the text of a file.


def charsmap(replacements):
    """Compiles a table as SentencePiece does, but gives each node a block of 256 units."""
    keys = {key.encode(): value.encode() + b"\0" for key, value in replacements.items()}
    prefixes = sorted({key[:size] for key in keys for size in range(len(key) + 1)})
    blocks = {prefix: 256 * (i + 1) for i, prefix in enumerate(prefixes)}
    units, strings = [0] * 256 * (len(prefixes) + 1), b""
    units[0] = blocks[b""] << 10
    for prefix in prefixes[1:]:
        at = blocks[prefix[:-1]] ^ prefix[-1]
        units[at] = (at ^ blocks[prefix]) << 10 | (prefix in keys) << 8 | prefix[-1]
    for key, value in keys.items():
        units[blocks[key]] = 1 << 31 | len(strings)
        strings += value
    return struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + strings


def changed(file, **parts):
    tokenizer = Tokenizer.from_str(file)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer.to_str()


def with_model(file, **options):
    tree = json.loads(file)
    tree["model"].update(options)
    return json.dumps(tree)


def trained(model, trainer, **parts):
    tokenizer = Tokenizer.from_str(changed(Tokenizer(model).to_str(), **parts))
    texts = [text.replace("\0", "") for text in varied_texts(600, seed=1)]
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


@functools.cache
def wordpiece():
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return trained(
        models.WordPiece(unk_token="[UNK]"),
        trainers.WordPieceTrainer(vocab_size=2500, special_tokens=special),
        normalizer=norm.BertNormalizer(),
        pre_tokenizer=pre.BertPreTokenizer(),
        post_processor=processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        decoder=decoders.WordPiece(),
    )


@functools.cache
def byte_bpe():
    special = ["<s>", "<pad>", "</s>", AddedToken("<mask>", lstrip=True)]
    alphabet = pre.ByteLevel.alphabet()
    return trained(
        models.BPE(),
        trainers.BpeTrainer(vocab_size=1500, special_tokens=special, initial_alphabet=alphabet),
        pre_tokenizer=pre.ByteLevel(add_prefix_space=False),
        post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 0)),
        decoder=decoders.ByteLevel(),
    )


@functools.cache
def unigram():
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    table = {"\t": " ", "\r\n": " ", "\x01": "", "\ufb01": "fi", "e\u0301": "é", "\xb2": "2"}
    return trained(
        models.Unigram(),
        trainers.UnigramTrainer(vocab_size=2000, special_tokens=special, unk_token="<unk>"),
        normalizer=norm.Precompiled(charsmap(table)),
        pre_tokenizer=pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
        post_processor=processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
        ),
        decoder=decoders.Metaspace(),
    )


@functools.cache
def character_bpe(**affixes):
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=["?!", *BYTE_TOKENS], **affixes)
    return trained(models.BPE(unk_token="?!"), trainer, pre_tokenizer=pre.Whitespace())


def showing_words(**parts):
    """Its ids show every byte, and where each word starts."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    vocab = {token: i for i, token in enumerate(alphabet + [f"##{c}" for c in alphabet])}
    model = models.WordPiece(vocab, unk_token="?", max_input_chars_per_word=10**6)
    steps = [parts.pop("pre_tokenizer")] if "pre_tokenizer" in parts else []
    steps.append(pre.ByteLevel(add_prefix_space=False, use_regex=False))
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(["<s>"])
    return changed(tokenizer.to_str(), pre_tokenizer=pre.Sequence(steps), **parts)


def with_added_tokens(file):
    tokenizer = Tokenizer.from_str(file)
    tokenizer.add_tokens(
        [
            AddedToken("Fox", normalized=True),
            AddedToken("École", normalized=True, single_word=True),
            AddedToken("the", normalized=False, single_word=True),
            AddedToken("<l>", normalized=False, lstrip=True),
            AddedToken("<r>", normalized=False, rstrip=True),
            AddedToken("<r><l>", normalized=True, lstrip=True, rstrip=True),
            AddedToken("\u2003\t", normalized=False),
            AddedToken("中文 x", normalized=False),
            AddedToken("do not", normalized=False),
            AddedToken("<l>x", normalized=False, single_word=True),
        ]
    )
    return tokenizer.to_str()


def in_old_format(file):
    tree = json.loads(file)
    model = tree["model"]
    del model["type"]
    if "merges" in model:
        model["merges"] = [" ".join(pair) for pair in model["merges"]]
    if "unk_id" in model:
        old = {"type": "Metaspace", "replacement": "▁", "str_rep": "▁", "add_prefix_space": True}
        tree["decoder"] = tree["pre_tokenizer"]["pretokenizers"][1] = old
    return json.dumps(tree)


def unigram_with_bytes():
    vocab = json.loads(unigram())["model"]["vocab"] + [[token, 0] for token in BYTE_TOKENS[:240]]
    return with_model(unigram(), vocab=vocab, byte_fallback=True)


KINDS = {"wordpiece": wordpiece, "bpe": byte_bpe, "unigram": unigram}

NORMALIZERS = {
    "bert": norm.BertNormalizer(),
    "bert-cased": norm.BertNormalizer(lowercase=False),
    "bert-accents": norm.BertNormalizer(False, False, strip_accents=False),
    "nfc": norm.NFC(),
    "nfd": norm.NFD(),
    "nfkc": norm.NFKC(),
    "nfkd": norm.NFKD(),
    "lowercase": norm.Lowercase(),
    "strip-accents": norm.StripAccents(),
    "strip": norm.Strip(),
    "strip-right": norm.Strip(left=False),
    "prepend": norm.Sequence([norm.Prepend("▁"), norm.Sequence([norm.Replace(" ", "▁")])]),
    "replace-spaces": norm.Replace(Regex(" {2,}"), " "),
    "replace-anchored": norm.Replace(Regex(r"^\s+|[^\S\n]+$|\d\b"), ""),
}

PRE_TOKENIZERS = {
    "bert": pre.BertPreTokenizer(),
    "whitespace": pre.Whitespace(),
    "whitespace-split": pre.WhitespaceSplit(),
    "byte-level": pre.ByteLevel(add_prefix_space=True),
    "digits": pre.Digits(),
    "single-digits": pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel()]),
    "metaspace-first": pre.Metaspace(prepend_scheme="first", split=False),
    "metaspace-later": pre.Sequence([pre.Whitespace(), pre.Metaspace(prepend_scheme="first")]),
    "metaspace-never": pre.Metaspace("_", prepend_scheme="never"),
    "llama-3": pre.Split(Regex(LLAMA_3_WORDS), "isolated"),
    "split-string": pre.Split(" ", "merged_with_next"),
    "split-words": pre.Split(Regex(r"\w+|[^\w\s]+"), "removed", invert=True),
    **{f"punctuation-{each}": pre.Punctuation(each) for each in BEHAVIORS},
    **{f"empty-matches-{each}": pre.Split(Regex("[a-m]*"), each) for each in BEHAVIORS},
    **{f"inverted-{each}": pre.Split(Regex(r"\s"), each, invert=True) for each in BEHAVIORS},
}

TEMPLATE = processors.TemplateProcessing(
    "both:1 $A:2",
    "$B:3 both $A:1 end:1",
    [{"id": "both", "ids": [0, 1], "tokens": ["<s>", "<pad>"]}, ("end", 2)],
)

VARIANTS = {
    **{f"old-{name}": lambda f=make: in_old_format(f()) for name, make in KINDS.items()},
    **{f"added-{name}": lambda f=make: with_added_tokens(f()) for name, make in KINDS.items()},
    "short-words": lambda: with_model(wordpiece(), max_input_chars_per_word=5),
    "no-cleanup": lambda: changed(wordpiece(), decoder=decoders.WordPiece(cleanup=False)),
    "unknown": character_bpe,
    "no-unknown": lambda: with_model(character_bpe(), unk_token=None),
    "fused-unknown": lambda: with_model(character_bpe(), fuse_unk=True),
    "bpe-bytes": lambda: with_model(character_bpe(), byte_fallback=True),
    "affixes": lambda: character_bpe(continuing_subword_prefix="##", end_of_word_suffix="</w>"),
    "ignore-merges": lambda: with_model(byte_bpe(), merges=[], ignore_merges=True),
    "unigram-bytes": unigram_with_bytes,
    "no-prefix": lambda: changed(unigram(), decoder=decoders.Metaspace(prepend_scheme="never")),
    "no-frame": lambda: changed(byte_bpe(), post_processor=processors.ByteLevel()),
    "template": lambda: changed(
        byte_bpe(), post_processor=processors.Sequence([processors.ByteLevel(), TEMPLATE])
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_agrees_on_many_texts(ask, kind):
    assert_agrees(ask, KINDS[kind](), 10_000)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_real_tokenizers_agree(ask, name):
    assert_agrees(ask, Path(hf_hub_download(name, "tokenizer.json")).read_text(), 10_000)


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizers_agree(ask, name):
    assert_agrees(ask, showing_words(normalizer=NORMALIZERS[name]), 300)


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizers_agree(ask, name):
    assert_agrees(ask, showing_words(pre_tokenizer=PRE_TOKENIZERS[name]), 300)


@pytest.mark.parametrize("name", VARIANTS)
def test_options_agree(ask, name):
    assert_agrees(ask, VARIANTS[name](), 500)


def test_the_last_bit_of_a_score_breaks_ties(ask):
    rng = random.Random(0)
    letters = [chr(0x4E00 + i) for i in range(200)]
    vocab = [[c * size, rng.uniform(-9, -8)] for c in letters for size in (1, 2, 3)]
    file = json.dumps({"model": {"type": "Unigram", "unk_id": 0, "vocab": vocab}})
    texts = [rng.choice(letters) + c * size for c in letters for size in range(4, 12)]
    assert_answers(ask, file, list(expected_splits(Tokenizer.from_str(file), texts)))


def test_lower_case_comes_before_the_normalizer(ask):
    replace = norm.Replace("e", "E")
    reference = showing_words(normalizer=norm.Sequence([norm.Lowercase(), replace]))
    cases = list(expected_splits(Tokenizer.from_str(reference), varied_texts(300)))
    assert_answers(ask, showing_words(normalizer=replace), cases, "--lower-case")


@pytest.mark.parametrize("kind", KINDS)
def test_long_texts_without_spaces_agree(ask, kind):
    """Quadratic time would miss the deadline."""
    texts = ["ab" * 150_000, "a" + "\u0301\u0323" * 100_000]
    assert_answers(
        ask, KINDS[kind](), list(expected_splits(Tokenizer.from_str(KINDS[kind]()), texts))
    )


# Refusals

TINY = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}
BERT_FRAME = {"type": "BertProcessing", "cls": ["a", 0], "sep": ["b", 1]}
FIRST = {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"}


def model(**options):
    return {"model": TINY["model"] | options}


def normalizers(*parts):
    return {"normalizer": {"type": "Sequence", "normalizers": parts}}


def replacing(regex, content=""):
    return {"type": "Replace", "pattern": {"Regex": regex}, "content": content}


def precompiled(table):
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}


def template(*single):
    pair = [{"Sequence": {"id": each}} for each in "AB"]
    return {"post_processor": {"type": "TemplateProcessing", "single": single, "pair": pair}}


def nested(depth):
    return normalizers(nested(depth - 1)["normalizer"]) if depth else normalizers()


REFUSALS = [
    ({"version": "2.0"}, 'version: expected one of "1.0", got "2.0"'),
    ({"model": None}, "model: is required"),
    ({"extra": 1}, "extra: unknown key; the known ones are version, added_tokens"),
    (model(type="WordLevel"), 'expected one of "WordPiece", "BPE", "Unigram", got "WordLevel"'),
    ({"normalizer": {"type": "Nmt"}}, '"Precompiled", "Sequence", got "Nmt"'),
    ({"pre_tokenizer": {"type": "UnicodeScripts"}}, '"Sequence", got "UnicodeScripts"'),
    ({"post_processor": {"type": "Other"}}, 'post_processor.type: expected one of "Template'),
    ({"decoder": {"type": "CTC"}}, '"ByteLevel", "Metaspace", "Sequence", got "CTC"'),
    (normalizers({"type": "NFC", "quick": True}), "normalizer.normalizers[0].quick: unknown key"),
    (model(dropout=0.1), "model.dropout: expected null or 0, got 0.1"),
    (model(unk_token="c"), 'model.unk_token: "c" is not in the vocabulary'),
    (model(merges=["b a"]), "model.merges[0]: the two tokens and their join must be in"),
    (model(merges=[["a"]]), "model.merges[0]: expected two tokens"),
    (model(vocab={}), "model.vocab: has 0 tokens"),
    (model(vocab={"a": 1 << 23}), 'model.vocab: expected an id from 0 to 65536 for "a"'),
    (model(vocab={"a" * 2000: 0}), "model.vocab: has a token of 2000 bytes; the limit is 1024"),
    (model(vocab={"\0": 0}), "cannot be read as JSON"),
    (model(byte_fallback=True, end_of_word_suffix="$"), "model.byte_fallback: is not supported"),
    ({"model": {"vocab": [["a", 0]]}}, "model.unk_id: is required"),
    ({"model": {"vocab": [["a", 0]], "unk_id": 1}}, "model.unk_id: expected an id below 1"),
    ({"model": {"vocab": [["a"]], "unk_id": 0}}, "model.vocab[0]: expected [token, score]"),
    ({"added_tokens": [{"normalized": True}]}, "added_tokens[0].content: expected a string"),
    (normalizers(replacing("(")), "pattern: is not a regular expression"),
    (normalizers(replacing(r"\h")), r'pattern: "\h" is not supported'),
    (normalizers(replacing("[a[b]]")), '"[" is not supported'),
    (normalizers(replacing("a{1,3}+")), '"{1,3}+" is not supported'),
    (normalizers(replacing("(?m:.)")), '"(?m" is not supported'),
    (normalizers(precompiled(b"\xff\0\0\0abcd")), "expected a table of SentencePiece"),
    (normalizers(*[{"type": "BertNormalizer"}] * 7), "makes more than 32 steps"),
    (nested(20), "sequences are nested too deeply"),
    (normalizers({"type": "NFC"}) | {"pre_tokenizer": FIRST}, "prepend_scheme: after a normalizer"),
    ({"decoder": FIRST | {"replacement": "ab"}}, "replacement: expected a single character"),
    (template(), "post_processor.single: expected the sequence A, once"),
    (template({"SpecialToken": {"id": "x"}}), 'single[0]: special_tokens has no ids for "x"'),
    (
        {"post_processor": {"type": "Sequence", "processors": [BERT_FRAME] * 2}},
        "processors[1]: only one post-processor may add tokens",
    ),
]


@pytest.mark.parametrize(("parts", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_a_file_is_refused_by_name(ask, parts, words):
    [error] = ask(TINY | parts, [])
    assert (error["code"], error["param"]) == ("bad_data", None)
    assert error["message"].startswith("tokenizer.json: ")
    assert words in error["message"]


@pytest.mark.parametrize(
    ("parts", "text", "words"),
    [
        (normalizers(*[replacing("a", "aaaa")] * 30), "a", "grow too much"),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}] * 10}},
            "é " * 500,
            "grow too much",
        ),
        (normalizers(replacing("(a+)+c")), "a" * 60, "too much work"),
        (normalizers(replacing("a*c")), "a" * 100_000, "too much work"),
    ],
    ids=["normalizer", "pre-tokenizer", "exponential", "quadratic"],
)
def test_a_text_reaches_a_limit_and_the_next_is_served(ask, parts, text, words):
    error, served = ask(TINY | parts, [{"split": text}, {"split": ""}])
    assert error["code"] == "bad_data"
    assert words in error["message"]
    assert served["ids"] == []


def test_a_length_must_exceed_the_frame(ask):
    requests = [{"encode": ["abb"], "length": length} for length in (2, 3)]
    error, shortest = ask(TINY | {"post_processor": BERT_FRAME}, requests)
    assert "leaves no room" in error["message"]
    assert shortest == {"ids": [0, 2, 1], "types": [0, 0, 0], "truncated": True}
