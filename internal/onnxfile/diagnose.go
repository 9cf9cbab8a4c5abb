package onnxfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// IsORTFormat reports whether data is in ONNX Runtime's own format, that of .ort
// files, which [Parse] does not read.
func IsORTFormat(data []byte) bool { return len(data) > 8 && string(data[4:8]) == "ORTM" }

// signatures are the beginnings of files that people mistake for a model.
var signatures = []struct{ prefix, verdict string }{
	{"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
	{"/annex/objects/", "a git-annex pointer; fetch the real file with `git annex get`"},
	{"PK\x03\x04", "a zip archive, such as a PyTorch or Keras checkpoint; unpack it, or export the model to ONNX"},
	{"\x1f\x8b", "a gzip archive; unpack it first"},
	{"\x28\xb5\x2f\xfd", "a Zstandard archive; unpack it first"},
	{"GGUF", "a GGUF file; use an ONNX export of the model"},
	{"\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX"},
	{"\x93NUMPY", "a NumPy array"},
}

// Seems says what data is if it has the marks of a well-known kind of file other
// than an ONNX model, such as "a Git LFS pointer" and what to do. Else it is "".
func Seems(data []byte) string {
	head := data[:min(len(data), 512)]
	for _, s := range signatures {
		if bytes.HasPrefix(head, []byte(s.prefix)) {
			return s.verdict
		}
	}
	text := bytes.ToLower(bytes.TrimSpace(bytes.TrimPrefix(head, []byte("\ufeff"))))
	switch {
	case len(data) == 0:
		return "an empty file; fetch it again"
	case IsORTFormat(data):
		return "a model in ONNX Runtime's own .ort format"
	case len(head) > 8 && string(head[4:8]) == "TFL3":
		return "a TensorFlow Lite model; convert it to ONNX"
	case len(head) > 9 && head[8] == '{' && binary.LittleEndian.Uint64(head) < 1<<27:
		return "a safetensors file, which holds weights but no graph; use an ONNX export of the model"
	case len(head) > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5:
		return "a Python pickle; export the model to ONNX"
	case bytes.HasPrefix(text, []byte("<")) && bytes.Contains(text, []byte("html")):
		return "an HTML page; download the file itself, not the page that shows it"
	case !isText(head):
		return ""
	case bytes.HasPrefix(text, []byte("{")):
		return "JSON text, such as a configuration or a server's error"
	}
	return fmt.Sprintf("text, beginning %.40q", head)
}

func isText(head []byte) bool {
	for len(head) > 0 && utf8.FullRune(head) {
		r, n := utf8.DecodeRune(head)
		if r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) {
			return false
		}
		head = head[n:]
	}
	return true
}

// diagnose explains why data could not be parsed.
func diagnose(data []byte, cause error) error {
	if verdict := Seems(data); verdict != "" {
		return fmt.Errorf("not an ONNX model: it seems to be %s", verdict)
	}
	// Every writer puts the IR version, a small number, first.
	beginsAsModel := len(data) > 1 && key(data[0]) == 1<<3|varint && data[1] < 64
	if beginsAsModel && errors.Is(cause, errTruncated) {
		return fmt.Errorf("it seems to be a truncated ONNX model; fetch or copy it again (%w)", cause)
	}
	return fmt.Errorf("not a valid ONNX model: %w", cause)
}
