"""Records the greedy tokens of transformers, for exports of the same models to be compared with.

    python generations.py /tmp/generations.json EXPORT=REPOSITORY...
    go test ./text -run Transformers -generations /tmp/generations.json

docs/sequences.md says how to export HuggingFaceTB/SmolLM2-135M-Instruct and openai-community/gpt2.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = {
    "Once upon a time": 16,
    "def fibonacci(n):\n": 12,
    "東京は日本の": 9,
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n": 14,
    "The river rose through the night, and by morning the lower fields were under water. " * 4 + "The farmer": 10,
    "A": 7,
}


@functools.cache
def generations(repository: str) -> list[dict[str, Any]]:
    tokenizer, model = AutoTokenizer.from_pretrained(repository), AutoModelForCausalLM.from_pretrained(repository, dtype="float32")
    cases = []
    for prompt, count in PROMPTS.items():
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=count)[0, inputs["input_ids"].shape[1] :].tolist()
        text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        cases.append({"prompt": prompt, "maxTokens": count, "ids": ids, "text": text})
    return cases


if __name__ == "__main__":
    exports = (argument.rsplit("=", 1) for argument in sys.argv[2:])
    Path(sys.argv[1]).write_text(json.dumps({str(Path(folder).resolve()): generations(repository) for folder, repository in exports}))
