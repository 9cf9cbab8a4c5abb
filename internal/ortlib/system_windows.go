package ortlib

const searchVariable = "PATH"

var (
	libraryPatterns = []string{"onnxruntime.dll"}
	standardFolders []string
)
