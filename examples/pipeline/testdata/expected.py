"""Prints the embeddings that Python's onnxruntime gives for the lines of a file, one at a time.

    pip install onnxruntime 'tokenizers>=1' huggingface_hub
    python expected.py texts.txt > expected.jsonl
"""

import json
import sys

import numpy
import onnxruntime
import tokenizers
from huggingface_hub import hf_hub_download

MODEL = "Xenova/all-MiniLM-L6-v2"

tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)

with open(sys.argv[1], encoding="utf-8") as lines:
    for line in lines:
        text = line.rstrip("\n")
        encoding = tokenizer.encode(text, padding=None, truncation=tokenizers.Truncation(256))
        ids = numpy.array([encoding.ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        embedding = [round(float(v), 5) for v in mean / numpy.linalg.norm(mean)]
        print(json.dumps({"text": text, "embedding": embedding}, separators=(",", ":")))
