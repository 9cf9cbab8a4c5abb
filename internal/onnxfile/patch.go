package onnxfile

import (
	"cmp"
	"slices"
)

// patch is the new content of a field, more content for it, or its removal.
type patch struct {
	span
	content []byte
	extends bool
	remove  bool
}

// patcher copies a file with some fields changed.
type patcher struct {
	reader
	around map[span]surroundings // by the content of a field, whose parent holds a patch
}

func (p *patcher) apply(patches []patch) proto {
	slices.SortFunc(patches, func(a, b patch) int { return cmp.Or(cmp.Compare(a.end, b.end), cmp.Compare(b.start, a.start)) })
	return p.appendPatched(nil, span{0, len(p.data)}, patches)
}

// appendPatched copies a message, given the patches that lie inside it in order.
// It needs no schema: a field that encloses a patch can only be a message.
func (p *patcher) appendPatched(dst proto, message span, patches []patch) proto {
	for f := range p.fields(message) {
		inside := 0
		for inside < len(patches) && patches[inside].end <= f.whole.end {
			inside++
		}
		around := p.around[f.body]
		dst = repeated(dst, f.number(), around.before, (*Node).encode)
		switch {
		case inside == 0:
			dst = append(dst, p.bytes(f.whole)...)
		case patches[inside-1].span == f.body && patches[inside-1].extends:
			dst = dst.block(f.number(), append(p.appendPatched(nil, f.body, patches[:inside-1]), patches[inside-1].content...))
		case patches[0].span == f.body && patches[0].remove:
		case patches[0].span == f.body:
			dst = dst.block(f.number(), patches[0].content)
		default:
			dst = dst.block(f.number(), p.appendPatched(nil, f.body, patches[:inside]))
		}
		dst = repeated(dst, f.number(), around.after, (*Node).encode)
		dst, patches = append(dst, around.fields...), patches[inside:]
	}
	return dst
}

// WithGraphNames returns a copy of the model's file in which every graph has a name, as ONNX demands.
func (m *Model) WithGraphNames() []byte {
	var patches []patch
	for g := range m.Graphs() {
		if g.Name == "" {
			patches = append(patches, patch{span: g.message, content: proto{}.text(2, "graph"), extends: true})
		}
	}
	return (&patcher{reader: reader{data: m.data}}).apply(patches)
}
