// Package cudasim builds a stand-in for two GPUs, so that tests run the production CUDA
// code on a machine without one. It works on Linux.
//
// The stand-in is one C library that ortlane loads in the usual ways, through
// ORTLANE_CUDART as the CUDA runtime and through ORTLANE_LIBRARY as ONNX Runtime. In the
// second role it forwards to the real ONNX Runtime, which does the computing. Nothing in
// ortlane knows of it. A process has one ONNX Runtime, so the CUDA tests live here too.
package cudasim
