"""Records what Python's tokenizers 0.23 makes of many texts, for the Go tests to compare with.

    python testdata/reference.py                 writes the small files in testdata/reference
    python testdata/reference.py --sweep FOLDER  writes large ones, for go test -reference FOLDER

The sweep downloads real tokenizers, and takes real text from the system's translations.
"""

import argparse
import gettext
import gzip
import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

import small
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

HERE = Path(__file__).parent
TEXTS: list[str] = json.loads((HERE / "texts.json").read_text(encoding="utf-8"))
REPOSITORIES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "sentence-transformers/all-mpnet-base-v2",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilgpt2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-t5/t5-small",
]
# These get all the texts and every code point. The others get a tenth of the texts.
IN_FULL = {"all-MiniLM-L6-v2", "roberta-base", "xlm-roberta-base", "llama2", "qwen2"}


def translations(rng: random.Random, count: int) -> list[str]:
    """Returns texts that are spread evenly over the system's languages."""
    languages = []
    for language in sorted(Path("/usr/share/locale").iterdir()):
        texts = set()
        for path in language.glob("*/*.mo"):
            with path.open("rb") as file:
                try:
                    texts.update(gettext.GNUTranslations(file)._catalog.values())
                except (ValueError, IndexError):
                    continue  # a catalog with a malformed header
        languages.append(rng.sample(sorted(texts), min(len(texts), count // 50)))
    return rng.sample(sorted({text for texts in languages for text in texts}), count)


def generated(rng: random.Random, count: int) -> list[str]:
    """Returns fragments of the awkward texts, mixed with spaces, marks and characters of any kind."""

    def fragment() -> str:
        text = rng.choice(TEXTS)
        start = rng.randrange(len(text) + 1)
        low, high = rng.choice([(0, 0x80), (0x300, 0x370), (0x80, 0x3400), (0xF900, 0x1FB00)])
        word = rng.choice([" ", "  ", "\n", "\r\n", "'", "<mask>", "<pad>", "</s>", "[MASK]", "only", "New York"])
        return rng.choice([text[start : start + rng.randrange(16)], chr(rng.randrange(low, high)), word])

    return ["".join(fragment() for _ in range(rng.randrange(1, 12))) for _ in range(count)]


def code_points() -> list[str]:
    """Returns every character. Those of the planes that are in use stand between a letter and a mark."""
    chars = [f"e{chr(c)}\u0323" if c < 0x34000 else chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
    return ["".join(chars[start : start + 32]) for start in range(0, len(chars), 32)]


def encoded(t: Tokenizer, texts: list[str], limit: int = 0, left: bool = False, bare: bool = False) -> dict[str, object]:
    t.no_truncation()
    if limit:
        whole = len(t.encode(*texts, add_special_tokens=not bare))
        t.enable_truncation(limit, direction="left" if left else "right")
    e = t.encode(*texts, add_special_tokens=not bare)
    return {
        "Options": {"MaxTokens": limit, "TruncateLeft": left, "OmitSpecialTokens": bare, "DecodeSpecialTokens": bare},
        "Texts": texts,
        "IDs": e.ids,
        "TypeIDs": e.type_ids,
        "CharOffsets": e.offsets,
        "Special": e.special_tokens_mask,
        "Sources": [source or 0 for source in e.sequence_ids] if len(texts) > 1 else [],
        "Truncated": limit > 0 and whole > limit,
        "Decoded": t.decode(e.ids, skip_special_tokens=not bare),
    }


def cases(t: Tokenizer, texts: list[str], mixed: int) -> Iterator[dict[str, object]]:
    """Yields each text alone, then some pairs, truncations and random ids."""
    rng = random.Random(1)
    for text in texts:
        yield encoded(t, [text])
    size = t.get_vocab_size()
    for _ in range(mixed):
        inputs = [" ".join(rng.choices(texts, k=rng.choice([1, 1, 20]))) for _ in range(rng.choice([1, 2]))]
        limit = rng.randrange(5, 40) if len("".join(inputs)) > 200 or rng.random() < 0.5 else 0
        yield encoded(t, inputs, limit, left=rng.random() < 0.5, bare=rng.random() < 0.3)
        ids = [rng.randrange(rng.choice([min(size, 300), size + 2])) for _ in range(rng.randrange(12))]
        yield {"IDs": ids, "Decoded": t.decode(ids)}


def write(folder: Path, name: str, file: str, records: Iterable[dict[str, object]]) -> None:
    """Writes one gzip stream of JSON values: the tokenizer.json, then its cases."""
    with gzip.GzipFile(folder / f"{name}.jsonl.gz", "wb", compresslevel=3, mtime=0) as out:
        out.write(file.encode() + b"\n")
        for record in records:
            out.write(json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode() + b"\n")


def record(folder: Path, name: str, file: str, texts: list[str], mixed: int) -> None:
    t = Tokenizer.from_str(file)
    t.no_padding()
    write(folder, name, file, cases(t, texts, mixed))
    print(name, len(texts), "texts", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", type=Path)
    sweep = parser.parse_args().sweep
    folder = sweep or HERE / "reference"
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    if not sweep:
        texts = TEXTS + generated(rng, 60)
        for name, t in small.tokenizers(TEXTS, 450):
            record(folder, name, t.to_str(), texts, 30)
        return

    real = translations(rng, 70_000)
    (folder / "texts.json").write_text(json.dumps(real))
    texts = real + generated(rng, 35_000)
    rng.shuffle(texts)
    files = {r.split("/")[1]: Path(hf_hub_download(r, "tokenizer.json")).read_text(encoding="utf-8") for r in REPOSITORIES}
    files |= {name: t.to_str() for name, t in small.tokenizers(TEXTS + real[:8000], 8000)}
    for name, file in files.items():
        (folder / f"{name}.tokenizer.json").write_text(file, encoding="utf-8")
        chosen = texts + code_points() if name in IN_FULL else texts[: len(texts) // 10]
        record(folder, name, file, TEXTS + chosen, 1000)


if __name__ == "__main__":
    main()
