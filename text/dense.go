package text

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
)

// dense is a Dense module: a linear layer and its activation.
type dense struct {
	weights    []float32 // a row for each output
	bias       []float32
	activation func(float64) float64
}

func readDense(ctx context.Context, f files, m module) (d dense, err error) {
	config := struct {
		In         int    `json:"in_features"`
		Out        int    `json:"out_features"`
		Bias       bool   `json:"bias"`
		Activation string `json:"activation_function"`
		Residual   bool   `json:"use_residual"`
		Input      string `json:"module_input_name"`
		Output     string `json:"module_output_name"`
	}{Bias: true, Activation: "Tanh", Input: wholeOutput, Output: wholeOutput}
	if err := m.readConfig(ctx, f, &config); err != nil {
		return d, err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("the Dense module %s of %s: %w", m.Path, f, err)
		}
	}()
	if config.Residual || config.Input != wholeOutput || config.Output != wholeOutput {
		return d, errors.New("use_residual, module_input_name and module_output_name are not supported")
	}
	if d.activation, err = activationOf(config.Activation).function(); err != nil {
		return d, err
	}
	file, err := f.read(ctx, path.Join(m.Path, "model.safetensors"))
	if errors.Is(err, fs.ErrNotExist) {
		return d, errors.New("it has no model.safetensors, and pytorch_model.bin cannot be read: save the model again with sentence-transformers 3 or later")
	}
	if err != nil {
		return d, err
	}
	if d.weights, err = readSafetensor(file, "linear.weight", config.Out, config.In); err != nil {
		return d, err
	}
	d.bias = make([]float32, config.Out)
	if config.Bias {
		d.bias, err = readSafetensor(file, "linear.bias", config.Out)
	}
	return d, err
}

func (d dense) apply(in []float32) ([]float32, error) {
	if width := len(d.weights) / len(d.bias); len(in) != width {
		return nil, fmt.Errorf("a Dense module takes %d values, but the pooling gives %d", width, len(in))
	}
	out := make([]float32, len(d.bias))
	for i, sum := range d.bias {
		for j, w := range d.weights[i*len(in):][:len(in)] {
			sum += w * in[j]
		}
		out[i] = float32(d.activation(float64(sum)))
	}
	return out, nil
}
