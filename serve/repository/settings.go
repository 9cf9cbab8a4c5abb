package repository

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/runtime"
)

// SettingsVersion is the version of the settings file that this package reads.
const SettingsVersion = 1

// Settings is the JSON in a model's ortlane.json or, beside a file such as ranker.onnx, in
// ranker.ortlane.json. It overrides a config.pbtxt, and [Config.Model]. But for the first two,
// its fields are those of [runtime.ModelConfig]. An unknown key is an error.
type Settings struct {
	// Version is that of the file's format, and must be [SettingsVersion].
	Version int `json:"version"`
	// Versions lists the versions of the model that may be served. None means all.
	Versions []int `json:"versions"`

	Devices    []string       `json:"devices"`
	Lanes      *int           `json:"lanes"`
	Threads    *int           `json:"threads"`
	NoSpin     *bool          `json:"no_spin"`
	Outputs    []string       `json:"outputs"`
	Precision  string         `json:"precision"` // "exact" or "int8"
	Batching   string         `json:"batching"`  // "auto", "on" or "off"
	MaxBatch   *int           `json:"max_batch"`
	MaxDelay   string         `json:"max_delay"` // such as "2ms"
	BatchAxes  map[string]int `json:"batch_axes"`
	PadAxis    *string        `json:"pad_axis"`
	NoPadding  *bool          `json:"no_padding"`
	MaxTokens  *int           `json:"max_tokens"`
	MaxRunTime string         `json:"max_run_time"` // such as "30s"

	State         map[string]string `json:"state"`
	MaxSequences  *int              `json:"max_sequences"`
	ContextLength *int              `json:"context_length"`
}

// policy says which versions of a model may be served.
type policy struct {
	only   []int // nil for all
	newest int   // 0 for all
}

func (p policy) admits(number, newer int) bool {
	return (len(p.only) == 0 || slices.Contains(p.only, number)) && (p.newest == 0 || newer < p.newest)
}

// plan is what the files beside a model say.
type plan struct {
	config runtime.ModelConfig
	policy policy
	file   string // in the version's folder
	path   string
}

// configure fills in v's plan.
func (v *version) configure(cfg Config) error {
	v.plan = plan{config: cfg.Model, file: modelFile, path: v.root}
	v.config.Name = v.name
	if v.standalone {
		return readSettings(os.DirFS(filepath.Dir(v.root)), v.name+"."+settingsFile, v.applySettings)
	}
	if v.fault != nil {
		return v.fault
	}
	root, err := os.OpenRoot(v.root)
	if err != nil {
		return err
	}
	defer root.Close()
	err = readSettings(root.FS(), v.name+"/"+tritonFile, func(text string) error {
		ignored, err := v.applyTriton(text)
		if len(ignored) > 0 {
			cfg.Logger.Warn(tritonFile+" asks for what ortlane does not do, which is ignored", "model", v.name, "version", v.label, "fields", strings.Join(ignored, ", "))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := readSettings(root.FS(), v.name+"/"+settingsFile, v.applySettings); err != nil {
		return err
	}
	file := filepath.Join(v.name, v.label, v.file)
	info, err := root.Stat(file)
	if err == nil && info.IsDir() { // A model of several files.
		file = filepath.Join(file, modelFile)
		info, err = root.Stat(file)
	}
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a plain file", file)
	}
	v.path = filepath.Join(v.root, file)
	return err
}

const maxSettingsBytes = 1 << 20

// readSettings passes on the text of a file, if there is one.
func readSettings(folder fs.FS, name string, apply func(text string) error) error {
	info, err := fs.Stat(folder, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() > maxSettingsBytes:
		return fmt.Errorf("%s must be a plain file of at most 1 MiB", name)
	}
	file, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err == nil {
		err = apply(string(text))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func parseSettings(text string) (s Settings, err error) {
	// The version comes first, since a newer file has keys that are unknown here.
	var head struct{ Version int }
	if err := json.Unmarshal([]byte(text), &head); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return s, fmt.Errorf("line %d is not plain JSON: %w", 1+strings.Count(text[:syntax.Offset], "\n"), err)
		}
		return s, fmt.Errorf(`expected an object whose "version" is a plain whole number, such as {"version": %d, "max_batch": 32}`, SettingsVersion)
	}
	if head.Version != SettingsVersion {
		return s, fmt.Errorf(`its "version" is missing or %d; this program reads "version": %d`, head.Version, SettingsVersion)
	}
	seen, scanner := map[string]bool{}, jsontensor.Scanner{Text: text}
	err = scanner.Object(func(key string) error {
		if seen[strings.ToLower(key)] {
			return fmt.Errorf("%q is given twice", key)
		}
		seen[strings.ToLower(key)] = true
		return scanner.Skip()
	})
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	return s, cmp.Or(err, decoder.Decode(&s))
}

func (p *plan) applySettings(text string) error {
	s, err := parseSettings(text)
	if err != nil {
		return err
	}
	c := &p.config
	if s.Versions != nil {
		p.policy = policy{only: s.Versions}
	}
	if s.Devices != nil {
		c.Devices = s.Devices
	}
	if s.Outputs != nil {
		c.Outputs = s.Outputs
	}
	if s.BatchAxes != nil {
		c.BatchAxes = s.BatchAxes
	}
	if s.State != nil {
		c.State = s.State
	}
	set(&c.MaxSequences, s.MaxSequences)
	set(&c.ContextLength, s.ContextLength)
	set(&c.Lanes, s.Lanes)
	set(&c.Threads, s.Threads)
	set(&c.NoSpin, s.NoSpin)
	set(&c.MaxBatch, s.MaxBatch)
	set(&c.PadAxis, s.PadAxis)
	set(&c.NoPadding, s.NoPadding)
	set(&c.MaxTokens, s.MaxTokens)
	return errors.Join(
		setDuration(&c.MaxDelay, "max_delay", s.MaxDelay),
		setDuration(&c.MaxRunTime, "max_run_time", s.MaxRunTime),
		setChoice(&c.Batching, "batching", s.Batching, []string{"auto", "on", "off"}, runtime.BatchAuto, runtime.BatchOn, runtime.BatchOff),
		setChoice(&c.Precision, "precision", s.Precision, []string{"exact", "int8"}, runtime.PrecisionExact, runtime.PrecisionInt8),
	)
}

func set[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}

func setDuration(field *time.Duration, key, given string) (err error) {
	if given == "" {
		return nil
	}
	if *field, err = time.ParseDuration(given); err != nil {
		return fmt.Errorf(`%q is %q; expected a time with its unit, such as "2ms"`, key, given)
	}
	return nil
}

func setChoice[T any](field *T, key, given string, names []string, values ...T) error {
	if at := slices.Index(names, strings.ToLower(given)); at >= 0 {
		*field = values[at]
	} else if given != "" {
		return fmt.Errorf("%q is %q; expected one of %q", key, given, names)
	}
	return nil
}
