package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/ortlib"
)

type fetchReport struct {
	Version        int    `json:"version"`
	Library        string `json:"library"`
	LibraryVersion string `json:"library_version"`
	GPU            bool   `json:"gpu"`
}

// describe writes the bare path, for scripts.
func (r fetchReport) describe(p *page) { p.WriteString(r.Library + "\n") }

func (a *app) fetchCommand() *cobra.Command {
	var form reportFlags
	var gpu bool
	cmd := &cobra.Command{
		Use:   "fetch [DIR]",
		Short: "Install ONNX Runtime in the cache or a folder",
		Long: `Fetch installs Microsoft's build of ONNX Runtime ` + ortlib.Version + ` for this platform, checks that it
loads, and prints the library's path. If it is there already, the network is not used.

Without DIR it goes to the cache, where every program on ortlane looks. With DIR it goes to a
folder within DIR: set ORTLANE_CACHE to DIR, or to a copy of it on an offline machine.`,
		Example: `  ortlane fetch
  ortlane fetch --gpu /opt/ortlane
  export ORTLANE_LIBRARY=$(ortlane fetch ./lib)`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := a.fetch(cmd, args, gpu)
			if err != nil {
				return err
			}
			return form.write(cmd.OutOrStdout(), r)
		},
	}
	form.register(cmd)
	cmd.Flags().BoolVar(&gpu, "gpu", false, "the build with the CUDA provider, which runs on the CPU too")
	return cmd
}

func (a *app) fetch(cmd *cobra.Command, args []string, gpu bool) (r fetchReport, err error) {
	var dir string
	switch {
	case a.library != "":
		return r, usageError{errors.New("--library names a library to use; to install one in a folder, run ortlane fetch DIR")}
	case len(args) == 0:
		if dir, err = ortlib.CacheDir(); err != nil {
			return r, err
		}
	case args[0] == "":
		return r, usageError{errors.New("DIR is empty; name a folder, or leave it out for the cache")}
	default:
		dir = args[0]
	}
	path, err := ortlib.Fetch(cmd.Context(), dir, ortlib.Options{GPU: gpu, Logger: a.logger(cmd)})
	if err != nil {
		return r, err
	}
	library, err := cgo.Load(path)
	if err != nil {
		return r, fmt.Errorf("%s does not load: %w\nIf it is damaged, delete %s and fetch again. On Linux it needs glibc 2.28 or later", path, err, filepath.Dir(path))
	}
	return fetchReport{reportVersion, path, library.Version(), gpu}, nil
}
