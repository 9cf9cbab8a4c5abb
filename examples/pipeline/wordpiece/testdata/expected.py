"""Prints the token ids that Python's tokenizers package gives, for the Go tests to match.

    pip install 'tokenizers>=1' huggingface_hub
    python expected.py > expected.jsonl
    python expected.py --random 200000 --lines corpus.txt > large.jsonl   # go test -expected large.jsonl
"""

import argparse
import hashlib
import json
import random

import tokenizers
from huggingface_hub import hf_hub_download

LIMIT = 256
TEXTS = [
    "",
    " \t ",
    "Lanes don't wait; they batch (3.5x faster?) & cost $0.02+tax.",
    "Crème brûlée, façade, Ångström, cre\u0300me, Straße, İstanbul, ΟΔΟΣ, ǅ, ﬁn",
    "東京の天気は晴れです。今天天气很好，한국어 문장 \U00020bb7",
    "مرحبا بالعالم שָׁלוֹם नमस्ते สวัสดี Привет",
    "go 🚀🎉 team👩‍👩‍👧 ❤️ 🇳🇴",
    "nul\x00 bell\x07 esc\x1b[0m del\x7f nel\x85x vt\x0bx ff\x0cx soft\xadhyphen \ufeffbom \ufffd",
    "first\r\nsecond\rthird\nfourth\u2028fifth\xa0sixth\u3000seventh",
    "[CLS] a[SEP]b [sep] [MASK][PAD] [UNK [[SEP]] ##ing",
    "a" * 100 + " " + "a" * 101 + " " + "é" * 100,
    "unbelievably " * 200,
    "word " * 253 + "antidisestablishmentarianism",
    "[SEP]" * 300,
]
FRAGMENTS = [" ", " ", "\r\n", "\t", "[SEP]", "[MASK]", "[", "##", "the", "Running", "tokenization", "İ", "Σ"]
RANGES = [(0x20, 0x7E), (0x61, 0x7A), (0, 0x24F), (0x300, 0x36F), (0x370, 0x1FFF), (0x2000, 0x30FF),
          (0x4E00, 0x4FFF), (0xAC00, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x1FAFF)]


def encoder(model):
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(model, "tokenizer.json")).compile()
    return lambda text: tokenizer.encode(text, padding=None, truncation=tokenizers.Truncation(LIMIT)).ids


def random_text(rng):
    return "".join(
        rng.choice(FRAGMENTS) if rng.random() < 0.4 else chr(rng.randint(*rng.choice(RANGES)))
        for _ in range(rng.randint(1, 30))
    )


def plane_digest(encode, plane):
    """Hashes the ids of every code point in a plane, each between two letters."""
    digest = hashlib.sha256()
    for code in range(plane << 16, (plane + 1) << 16):
        if not 0xD800 <= code <= 0xDFFF:
            digest.update(b"".join(int(i).to_bytes(4, "little") for i in encode(f"a{chr(code)}b")))
    return digest.hexdigest()


parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
parser.add_argument("--random", type=int, default=100, help="how many random texts to add")
parser.add_argument("--lines", help="a file of more texts")
args = parser.parse_args()

rng = random.Random(1)
texts = TEXTS + [random_text(rng) for _ in range(args.random)]
if args.lines:
    with open(args.lines, encoding="utf-8") as lines:
        texts += lines
encode = encoder(args.model)
planes = [plane_digest(encode, plane) for plane in range(17)]
print(json.dumps({"model": args.model, "tokenizers": tokenizers.__version__, "limit": LIMIT, "planes": planes}))
for text in texts:
    print(json.dumps({"text": text, "ids": [int(i) for i in encode(text)]}, separators=(",", ":")))
