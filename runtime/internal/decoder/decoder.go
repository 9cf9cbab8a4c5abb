// Package decoder recognises a language model that keeps a cache of keys and values, by the
// names that exporters give its inputs and outputs. It reads graphs, and runs nothing.
package decoder

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The names of a decoder's inputs and outputs, beside those of its cache.
const (
	IDs       = "input_ids"
	Mask      = "attention_mask"
	Positions = "position_ids"
	Logits    = "logits"
)

const groupQueryAttention = "com.microsoft.GroupQueryAttention"

// Decoder describes how a model takes a step.
type Decoder struct {
	// The types of these inputs. Undefined means that the model lacks one.
	IDs, Mask, Positions tensor.Type
	Cache                []Tensor
	// Logits is the type of that output, and Vocabulary the size of its last axis, or -1 if the graph does not say.
	Logits     tensor.Type
	Vocabulary int
	// InPlace is set if only GroupQueryAttention touches the cache, which can append to it where it lies.
	InPlace bool
	// Context is the most tokens for which the graph has positions, or 0 if it does not say.
	Context int
}

// Tensor is the keys or the values of one layer: [rows, Heads, tokens, Width].
type Tensor struct {
	Past, Present string
	Type          tensor.Type
	Heads, Width  int
}

// HeadBytes returns what one head holds for one token.
func (t Tensor) HeadBytes() int { return t.Type.ByteSize(t.Width) }

// TokenBytes returns what the whole cache holds for one token.
func (d *Decoder) TokenBytes() (bytes int) {
	for _, t := range d.Cache {
		bytes += t.Heads * t.HeadBytes()
	}
	return bytes
}

// ErrNoCache means that a model has no input that is named as a cache is.
var ErrNoCache = errors.New(`the model has no inputs such as "past_key_values.0.key"`)

// Find describes m, or says why it cannot be stepped as a decoder.
func Find(m *onnxfile.Model) (*Decoder, error) {
	if !slices.ContainsFunc(m.Graph.Inputs, isPast) {
		return nil, ErrNoCache
	}
	g, d := index(m.Graph), &Decoder{InPlace: true}
	integers := map[string]*tensor.Type{IDs: &d.IDs, Mask: &d.Mask, Positions: &d.Positions}
	for _, input := range m.Graph.Inputs {
		switch typ := integers[input.Name]; {
		case g.constants[input.Name] != nil:
		case typ != nil && len(input.Shape) == 2 && input.Shape[1] < 0 && (input.Type == tensor.Int64 || input.Type == tensor.Int32):
			*typ = input.Type
		case isPast(input):
			if err := d.addToCache(g, input); err != nil {
				return nil, err
			}
		default:
			return nil, fmt.Errorf("a decoder's step has no value for input %v", input)
		}
	}
	logits, _ := g.output(Logits)
	if d.IDs == tensor.Undefined || len(logits.Shape) != 3 {
		return nil, fmt.Errorf("a decoder needs the input %q and an output %q of three axes", IDs, Logits)
	}
	d.InPlace = d.InPlace && d.Mask != tensor.Undefined // The mask tells the operator how much of the cache is filled.
	d.Context, d.Logits, d.Vocabulary = g.context(), logits.Type, logits.Shape[2]
	return d, nil
}

func isPast(input tensor.Spec) bool { return strings.HasPrefix(input.Name, "past") }

func (d *Decoder) addToCache(g *graph, past tensor.Spec) error {
	present, found := g.output(strings.Replace(past.Name, "past_key_values", "present", 1))
	if !found || present.Name == past.Name {
		present, found = g.output(strings.Replace(past.Name, "past", "present", 1))
	}
	if !found || present.Type != past.Type {
		return fmt.Errorf("input %v has no \"present\" output to match", past)
	}
	if len(past.Shape) != 4 || past.Shape[1] < 1 || past.Shape[2] >= 0 || past.Type.Bits() < 8 {
		return fmt.Errorf("input %v is not of the shape [batch, heads, tokens, width]", past)
	}
	t := Tensor{Past: past.Name, Present: present.Name, Type: past.Type, Heads: past.Shape[1], Width: past.Shape[3]}
	if !g.extends(t) {
		return fmt.Errorf("output %q is not known to be input %q with the new tokens appended", t.Present, t.Past)
	}
	attention := g.appender(t)
	if t.Width < 1 && attention != nil {
		t.Width = g.headWidth(attention)
	}
	if t.Width < 1 {
		return fmt.Errorf("the graph does not give the last size of input %v", past)
	}
	d.Cache, d.InPlace = append(d.Cache, t), d.InPlace && attention != nil
	return nil
}
