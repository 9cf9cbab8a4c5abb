// Package cudasim builds a stand-in for two GPUs, so that tests run the production CUDA
// code on a machine without one. It works on Linux.
//
// The stand-in is one C library that ortlane loads in the usual ways, through
// ORTLANE_CUDART as the CUDA runtime and through ORTLANE_LIBRARY as ONNX Runtime. In the
// second role it forwards to the real ONNX Runtime, which does the computing. Nothing in
// ortlane knows of it. A process has one ONNX Runtime, so the CUDA tests live here too.
//
// It copies late, reports memory taken during another run and calls made during a capture,
// replays a graph on the buffers that it was captured on, and gives zeros for an index out of
// range. It cannot show speed, rounding, or where the real provider places a model's nodes.
package cudasim
