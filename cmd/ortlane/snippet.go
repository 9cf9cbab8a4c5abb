package main

import (
	"cmp"
	"fmt"
	goformat "go/format"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// program writes Go. Whatever comes from a model or a user goes in as a quoted literal, never as
// an identifier or a comment.
type program struct{ imports map[string]bool }

const runtimePackage = "github.com/ortlane/ortlane/runtime"

func (p *program) use(path string) {
	if p.imports == nil {
		p.imports = map[string]bool{}
	}
	p.imports[path] = true
}

const programTemplate = `package main

import (
%s)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	rt, err := runtime.Open(ctx, runtime.Config{Download: true%s})
	if err != nil {
		return err
	}
	defer rt.Close()
	model, err := rt.Load(ctx, %q, %s)
	if err != nil {
		return err
	}

%s	return nil
}
`

const inferTemplate = `// Call this from any number of goroutines, with your own data.
outputs, err := model.Infer(ctx,
%s)
if err != nil {
	return err
}
%s`

// snippet returns a program that calls the model once.
func snippet(path string, f *modelFlags, schema format.Schema, outputs []tensor.Spec) (string, error) {
	var p program
	var inputs, reads strings.Builder
	for _, spec := range schema.Required() {
		inputs.WriteString(p.input(schema, spec) + ",\n")
	}
	for i, spec := range outputs {
		reads.WriteString(p.read(fmt.Sprint("output", i+1), spec))
	}
	if len(outputs) == 0 {
		reads.WriteString("fmt.Println(outputs)\n")
	}
	return p.source(path, f, fmt.Sprintf(inferTemplate, &inputs, &reads))
}

// source returns the whole program, which loads the model and then runs body.
func (p *program) source(path string, f *modelFlags, body string) (string, error) {
	devices, config := p.devices(f.cappedDevices()), p.config(f.config)
	for _, path := range []string{"context", "fmt", "log", runtimePackage} {
		p.use(path)
	}
	var standard, own string
	for _, path := range slices.Sorted(maps.Keys(p.imports)) {
		if strings.HasPrefix(path, runtimePackage) {
			own += strconv.Quote(path) + "\n"
		} else {
			standard += strconv.Quote(path) + "\n"
		}
	}
	source, err := goformat.Source(fmt.Appendf(nil, programTemplate, standard+"\n"+own, devices, path, config, body))
	return string(source), err
}

// goType returns the Go type of an element, or "" if there is none.
func goType(typ tensor.Type) string {
	switch {
	case typ == tensor.Float16:
		return "tensor.F16"
	case typ == tensor.BFloat16:
		return "tensor.BF16"
	case typ >= tensor.Float32 && typ <= tensor.Complex128:
		return typ.String()
	}
	return ""
}

func (p *program) input(schema format.Schema, spec tensor.Spec) string {
	p.use(runtimePackage + "/tensor")
	switch {
	case spec.Type == tensor.SequenceType && spec.Elem != nil:
		return fmt.Sprintf("tensor.NewSequence(%q, %s)", spec.Name, p.input(schema, *spec.Elem))
	case spec.Type == tensor.MapType && spec.Elem != nil:
		one := func(typ tensor.Type) string { return p.input(schema, tensor.Spec{Type: typ, Shape: []int{1}}) }
		return fmt.Sprintf("tensor.NewMap(%q, %s, %s)", spec.Name, one(spec.Key), one(spec.Elem.Type))
	}
	var sizes []string
	var shape string
	for _, size := range (guess{}).shape(schema, spec) {
		shape += fmt.Sprint(", ", size)
		if size != 1 {
			sizes = append(sizes, strconv.Itoa(size))
		}
	}
	elementType, count := goType(spec.Type), cmp.Or(strings.Join(sizes, "*"), "1")
	if elementType == "" {
		return fmt.Sprintf("tensor.Zeros(%q, tensor.Type(%d)%s)", spec.Name, spec.Type, shape)
	}
	data := fmt.Sprintf("make([]%s, %s)", elementType, count)
	if !element.IsFloat(spec.Type) { // Ones suit token ids and masks alike.
		one := cmp.Or(map[tensor.Type]string{tensor.Bool: "true", tensor.String: `"1"`}[spec.Type], "1")
		data = fmt.Sprintf("[]%s{%s}", elementType, one)
		if count != "1" {
			p.use("slices")
			data = fmt.Sprintf("slices.Repeat(%s, %s)", data, count)
		}
	}
	return fmt.Sprintf("tensor.New(%q, %s%s)", spec.Name, data, shape)
}

// read returns the statements that take an output apart.
func (p *program) read(variable string, spec tensor.Spec) string {
	output, entries := fmt.Sprintf("outputs.Get(%q)", spec.Name), spec
	if spec.Type == tensor.SequenceType && spec.Elem != nil {
		entries = *spec.Elem
	}
	var reader string
	switch {
	case spec.Optional:
	case entries.Type == tensor.MapType && entries.Elem != nil && goType(entries.Elem.Type) != "":
		reader = fmt.Sprintf("tensor.Maps[%s, %s]", goType(entries.Key), goType(entries.Elem.Type))
	case spec.Type == tensor.SequenceType:
		reader = "tensor.Sequence"
	case goType(spec.Type) != "":
		reader = fmt.Sprintf("tensor.Data[%s]", goType(spec.Type))
	}
	if reader == "" {
		return fmt.Sprintf("fmt.Println(%s)\n", output)
	}
	p.use(runtimePackage + "/tensor")
	return fmt.Sprintf("%[1]s, err := %[2]s(%[3]s)\nif err != nil {\nreturn err\n}\nfmt.Println(%[3]s, %[1]s[:min(len(%[1]s), 8)])\n", variable, reader, output)
}

// devices returns the further field of a Config, if the devices need one.
func (p *program) devices(devices []device.Config) string {
	if devices == nil {
		return ""
	}
	p.use(runtimePackage + "/device")
	calls := make([]string, len(devices))
	for i, d := range devices {
		calls[i] = "device.CPU()"
		if d.Kind == device.KindCUDA {
			calls[i] = fmt.Sprintf("device.CUDA(%d)", d.Ordinal)
		}
		if d.Arena.MaxBytes > 0 {
			p.use(runtimePackage + "/alloc")
			calls[i] = fmt.Sprintf("{Arena: alloc.Arena{MaxBytes: %d}}", d.Arena.MaxBytes)
			if d.Kind == device.KindCUDA {
				calls[i] = fmt.Sprintf("{Kind: device.KindCUDA, Ordinal: %d, %s", d.Ordinal, calls[i][1:])
			}
		}
	}
	return ", Devices: []device.Config{" + strings.Join(calls, ", ") + "}"
}

// config returns a literal with the fields that flags can set.
func (p *program) config(c runtime.ModelConfig) string {
	var fields []string
	add := func(isSet bool, format string, args ...any) {
		if isSet {
			fields = append(fields, fmt.Sprintf(format, args...))
		}
	}
	add(c.Lanes > 0, "Lanes: %d", c.Lanes)
	add(c.Threads > 0, "Threads: %d", c.Threads)
	add(c.NoSpin, "NoSpin: true")
	add(c.MaxBatch > 0, "MaxBatch: %d", c.MaxBatch)
	if c.MaxDelay > 0 {
		p.use("time")
		add(c.MaxDelay%time.Microsecond == 0, "MaxDelay: %d * time.Microsecond", c.MaxDelay.Microseconds())
		add(c.MaxDelay%time.Microsecond != 0, "MaxDelay: %d * time.Nanosecond", c.MaxDelay.Nanoseconds())
	}
	add(len(c.Outputs) > 0, "Outputs: %#v", c.Outputs)
	add(c.Precision == runtime.PrecisionInt8, "Precision: runtime.PrecisionInt8")
	add(c.Batching == runtime.BatchOn, "Batching: runtime.BatchOn")
	add(c.Batching == runtime.BatchOff, "Batching: runtime.BatchOff")
	add(len(c.BatchAxes) > 0, "BatchAxes: %#v", c.BatchAxes)
	add(c.PadAxis != "", "PadAxis: %q", c.PadAxis)
	add(c.NoPadding, "NoPadding: true")
	add(c.MaxTokens > 0, "MaxTokens: %d", c.MaxTokens)
	add(c.Example != nil, "Example: nil /* put the tensors of --example here */")
	return "runtime.ModelConfig{" + strings.Join(fields, ", ") + "}"
}
