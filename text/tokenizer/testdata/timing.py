"""Prints the seconds and the tokens of one pass of Python's tokenizers over a JSON list of texts on standard input.

It takes the fastest of the library's ways to encode, including the one that leaves out offsets.
"""

import json
import os
import sys
import time

os.environ["TOKENIZERS_PARALLELISM"] = "false"

from tokenizers import Tokenizer  # noqa: E402


def main() -> None:
    texts: list[str] = json.load(sys.stdin.buffer)
    t = Tokenizer.from_file(sys.argv[1])
    t.no_padding()
    t.no_truncation()
    batches = [texts[start : start + 64] for start in range(0, len(texts), 64)]
    tokens = sum(len(t.encode(text)) for text in texts)  # also fills the cache
    seconds = []
    for encode, inputs in [(t.encode, texts), (t.encode_batch, batches), (t.encode_batch_fast, batches)]:
        start = time.process_time()
        for item in inputs:
            encode(item)
        seconds.append(time.process_time() - start)
    print(min(seconds), tokens)


if __name__ == "__main__":
    main()
