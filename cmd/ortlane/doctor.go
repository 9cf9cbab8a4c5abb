package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/ortlib"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
)

func (a *app) doctorCommand() *cobra.Command {
	var form reportFlags
	var model modelFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run models, and say what is missing",
		Long: `Doctor shows which ONNX Runtime is found and where, its providers, the GPUs and the usable
cores. It runs a small model on each device, and gives the cure for what fails. It never
downloads anything.

The exit code is 0 if every device in --device works, and else 1.`,
		Example: "  ortlane doctor\n  ortlane doctor --device cpu,cuda:0 --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := a.diagnose(cmd, model.devices)
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if err := form.write(cmd.OutOrStdout(), r); err != nil || r.OK {
				return err
			}
			return errors.New("this machine is not ready; the report says why")
		},
	}
	form.register(cmd)
	model.registerDevices(cmd.Flags())
	return cmd
}

type diagnosis struct {
	Version  int            `json:"version"`
	OK       bool           `json:"ok"`
	Ortlane  string         `json:"ortlane"`
	Go       string         `json:"go"`
	Platform string         `json:"platform"`
	Cores    int            `json:"cores"`
	CPUs     int            `json:"cpus"`
	Cache    string         `json:"cache"`
	Library  *libraryReport `json:"library"`
	GPUs     []gpuReport    `json:"gpus"`
	NoGPU    string         `json:"no_gpu_reason,omitempty"`
	Working  []string       `json:"working_devices"`
	Problems []string       `json:"problems"`
	Advice   []string       `json:"advice"`
}

type libraryReport struct {
	Path      string   `json:"path"`
	FoundBy   string   `json:"found_by"`
	Version   string   `json:"version"`
	Providers []string `json:"providers"`
}

type gpuReport struct {
	Device  string   `json:"device"`
	Product string   `json:"product"`
	Memory  byteSize `json:"memory_bytes"`
}

// version is that of the module that the command was built from.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (a *app) diagnose(cmd *cobra.Command, devices []device.Config) *diagnosis {
	r := &diagnosis{
		Version: reportVersion, Ortlane: version(), Go: goruntime.Version(), Platform: goruntime.GOOS + "/" + goruntime.GOARCH,
		Cores: goruntime.GOMAXPROCS(0), CPUs: goruntime.NumCPU(),
		GPUs: []gpuReport{}, Working: []string{}, Problems: []string{}, Advice: []string{},
	}
	r.Cache, _ = ortlib.CacheDir() // The search reports it, if a cache is needed.
	gpus, err := device.List()
	if err != nil {
		r.NoGPU = err.Error()
	}
	for _, gpu := range gpus {
		r.GPUs = append(r.GPUs, gpuReport{gpu.Config.Name(), gpu.Product, byteSize(gpu.MemoryBytes)})
	}

	wantsGPU := hasGPU(devices)
	library, err := ortlib.Load(cmd.Context(), ortlib.Options{Library: a.library, GPU: wantsGPU, Logger: a.logger(cmd)}, cgo.Load)
	if err != nil {
		r.Problems = append(r.Problems, err.Error())
		if cmp.Or(a.library, os.Getenv(ortlib.LibraryVariable)) == "" {
			r.Advice = append(r.Advice, "to install it, run: ortlane fetch"+map[bool]string{true: " --gpu"}[wantsGPU])
		}
		return r
	}
	r.Library = &libraryReport{library.Path(), a.foundBy(library.Path(), r.Cache), library.Version(), library.Providers()}
	if len(gpus) > 0 && !wantsGPU {
		r.Advice = append(r.Advice, "to check the GPU, run: ortlane doctor --device cuda:0")
	}
	if devices == nil {
		devices = []device.Config{device.CPU()}
	}
	for _, d := range devices {
		if err := selfTest(cmd.Context(), runtime.Config{Devices: []device.Config{d}, Logger: a.logger(cmd)}); err != nil {
			r.Problems = append(r.Problems, fmt.Sprintf("%s does not work: %v", d.Name(), err))
		} else {
			r.Working = append(r.Working, d.Name())
		}
	}
	r.OK = len(r.Problems) == 0
	return r
}

func hasGPU(devices []device.Config) bool {
	return slices.ContainsFunc(devices, func(d device.Config) bool { return d.Kind == device.KindCUDA })
}

func (a *app) foundBy(path, cache string) string {
	switch {
	case a.library != "":
		return "--library"
	case os.Getenv(ortlib.LibraryVariable) != "":
		return ortlib.LibraryVariable
	case filepath.Dir(filepath.Dir(path)) == cache:
		return "cache"
	}
	return "system"
}

// details are what the loader said of each place. They stay in the JSON, and in a problem.
var details = regexp.MustCompile(` \(.*\)`)

func (r *diagnosis) describe(p *page) {
	p.fieldf("Ortlane", "%s, built with %s for %s", r.Ortlane, r.Go, r.Platform)
	p.fieldf("Cores", "%d usable, of %s", r.Cores, plural(r.CPUs, "CPU"))
	if r.Cores < r.CPUs {
		p.field("", "GOMAXPROCS or a container's limit holds back the rest")
	}
	p.field("Cache", cmp.Or(r.Cache, "none"))
	if l := r.Library; l != nil {
		p.field("Library", fmt.Sprintf("ONNX Runtime %s (found by: %s)", l.Version, l.FoundBy), l.Path)
		p.field("Providers", strings.Join(l.Providers, ", "))
	} else {
		p.field("Library", "none")
	}
	var gpus []string
	for _, gpu := range r.GPUs {
		gpus = append(gpus, fmt.Sprintf("%s, %s, %v", gpu.Device, gpu.Product, gpu.Memory))
	}
	if gpus == nil {
		gpus = []string{"none: " + details.ReplaceAllString(r.NoGPU, "")}
	}
	p.field("GPUs", gpus...)
	if len(r.Working) > 0 {
		p.fieldf("Test run", "right answers on %s", strings.Join(r.Working, ", "))
	}
	for _, problem := range r.Problems {
		p.field("Problem", strings.Split(problem, "\n")...)
	}
	p.field("Advice", r.Advice...)
}
