// Package guard adds checks to a model's graph, where ONNX Runtime (ORT) would otherwise end
// the process, leave an output unwritten, or answer a request differently in a batch.
//
// A check is a few standard nodes, one of which fails the run. There are two kinds. A guard
// refuses an operand that its operator cannot take. A tripwire sends a request to the model's
// fallback graph, which has a guard wherever a tensor could be empty, and runs one request at a
// time. So the main graph may assume that no input is empty, and most models need no check in it.
//
// # What is checked
//
//   - An empty tensor that its operator cannot take, whether it was sent or the graph made it, is an
//     invalid input. Examples are the input of a GRU or LSTM, the inner axis of a quantised product, and
//     a part of a Concat whose other axes disagree. Empty tensors that ORT can run get its answer.
//   - A value or a rank that traps fails the run. Examples are an integer divided by zero, the lowest
//     integer divided by -1, and an operand of Einsum whose rank a request decides.
//   - A value on which a kernel's paths disagree has its request run alone and unsplit. Examples are NaN in
//     ReduceMax, ReduceMin or Hardmax, and a float out of range in a Cast to an unsigned integer.
//
// The main graph has a check only for the last two, and after an operator that may leave nothing for a
// guarded one, such as a Slice. The fallback's session shares the model's weights. It is built for
// the first request that needs it, which waits for that.
//
// # Where the list comes from
//
// A sweep gives each operator empty and longer axes, other ranks and extreme integers, over poisoned
// memory. It covers the CPU kernels of the pinned ORT, except for custom operators and the generation
// operators, such as BeamSearch. On ORT 1.23 it finds faults in some 50 further operators. With
// -unguarded it shows what a new version of ORT needs. DIR, a folder of ONNX's test cases, is optional:
//
//	go test ./runtime/internal/guard -run NoOperand -every 1 -cases DIR
package guard
