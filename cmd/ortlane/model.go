package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
)

// modelFlags are the flags of every command that loads a model.
type modelFlags struct {
	devices    []device.Config
	arenaBytes int
	config     runtime.ModelConfig
	example    string
	reading    *inputFlags // how the command reads requests, if it does
}

// register adds all of the flags.
func (f *modelFlags) register(flags *pflag.FlagSet) {
	f.registerSignature(flags)
	flags.Var(count(&f.config.Lanes, 1024), "lanes", "runs at once on each device (default: cores divided by threads)")
	flags.Var(count(&f.config.Threads, 1024), "threads", "threads of one run (default: the runtime's choice)")
	flags.Var(count(&f.config.MaxBatch, 1<<24), "max-batch", "most rows of a run (default 64)")
	flags.Var(span(&f.config.MaxDelay), "max-delay", "how long a batch may wait for company (default: not at all)")
}

// registerSignature leaves out the flags that tune searches.
func (f *modelFlags) registerSignature(flags *pflag.FlagSet) {
	f.registerDevices(flags)
	flags.Var(size(&f.arenaBytes), "max-memory", "cap on each device's arena, such as 4GiB; a request beyond it fails (default: half of the memory; none on a GPU)")
	flags.BoolVar(&f.config.NoSpin, "no-spin", false, "have ONNX Runtime's threads sleep at once after a run: less processor time, slower runs")
	f.registerPrecision(flags)
	flags.StringSliceVar(&f.config.Outputs, "outputs", nil, "`names` of the outputs wanted (default: all)")
	flags.Var(choice(&f.config.Batching, []string{"auto", "on", "off"}, runtime.BatchAuto, runtime.BatchOn, runtime.BatchOff),
		"batching", "whether requests share runs; on is your word that rows are independent (default auto)")
	flags.StringToIntVar(&f.config.BatchAxes, "batch-axis", nil, "batch axis of a tensor where it is not 0, as `name=axis`; -1 if all rows share it")
	flags.Lookup("batch-axis").DefValue = ""
	flags.StringVar(&f.example, "example", "", "a valid `request`, as JSON or the first in a file, for a model whose inputs cannot be guessed")
	flags.StringVar(&f.config.PadAxis, "pad-axis", "", "`name` of the dynamic axis to pad (default: the first for which that is proven harmless)")
	flags.BoolVar(&f.config.NoPadding, "no-padding", false, "let only requests of equal length share a run")
	flags.Var(count(&f.config.MaxTokens, 1<<30), "max-tokens", "most rows × length of a padded run (default: by the measured time of runs)")
}

func (f *modelFlags) registerPrecision(flags *pflag.FlagSet) {
	flags.Var(choice(&f.config.Precision, []string{"exact", "int8"}, runtime.PrecisionExact, runtime.PrecisionInt8),
		"precision", "arithmetic of large matrix products; int8 is faster on the CPU, and ortlane drift says how it changes answers (default exact)")
}

func (f *modelFlags) registerDevices(flags *pflag.FlagSet) {
	flags.Var(&flagValue{kind: "list", set: func(text string) (err error) {
		f.devices, err = device.Parse(text)
		return err
	}}, "device", "devices to run on, such as cpu,cuda:0 (default cpu)")
}

// cappedDevices returns the chosen devices with --max-memory, or nil if neither was chosen.
func (f *modelFlags) cappedDevices() []device.Config {
	devices := slices.Clone(f.devices)
	if devices == nil && f.arenaBytes > 0 {
		devices = []device.Config{device.CPU()}
	}
	for i := range devices {
		devices[i].Arena.MaxBytes = f.arenaBytes
	}
	return devices
}

// openModel loads a model on a runtime of its own, which the caller closes.
func (a *app) openModel(cmd *cobra.Command, path string, f *modelFlags) (*runtime.Runtime, *runtime.Model, error) {
	rt, err := a.openRuntimeFor(cmd, path, f)
	if err != nil {
		return nil, nil, err
	}
	if err := f.readExample(cmd.Context(), path); err != nil {
		return nil, nil, errors.Join(err, rt.Close())
	}
	model, err := rt.Load(cmd.Context(), path, f.config)
	if err != nil {
		return nil, nil, errors.Join(err, rt.Close())
	}
	if f.config.Precision == runtime.PrecisionInt8 && model.Stats().Int8Weights == 0 && !a.verbose { // which shows the library's warning
		cmd.PrintErrln("int8 changes nothing: the model has no MatMul or Gemm by a large, constant float32 matrix")
	}
	return rt, model, nil
}

// openRuntimeFor looks for the model first, so that a mistyped path costs no download.
func (a *app) openRuntimeFor(cmd *cobra.Command, path string, f *modelFlags) (*runtime.Runtime, error) {
	if err := checkExists(path); err != nil {
		return nil, fmt.Errorf("the model: %w", err)
	}
	return a.openRuntime(cmd, f.cappedDevices()...)
}

// oneModel checks the arguments of a command that takes a model.
func oneModel(_ *cobra.Command, args []string) error {
	switch len(args) {
	case 0:
		return errors.New("name a model: the path of an .onnx file")
	case 1:
		return nil
	}
	return fmt.Errorf("expected one model, got also %q; files of requests go after --input", args[1])
}
