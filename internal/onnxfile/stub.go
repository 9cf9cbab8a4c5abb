package onnxfile

import (
	"cmp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Edit says how a stub holds one tensor: as a reference to Length bytes at Offset
// in the file Location or, if Location is "", inline as the bytes Raw.
type Edit struct {
	Location       string
	Offset, Length int64
	Raw            []byte
}

// Stub returns a copy of the model's file in which the given tensors, which must
// be the model's, are stored as their edits say. Every other byte is kept, also
// of fields that this package does not know. The replaced elements are not read.
func (m *Model) Stub(edits map[*Tensor]Edit) []byte {
	r := &reader{data: m.data}
	var patches []patch
	for t, edit := range edits {
		for i, part := range t.parts {
			content := r.withoutElements(part)
			if i == len(t.parts)-1 {
				content = edit.appendTo(content)
			}
			patches = append(patches, patch{part, content})
		}
	}
	slices.SortFunc(patches, func(a, b patch) int { return cmp.Compare(a.end, b.end) })
	return r.appendPatched(nil, span{0, len(m.data)}, patches)
}

// patch is the new content of a message.
type patch struct {
	span
	content []byte
}

// appendPatched copies a message, given the patches that lie inside it in order.
// It needs no schema: a field that encloses a patch can only be a message.
func (r *reader) appendPatched(dst []byte, message span, patches []patch) []byte {
	for f := range r.fields(message) {
		inside := 0
		for inside < len(patches) && patches[inside].end <= f.whole.end {
			inside++
		}
		switch {
		case inside == 0:
			dst = append(dst, r.bytes(f.whole)...)
		case patches[0].span == f.body:
			dst = appendBlock(dst, f.number(), patches[0].content)
		default:
			dst = appendBlock(dst, f.number(), r.appendPatched(nil, f.body, patches[:inside]))
		}
		patches = patches[inside:]
	}
	return dst
}

// withoutElements copies a TensorProto, less the fields that hold or locate its elements.
func (r *reader) withoutElements(message span) (kept []byte) {
	for f := range r.fields(message) {
		switch f.number() {
		case floatData, int32Data, stringData, int64Data, rawData, doubleData, uint64Data, externalData, dataLocation:
		default:
			kept = append(kept, r.bytes(f.whole)...)
		}
	}
	return kept
}

func (e Edit) appendTo(dst []byte) []byte {
	if e.Location == "" {
		return appendBlock(dst, rawData, e.Raw)
	}
	for _, entry := range [][2]string{
		{"location", e.Location},
		{"offset", strconv.FormatInt(e.Offset, 10)},
		{"length", strconv.FormatInt(e.Length, 10)},
	} {
		dst = appendBlock(dst, externalData, appendBlock(appendBlock(nil, 1, []byte(entry[0])), 2, []byte(entry[1])))
	}
	return protowire.AppendVarint(protowire.AppendVarint(dst, uint64(dataLocation<<3|varint)), 1)
}

func appendBlock(dst []byte, number key, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendVarint(dst, uint64(number<<3|block)), content)
}
