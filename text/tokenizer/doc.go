// Package tokenizer turns text into the token ids of a language model, and back. It is pure Go.
//
// It reads the tokenizer.json files of Hugging Face's tokenizers library.
package tokenizer
