"""Seeded texts that are hard on a tokenizer."""

import random

PROSE = """
The quick brown fox doesn't jump; it's over the lazy dog, and we've seen that they're not. I'm sure
you'll say I'd lost my card (on 12/03/2021) for $1,234.56 or 100% of it... DON'T Tokenization
unbelievable e-mail user@example.com snake_case camelCase C++ <b>x</b> a^2+b^2=c^2 #1 ##ing do not
café naïve Ångström Straße ÉCOLE İstanbul ıi ǅ ΟΔΟΣ Σίσυφος Привет, мир! Tiếng Việt Łódź
中文分词 日本語のテキスト、カタカナ。 ｶﾞｷﾞ 한국어 가\u11a7
مرحبا بالعالم ١٢٣ שָׁלוֹם हिन्दी भाषा ภาษาไทย தமிழ்
ﬁne ﬃ ½ x² Ⅷ ① ™ ㍿ ﷺ ＡＢＣ１２ Ⓐ 𝐀𝐁 𠀀 𫠠 “quoted” — ¿qué? «oui» … € ¨ ´ ▁ ▁▁a Ġ
"""  # noqa: RUF001
WORDS = PROSE.split()

EMOJI = [
    "\U0001f600",
    "\U0001f44d\U0001f3fd",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467",
    "\U0001f3f3\ufe0f\u200d\U0001f308",
    "\U0001f1e9\U0001f1ea\U0001f1eb",
    "\u2764\ufe0f",
    "1\ufe0f\u20e3",
    "\u2122\u200d\u2139",
]
SPACES = "\t\n\r\v\f \x85\xa0\u1680\u180e\u2003\u2009\u200b\u2028\u2029\u202f\u3000"
CONTROLS = "\0\x01\x04\x1b\x1c\x1f\x7f\x9f\xad\u200c\u200d\u200e\u202e\ue000\ufeff\ufffd\U0010ffff"
MARKS = "\u0300\u0301\u0307\u0308\u0323\u0327\u0345\u05b0\u093c\u0e48\u20dd\u3099"

# Blocks on which all the versions of Unicode that are involved agree.
BLOCKS = [
    (0x20, 0x7E),
    (0xA0, 0x52F),
    (0x900, 0x97F),
    (0x1100, 0x11FF),
    (0x1E00, 0x206F),
    (0x2100, 0x23FF),
    (0x3000, 0x30FF),
    (0x4E00, 0x4EFF),
    (0xAC00, 0xACFF),
    (0xFB00, 0xFB4F),
    (0xFF00, 0xFFEF),
    (0x1F300, 0x1F64F),
]


def characters(rng, alphabet, most):
    return "".join(rng.choices(alphabet, k=rng.randint(1, most)))


def from_block(rng):
    first, last = rng.choice(BLOCKS)
    return "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, 5)))


def long_word(rng):
    alphabet = rng.choice(["a", "ab", "01", ".", " ", "=-", "é中", "etaoinshr", MARKS])
    return "".join(rng.choices(alphabet, k=rng.choice([20, 99, 100, 101, 300])))


def varied_texts(count, tokens=(), seed=0):
    """`tokens` are mixed in too: a tokenizer's added ones."""
    rng = random.Random(seed)
    makers = {
        lambda: rng.choice(WORDS): 100,
        lambda: rng.choice(WORDS).upper(): 6,
        lambda: rng.choice(EMOJI): 8,
        lambda: characters(rng, SPACES, 3): 10,
        lambda: characters(rng, CONTROLS, 2): 6,
        lambda: characters(rng, MARKS, 4): 8,
        lambda: characters(rng, "0123456789", 8): 6,
        lambda: rng.choice(tokens or WORDS): 14,
        lambda: from_block(rng): 20,
        lambda: long_word(rng): 1,
    }

    def text():
        parts = rng.choices(list(makers), list(makers.values()), k=rng.randint(0, 10))
        gaps = rng.choices([" ", "", "  ", "\r\n"], [20, 10, 2, 1], k=len(parts))
        joined = "".join(gap + make() for gap, make in zip(gaps, parts, strict=True))
        return joined.removeprefix(" ") + rng.choice(["", "", "", " "])

    return [text() for _ in range(count)]
