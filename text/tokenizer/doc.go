// Package tokenizer turns text into the token ids of a language model, and back. It is pure Go.
//
// It reads the tokenizer.json files of Hugging Face's tokenizers library, and gives the ids,
// offsets and decoded text that version 0.23 of that library gives. Offsets here count bytes,
// where Python's count characters. The library is called the reference in this package.
//
// A [Tokenizer] never pads, and truncates only when [Options] ask for it. Added tokens, such
// as [SEP] or <|im_end|>, are recognized wherever they are written, also in a user's text.
// Each byte that is not valid UTF-8 is read as U+FFFD.
//
// Two oddities of the reference are not followed everywhere. With a Precompiled normalizer,
// its offsets lag after a control character at the start of a text or after an added token.
// Ours do too, unless truncation on the left never reads that far. And it decodes a special
// token that the normalizer changes, which we leave out like any other.
//
// # Supported files
//
// The layouts of BERT, MPNet, GPT-2, RoBERTa, SmolLM2, Qwen2, Llama 2 and 3, XLM-R and T5 all load.
// A file with any component that is not listed here is refused at load, by an error that
// names the component and wraps [errors.ErrUnsupported].
//
//   - Models: WordPiece, BPE and Unigram, the last two with or without byte fallback. BPE
//     may not have dropout, a prefix inside words or a suffix after them.
//   - Normalizers: BertNormalizer, NFC, NFD, NFKC, NFKD, Lowercase, StripAccents, Strip,
//     Prepend, Replace and Precompiled.
//   - Pre-tokenizers: BertPreTokenizer, Whitespace, WhitespaceSplit, Punctuation, Digits,
//     Split, Metaspace and, as the last, ByteLevel.
//   - Post-processors: TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel.
//   - Decoders: WordPiece, ByteLevel, Metaspace, ByteFallback, Fuse, Replace of a string,
//     and Strip of the start.
//   - Patterns of Split and Replace: any string, the regular expressions of GPT-2, Qwen2
//     and Llama 3, `\s+` and ` {2,}`.
//   - A Sequence of any of these.
//
// # Long texts
//
// Time and memory grow in proportion to the text, except that BPE takes n log n steps for a
// word of n characters. With [Options.MaxTokens], little more is read than the part that is
// kept, although a word is always read whole, and so may be the shorter text of a pair.
// Set it for texts that come from strangers: to tokenize a text whole can take a hundred
// bytes of memory or more for each of its bytes.
// Offsets are right for texts of less than 4 GiB.
package tokenizer
