package ortlib

import (
	"path/filepath"
	"runtime"
)

// platform is an operating system and a processor, by Go's names.
type platform struct{ os, arch string }

var host = platform{runtime.GOOS, runtime.GOARCH}

func (p platform) String() string { return p.os + "/" + p.arch }

// library returns the file name of the pinned version's library.
func (p platform) library() string {
	switch p.os {
	case "windows":
		return "onnxruntime.dll"
	case "darwin":
		return "libonnxruntime." + Version + ".dylib"
	}
	return "libonnxruntime.so." + Version
}

// provider returns the file name of a provider's library, which ONNX Runtime expects beside its own.
func (p platform) provider(name string) string {
	if p.os == "windows" {
		return "onnxruntime_providers_" + name + ".dll"
	}
	return "libonnxruntime_providers_" + name + ".so"
}

// build is one of Microsoft's builds of the pinned version.
type build struct {
	platform
	gpu bool
}

func (b build) folder() string {
	name := "onnxruntime-" + Version + "-" + b.os + "-" + b.arch
	if b.gpu {
		name += "-gpu"
	}
	return name
}

// pathIn returns where the library is once b has been installed in dir.
func (b build) pathIn(dir string) string { return filepath.Join(dir, b.folder(), b.library()) }

// members lists what to take from an archive that has b's libraries in dir.
func (b build) members(dir string) []member {
	return []member{
		{path: dir + b.library(), name: b.library(), required: true},
		{path: dir + b.provider("shared"), name: b.provider("shared"), required: b.gpu},
		{path: dir + b.provider("cuda"), name: b.provider("cuda"), required: b.gpu},
		{path: dir + b.provider("tensorrt"), name: b.provider("tensorrt")},
		{path: "LICENSE", name: "LICENSE"},
		{path: "ThirdPartyNotices.txt", name: "ThirdPartyNotices.txt"},
	}
}

// publication says how a build is published.
type publication struct {
	wheelTag      string // the platform tag of the CPython 3.12 wheel
	wheelSHA256   string
	npmFolder     string // in onnxruntime-node; "" if that lacks the build
	release       string // the GitHub release asset
	releaseSHA256 string
}

const npmSHA256 = "d7a3de2b1bba92614abc74af909cc0ba4f4dd5347735418794edeb58cfef2d22"

var publications = map[build]publication{
	{platform{"linux", "amd64"}, false}: {
		"manylinux_2_28_x86_64", "1f3dea47f2f0e5117c2404cea7d21fd253ae7836a3bf167a501cdfbb2600d536",
		"linux/x64", "onnxruntime-linux-x64-" + Version + ".tgz", "c849e36a1ef3e22d4ff217b9d1ce4a3cf5b9467b975610913ae959ad5b16bdc9",
	},
	{platform{"linux", "arm64"}, false}: {
		"manylinux_2_28_aarch64", "0b9a492176886992e0e875f06bc0367e333f5fff11711a2d642e18b02f3009cc",
		"linux/arm64", "onnxruntime-linux-aarch64-" + Version + ".tgz", "5317505e2da99be65f8e2775ba3c2afd6d2961fd78aba1bd8f56159f48820c78",
	},
	{platform{"darwin", "arm64"}, false}: {
		"macosx_14_0_arm64", "96dd2564b10ea7153ad9c207e7cd8e5917cb3ba521e0e0a62ac03486fdc8d56c",
		"darwin/arm64", "onnxruntime-osx-arm64-" + Version + ".tgz", "2e1344a1926ee50eb25b38153cb6992c3567515aef0e677a1a520a1798896d6f",
	},
	{platform{"windows", "amd64"}, false}: {
		"win_amd64", "ae8a9a351efda685cc59a66226cdefaa37a126c1d66872ca23a2de9425326130",
		"win32/x64", "onnxruntime-win-x64-" + Version + ".zip", "5869e26bb25314375f2d5ef1877e3ea06b1543d6c710e6e4a1ec2f7177ab4b2c",
	},
	{platform{"windows", "arm64"}, false}: {
		"win_arm64", "fe8b9ac1ae8e894e12c47ee82e4f6dfc1835768133687257866469fda80d0bf1",
		"win32/arm64", "onnxruntime-win-arm64-" + Version + ".zip", "817f4129073f84f81cde3ff92b1a4e06d007691e7208deed08a8b6d6df143f7f",
	},
	{platform{"linux", "amd64"}, true}: {
		"manylinux_2_28_x86_64", "05d548956197b9d01f59b625de740e0d6be3593f874e241a12dc0362650ecdf7",
		"", "onnxruntime-linux-x64-gpu_cuda13-" + Version + ".tgz", "b2146862e691f7e338f5aff9c7a9a5567c2ca57cf01442a1adb3a13bf62d9095",
	},
	{platform{"windows", "amd64"}, true}: {
		"win_amd64", "2bb1e9373baba88f6415257f5b6a589d23e23c16004f7d89adf4344eada5749e",
		"", "onnxruntime-win-x64-gpu_cuda13-" + Version + ".zip", "6c64508de9c04f9d938297287e9d81fa47a2fbbb30cc04e6fac0db88f6cb68c1",
	},
}
