package main

import (
	"math"
	"os/exec"
	"strings"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
)

func TestInspectADecoder(t *testing.T) {
	const tokenBytes = 2 * tm.DecoderLayers * tm.DecoderHeads * tm.DecoderHeadWidth * 4
	fused := tm.Decoder{Context: 128, Fused: true}.Model().Write(t)
	r := reportOf[inspection](t, exitOK, "inspect", fused)
	if *r.Decoder != (decoderReport{128, tokenBytes, true}) || !r.Batching.Batched || len(r.Inputs) != 2+2*tm.DecoderLayers {
		t.Errorf("got %+v, with %+v", r, r.Decoder)
	}
	_, text, _ := ortlane(t.Context(), "inspect", fused)
	if strings.Count(text, "past_key_values") != 1 || strings.Contains(text, "present.") || !strings.Contains(text, "512 B a token, updated in place") {
		t.Errorf("the report is\n%s", text)
	}
	expect(t, exitOK, []string{"inspect", tm.Decoder{Context: 128}.Model().Write(t), "--batching", "off"}, "4 tensors", "copied at each step", "runs alone")

	output, err := exec.CommandContext(t.Context(), "go", "run", fileWith(t, "main.go", r.Go)).CombinedOutput()
	if err != nil || strings.Count(string(output), `"logits" float32[1 1 600]`) != 2 {
		t.Errorf("%v\n%s\n%s", err, output, r.Go)
	}
}

func TestBenchADecoder(t *testing.T) {
	model := tm.Decoder{Context: 128, Fused: true}.Model().Write(t)
	r := reportOf[decoderBenchReport](t, exitOK, briefBench(model)...)
	if len(r.Loads) != 3 || r.Loads[0].MeanBatch != 1 || r.Loads[2].Sequences != 16 || r.Loads[2].FirstToken.P50 <= 0 || r.Loads[2].Gap.P50 <= 0 {
		t.Errorf("got %+v", r)
	}
	// With no time, each sequence has just its two tokens.
	load := reportOf[decoderBenchReport](t, exitOK, "bench", model, "--callers", "3", "--duration", "1ns", "--warm-up", "0s").Loads[0]
	if tokens := load.TokensPerSecond * float64(load.Elapsed); math.Abs(tokens-6) > 1e-6 {
		t.Errorf("got %v tokens, in %+v", tokens, load)
	}
	expect(t, exitOK, briefBench(model, "--callers", "2", "--prompt-tokens", "127", "--new-tokens", "2"), "127 tokens of prompt", "Tokens a second")
	expect(t, exitUsage, briefBench(model, "--prompt-tokens", "100"), "context length of 128")
	expect(t, exitUsage, briefBench(tm.Tiny().Write(t), "--new-tokens", "5"), "for a language model")
}
