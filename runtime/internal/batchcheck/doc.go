// Package batchcheck decides, when a model is loaded, whether and how its
// requests may share a run.
//
// The signature must allow it, package proof must show from the graph that rows
// stay apart, and a small probe must then find the same answers alone and together.
//
// # Which requests share a run
//
// Requests share a run if their other dimensions and their shared inputs are equal. A request runs
// alone if its inputs disagree on the number of rows, if it gives an optional input or overrides an
// initializer, or if a shared input is above 1 MiB. Where a model shapes one input by the length of
// another, as CLIP does, a request in which those lengths differ runs alone too.
//
// # What is batched
//
// The proof walks the graph, its subgraphs and its functions, as far as the wanted outputs depend on
// them. It follows the rows through every transpose and reshape, so it holds for all values and all
// batch sizes. Besides plain work on each row, it accepts:
//
//   - The batch size in a shape, as in a Reshape, Expand or Tile by the number of rows, and tensors
//     that are stacked along the rows and taken apart again.
//   - A pick from the row's own elements, x[arange(rows), j]. As a flat index, j must be known to stay
//     within the row, as an ArgMax, the length less 1, or an index clipped to that does.
//   - An If that is the same for all rows, because it reads a shared input or a size.
//   - Work on some of the rows, x[m] = f(x[m]), also behind an If that skips it when none is selected.
//   - An output that is declared with the wrong size, such as LightGBM's label.
//   - A sequence of tensors as an output, as from scikit-learn's MultiOutputClassifier.
//   - The NCHWc and QLinear operators of models that ONNX Runtime (ORT) has optimised or quantised statically.
//
// It refuses:
//
//   - Work across the rows: reductions, softmax, cumulative sums, sorting, normalisation, windows and
//     linear interpolation, or an LSTM, GRU, RNN or Scan that steps along the batch axis.
//   - Unrelated first axes, such as queries and documents, or a table and its indices.
//   - The batch size or a row's position as a value, as in x / x.shape[0] or arange(rows).
//   - A path or a shape that all rows decide: If or Loop on a row's values, Unique, NonMaxSuppression,
//     or an output with only some of the rows.
//   - Work on some of the rows that may fail on none, such as x[m].reshape(n, -1), x[m].sum(-1) or a
//     convolution of x[m], unless an If skips it.
//   - A wrong declared size that ORT's optimiser may build on, because it feeds a Shape, Reshape or MatMul.
//   - Dynamic quantisation, which takes one scale from the whole batch.
//   - Random numbers, and Dropout in training mode.
//   - Kernels that are known to misplace rows: a linear or SVM classifier of two classes with PROBIT,
//     and a transposed matrix times a vector.
//   - Operators that have no rule, such as custom ones.
//
// A decoder's cache is shared only through sequences, whose steps have a proof of their own.
//
// # What is padded
//
// The proof bounds the values at real, masked and padded positions. Whatever works along the padded
// axis must ignore the padding: a sum must see zeros there, and a softmax scores that vanish. Unless
// an axis is named, the first four names of the inputs' dynamic axes are tried in turn.
//
// These are padded: attention with a mask, also within a window or quantised as QDQ; causal attention
// and causal convolutions; sum(x * mask) / sum(mask); the first token, or the one at sum(mask) - 1 by
// GatherND or GatherElements; and the steps of a forward LSTM.
//
// These are not: attention with no mask or too weak a one, or with a cache of past keys; QLinearSoftmax
// or a mean along the length; the last position, or the token at an ArgMax, as CLIP pools; convolutions
// and pools that reach ahead; and an LSTM's last state, or a backward LSTM.
//
// No row gets more than 35 positions of padding on the CPU. Even on a padded model, a request keeps its length if:
//
//   - Its mask holds anything but 0 and 1, or has a row without a 1. Attention would spread into the padding.
//   - Its mask begins with a 0 on a causal model, or has any 0 on a model that attends within a window,
//     as ModernBERT does, or masks its queries, as DeBERTa does. A query might see no key.
//   - It holds a NaN, an infinity or a float above 65,504 in size, which could outweigh the mask.
//   - It is shorter than the positions that the model reads by number, as in x[:, :4].
//   - It is longer than a table that the model cuts to its length, such as one of positions.
//   - It is too short for a quantised softmax, whose kernel overflows at one position.
//   - Its axes of the padded name differ in size.
//
// # The probe
//
// The probe runs two different rows alone and together, at different lengths if padded, on the model's
// first device. It guards against faults in kernels and in ORT's optimiser. Its rows come from the
// config's Example, or are guessed; if they do not run, the model is not batched. It is left out where
// it would cost more than the load itself, as for image models, unless an output is declared with the
// wrong size.
//
// # What the check assumes
//
//   - Weight matrices of more than 16,384 elements are finite, and sums and products do not overflow on
//     floats within 65,504. A request that gets a NaN in a padded run is run again alone.
//   - A mask of the lowest float32 or of -Inf is always enough, and any mask is enough beside scores that
//     can be bounded. Otherwise no input may scale the scores, and the weights must keep them below the
//     mask. That is assumed for -1e9, and only with a named axis for -10000 or the lowest float16.
//   - Kernels do what their operators say, also on values that the probe does not try, and no custom
//     library replaces a standard operator.
//
// ORT also runs nodes that no wanted output needs, which the check skips. A request on which such a
// node fails alone may get its answer in company.
//
// # Limits
//
// The proof follows 500,000 nodes, 50,000 on one path, and 64 paths through If nodes whose branches
// differ in shape. Beyond those, the model is not batched. The probe makes up no input of more than
// 16,777,216 elements, and an input of more than 64 axes is not padded.
//
// # Longer tests
//
// testdata/export.py makes real exports from PyTorch, scikit-learn, LightGBM and XGBoost, and lists the
// packages that it needs. exports_test.go says which of them are batched and padded. From the repository's root:
//
//	for kind in torch sklearn boosters published rewritten; do python runtime/internal/batchcheck/testdata/export.py $kind DIR; done
//	ORTLANE_BENCH_MODELS=DIR go test -tags exports -run Exports ./runtime/internal/batchcheck
//	ORTLANE_BENCH_MODELS=DIR go test -run '^$' -bench Load -benchtime 3s ./runtime/internal/batchcheck
//	go test ./runtime/internal/batchcheck -run Property -seed 1000 -graphs 2000
//	go test -tags conformance ./runtime/internal/batchcheck -run OperatorCases -cases ONNX_CASES
package batchcheck
