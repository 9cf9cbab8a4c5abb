package onnxfile

// Edit says how a stub holds one tensor: as a reference to Length bytes at Offset
// in the file Location or, if Location is "", inline as the bytes Raw.
type Edit struct {
	Location       string
	Offset, Length int64
	Raw            []byte
	// HoistAs moves an initializer of a subgraph to the main graph under this new
	// name, and renames the node inputs that use it. The subgraph and those in it
	// must not define the old name again or have it as an output.
	HoistAs string
}

// Stub returns a copy of the model's file in which the given tensors, which must
// be the model's, are stored as their edits say. Every other byte is kept, also
// of fields that this package does not know. The replaced elements are not read.
func (m *Model) Stub(edits map[*Tensor]Edit) []byte {
	r := &patcher{reader: reader{data: m.data}}
	var patches []patch
	for t, edit := range edits {
		for i, part := range t.parts {
			content := r.withoutElements(part)
			if i == len(t.parts)-1 {
				content = edit.appendTo(content)
			}
			patches = append(patches, patch{span: part, content: content, remove: edit.HoistAs != ""})
		}
	}
	var hoisted proto
	for g := range m.Graphs() {
		renames := map[string]string{}
		for _, t := range g.Initializers {
			if edit := edits[t]; edit.HoistAs != "" {
				renames[t.Name] = edit.HoistAs
				content := r.withoutElements(t.parts[0]).text(8, edit.HoistAs) // The last name counts.
				hoisted = hoisted.block(5, edit.appendTo(content))
			}
		}
		if len(renames) > 0 {
			patches = append(patches, r.renameInputs(g, renames)...)
		}
	}
	stub := r.apply(patches)
	if hoisted != nil {
		stub = stub.block(7, hoisted) // Readers merge a second graph field into the first.
	}
	return stub
}

func (r *reader) renameInputs(scope *Graph, renames map[string]string) (patches []patch) {
	for g := range scope.Graphs() {
		for _, n := range g.Nodes {
			for f := range r.fields(n.message) {
				if f.key != 1<<3|block {
					continue
				}
				if name, ok := renames[r.text(f)]; ok {
					patches = append(patches, patch{span: f.body, content: []byte(name)})
				}
			}
		}
	}
	return patches
}

// withoutElements copies a TensorProto, less the fields that hold or locate its elements.
func (r *reader) withoutElements(message span) (kept proto) {
	for f := range r.fields(message) {
		switch f.number() {
		case floatData, int32Data, stringData, int64Data, rawData, doubleData, uint64Data, externalData, dataLocation:
		default:
			kept = append(kept, r.bytes(f.whole)...)
		}
	}
	return kept
}

func (e Edit) appendTo(dst proto) proto {
	if e.Location == "" {
		return dst.block(rawData, e.Raw)
	}
	return dst.external(e.Location, e.Offset, e.Length)
}
