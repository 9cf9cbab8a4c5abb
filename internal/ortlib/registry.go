package ortlib

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Going through the user's own pip and npm honours their mirrors, proxies and certificates.
// Neither installs anything or runs a package's code.

func pipRoute(b build, pub publication) route {
	return route{"pip", func(ctx context.Context, dir string) (archive, error) {
		pip, err := findPip(ctx, dir)
		if err != nil {
			return archive{}, err
		}
		project := "onnxruntime"
		if b.gpu {
			project = "onnxruntime_gpu"
		}
		// Naming the platform and the Python gets the pinned file, whichever Python runs pip.
		err = run(ctx, dir, append(pip, "download", "--quiet", "--no-input", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:",
			"--implementation", "cp", "--python-version", "3.12", "--abi", "cp312", "--platform", pub.wheelTag,
			"--dest", dir, project+"=="+Version)...)
		wheel := project + "-" + Version + "-cp312-cp312-" + pub.wheelTag + ".whl"
		return archive{filepath.Join(dir, wheel), pub.wheelSHA256, b.members("capi/")}, err
	}}
}

func findPip(ctx context.Context, dir string) ([]string, error) {
	for _, pip := range [][]string{{"pip3"}, {"pip"}, {"python3", "-m", "pip"}, {"python", "-m", "pip"}, {"py", "-m", "pip"}} {
		if run(ctx, dir, append(slices.Clip(pip), "--version")...) == nil {
			return pip, nil
		}
	}
	return nil, errors.New("no working pip is on the PATH")
}

func npmRoute(b build, pub publication) route {
	return route{"npm", func(ctx context.Context, dir string) (archive, error) {
		folder := "bin/napi-v6/" + pub.npmFolder + "/"
		library := member{path: folder + b.library(), name: b.library(), required: true}
		if b.os == "linux" {
			library.path = folder + "libonnxruntime.so.1"
		}
		// On Windows this package's build refers to DirectML.
		members := []member{library, {path: folder + "DirectML.dll", name: "DirectML.dll"}}
		err := run(ctx, dir, "npm", "pack", "--loglevel=error", "--ignore-scripts", "onnxruntime-node@"+Version)
		return archive{filepath.Join(dir, "onnxruntime-node-"+Version+".tgz"), npmSHA256, members}, err
	}}
}

func run(ctx context.Context, dir string, argv ...string) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.WaitDelay = time.Second // a wrapper script's children may hold the output open
	output, err := cmd.CombinedOutput()
	if err == nil || len(output) == 0 {
		return err
	}
	lines := strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' || r == '\r' })
	return fmt.Errorf("%w: %.600s", err, strings.Join(lines[max(0, len(lines)-3):], "; "))
}
