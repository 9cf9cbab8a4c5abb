package ortlib

const searchVariable = "DYLD_LIBRARY_PATH"

var (
	libraryPatterns = []string{"libonnxruntime.dylib", "libonnxruntime.1*.dylib"}
	standardFolders = []string{"/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"}
)
