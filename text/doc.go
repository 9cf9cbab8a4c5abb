// Package text embeds, reranks and generates texts with ONNX models from the Hugging Face Hub, or from a folder.
//
// A source is a folder, or a repository such as "Xenova/all-MiniLM-L6-v2" with an optional
// "@revision". It holds tokenizer.json and an ONNX file. The files of sentence-transformers, where
// it has them, give the pooling, prompts and length limit, so that results match that library's.
//
// Each text is one unpadded request to a [runtime.Model], and each generation a [runtime.Sequence].
// Both share runs with other callers'.
package text
