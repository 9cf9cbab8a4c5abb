//go:build unix

package cgo

var cudartNames = []string{"libcudart.so.13", "libcudart.so.12", "/usr/local/cuda/lib64/libcudart.so"}
