package tokenizer

import (
	"fmt"
	"slices"
)

// A byteFallback has the id of each byte's token, such as <0x0A>, or none. It is nil for a model without them.
type byteFallback [256]int32

func newByteFallback(c *modelConfig, v *vocabulary) *byteFallback {
	if !c.ByteFallback {
		return nil
	}
	var f byteFallback
	for b := range f {
		id, ok := v.ids[fmt.Sprintf("<0x%02X>", b)]
		if !ok {
			id = none
		}
		f[b] = id
	}
	return &f
}

func (f *byteFallback) covers(text []byte) bool {
	return f != nil && !slices.ContainsFunc(text, func(b byte) bool { return f[b] == none })
}

func (f *byteFallback) complete() bool {
	return f != nil && !slices.Contains(f[:], none)
}
