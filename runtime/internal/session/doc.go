// Package session builds ONNX Runtime (ORT) sessions whose weights come from shared mappings.
//
// ORT never sees a path. It gets a stub, the model with its weights rewritten as
// references, and the mappings that those refer to.
//
// # What is shared
//
// The weights of MatMul, Gemm, Gather, Conv, the recurrent and attention operators and their 8-bit forms
// are mapped, and packed once for all sessions. That list is fixed because ORT shares packed weights by
// name, while its optimiser transposes the constants of some operators, such as Add, and keeps their
// names. Sharing those would give wrong answers. The weights of subgraphs move to the stub's main graph,
// the only one whose weights ORT takes from memory.
//
// The weights of other operators, such as MatMulNBits, and overridable initializers are mapped, but what
// ORT packs, folds or has to align is private to each session. So is the copy of any provider but the CPU's.
//
// These are always private: tensors under 1 KiB, int32 and int64 tensors under 1 MiB, strings, sparse
// tensors, integers stored as lists, graph outputs, the trees of an ensemble, tensors in functions, in
// attributes or in a subgraph's Constant nodes, and a subgraph's weights that hide an outer name or are
// in a model before IR version 4. If ORT cannot load the stub, because its shape inference reads a large
// constant, all weights are private and a warning is logged.
//
// ORT's optimiser reorders convolution filters, so a model's first session has its own. The second has
// ORT save the optimised model in the temporary folder, and it and later sessions run on a snapshot of that.
// This applies to models of up to 1 GiB in which filters are at least 1 MiB and a quarter of the weights,
// with no subgraphs, functions, overridable initializers, custom operators or profiling.
//
// # Limits
//
// The part of a model that is not mapped must fit protobuf's 2 GiB, and may nest 128 messages, of which a
// subgraph takes three. A misaligned weight of 1 GiB or more is mapped from an aligned snapshot.
package session
