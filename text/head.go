package text

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// head turns the model's output for one text into its vector.
type head struct {
	pooling       []Pooling // none if the model pools by itself
	excludePrompt bool
	layers        []layer
	normalize     bool // the last step, which a call may choose
}

// layer is a step after pooling. It may change its input.
type layer func([]float32) ([]float32, error)

// add appends a layer. A normalization before it is then no longer a call's choice.
func (h *head) add(l layer) {
	if h.normalize {
		h.layers = append(h.layers, func(v []float32) ([]float32, error) { return normalize(v), nil })
	}
	h.layers, h.normalize = append(h.layers, l), false
}

// apply takes the output for a text of count tokens, and pools all but the first excluded.
func (h *head) apply(output []float32, count, excluded int) (vector []float32, err error) {
	switch width := len(output) / count; {
	case h.pooling == nil:
		vector = slices.Clone(output) // or one kept vector could hold on to its whole batch
	case width == 0 || width*count != len(output):
		return nil, fmt.Errorf("the model gives %d values, which is not a vector for each of %d tokens", len(output), count)
	default:
		vector = make([]float32, len(h.pooling)*width)
		for i, p := range h.pooling {
			p.pool(vector[i*width:][:width], output, min(excluded, count-1))
		}
	}
	for _, apply := range h.layers {
		if vector, err = apply(vector); err != nil {
			return nil, err
		}
	}
	return vector, nil
}

// wholeOutput is the name under which sentence-transformers exports the result of all its modules.
const wholeOutput = "sentence_embedding"

// chooseHead decides which output to use, and what is done with it. pooling is the user's choice.
func chooseHead(ctx context.Context, s *source, set *settings, outputs []tensor.Spec, pooling Pooling) (h head, output string, _ error) {
	modules, from, found, err := findModules(ctx, s, set)
	if err != nil {
		return h, "", err
	}
	perToken, pooled := s.findOutput(outputs, 3, "last_hidden_state", "token_embeddings"), s.findOutput(outputs, 2, wholeOutput)
	switch best := cmp.Or(perToken, pooled); {
	case best == "" || best == "logits":
		return h, "", fmt.Errorf("%s is not a text encoder: it has no output of vectors, only %v; export it for the task feature-extraction", s, outputs)
	case perToken == "" && pooling != "":
		return h, "", fmt.Errorf("%s gives no vectors of tokens, so Config.Pooling cannot apply", s)
	case perToken == "" || pooled == wholeOutput && pooling == "" && (!found || from != s.files):
		if pooled != wholeOutput && s.model.Outputs == nil {
			set.assume("its output %s is taken for the embedding (Config.Model.Outputs confirms that)", pooled)
		}
		return head{normalize: len(modules) > 0 && modules[len(modules)-1].kind() == "Normalize"}, pooled, nil
	case found:
		if h, err = readHead(ctx, from, modules); err != nil {
			return h, "", err
		}
	case pooling == "":
		pooling = assumedPooling(set.model)
		set.assume("its files name no pooling, so %q is assumed, without normalization (Config.Pooling sets it)", pooling)
	}
	if pooling != "" {
		h.pooling = []Pooling{pooling}
	}
	for _, p := range h.pooling {
		if !slices.Contains(poolings, p) {
			return h, "", fmt.Errorf("the pooling %q is not one of %v", p, poolings)
		}
	}
	return h, perToken, nil
}

func readHead(ctx context.Context, f files, modules []module) (h head, _ error) {
	for _, m := range modules {
		switch kind := m.kind(); {
		case kind == "Pooling" && h.pooling == nil:
			var config poolingConfig
			if err := m.readConfig(ctx, f, &config); err != nil {
				return h, err
			}
			h.pooling = config.modes()
			h.excludePrompt = config.IncludePrompt != nil && !*config.IncludePrompt
		case kind == "Dense" && h.pooling != nil:
			d, err := readDense(ctx, f, m)
			if err != nil {
				return h, err
			}
			h.add(d.apply)
		case kind == "Normalize" && h.pooling != nil:
			h.normalize = true
		case kind != "Dropout":
			return h, fmt.Errorf("%s has the module %s; only Pooling, followed by Dense and Normalize, is supported", f, m.Type)
		}
	}
	if h.pooling == nil {
		return h, fmt.Errorf("%s has no Pooling module, so it is not a model that embeds a text as one vector", f)
	}
	return h, nil
}

// assumedPooling is what sentence-transformers does with a model that is not one of its own.
func assumedPooling(c modelConfig) Pooling {
	generates := slices.ContainsFunc(c.Architectures, func(name string) bool { return strings.HasSuffix(name, "ForCausalLM") })
	if generates && (c.IsCausal == nil || *c.IsCausal) {
		return PoolLastToken
	}
	return PoolMean
}
