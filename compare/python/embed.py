"""Embeds texts with onnxruntime or fastembed. embed.go starts it and describes the messages."""

import json
import pathlib
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

ENGINE, FOLDER, RUNS, THREADS = sys.argv[1], pathlib.Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
TEXTS: list[str] = json.loads((FOLDER / "texts.json").read_bytes())

# What makes items, which have a length, of all the texts; and what embeds a batch of items, longest first.
Engine = tuple[Callable[[], Sequence[Any]], Callable[[list[Any]], Sequence[np.ndarray]]]


def onnxruntime_engine() -> Engine:
    import onnxruntime
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(FOLDER / "model.onnx", options, providers=["CPUExecutionProvider"])

    def run(batch: list[list[int]]) -> np.ndarray:
        ids = np.zeros((len(batch), len(batch[0])), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        [hidden] = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        sums = (mask[:, None, :].astype(np.float32) @ hidden)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return lambda: [encoding.ids for encoding in tokenizer.encode_batch_fast(TEXTS)], run


def fastembed_engine() -> Engine:
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", cache_dir=str(FOLDER), threads=THREADS,
                          providers=["CPUExecutionProvider"], specific_model_path=str(FOLDER))
    return lambda: TEXTS, lambda batch: list(model.embed(batch, batch_size=len(batch)))


prepare, run = {"onnxruntime": onnxruntime_engine, "fastembed": fastembed_engine}[ENGINE]()
with ThreadPoolExecutor(RUNS) as pool:
    for line in sys.stdin:
        order, items = json.loads(line), prepare()
        by_length = sorted(range(len(items)), key=lambda i: -len(items[i]))
        batches = [[items[i] for i in by_length[first : first + order["rows"]]] for first in range(0, len(items), order["rows"])]
        vectors = dict(zip(by_length, (vector for batch in pool.map(run, batches) for vector in batch)))
        print(json.dumps([vectors[i].tolist() for i in range(len(items))] if order["vectors"] else []), flush=True)
