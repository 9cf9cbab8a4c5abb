package testmodel

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// message is an encoded protocol buffer. Its methods append a field, as append does.
type message []byte

func (m message) int(field protowire.Number, v int64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(v))
}

func (m message) float(field protowire.Number, v float32) message {
	return protowire.AppendFixed32(protowire.AppendTag(m, field, protowire.Fixed32Type), math.Float32bits(v))
}

func (m message) bytes(field protowire.Number, v []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), v)
}

func (m message) string(field protowire.Number, v string) message {
	return m.bytes(field, []byte(v))
}

func (m message) optionalString(field protowire.Number, v string) message {
	if v == "" {
		return m
	}
	return m.string(field, v)
}

func (m message) strings(field protowire.Number, values []string) message {
	for _, v := range values {
		m = m.string(field, v)
	}
	return m
}

func (m message) ints(field protowire.Number, values []int) message {
	for _, v := range values {
		m = m.int(field, int64(v))
	}
	return m
}

func repeated[T any](m message, field protowire.Number, items []T, encode func(T) message) message {
	for _, item := range items {
		m = m.bytes(field, encode(item))
	}
	return m
}

func identity(m message) message { return m }

func keyValue(key, value string) message { return message{}.string(1, key).string(2, value) }
