package ortlib

import (
	"debug/elf"
	"debug/macho"
	"debug/pe"
	"flag"
	"io"
	"path/filepath"
	"testing"
)

var allBuilds = flag.Bool("all-builds", false, "download every platform's build through pip and npm (about 700 MB)")

// checkBinary fails unless path is a library for p.
func checkBinary(t *testing.T, p platform, path string) {
	t.Helper()
	var file io.Closer
	var arm, amd bool
	switch p.os {
	case "windows":
		f, err := pe.Open(path)
		must(t, err)
		file, arm, amd = f, f.Machine == pe.IMAGE_FILE_MACHINE_ARM64, f.Machine == pe.IMAGE_FILE_MACHINE_AMD64
	case "darwin":
		f, err := macho.Open(path)
		must(t, err)
		file, arm, amd = f, f.Cpu == macho.CpuArm64, f.Cpu == macho.CpuAmd64
	default:
		f, err := elf.Open(path)
		must(t, err)
		file, arm, amd = f, f.Machine == elf.EM_AARCH64, f.Machine == elf.EM_X86_64
	}
	must(t, file.Close())
	if arm != (p.arch == "arm64") || amd != (p.arch == "amd64") {
		t.Errorf("%s is not for %s", path, p)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLoadFindsARealLibrary(t *testing.T) {
	path, err := Load(t.Context(), Options{Download: true}, filepath.EvalSymlinks)
	must(t, err)
	checkBinary(t, host, path)
}

func TestEveryPinnedBuild(t *testing.T) {
	if !*allBuilds {
		t.Skip("large downloads: pass -all-builds")
	}
	for b, pub := range publications {
		routes := []route{pipRoute(b, pub)}
		if pub.npmFolder != "" {
			routes = append(routes, npmRoute(b, pub))
		}
		for _, r := range routes {
			t.Run(b.folder()+"/"+r.name, func(t *testing.T) {
				path, err := fetcher{b, []route{r}, quiet}.fetch(t.Context(), t.TempDir())
				must(t, err)
				checkBinary(t, b.platform, path)
			})
		}
	}
}
