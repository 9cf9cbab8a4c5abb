// Package quantize rewrites a model so that its products by large float32 matrices run on 8-bit integers.
//
// Each column of a matrix gets a scale when the model is loaded, and each row of the other factor
// gets one as the model runs. A row's result therefore depends on no other row, as in float32.
//
// One large element would leave few steps of a row's scale to all the others. So both factors are
// first rotated, in a way that cancels in their product and spreads each element over its neighbours.
package quantize

import (
	"context"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Storage holds a model's weights. Its methods are called concurrently.
type Storage interface {
	// Read returns the value of one of the model's tensors.
	Read(t *onnxfile.Tensor) (tensor.Tensor, error)
	// Write keeps a copy of data as a file of external data, and returns its location.
	Write(ctx context.Context, data []byte) (location string, err error)
}

// Summary says how much of a model was rewritten.
type Summary struct {
	Products int   // nodes
	Weights  int64 // elements of their matrices
}

// oldestOpset is the first whose arithmetic broadcasts.
const oldestOpset = 7

// Rewrite returns the file of m's int8 form, or nil if m has no product that would gain from one.
func Rewrite(ctx context.Context, m *onnxfile.Model, storage Storage) ([]byte, Summary, error) {
	return rewrite(ctx, m, storage, weightType())
}

func rewrite(ctx context.Context, m *onnxfile.Model, storage Storage, typ tensor.Type) ([]byte, Summary, error) {
	if m.Opset("") < oldestOpset {
		return nil, Summary{}, nil
	}
	products := findProducts(m)
	matrices, err := quantizeAll(ctx, products, storage, typ)
	if err != nil {
		return nil, Summary{}, err
	}
	b := newBuilder(m.Opset(""))
	var summary Summary
	for _, p := range products {
		if q := matrices[p.matrix]; q.finite {
			b.replace(p, q)
			summary.Products++
		}
	}
	if summary.Products == 0 {
		return nil, summary, nil
	}
	for w, q := range matrices {
		if q.finite {
			summary.Weights += int64(w.rows() * w.columns())
		}
	}
	return m.Rewrite(b.changes), summary, nil
}

// quantizeAll stores the int8 form of each product's matrix, once for all that share it.
func quantizeAll(ctx context.Context, products []product, storage Storage, typ tensor.Type) (map[matrix]*quantized, error) {
	matrices := map[matrix]*quantized{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, p := range products {
		if matrices[p.matrix] != nil {
			continue
		}
		q := &quantized{typ: typ}
		matrices[p.matrix] = q
		group.Go(func() error { return catch.Error(func() error { return q.fill(ctx, p.matrix, storage) }) })
	}
	return matrices, group.Wait()
}

// prefix begins the name of every new node and value.
const prefix = "ortlane int8 "

// Made reports whether n comes from [Rewrite]. Those nodes turn a row with a NaN into NaN, whatever
// their kernels make of it.
func Made(n *onnxfile.Node) bool { return strings.HasPrefix(n.Name, prefix) }
