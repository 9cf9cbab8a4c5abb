package batchcheck

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var (
	graphSeeds = flag.Int("graphs", 60, "how many random graphs the property test grows")
	firstSeed  = flag.Uint64("seed", 0, "the seed of the first random graph")
)

// steps are what random graphs are made of. Each makes the float tensor $y, and whether
// it mixes rows depends on the axes that it is given.
//
// $a and $b are earlier values, $k and $j axes of $a, $p a permutation of its axes, and
// $t0, $t1 and so on temporaries. One of the choices in {a|b} is taken. Further lines define subgraphs.
var steps = []string{
	"$y = {Relu|Neg|Abs|Tanh|Sigmoid|Erf|Softplus|Elu|Gelu|LeakyRelu|HardSwish|Softsign|Exp|Sqrt|Log|Reciprocal} $a",
	"$y = {Add|Sub|Mul|Div|Max|Min|Mean|PRelu} $a $b",
	"$y = {Add|Sub|Mul} $a $b",
	"$y = {Add|Sub|Mul|Max|Min} $a {0.0|1.0|-0.5|w[4]|w[2,1]|w[1]|w[4,4]}",
	"$y = Pow $a 2.0",
	"$y = Clip $a {-1.0|0.0|0.25} {0.5|2.0}",
	"$t0 = Greater $a 0.3137; $y = Where $t0 $b {$a|0.0}",
	"$y = {ReduceSum|ReduceMean|ReduceMax|ReduceMin|ReduceL1|ReduceL2|ReduceSumSquare|ReduceLogSumExp|ReduceProd} $a {[$k]|[$k]|[$k,$j]} keepdims={0|1}",
	"$y = {ReduceSum|ReduceMax|ReduceMin} $a [$k] keepdims={0|1}",
	"$y = {Softmax|LogSoftmax|LpNormalization} $a axis=$k",
	"$y = CumSum $a $k reverse={0|1} exclusive={0|1}",
	"$y $t0 = TopK $a {[1]|[2]} axis=$k",
	"$y = LayerNormalization $a [2.0] axis=$k",
	"$y = Transpose $a perm=$p",
	"$y = Transpose $a perm=$p",
	"$y = Reshape $a {[-1]|[-1,4]|[-1,2]|[0,-1]|[2,-1]|[4,-1]|[0,0,-1]|[0,-1,2]|[0,0,2,2]|[-1,2,2]|[0,2,-1]|[2,-1,2]}",
	"$t0 = Shape $b; $y = {Reshape|Expand} $a $t0",
	"$t0 = Shape $b; $t1 = Gather $t0 {[0]|[1]|[1,0]|[0,1]|[-1]}; $t2 = Concat {$t1 [-1]|[-1] $t1|[2] $t1 [-1]} axis=0; $y = Reshape $a $t2",
	"$t0 = Shape $a; $t1 = {Gather $t0 $k|ReduceProd $t0 keepdims=0|Size $a}; $t2 = Cast $t1 to=1; $y = {Add|Div} $b $t2",
	"$t0 = Shape $a; $t1 = Gather $t0 $k; $t2 = Range 0 $t1 1; $y = Gather {$a $t2 axis=$k|$a $t2 axis=$j|$b $t2|w[32,4] $t2}",
	"$t0 = Shape $a; $t1 = Gather $t0 [$k]; $y = Slice {w[32,4]|$b|$a} [0] $t1 {[0]|[1]}",
	"$t0 = Shape $a; $t1 = ConstantOfShape $t0; $y = Add $t1 {1.0|$b}",
	"$t0 = Shape $a; $t1 = Gather $t0 [$k]; $t2 = Concat $t1 [1] axis=0; $y = Tile {w[1,4]|w[2,4]|$b} $t2",
	"$y = Flatten $a axis=$k",
	"$y = {Unsqueeze|Squeeze} $a [$k]",
	"$y = Concat $a {$a|$b} axis=$k",
	"$y $t0 = Split $a axis=$k num_outputs=2",
	"$y = Slice $a {[0] [1]|[0] [2]|[1] [3]|[1] [1e10]|[0] [1e10]|[-1] [1e10]|[0] [-1]} [$k] {[1]|[1]|[2]}",
	"$y = Gather $a {0|1|-1|[1,0]|ids} axis=$k",
	"$y = Pad $a {[1,0]|[0,1]|[0,0]} _ [$k] mode={constant|edge}",
	"$y = Trilu $a upper={0|1}",
	"$y = MatMul {$a w[4,4]|$a w[4,2]|$a w[4]|w[2,4] $a|$a $b|$a $b}",
	"$t0 = Transpose $a perm=$p; $y = MatMul {$b $t0|$a $t0}",
	"$y = Gemm $a {$b|w[4,4]} transA={0|1} transB={0|1}",
	"$y = Einsum $a $b equation={bi,bi->b|bi,ci->bc|bli,bl->bi|bli,bmi->blm|...i,...i->...|ab,ab|bli,bi->lb|blm,bmi->bli}",
	"$y = Conv $a {w[2,4,1]|w[4,4,2] pads=[1,0]|w[4,4,3] pads=[1,1]|w[4,4,2] pads=[2,0] dilations=[2]|w[2,4,1] strides=[2]}",
	"$y = {MaxPool|AveragePool} $a kernel_shape=[2] pads={[1,0]|[0,1]}",
	"$y = {GlobalAveragePool|GlobalMaxPool} $a",
	"$y = Resize $a _ {[1.0,2.0]|[2.0,1.0]|[1.0,1.0,2.0]|[1.0,2.0,1.0]|[1.0,1.0,1.0,2.0]|[1.0,1.0,2.0,1.0]|[1.0,2.0,2.0,1.0]} mode={nearest|linear|cubic}",
	"{$y|$t0 $y} = GRU $a w[1,6,4] w[1,6,2] w[1,12] hidden_size=2 direction={forward|reverse}",
	"$t0 = QuantizeLinear $a 0.3137; $y = DequantizeLinear $t0 0.3137",
	"$t0 $t1 $t2 = DynamicQuantizeLinear $a; $y = DequantizeLinear $t0 $t1 $t2",
	"$y = local.Spread $a a=$k",
	// Masks, put on any axis.
	"$t0 = Unsqueeze m {[1]|[2]|[1,2]|[2,3]}; $y = Mul $a {m|$t0|$t0}",
	"$t0 = Sub 1.0 m; $t1 = Unsqueeze $t0 {[1]|[2]}; $t2 = Mul {$t0|$t1|$t1} {-1e4|-3e38|-5.0}; $t3 = Add $a $t2; $y = Softmax $t3 axis=$k",
	"$t0 = Cast m to=9; $t1 = Unsqueeze $t0 {[1]|[2]}; $t2 = Where {$t0|$t1|$t1} $a {-inf|-3e38|0.0}; $y = {Softmax $t2 axis=$k|ReduceMax $t2 [$k]}",
	// Branches on a shape. They take the value from a Neg: ORT's optimiser aborts on a subgraph that takes a transposed DequantizeLinear.
	"$tN = Neg $a; $t0 = Shape $a; $t1 = Gather $t0 [$k]; $t2 = {Equal|Equal|Greater|Less} $t1 {[1]|[1]|[0]|[3]}; $y = If $t2 then_branch=@$tA else_branch=@$tB" +
		"\n$tA: -> $t3 | $t3 = {Squeeze $tN [$k]|Squeeze $tN [$k]|Unsqueeze $tN [$j]|Transpose $tN perm=$p|Softmax $tN axis=$j}\n$tB: -> $t4 | $t4 = Identity $tN",
	// Copies along an axis, and shapes that take them apart.
	"$t0 = Shape $a end=1; $t1 = Concat $t0 [1] axis=0; $t2 = Tile {w[2,2]|w[4,1]|w[1,4]} $t1; $t3 = Shape $t2; " +
		"$t4 = {Identity $a|Identity $a|Transpose $a perm=$p}; $t5 = Reshape $t4 $t3; $y = Add $t5 $t2",
	"$t0 = Flatten $a axis=$k; $t1 = Tile $t0 {[2,1]|[1,2]}; $y = Reshape $t1 {[2,-1]|[-1,2]|[2,-1,4]|[0,2,-1]}",
	"$t0 = Neg {$a|$b}; $t1 = Concat $a $t0 axis=$k; $t2 = Shape $a; $t3 = Concat {[2] $t2|$t2 [2]} axis=0; $y = Reshape $t1 $t3",
	"$t0 = Shape $b start=-1; $t1 = Concat [-1] $t0 axis=0; $y = Reshape $a $t1",
	// Picks from the row's own stretch of a flat axis, or from beside it.
	"$t0 = Reshape $a [0,0,-1]; $t1 = Shape $a; $t2 = Gather $t1 0; $t3 = Gather $t1 1; $t4 = Range 0 $t2 1; $t5 = Mul $t4 {$t3|$t3|$t3|2}; " +
		"$t6 = {ReduceSum $t0 [2] keepdims=0|ReduceSum $t0 [2] keepdims=0|Flatten $b}; $t7 = ArgMax $t6 axis=1 keepdims=0; " +
		"$t8 = {Identity $t7|Identity $t7|Sub $t7 1|Add $t7 1|Mod $t7 2|Clip $t7 0 1|Clip $t7 -2 -1|Identity 1|Identity -1}; $t9 = Add $t5 $t8; $tA = Flatten $t0 axis=2; $y = Gather $tA $t9",
	"$t0 = Reshape $a [0,0,-1]; $t1 = Shape $a; $t2 = Gather $t1 0; $t3 = Gather $t1 1; $t4 = Range 0 $t2 1; $t5 = Sub $t3 {1|1|1|0|2}; " +
		"$t6 = Flatten ids; $t7 = Gather $t6 0 axis=1; $tB = Sub $t7 1; $tC = {Max $tB 0|Max $tB -1|Min $tB $t5}; $tD = Add $t4 {1|1|0|2}; $tE = Mul $tD $t3; " +
		"$t8 = {Identity $t5|Clip $tB 0 $t5|Clip $tB -1 $t5|Min $tC $t5|Max $tC 0}; $tF = Mul $t4 $t3; $t9 = {Add $tF $t8|Add $tF $t8|Sub $tE 1|Sub $tE 2}; " +
		"$tA = Flatten $t0 axis=2; $y = Gather $tA $t9",
	"$t1 = ReduceSum mask [1]; $t2 = Sub $t1 {1|1|1|0|2}; $y = GatherND $a $t2 batch_dims=1",
	"$t1 = ReduceSum mask [1]; $t2 = Sub $t1 {1|1|2}; $t3 = Unsqueeze $t2 [2]; $y = GatherElements $a {$t2|$t3} axis=1",
	// Work on some of the rows, also behind a shortcut.
	selectSome + "$t4 = {GatherND $a $t3|Compress $a $t1 axis=0|Compress $a $tN axis=0}; " +
		"$t5 = {Neg $t4|Neg $t4|Add $t4 $b|CumSum $t4 0|Slice $t4 [-1] [-99] [0] [-1]}; $y = ScatterND {$a|$a|$b} $t3 $t5",
	selectSome + "$t4 = Cast {$t1|$t1|$t1|$tN} to=6; $t5 = {ReduceMax $t4|ReduceSum $t4|Size $t3}; $t6 = {Greater $t5 0|Greater $t5 0|Greater $t5 1|Equal $t5 0}; " +
		"$tG = Neg $a; $y = If $t6 then_branch=@$tA else_branch=@$tB\n$tA: -> $t9 | $t7 = GatherND $tG $t3; $t8 = Neg $t7; $t9 = ScatterND $tG $t3 $t8" +
		"\n$tB: -> $tC | $tC = {Identity|Identity|Abs} $tG",
	// Attention that sees only some keys.
	queriesAndKeys + "$t4 = Add $t3 {0|0|1|-1}; $t5 = {Less|LessOrEqual|LessOrEqual|Greater|GreaterOrEqual} $t2 $t4; " + seeSome,
	queriesAndKeys + "$t4 = Sub $t2 $t3; $tF = {Abs|Abs|Neg} $t4; $t5 = {LessOrEqual|Less|Greater|Equal} $tF {0|1|2}; " + seeSome,
	queriesAndKeys + "$t4 = Concat $t0 $t0 axis=0; $tF = Expand true $t4; $t5 = Trilu $tF {0|0|1|-1} upper={0|1}; " + seeSome,
	"$t0 = Shape m start=1; $t1 = Slice {lower|lower|upper|below} [0] $t0 [0]; $t5 = Slice $t1 [0] $t0 [1]; " + seeSome,
	"$t0 = Shape m; $t1 = Gather $t0 0; $t2 = Gather $t0 1; $t3 = Range 0 $t1 1; $t4 = Range 0 $t2 1; $t5 = Unsqueeze $t3 [1,2]; $t6 = Unsqueeze $t4 [0,2]; " +
		"$t7 = Add $t5 $t6; $t8 = Shape $t7; $t9 = Expand {$t5|$t5|0} $t8; $tA = Expand {$t6|$t6|0} $t8; $tB = Concat $t9 $tA axis=2; $y = ScatterND $a $tB {$b|v0}",
	// Codes.
	"$t0 = Cast {0|3} to=2; $t1 = Cast 3 to=2; $t2 = QuantizeLinear $a 0.3137 $t0; $t3 = DequantizeLinear $t2 0.3137 {$t0|$t1}; $y = {Identity $t3|ReduceSum $t3 [$k]}",
	"$t0 = Cast 0 to=2; $t1 = QuantizeLinear $a 0.3137; $t2 = ms:QLinearSoftmax $t1 0.3137 $t0 0.004 $t0 axis=$k opset={12|13}; $y = Cast $t2 to=1",
}

const (
	// selectSome gives a mask of the rows, $t1, its opposite, $tN, and their indices, $t3.
	selectSome = "$tF = Flatten $a; $t0 = Gather $tF 0 axis=1; $t1 = Greater $t0 0.0137; $tN = Not $t1; $t2 = NonZero $t1; $t3 = Transpose $t2; "
	// queriesAndKeys gives the mask's length, $t0, and its positions as a row, $t2, and as a column, $t3.
	queriesAndKeys = "$t0 = Shape m start=1; $t1 = Squeeze $t0 [0]; $t2 = Range 0 $t1 1; $t3 = Unsqueeze $t2 [1]; "
	// seeSome is a softmax over the keys that $t5 allows.
	seeSome = "$t6 = Cast m to=9; $t7 = Unsqueeze $t6 {[1]|[1]|[1]|[2]}; $t8 = And $t5 {$t7|$t7|true}; $t9 = Where $t8 0.0 {-inf|-3e38}; $tA = Add {v2|v2|$a} $t9; " +
		"$tB = Softmax $tA axis={-1|-1|-1|-2}; $tC = IsNaN $tB; $tD = {Identity $tB|Where $tC 0.0 $tB}; $y = {Identity $tD|MatMul $tD v1}"
)

// beginnings give the first values, v0 to v2, and the mask m.
var beginnings = []string{
	"x[B,4] z[B,2,4] ids:i[B] -> %s | v0 = Identity x; v1 = Identity z; m = Gather w[4,4] ids; v2 = Identity m",
	"x[B,4,N] z[4,B] ids:i[2] -> %s | v0 = Identity x; v1 = Identity z; m = Transpose z; v2 = Unsqueeze x [1]",
	"x[B,L,4] ids:i[B,L] mask:i[B,L] -> %s | v0 = Identity x; v1 = Gather w[4,4] ids; m = Cast mask to=1; v2 = Einsum v1 v1 equation=bli,bmi->blm",
	"x[B,4,L] ids:i[B,L] mask:i[B,L] -> %s | v0 = Identity x; v1 = Gather w[4,4] ids; m = Cast mask to=1; v2 = Identity m",
	"x[B,N] z[B,M] ids:i[B] -> %s | v0 = Identity x; v1 = Identity z; m = Gather w[4,4] ids; v2 = Unsqueeze x [1]",
}

const (
	spreadFunction = "\nlocal.Spread: p -> q | q = Softmax p axis=$a"
	stepsPerGraph  = 40
	maxElements    = 2000 // of a value for one row, so that graphs stay quick
)

// TestRandomGraphsProperty grows graphs a step at a time. Whenever the proof allows the
// newest value to be batched or padded, it must be right: the probe is left out.
func TestRandomGraphsProperty(t *testing.T) {
	g := &grower{env: orttest.Env(t), path: filepath.Join(t.TempDir(), "model.onnx"), used: map[int]bool{}}
	for i := range uint64(*graphSeeds) {
		g.grow(t, *firstSeed+i)
	}
	t.Logf("%d graphs batched, %d of them padded; %d refused; %d answers compared, %d too sensitive to rounding; %d graphs only tripped",
		g.batched, g.padded, g.refused, g.compared, g.sensitive, g.tripped)
	if n := *graphSeeds; g.batched < 8*n || g.padded < 3*n || g.refused < 3*n || g.sensitive > g.compared/50 ||
		g.tripped > g.batched/20 || len(g.used) < len(steps)*3/4 {
		t.Errorf("the graphs test too little; %d of %d kinds of step were batched", len(g.used), len(steps))
	}
}

type grower struct {
	env    *cgo.Env
	path   string
	random *rand.Rand
	ranks  []int // of v0, v1, …
	width  int   // of the axes named N

	used                                                   map[int]bool
	batched, padded, refused, compared, sensitive, tripped int
}

func (g *grower) grow(t *testing.T, seed uint64) {
	g.random = rand.New(rand.NewPCG(seed, 7))
	beginning := int(seed) % len(beginnings)
	text, subgraphs := beginnings[beginning], spreadFunction
	g.width = []int{3, 1, 2}[g.random.IntN(3)]
	g.ranks = [][]int{{2, 3, 2}, {3, 2, 4}, {3, 3, 3}, {3, 3, 2}, {2, 2, 3}}[beginning]
	for range stepsPerGraph {
		kind := g.random.IntN(len(steps))
		step, lines, _ := strings.Cut(g.fill(steps[kind]), "\n")
		if !g.fitsEinsum(step) {
			continue
		}
		longer, more := text+"; "+step, strings.TrimSuffix(subgraphs+"\n"+lines, "\n")
		model := fmt.Sprintf(longer, fmt.Sprint("v", len(g.ranks))) + more
		rank, err := g.try(t, model)
		if err != nil {
			t.Errorf("seed %d: %v\n%s", seed, err, model)
			return
		}
		if rank > 0 {
			text, subgraphs, g.ranks, g.used[kind] = longer, more, append(g.ranks, rank), true
		}
	}
}

var einsumPattern = regexp.MustCompile(`Einsum v(\d+) v(\d+) equation=(\w+),(\w+)`)

// fitsEinsum reports whether any Einsum in a step has operands of its ranks. ORT aborts on others, if an If hides them.
func (g *grower) fitsEinsum(step string) bool {
	parts := einsumPattern.FindStringSubmatch(step)
	return parts == nil || g.ranks[must(strconv.Atoi(parts[1]))] == len(parts[3]) && g.ranks[must(strconv.Atoi(parts[2]))] == len(parts[4])
}

var choicePattern = regexp.MustCompile(`\{[^{}]*\}`)

func (g *grower) fill(step string) string {
	step = choicePattern.ReplaceAllStringFunc(step, func(choices string) string {
		list := strings.Split(strings.Trim(choices, "{}"), "|")
		return list[g.random.IntN(len(list))]
	})
	// Later values are preferred, so that paths grow long.
	a, b := max(g.random.IntN(len(g.ranks)), g.random.IntN(len(g.ranks))), g.random.IntN(len(g.ranks))
	order := g.random.Perm(g.ranks[a])
	name := fmt.Sprint("v", len(g.ranks))
	return strings.NewReplacer(
		"$a", fmt.Sprint("v", a), "$b", fmt.Sprint("v", b), "$y", name, "$t", name+"t",
		"$k", fmt.Sprint(order[0]), "$j", fmt.Sprint(order[len(order)-1]), "$p", strings.ReplaceAll(fmt.Sprint(order), " ", ","),
	).Replace(step)
}

// try checks one model. It returns the rank of its output, or 0 if that is not to be built on.
func (g *grower) try(t *testing.T, model string) (int, error) {
	if err := os.WriteFile(g.path, pruned(model).Bytes(), 0o600); err != nil {
		return 0, err
	}
	s := &subject{Question: ask(t, g.path)}
	s.settingsFromAxes()
	v := s.proved(t)
	if !v.Batched || v.Reason != "" {
		g.refused++
	}
	if !v.Batched {
		return 0, nil
	}
	session, err := g.env.NewSession(t.Context(), g.path, cgo.SessionOptions{IntraOpThreads: 1})
	if err != nil {
		return 0, nil // The step does not fit its operands.
	}
	defer session.Close()
	s.plain = func(inputs ...tensor.Tensor) (tensor.List, error) {
		return session.Run(context.Background(), inputs, nil)
	}

	// Requests 0 and 2 are watched, and the others are their company.
	draws := []draw{{1, 3, 1}, {2, 7, 1}, {2, 1, []float32{1e-3, 30, 1e5}[g.random.IntN(3)]}, {1, 5, 1}}
	var requests, alone []tensor.List
	var failure error
	for _, d := range draws {
		d.length = min(max(d.length, v.MinPadLength), cmp.Or(v.MaxPadLength, math.MaxInt))
		if !v.Padded {
			d.length = 3
		}
		request := d.request(g.random, g.sized(s.Inputs, v.Ties))
		if len(requests) != 1 { // The longest is not padded, and may have any mask.
			fitMasks(v.Layout, request)
		}
		answer, err := s.plain(request...)
		if err == nil && (answer[0].Len() > maxElements || answer[0].Len() == 0) {
			return 0, nil // As above.
		}
		requests, alone, failure = append(requests, request), append(alone, answer), cmp.Or(failure, err)
	}
	if failure != nil {
		if _, err := s.together(v.Layout, requests); err == nil {
			return 0, fmt.Errorf("with %+v, a request is answered in company, but fails alone: %w", v.Layout, failure)
		}
		return 0, nil
	}
	if err := g.compare(s, v, requests, alone); err != nil {
		return 0, fmt.Errorf("with %+v: %w", v.Layout, err)
	}
	g.batched++
	if v.Padded {
		g.padded++
	}
	if rank := alone[0][0].Rank(); v.Reason == "" && rank <= 5 {
		return rank, nil
	}
	return 0, nil
}

// sized gives the axes N and M their sizes, which differ unless they are tied.
func (g *grower) sized(specs []tensor.Spec, ties []layout.Tie) []tensor.Spec {
	specs = layout.CloneSpecs(specs)
	for _, spec := range specs {
		for axis, name := range spec.Axes {
			if name == "N" || name == "M" {
				spec.Shape[axis] = map[string]int{"N": g.width, "M": 2 * g.width}[name]
			}
		}
	}
	for _, tie := range ties {
		specs[tie[1].Input].Shape[tie[1].Axis] = specs[tie[0].Input].Shape[tie[0].Axis]
	}
	return specs
}

var temporaryPattern = regexp.MustCompile(`\bv\d+\w*`)

// pruned returns a model without the nodes that its output does not need, which ORT would load and run.
func pruned(text string) testmodel.Model {
	m := parseModel(text)
	_, subgraphs, _ := strings.Cut(text, "\n")
	needed, all := []string{m.Outputs[0].Name}, m.Nodes
	m.Nodes = nil
	for _, n := range slices.Backward(all) {
		if slices.ContainsFunc(n.Outputs, func(name string) bool { return slices.Contains(needed, name) }) {
			m.Nodes, needed = append(m.Nodes, n), append(needed, n.Inputs...)
			for line := range strings.Lines(subgraphs) {
				if strings.HasPrefix(line, n.Outputs[0]+"t") { // one of the node's branches
					needed = append(needed, temporaryPattern.FindAllString(line, -1)...)
				}
			}
		}
	}
	slices.Reverse(m.Nodes)
	return m
}

var extremes = []float32{float32(math.NaN()), float32(math.Inf(1)), float32(math.Inf(-1)), math.MaxFloat32, -math.MaxFloat32, 1e20, 1e-42, 0}

func (g *grower) compare(s *subject, v Verdict, requests, alone []tensor.List) error {
	shared, err := g.sharedSession(s)
	if err != nil {
		return err
	}
	defer shared.Close()
	calm, err := s.served(shared, v.Layout, requests)
	if err != nil {
		return err
	}
	var stormy []tensor.List
	// Where NaN and infinities trip the run, finite company must still change nothing.
	for _, values := range [][]float32{extremes, {1e20, -1e20, 1e-42, 0}} {
		extreme := func(float32) float32 { return values[g.random.IntN(len(values))] }
		stormy, err = s.served(shared, v.Layout, []tensor.List{requests[0], s.changed(requests[1], extreme), requests[2], s.changed(requests[3], extreme)})
		if err != nil {
			return err
		}
		if stormy != nil {
			break
		}
	}
	switch {
	case calm == nil && stormy == nil:
		g.tripped++
		return nil
	case calm == nil:
		calm = stormy
	case stormy == nil:
		stormy = calm
	}
	for _, i := range []int{0, 2} {
		// The two runs have the same shapes and so the same kernels: not even rounding may differ.
		if err := compare.Lists(stormy[i], calm[i], 0, 0); err != nil {
			return fmt.Errorf("request %d depends on its company: %w", i, err)
		}
		g.compared++
		if err := near(stormy[i], alone[i]); err != nil {
			if !g.isSensitive(s, requests[i], alone[i]) {
				return fmt.Errorf("request %d has another answer alone: %w", i, err)
			}
			g.sensitive++
		}
	}
	return nil
}

// sharedSession builds the graph on which the runtime runs batches, with its tripwires.
func (g *grower) sharedSession(s *subject) (*cgo.Session, error) {
	graph := guard.NewPlan(s.File, cgo.Loaded().APIVersion()).Apply(guard.Shared)
	return g.env.NewSessionFromBytes(context.Background(), graph, cgo.SessionOptions{IntraOpThreads: 1})
}

// served is together on the shared session. It returns nil if the run trips, since the runtime then delivers nothing of it.
func (s *subject) served(shared *cgo.Session, plan layout.Layout, requests []tensor.List) ([]tensor.List, error) {
	batch := subject{Question: s.Question, plain: func(inputs ...tensor.Tensor) (tensor.List, error) {
		return shared.Run(context.Background(), inputs, nil)
	}}
	answers, err := batch.together(plan, requests)
	if err != nil && errors.Is(guard.Explain(err), guard.ErrTripped) {
		return nil, nil
	}
	return answers, err
}

// isSensitive reports whether plain ORT's own answer is no firmer than its rounding.
func (g *grower) isSensitive(s *subject, request, answer tensor.List) bool {
	for range 8 {
		nudged, err := s.plain(s.changed(request, func(f float32) float32 { return f * (1 + 2e-6*(g.random.Float32()-0.5)) })...)
		if err != nil || near(nudged, answer) != nil {
			return true
		}
	}
	return false
}

// changed returns request with f applied to the floats of its rows.
func (s *subject) changed(request tensor.List, f func(float32) float32) tensor.List {
	request = request.Clone()
	for i, spec := range s.Inputs {
		if floats, err := tensor.Data[float32](request[i]); err == nil && slices.Contains(spec.Axes, "B") {
			for k := range floats {
				floats[k] = f(floats[k])
			}
		}
	}
	return request
}
