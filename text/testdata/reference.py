"""Records the answers of sentence-transformers for `go test -tags reference ./text`.

    python export.py DIR && python reference.py DIR
    ORTLANE_TEXT_MODELS=DIR go test -tags reference -run Reference ./text

It writes reference.json into each model's folder. It also saves variants of one model, with other
poolings, prompts and Dense modules, through the library itself.
"""

import json
import pydoc_data.topics
import sys
from pathlib import Path
from typing import Any

import torch
from export import MODELS
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

ODD = [
    "", " ", "  spaces around  ", "MiXeD Case İstanbul ΟΔΟΣ", "tabs\tand\r\nlines", "café naïve e\u0301", "😀 emoji 👩‍👩‍👧", "a [SEP] b </s> c",
    "Wie spät ist es in München?", "Где находится вокзал?", "東京は日本の首都です。", "北京是中国的首都", "مرحبا بالعالم", "नमस्ते दुनिया", "안녕하세요", "x" * 500,
]
QUERIES = ["how are exceptions handled?", "Wie funktioniert eine Schleife?", "a long query " * 200]


def texts(count: int) -> list[str]:
    """Paragraphs of Python's own manual, two that pass every length limit, and odd ones."""
    manual = [pydoc_data.topics.topics[name] for name in sorted(pydoc_data.topics.topics)]
    paragraphs = [p for topic in manual for p in topic.split("\n\n") if len(p) > 20]
    return paragraphs[:: len(paragraphs) // count][:count] + [topic[:6000] for topic in manual if len(topic) > 6000][:2] + ODD


def save(folder: Path, cases: list[dict[str, Any]]) -> None:
    (folder / "reference.json").write_text(json.dumps(cases))
    print("wrote", folder, flush=True)


def embeddings(model: SentenceTransformer, texts: list[str], prompt: str = "") -> list[dict[str, Any]]:
    vectors = model.encode(texts, prompt_name=prompt or None, batch_size=4)
    return [{"text": text, "prompt": prompt, "vector": vector.tolist()} for text, vector in zip(texts, vectors)]


def scores(model: CrossEncoder, texts: list[str]) -> list[dict[str, Any]]:
    pairs = [(query, text) for query, some in zip(QUERIES, (texts, texts[-24:], texts[-20:-14])) for text in some]
    return [{"query": query, "text": text, "score": float(score)} for (query, text), score in zip(pairs, model.predict(pairs, batch_size=4))]


def variants(root: Path) -> None:
    torch.manual_seed(1)
    heads: dict[str, tuple[str, bool, list[torch.nn.Module]]] = {
        "poolings": ("minilm", False, [Pooling(384, Pooling.POOLING_MODES[::-1], include_prompt=False)]),
        "dense": ("minilm", False, [Pooling(384, "cls"), Dense(384, 96), Normalize(), Dense(96, 32, bias=False, activation_function=None)]),
        "lower-case": ("distilroberta", True, [Pooling(768, include_prompt=False), Normalize()]),
    }
    for name, (base, lower_case, head) in heads.items():
        transformer = Transformer(MODELS[base][0], max_seq_length=48, do_lower_case=lower_case)
        prompts = {"query": "Query: ", "document": "Represent this passage: ", "topic": "The topic of: "}
        model = SentenceTransformer(modules=[transformer, *head], prompts=prompts, default_prompt_name="topic")
        folder = root / f"variant-{name}"
        model.save(str(folder), create_model_card=False)
        (folder / "model.safetensors").unlink()
        (folder / "model.onnx").unlink(missing_ok=True)
        (folder / "model.onnx").hardlink_to(root / base / "onnx" / "model.onnx")
        save(folder, [case for prompt in ("", "query", "document") for case in embeddings(model, texts(4), prompt)])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for name, (repository, is_cross_encoder) in MODELS.items():
        sample = texts(100)
        save(root / name, scores(CrossEncoder(repository), sample) if is_cross_encoder else embeddings(SentenceTransformer(repository), sample))
    variants(root)
