package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// ports are a model's inputs, or its outputs, and the rules for tensors given for them.
type ports struct {
	kind  string // "input" or "output"
	specs []tensor.Spec
	// freeAxes, for a model with a fixed batch, names the axes that take any number of rows.
	freeAxes []layout.Axes
	// advisory shapes are not checked: ORT runs a model whose outputs differ from their declaration.
	advisory bool
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalidInput, fmt.Errorf(format, args...))
}

// arrange checks given and appends them to dst in the model's order, with a zero
// Tensor for each that is left out.
func (p *ports) arrange(dst tensor.List, given []tensor.Tensor) (tensor.List, error) {
	dst = append(dst, make(tensor.List, len(p.specs))...)
	for i := range given {
		t := &given[i]
		if err := t.Err(); err != nil {
			return dst, invalid("%w", err)
		}
		at := i
		if at >= len(p.specs) || p.specs[at].Name != t.Name() {
			at = p.index(t.Name())
			if at < 0 {
				return dst, p.unknown(t.Name())
			}
		}
		spec := &p.specs[at]
		if dst[at].Name() != "" {
			return dst, invalid("%s %q is given twice", p.kind, spec.Name)
		}
		if !p.accepts(at, t) {
			return dst, invalid("%s %q: expected %s, got %s", p.kind, spec.Name, withoutName(spec), describeValue(*t))
		}
		dst[at] = t.WithName(spec.Name)
	}
	return dst, nil
}

// index finds a name. No name means the sole required port, or the sole port.
func (p *ports) index(name string) int {
	if name != "" {
		return slices.IndexFunc(p.specs, func(s tensor.Spec) bool { return s.Name == name })
	}
	if len(p.specs) == 1 {
		return 0
	}
	sole := -1
	for i := range p.specs {
		if p.specs[i].Optional {
			continue
		}
		if sole >= 0 {
			return -1
		}
		sole = i
	}
	return sole
}

func (p *ports) unknown(name string) error {
	if name == "" {
		return invalid("an %s has no name, which only a model's sole %[1]s may lack; the model has %s", p.kind, p)
	}
	return invalid("the model has no %s %q; it has %s", p.kind, name, p)
}

// shown leaves out the input that ortlane adds to a decoder.
func (p *ports) shown() []tensor.Spec {
	return slices.DeleteFunc(slices.Clone(p.specs), func(s tensor.Spec) bool { return s.Name == decoder.FirstLogit })
}

func (p *ports) String() string {
	if len(p.specs) == 0 {
		return "none"
	}
	described := make([]string, len(p.shown()))
	for i, spec := range p.shown() {
		described[i] = spec.String()
	}
	return strings.Join(described, ", ")
}

// withoutName drops the quoted name with which specs and tensors describe themselves.
func withoutName(v fmt.Stringer) string {
	text := v.String()
	return text[strings.LastIndex(text, `" `)+2:]
}

// describeValue also says what a container holds, since that may be what is wrong.
func describeValue(t tensor.Tensor) string {
	if items, err := tensor.Sequence(t); err == nil && len(items) > 0 {
		return "sequence of " + describeValue(items[0])
	}
	if keys, values, err := tensor.Entries(t); err == nil {
		return fmt.Sprintf("map from %v to %v", keys.Type(), values.Type())
	}
	return withoutName(t)
}

func (p *ports) accepts(at int, t *tensor.Tensor) bool {
	if p.advisory {
		return t.Type() == p.specs[at].Type || t.IsNone()
	}
	free := layout.Shared
	if p.freeAxes != nil {
		free = p.freeAxes[at].Batch
	}
	return conforms(&p.specs[at], t, free)
}

func conforms(spec *tensor.Spec, t *tensor.Tensor, freeAxis int) bool {
	switch {
	case t.Type() != spec.Type:
		return spec.Optional && t.IsNone()
	case spec.Type == tensor.SequenceType:
		// ORT checks the type of a sequence's items, but not their shapes.
		items, _ := tensor.Sequence(*t)
		return spec.Elem == nil || len(items) == 0 || items[0].Type() == spec.Elem.Type
	case spec.Type == tensor.MapType:
		keys, values, _ := tensor.Entries(*t)
		return spec.Elem == nil || keys.Type() == spec.Key && values.Type() == spec.Elem.Type
	case spec.AnyRank:
		return true
	case t.Rank() != len(spec.Shape):
		return false
	}
	for axis, dim := range spec.Shape {
		if dim >= 0 && dim != t.Dim(axis) && axis != freeAxis {
			return false
		}
	}
	return true
}

// checkComplete reports a required input that arranged lacks.
func (p *ports) checkComplete(arranged tensor.List) error {
	for i := range arranged {
		if arranged[i].Type() == tensor.Undefined && !p.specs[i].Optional {
			return invalid("input %q is missing; the model has %s", p.specs[i].Name, p)
		}
	}
	return nil
}

// hasOptional reports whether arranged gives a value for an optional input.
func (p *ports) hasOptional(arranged tensor.List) bool {
	for i := range arranged {
		if p.specs[i].Optional && arranged[i].Type() != tensor.Undefined {
			return true
		}
	}
	return false
}

// checkFillable refuses outputs that cannot be written in place, or whose writing
// would change an input or another output.
func checkFillable(outputs, inputs tensor.List) error {
	wanted := false
	for i := range outputs {
		output := &outputs[i]
		if output.IsNone() {
			continue
		}
		wanted = true
		if output.Type() == tensor.SequenceType || output.Type() == tensor.MapType {
			return invalid("output %q is a %v, which cannot be filled in place; leave it out, or use Infer", output.Name(), output.Type())
		}
		for _, others := range [...]tensor.List{inputs, outputs[:i]} {
			for j := range others {
				if overlap(*output, others[j]) {
					return invalid("output %q shares memory with %q; give it a slice of its own", output.Name(), others[j].Name())
				}
			}
		}
	}
	if !wanted {
		return invalid("there is no output to fill; give at least one, or use Infer")
	}
	return nil
}

func overlap(a, b tensor.Tensor) bool {
	switch b.Type() {
	case tensor.SequenceType:
		items, _ := tensor.Sequence(b)
		return slices.ContainsFunc(items, func(item tensor.Tensor) bool { return overlap(a, item) })
	case tensor.MapType:
		keys, values, _ := tensor.Entries(b)
		return overlap(a, keys) || overlap(a, values)
	}
	startA, endA := extent(a)
	startB, endB := extent(b)
	return max(startA, startB) < min(endA, endB)
}

func extent(t tensor.Tensor) (start, end uintptr) {
	if t.Type() == tensor.String {
		return span(layout.Strings(t))
	}
	return span(t.Bytes())
}

func span[E byte | string](data []E) (start, end uintptr) {
	var element E
	start = uintptr(unsafe.Pointer(unsafe.SliceData(data)))
	return start, start + uintptr(len(data))*unsafe.Sizeof(element)
}

// explainMismatch adds ErrInvalidInput to a failed run whose inputs disagree on an
// axis that the model names. They are not refused beforehand, because exporters
// reuse names for unrelated axes and ORT runs such models.
func (p *ports) explainMismatch(err error, arranged tensor.List) error {
	if !errors.Is(err, ErrRunFailed) || len(arranged) == 0 {
		return err
	}
	type use struct {
		input string
		size  int
	}
	seen := map[string]use{}
	for i, spec := range p.specs {
		for axis, name := range spec.Axes {
			if name == "" || arranged[i].IsNone() {
				continue
			}
			this := use{spec.Name, arranged[i].Dim(axis)}
			if first, ok := seen[name]; ok && first.size != this.size {
				return invalid("input %q: expected axis %q to have size %d, as in %q, got %d (%w)",
					this.input, name, first.size, first.input, this.size, err)
			}
			seen[name] = this
		}
	}
	return err
}
