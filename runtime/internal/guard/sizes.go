package guard

import (
	"math"
	"slices"
	"strings"
)

// emptiness says how likely an operator is to make an empty tensor from others that are not.
type emptiness int

const (
	never  emptiness = iota
	seldom           // only for an odd request, so a tripwire is cheapest
	often            // in ordinary use, so the operators that follow have guards
)

var (
	// Containers count too, since a tripwire cannot look into them.
	oftenEmpty = setOf("Compress NonMaxSuppression StringSplit StringNormalizer ms.Tokenizer " +
		"SequenceEmpty SequenceConstruct SplitToSequence Optional")
	seldomEmpty = setOf("AffineGrid BlackmanWindow CenterCropPad Col2Im ConvTranspose Crop DFT DynamicSlice HammingWindow HannWindow " +
		"MaxUnpool MelWeightMatrix STFT ms.ConvTransposeWithDynamicPads ms.CropAndResize ms.Pad ms.Range ms.UnfoldTensor " +
		"ms.NhwcMaxPool ms.QLinearAveragePool ms.MaxpoolWithMask nchwc.MaxPool nchwc.AveragePool")
	pools = setOf("MaxPool AveragePool LpPool")

	shapedByValues = setOf("Slice Range Expand Tile Pad Split TopK Reshape")
	// The other inputs of these may be empty without making the outputs so.
	sizedByFirstInput = setOf("Reshape Expand Tile Resize Squeeze Unsqueeze Pad ScatterND ScatterElements")
)

// hasEmptyData reports whether an input may make the outputs empty by being so.
func (u *use) hasEmptyData() bool {
	switch op := u.node.Operator(); {
	case op == "Shape", op == "Size", op == "ConstantOfShape": // A scalar's shape is empty, but no guarded operator gets one.
		return false
	case sizedByFirstInput[op], strings.HasPrefix(op, "Reduce"):
		return u.in(0).mayBeEmpty
	case op == "Concat":
		return !slices.ContainsFunc(u.inputs, func(f fact) bool { return !f.mayBeEmpty })
	}
	return slices.ContainsFunc(u.inputs, func(f fact) bool { return f.mayBeEmpty })
}

// shapeVaries reports whether requests can give output i different shapes.
func (u *use) shapeVaries(i int) bool {
	if op := u.node.Operator(); op == "Shape" || op == "Size" {
		return u.in(0).rankVaries
	}
	computed := slices.ContainsFunc(u.inputs[min(1, len(u.inputs)):], func(f fact) bool { return !f.absent && f.values == nil })
	return slices.ContainsFunc(u.inputs, func(f fact) bool { return f.shapeVaries }) || computed && shapedByValues[u.node.Operator()] || u.emptiness(i) == often
}

// rankVaries reports whether requests can give the outputs different ranks.
func (u *use) rankVaries() bool {
	switch op := u.node.Operator(); {
	case op == "Squeeze" && !u.given(1) && u.node.Attribute("axes") == nil:
		return u.in(0).shapeVaries
	case op == "ConstantOfShape":
		return u.in(0).shapeVaries
	case op == "Reshape":
		return u.in(1).shapeVaries
	case op == "Expand", op == "Squeeze", op == "Unsqueeze", strings.HasPrefix(op, "Reduce"):
		return u.in(0).rankVaries || u.in(1).shapeVaries
	}
	return slices.ContainsFunc(u.inputs, func(f fact) bool { return f.rankVaries })
}

// emptiness judges output i.
func (u *use) emptiness(i int) emptiness {
	op, safe := u.node.Operator(), true
	switch {
	case oftenEmpty[op], op == "NonZero" && !u.in(0).never.has(zero):
		return often
	case seldomEmpty[op], u.node.Domain != "" && u.node.Domain != "ai.onnx.ml" && !strings.HasPrefix(u.node.Domain, "com.microsoft"):
		safe = false
	case op == "ConstantOfShape":
		safe = u.in(0).never.has(zero)
	case op == "Expand", op == "Tile", op == "OneHot", op == "TopK" && u.given(1):
		safe = u.in(1).never.has(zero)
	case op == "Range":
		safe = slices.Equal(u.in(0).values, []float64{0}) && u.in(1).never.has(zero|negative) && u.in(2).never.has(zero|negative)
	case op == "Pad":
		safe = u.in(1).never.has(negative) || !u.given(1) && atLeast(u.attribute("pads"), 0)
	case op == "Resize", op == "Upsample":
		safe = u.enlarges() || u.given(3) && u.in(3).never.has(zero) && u.node.Attribute("keep_aspect_ratio_policy") == nil
	case op == "Slice":
		safe = u.sliceKeepsSome()
	case op == "Split" && (u.given(1) || u.node.Attribute("split") != nil):
		safe = u.in(1).never.has(zero) || atLeast(u.attribute("split"), 1)
	case op == "Split": // Equal parts are rounded up, which may leave nothing for the last.
		safe = u.node.Attribute("num_outputs") == nil || i <= len(u.outputs)/2
	case pools[op]:
		safe = !slices.Contains(u.windowed(u.attribute("kernel_shape")), 0)
	}
	if safe {
		return never
	}
	return seldom
}

func atLeast(values []float64, least float64) bool {
	return len(values) > 0 && slices.Min(values) >= least
}

// enlarges reports whether a Resize or an Upsample has constant scales of 1 or more.
func (u *use) enlarges() bool {
	if u.node.OpType == "Upsample" {
		return true // ORT refuses smaller scales.
	}
	crops := u.node.Attribute("coordinate_transformation_mode")
	scales := u.in(max(min(2, len(u.inputs)-1), 0)).values
	return atLeast(scales, 1) && (crops == nil || crops.Ref == "" && crops.String != "tf_crop_and_resize")
}

func (u *use) sliceKeepsSome() bool {
	starts, ends := u.operand(1, "starts"), u.operand(2, "ends")
	axes, steps := u.operand(3, "axes", 0), u.operand(4, "steps", 1)
	if starts == nil || !atLeast(steps, 1) {
		return false
	}
	if atLeast(starts, 0) && slices.Max(starts) == 0 && u.in(2).never.has(zero|negative) {
		return true
	}
	for k, start := range starts {
		if k >= len(ends) {
			return false
		}
		// A slice that keeps some of the least size keeps some of any, unless it ends before a fixed place.
		size, end, dims := 1.0, ends[k], u.in(0).dims
		if len(axes) == len(starts) && math.Abs(axes[k]+0.5) < float64(len(dims)) {
			size = float64(dims[(int(axes[k])+len(dims))%len(dims)])
		}
		clamp := func(at float64) float64 {
			if at < 0 {
				at += size
			}
			return min(max(at, 0), size)
		}
		if start < 0 && end >= 0 && end < math.MaxInt32 || clamp(start) >= clamp(end) {
			return false
		}
	}
	return true
}

// windowed returns the least spatial sizes after a convolution or a pool, with a 0 if one may be empty or is unknown.
func (u *use) windowed(kernel []float64) []int {
	axes := len(kernel)
	pads := u.attribute("pads", make([]float64, 2*axes)...)
	ones := slices.Repeat([]float64{1}, axes)
	strides, dilations := u.attribute("strides", ones...), u.attribute("dilations", ones...)
	if axes == 0 || len(pads) != 2*axes || len(strides) != axes || len(dilations) != axes || !atLeast(strides, 1) {
		return []int{0}
	}
	sizes, autoPad := make([]int, axes), u.node.Attribute("auto_pad")
	for k := range sizes {
		size := 1.0
		if dims := u.in(0).dims; len(dims) == axes+2 {
			size = float64(dims[k+2])
		}
		spare := size + pads[k] + pads[k+axes] - dilations[k]*(kernel[k]-1) - 1
		if autoPad != nil && strings.HasPrefix(autoPad.String, "SAME") {
			spare = size - 1
		}
		sizes[k] = int(max(math.Floor(spare/strides[k])+1, 0))
	}
	return sizes
}

var (
	keepsShape = setOf("Identity Cast Relu LeakyRelu PRelu Elu Selu Gelu Sigmoid HardSigmoid HardSwish Tanh Softplus Mish Clip Erf Sqrt Exp Log Neg Abs " +
		"Softmax Dropout LRN BatchNormalization InstanceNormalization GroupNormalization LayerNormalization QuantizeLinear DequantizeLinear")
	broadcasts = setOf("Add Sub Mul Div Mod Pow Max Min Sum Where Equal")
)

// dimsOf returns the least sizes of the first output, for the operators that lead to a slice, a pool or a shape.
func (u *use) dimsOf() []int {
	x := u.in(0).dims
	switch op := u.node.Operator(); {
	case op == "Shape":
		if !slices.Equal(u.attribute("start", 0), []float64{0}) || u.node.Attribute("end") != nil {
			return []int{1}
		}
		return []int{max(len(x), 1)}
	case op == "Reshape":
		return filledDims(u.in(1).values)
	case op == "Transpose" && x == nil:
		return filledDims(make([]float64, len(u.attribute("perm"))))
	case x == nil:
	case keepsShape[op], op == "Pad" && u.emptiness(0) == never, (op == "Resize" || op == "Upsample") && u.enlarges():
		return x
	case op == "Concat" && !u.in(0).mayBeEmpty:
		return x
	case op == "Slice":
		return slices.Repeat([]int{1}, len(x))
	case op == "Unsqueeze":
		if axes := u.operand(1, "axes"); axes != nil {
			return slices.Repeat([]int{1}, len(x)+len(axes))
		}
	case op == "Gather" && len(x) > 0 && u.in(1).dims != nil:
		return slices.Repeat([]int{1}, len(x)-1+len(u.in(1).dims))
	case op == "Transpose":
		return permuted(x, u.attribute("perm"))
	case pools[op]:
		return u.afterWindows(u.attribute("kernel_shape"))
	case (op == "Conv" || op == "com.microsoft.FusedConv") && u.node.Attribute("kernel_shape") != nil:
		return u.afterWindows(u.attribute("kernel_shape"))
	case broadcasts[op]:
		return u.broadcast()
	}
	return nil
}

func (u *use) afterWindows(kernel []float64) []int {
	if len(u.in(0).dims) != len(kernel)+2 || len(u.windowed(kernel)) != len(kernel) {
		return nil
	}
	dims := append([]int{1, 1}, u.windowed(kernel)...)
	for axis := range dims {
		dims[axis] = max(dims[axis], 1)
	}
	return dims
}

func filledDims(shape []float64) (dims []int) {
	for _, size := range shape {
		dims = append(dims, int(min(max(size, 1), math.MaxInt32)))
	}
	return dims
}

func permuted(x []int, order []float64) (dims []int) {
	for _, axis := range order {
		if len(order) != len(x) || axis < 0 || int(axis) >= len(x) {
			return nil
		}
		dims = append(dims, x[int(axis)])
	}
	return dims
}

func (u *use) broadcast() []int {
	dims := []int{}
	for _, f := range u.inputs {
		if f.dims == nil {
			return nil
		}
		dims = slices.Insert(dims, 0, make([]int, max(len(f.dims)-len(dims), 0))...)
		for axis, size := range f.dims {
			at := len(dims) - len(f.dims) + axis
			dims[at] = max(dims[at], size)
		}
	}
	return dims
}
