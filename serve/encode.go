package serve

import (
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// appendResponse appends the answer to r. length is that of its JSON if bytes follow, and else 0.
func appendResponse(dst []byte, r *request, version string, outputs tensor.List) (_ []byte, length int, _ error) {
	dst = jsontensor.AppendString(append(dst, `{"model_name":`...), r.model)
	dst = jsontensor.AppendString(append(dst, `,"model_version":`...), version)
	if r.id != "" {
		dst = jsontensor.AppendString(append(dst, `,"id":`...), r.id)
	}
	dst = append(dst, `,"outputs":[`...)
	for _, t := range outputs {
		binary := r.wantsBinary(t.Name())
		if !binary && slices.ContainsFunc(layout.Strings(t), func(s string) bool { return !utf8.ValidString(s) }) {
			return nil, 0, invalid("output %q has bytes that JSON cannot hold; set the parameter binary_data_output", t.Name())
		}
		dst = appendTensor(dst, t, binary)
	}
	dst = append(dst, "]}"...)
	jsonLength := len(dst)
	for _, t := range outputs {
		if r.wantsBinary(t.Name()) {
			dst, length = oip.AppendRaw(dst, t), jsonLength
		}
	}
	return dst, length, nil
}

func (r *request) wantsBinary(output string) bool {
	for i := range r.outputs {
		if o := &r.outputs[i]; o.name == output && o.hasBinary {
			return o.binary
		}
	}
	return r.binary
}

// appendRequest appends a request in binary, and returns the length of its JSON. rest has the
// other members, and the closing brace.
func appendRequest(dst []byte, inputs tensor.List, rest string) (_ []byte, length int) {
	dst = append(dst, `{"inputs":[`...)
	for _, t := range inputs {
		dst = appendTensor(dst, t, true)
	}
	dst = append(append(dst, "],"...), rest...)
	length = len(dst)
	for _, t := range inputs {
		dst = oip.AppendRaw(dst, t)
	}
	return dst, length
}

func appendTensor(dst []byte, t tensor.Tensor, binary bool) []byte {
	dst = jsontensor.AppendString(append(jsontensor.AppendComma(dst), `{"name":`...), t.Name())
	dst = append(append(dst, `,"datatype":"`...), oip.Datatype(t.Type())...)
	dst = jsontensor.AppendShape(append(dst, `","shape":`...), t)
	if binary {
		dst = strconv.AppendInt(append(dst, `,"parameters":{"binary_data_size":`...), int64(oip.RawSize(t)), 10)
		return append(dst, "}}"...)
	}
	return append(jsontensor.AppendFlat(append(dst, `,"data":`...), t), '}')
}
