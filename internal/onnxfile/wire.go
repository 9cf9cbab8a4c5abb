package onnxfile

import (
	"errors"
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// MaxDepth is how deeply a file's messages may nest. A subgraph takes three
// levels. ONNX Runtime's own parser stops at 100.
const MaxDepth = 128

var (
	errTruncated = errors.New("it ends too soon")
	errTooDeep   = fmt.Errorf("its messages nest more than %d deep", MaxDepth)
)

// span is a range of the file.
type span struct{ start, end int }

func (s span) len() int { return s.end - s.start }

// key is a field's number and wire type. Matching on both skips a field of the
// wrong type as unknown, as protobuf's own parsers do.
type key uint64

const (
	varint  = key(protowire.VarintType)
	fixed32 = key(protowire.Fixed32Type)
	fixed64 = key(protowire.Fixed64Type)
	block   = key(protowire.BytesType)
)

// field is one key and value of a message.
type field struct {
	key   key
	whole span   // from the key to the end of the value
	body  span   // a block's content
	bits  uint64 // the value of any other type
}

func (f field) number() key { return f.key >> 3 }

// reader walks the messages of one file. After its first error it yields nothing.
type reader struct {
	data  []byte
	depth int
	err   error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) bytes(s span) []byte { return r.data[s.start:s.end:s.end] }
func (r *reader) text(f field) string { return string(r.bytes(f.body)) }

// fields yields the fields of a message.
func (r *reader) fields(message span) iter.Seq[field] {
	return func(yield func(field) bool) {
		r.depth++
		if r.depth > MaxDepth {
			r.fail(errTooDeep)
		}
		for message.len() > 0 && r.err == nil {
			f := r.next(message)
			if r.err != nil || !yield(f) {
				break
			}
			message.start = f.whole.end
		}
		r.depth--
	}
}

func (r *reader) next(rest span) field {
	b := r.bytes(rest)
	number, typ, keyLen := protowire.ConsumeTag(b)
	if keyLen < 0 {
		r.damaged(rest, keyLen)
		return field{}
	}
	f := field{key: key(protowire.EncodeTag(number, typ))}
	var n int
	var body []byte
	if typ == protowire.BytesType {
		body, n = protowire.ConsumeBytes(b[keyLen:])
	} else {
		f.bits, n = consumeNumber(key(typ), b[keyLen:])
	}
	if n == 0 {
		n = protowire.ConsumeFieldValue(number, typ, b[keyLen:])
	}
	if n < 0 {
		r.damaged(rest, n)
		return field{}
	}
	f.whole = span{rest.start, rest.start + keyLen + n}
	f.body = span{f.whole.end - len(body), f.whole.end}
	return f
}

// consumeNumber returns a length of 0 if typ is not a numeric wire type.
func consumeNumber(typ key, b []byte) (uint64, int) {
	switch typ {
	case varint:
		return protowire.ConsumeVarint(b)
	case fixed64:
		return protowire.ConsumeFixed64(b)
	case fixed32:
		bits, n := protowire.ConsumeFixed32(b)
		return uint64(bits), n
	}
	return 0, 0
}

func (r *reader) damaged(rest span, code int) {
	_, short := protowire.ConsumeVarint(nil)
	if code == short && r.depth == 1 {
		r.fail(fmt.Errorf("%w: the field at byte %d runs past the end, at %d bytes", errTruncated, rest.start, len(r.data)))
		return
	}
	r.fail(fmt.Errorf("the field at byte %d is damaged: %w", rest.start, protowire.ParseError(code)))
}

// numbers yields the values in a repeated field of the given wire type, packed or not.
func (r *reader) numbers(f field, typ key) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.key&7 == typ {
			yield(f.bits)
			return
		}
		for rest := f.body; rest.len() > 0; {
			bits, n := consumeNumber(typ, r.bytes(rest))
			if n < 0 {
				r.fail(fmt.Errorf("the list of numbers at byte %d is damaged", f.body.start))
			}
			if n < 0 || !yield(bits) {
				return
			}
			rest.start += n
		}
	}
}

func appendInts[T int | int64](r *reader, dst []T, f field) []T {
	for bits := range r.numbers(f, varint) {
		dst = append(dst, T(bits))
	}
	return dst
}

// merged returns the message that a singular field is read into: when the field
// occurs twice, protobuf merges the two.
func merged[T any](p **T) *T {
	if *p == nil {
		*p = new(T)
	}
	return *p
}
