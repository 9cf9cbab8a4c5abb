package layout

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// tabulate makes a tensor whose element at each index has the code that at gives. Code 0 is the zero value.
func tabulate(typ tensor.Type, shape []int, at func(index []int) int) tensor.Tensor {
	x := tensor.Zeros("x", typ, shape...)
	index, width := make([]int, len(shape)), typ.Bits()/8
	for i := range x.Len() {
		for axis, rest := len(shape)-1, i; axis >= 0; axis-- {
			index[axis], rest = rest%shape[axis], rest/shape[axis]
		}
		code := at(index)
		if typ == tensor.String && code != 0 {
			Strings(x)[i] = fmt.Sprint(code)
		}
		for b := range width {
			x.Bytes()[i*width+b] = byte(code >> (8 * (b % 2)))
		}
	}
	return x
}

func codeOf(part int, index []int) int {
	code := part + 1
	for _, i := range index {
		code = (code*31 + i) % 65521
	}
	return code
}

func same(t *testing.T, what string, got tensor.Tensor, err error, want tensor.Tensor) {
	t.Helper()
	if err == nil {
		err = compare.Tensors(got, want, 0, 0)
	}
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

func TestJoinAndCutAgreeWithIndexing(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 1500 {
		typ := []tensor.Type{tensor.Uint8, tensor.Int16, tensor.Int32, tensor.Int64, tensor.String}[rng.IntN(5)]
		base := make([]int, []int{1, 2, 3, 3, 4, 5, 10}[rng.IntN(7)])
		axes := Axes{Batch: rng.IntN(len(base))}
		for axis := range base {
			base[axis] = 1 + rng.IntN(3-len(base)/6)
			if rng.IntN(40) == 0 {
				base[axis] = 0
			}
			if axis != axes.Batch && axis < 5 && rng.IntN(3) == 0 {
				axes.Pad |= 1 << axis
			}
		}
		shapeOf := func(rows, length int) []int {
			shape := slices.Clone(base)
			for axis := range shape {
				if axes.Pad&(1<<axis) != 0 {
					shape[axis] = length
				}
			}
			shape[axes.Batch] = rows
			return shape
		}

		type origin struct{ part, row int }
		var parts tensor.List
		var origins []origin // of each row of the batch
		var lengths []int
		for part := range 1 + rng.IntN(3) {
			rows := 1 + rng.IntN(3)
			lengths = append(lengths, 1+rng.IntN(3))
			parts = append(parts, tabulate(typ, shapeOf(rows, lengths[part]), func(index []int) int { return codeOf(part, index) }))
			for row := range rows {
				origins = append(origins, origin{part, row})
			}
		}
		origins = append(origins, make([]origin, rng.IntN(3))...) // filled up with the first row
		rows, length := len(origins), slices.Max(lengths)+rng.IntN(2)
		want := tabulate(typ, shapeOf(rows, length), func(index []int) int {
			from, inPart := origins[index[axes.Batch]], slices.Clone(index)
			inPart[axes.Batch] = from.row
			for axis, i := range inPart {
				if i >= parts[from.part].Dim(axis) {
					return 0
				}
			}
			return codeOf(from.part, inPart)
		})

		what := fmt.Sprintf("%v with %+v", parts, axes)
		batch, err := Join(parts, axes, rows, length)
		same(t, "joining "+what, batch, err, want)
		if !axes.Holds(batch, rows, length) || axes.Holds(batch, rows+1, length) || axes.Holds(batch, rows, length+1) != (axes.Pad == 0) {
			t.Fatalf("Holds is wrong about %v with %+v", batch, axes)
		}
		start := 0
		for i, part := range parts {
			count := part.Dim(axes.Batch)
			cut, err := Cut(batch, axes, start, count, lengths[i])
			same(t, "cutting "+what, cut, err, part)
			Clear(cut)
			same(t, "clearing "+what, cut, nil, tensor.Zeros("x", typ, part.Shape()...))
			Copy(cut, part)
			same(t, "copying "+what, cut, nil, part)
			if axes.Contiguous() {
				same(t, "viewing "+what, View(batch, start, count), nil, part)
			}
			start += count
		}
		same(t, "the batch after "+what, batch, nil, want)
	}
}

func TestSharedTensorsAreCopiedWhole(t *testing.T) {
	shared, axes := tensor.New("x", []int64{1, 2}, 2), Axes{Batch: Shared}
	joined, err := Join(tensor.List{shared, shared}, axes, 5, 0)
	same(t, "joining", joined, err, shared)
	cut, err := Cut(shared, axes, 3, 1, 0)
	same(t, "cutting", cut, err, shared)
	Clear(cut)
	if shared.Bytes()[0]+shared.Bytes()[7] != 1 {
		t.Error("a cut shares its batch's memory")
	}
}

func TestSequencesHaveAnItemForEachRow(t *testing.T) {
	items := func(values ...int64) tensor.Tensor {
		var list tensor.List
		for _, value := range values {
			list = append(list, tensor.New("", []int64{value}))
		}
		return tensor.NewSequence("s", list...)
	}
	joined, err := Join(tensor.List{items(1, 2), items(3)}, Axes{}, 3, 0)
	same(t, "joining", joined, err, items(1, 2, 3))
	cut, err := Cut(joined, Axes{}, 1, 2, 0)
	same(t, "cutting", cut, err, items(2, 3))
	if _, err := Cut(joined, Axes{}, 2, 2, 0); err == nil || (Axes{}).Holds(joined, 2, 0) {
		t.Error("a sequence of 3 has other rows")
	}
}

func TestMisfitsAreErrors(t *testing.T) {
	floats := func(shape ...int) tensor.Tensor { return tensor.Zeros("x", tensor.Float32, shape...) }
	nibbles := tensor.Zeros("x", tensor.Int4, 1, 3)
	for _, parts := range []tensor.List{
		{floats(1, 2), floats(1, 3)}, {floats(1, 2), floats(1, 1)}, {floats(1, 2), floats(2)}, {floats(1, 2), floats(2, 2)},
		{floats(1, 2), tensor.Zeros("x", tensor.Int32, 1, 2)}, {floats(), floats()}, {nibbles, nibbles},
		{tensor.NewSequence("x"), floats(1)}, {tensor.None("x")},
	} {
		if joined, err := Join(parts, Axes{}, 2, 0); err == nil {
			t.Errorf("%v are joined into %v", parts, joined)
		}
	}
	for _, batch := range []tensor.Tensor{floats(1, 4), floats(2, 2), floats(), tensor.Zeros("x", tensor.Int4, 2, 4)} {
		if cut, err := Cut(batch, Axes{Pad: 2}, 1, 1, 3); err == nil {
			t.Errorf("%v is cut from %v", cut, batch)
		}
	}
}

func TestSelectOutputs(t *testing.T) {
	all := []tensor.Spec{{Name: "a", Type: tensor.Bool}, {Name: "b", Type: tensor.Bool}}
	for names, want := range map[string]string{
		"": `["a" bool[] "b" bool[]] <nil>`, "b a": `["b" bool[] "a" bool[]] <nil>`, "c": `no output "c"`, "a a": "twice",
	} {
		if got := fmt.Sprint(SelectOutputs(all, strings.Fields(names))); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", names, got, want)
		}
	}
}
