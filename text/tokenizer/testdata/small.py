"""Trains small tokenizers that between them use every component that we support."""

import json
import struct
from collections.abc import Iterator

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

GPT4 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
RULES = {"\x01": "", "\x7f": "", "\t": " ", "\n": " ", "\u3000": " ", "Ａ": "A", "ﬁ": "fi", "e\u0301": "é", "ｶ": "カ", "²": "2"}
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{b:02X}>" for b in range(256)]


def charsmap(rules: dict[str, str]) -> bytes:
    """Builds the double-array trie of a Precompiled normalizer."""
    units, bases, replacements = {0: 0}, set(), bytearray()

    def place(at: int, keys: dict[bytes, str]) -> None:
        labels = sorted({key[0] if key else 0 for key in keys})
        base = next(b for b in range(1, 256) if b not in bases and all(b ^ c not in units for c in labels))
        bases.add(base)
        units[at] |= (at ^ base) << 10
        units.update({base ^ c: c for c in labels})
        if b"" in keys:
            units[at] |= 1 << 8
            units[base] = 1 << 31 | len(replacements)
            replacements.extend(keys[b""].encode() + b"\0")
        for c in filter(None, labels):
            place(base ^ c, {key[1:]: value for key, value in keys.items() if key[:1] == bytes([c])})

    place(0, {key.encode(): value for key, value in rules.items()})
    return struct.pack("<257I", 1024, *(units.get(i, 0) for i in range(256))) + replacements


def train(texts: list[str], size: int) -> Iterator[tuple[str, Tokenizer]]:
    def build(model: models.Model, normalizers: list[norm.Normalizer], splits: list[pre.PreTokenizer]) -> Tokenizer:
        t = Tokenizer(model)
        t.normalizer, t.pre_tokenizer = norm.Sequence(normalizers), pre.Sequence(splits)
        common = {"special_tokens": SPECIAL, "show_progress": False}
        if isinstance(model, models.Unigram):
            trainer = trainers.UnigramTrainer(vocab_size=size, unk_token="<unk>", **common)
        elif isinstance(model, models.WordPiece):
            trainer = trainers.WordPieceTrainer(vocab_size=size, limit_alphabet=size // 4, **common)
        elif splits and isinstance(splits[-1], pre.ByteLevel):
            trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=pre.ByteLevel.alphabet(), **common)
            t.decoder = decoders.ByteLevel()
        else:
            trainer = trainers.BpeTrainer(vocab_size=size, limit_alphabet=size // 4, **common)
        t.train_from_iterator(texts, trainer)
        return t

    def with_bytes(t: Tokenizer) -> Tokenizer:
        file = json.loads(t.to_str())
        vocab = file["model"]["vocab"]
        if isinstance(vocab, list):
            vocab += [[token, 0.0] for token in BYTES]
        else:
            for token in BYTES:
                vocab.setdefault(token, len(vocab))
        file["model"]["byte_fallback"] = True
        t = Tokenizer.from_str(json.dumps(file))
        t.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        )
        return t

    def template(single: str, pair: str) -> post.PostProcessor:
        return post.TemplateProcessing(single, pair, [("<s>", 1), ("</s>", 2)])

    t = build(models.WordPiece(unk_token="<unk>"), [norm.BertNormalizer()], [pre.BertPreTokenizer()])
    t.post_processor, t.decoder = post.BertProcessing(("</s>", 2), ("<s>", 1)), decoders.WordPiece()
    yield "bert", t

    t = build(models.BPE(), [], [pre.ByteLevel(add_prefix_space=True)])
    t.post_processor = post.RobertaProcessing(("</s>", 2), ("<s>", 1))
    yield "roberta", t

    yield "smollm2", build(models.BPE(), [], [pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])

    as_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    t = build(models.BPE(), [norm.NFC()], [pre.Split(Regex(GPT4 % r"\p{N}"), "isolated"), as_bytes])
    t.post_processor = post.ByteLevel(trim_offsets=False)
    yield "qwen2", t

    t = build(models.BPE(ignore_merges=True), [], [pre.Split(Regex(GPT4 % r"\p{N}{1,3}"), "isolated"), as_bytes])
    t.post_processor = post.Sequence([post.ByteLevel(), template("<s> $A", "<s> $A <s>:1 $B:1")])
    yield "llama3", t

    t = with_bytes(build(models.BPE(unk_token="<unk>", fuse_unk=True), [], [pre.Metaspace()]))
    t.post_processor = template("<s> $A", "<s> $A <s>:1 $B:1")
    t.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    yield "mistral", Tokenizer.from_str(t.to_str())
    t.normalizer, t.pre_tokenizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]), None
    yield "llama2", t

    # Trained without splitting, so that tokens reach across spaces.
    yield "unsplit", with_bytes(build(models.BPE(unk_token="<unk>"), [norm.Replace(" ", "▁")], []))

    t = build(models.Unigram(), [norm.Precompiled(charsmap(RULES)), norm.Replace(Regex(" {2,}"), " ")], [pre.Metaspace()])
    t.post_processor, t.decoder = template("<s> $A </s>", "<s> $A </s> </s> $B </s>"), decoders.Metaspace()
    yield "xlmr", t

    normalizers = [norm.Strip(), norm.NFKD(), norm.StripAccents(), norm.Lowercase()]
    splits = [pre.WhitespaceSplit(), pre.Punctuation("contiguous"), pre.Digits(), pre.Metaspace(prepend_scheme="never")]
    yield "unigram-bytes", with_bytes(build(models.Unigram(), normalizers, splits))

    splits = [pre.Split("e", "merged_with_previous"), pre.Split("a", "merged_with_next", invert=True), pre.Whitespace()]
    yield "plain-bpe", build(models.BPE(unk_token="<unk>"), [norm.NFKC(), norm.Replace(Regex(r"\s+"), " ")], splits)


def tokenizers(texts: list[str], size: int) -> Iterator[tuple[str, Tokenizer]]:
    for name, t in train(texts, size):
        t.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("<pad>", rstrip=True)])
        t.add_tokens([AddedToken("New York", normalized=True), AddedToken("only", single_word=True, normalized=False)])
        yield name, t
