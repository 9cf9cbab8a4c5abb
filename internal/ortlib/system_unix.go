//go:build !darwin && !windows

package ortlib

const searchVariable = "LD_LIBRARY_PATH"

var (
	libraryPatterns = []string{"libonnxruntime.so.1", "libonnxruntime.so", "libonnxruntime.so.1.*"}
	standardFolders = []string{"/usr/local/lib", "/usr/local/lib64", multiarchFolder(), "/usr/lib64", "/usr/lib", loaderFolders}
)

func multiarchFolder() string {
	if host.arch == "arm64" {
		return "/usr/lib/aarch64-linux-gnu"
	}
	return "/usr/lib/x86_64-linux-gnu"
}
