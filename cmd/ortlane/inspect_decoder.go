package main

import (
	"slices"
	"strings"
)

type decoderReport struct {
	ContextLength int      `json:"context_length"` // 0 if the graph does not say
	TokenBytes    byteSize `json:"token_bytes"`
	InPlace       bool     `json:"in_place"`
}

// describe lists the inputs and outputs, with the cache's in one line.
func (d *decoderReport) describe(p *page, inputs, outputs []specReport) {
	isCache := func(s specReport) bool {
		return strings.HasPrefix(s.Name, "past") || strings.HasPrefix(s.Name, "present")
	}
	others := slices.DeleteFunc(slices.Clone(inputs), isCache)
	describeSpecs(p, "Inputs", others)
	describeSpecs(p, "Outputs", slices.DeleteFunc(slices.Clone(outputs), isCache))
	p.fieldf("Cache", "%s such as %s", plural(len(inputs)-len(others), "tensor"), inputs[slices.IndexFunc(inputs, isCache)].text)
	update := "copied at each step"
	if d.InPlace {
		update = "updated in place"
	}
	p.fieldf("", "%v a token, %s", d.TokenBytes, update)
	if d.ContextLength > 0 {
		p.fieldf("Context", "%s, which take %v", plural(d.ContextLength, "token"), d.TokenBytes*byteSize(d.ContextLength))
	} else {
		p.field("Context", "the graph gives no length; set ModelConfig.ContextLength")
	}
}

const stepsBody = `// Open a sequence for each text, on any number of goroutines. Package text adds the tokenizer and sampling.
sequence, err := model.OpenSequence(ctx)
if err != nil {
	return err
}
defer sequence.Close()
// The first step takes the prompt. Each later one takes the token that you choose from the logits.
for _, ids := range [][]int64{{1, 2, 3}, {4}} {
	outputs, err := sequence.Step(ctx, tensor.New("input_ids", ids, 1, len(ids)))
	if err != nil {
		return err
	}
	fmt.Println(outputs.Get("logits"))
}
`

// decoderSnippet returns a program that takes two steps.
func decoderSnippet(path string, f *modelFlags) (string, error) {
	var p program
	p.use(runtimePackage + "/tensor")
	return p.source(path, f, stepsBody)
}
