// Package cudalibs tells from ONNX Runtime's messages which of NVIDIA's libraries is
// missing, and says what to install.
package cudalibs

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// ErrMissing marks the errors that [Explain] has recognised.
var ErrMissing = errors.New("a library is missing")

const onPath = "and put its folder on LD_LIBRARY_PATH, or on PATH under Windows"

// The first that matches applies. Depending on its version, ORT needs cuDNN when it loads
// its provider, or only when an operator uses it.
var cures = []struct {
	signs []string
	cure  string
}{
	{[]string{"no kernel image", "NoKernelImage"}, "this build of ONNX Runtime has no code for the GPU; name one that is built for its compute capability in Config.Library"},
	{[]string{"libnvinfer", "libnvonnxparser", "nvinfer_10"}, "install TensorRT 10, " + onPath},
	{[]string{"libcudnn", "cudnn64_", "cuDNN is unavailable", "cuDNN is not available"}, "install cuDNN 9 for your version of CUDA, " + onPath},
	{[]string{"libcuda.so", "nvcuda.dll"}, "install the NVIDIA driver, or start the container with the GPU, as by --gpus all"},
	{[]string{"libcublas", "libcudart", "libcurand", "libcufft", "libnvrtc", "cublas64_", "cublasLt64_", "cudart64_", "cufft64_", "cuFFT is unavailable"},
		"install the version of CUDA that this build of ONNX Runtime names, " + onPath},
	{[]string{"onnxruntime_providers_cuda", "onnxruntime_providers_shared", "onnxruntime_providers_tensorrt"},
		"keep ONNX Runtime's provider libraries beside its own, and install the CUDA and cuDNN that they need"},
}

// Explain adds the cure to an error of ORT's that comes from a missing library, and
// returns any other as it is.
func Explain(err error) error {
	failure, ok := errors.AsType[*cgo.Error](err)
	if !ok {
		return err
	}
	for _, c := range cures {
		if slices.ContainsFunc(c.signs, func(sign string) bool { return strings.Contains(failure.Message, sign) }) {
			return fmt.Errorf("%w: %s: %w", ErrMissing, c.cure, err)
		}
	}
	return err
}
