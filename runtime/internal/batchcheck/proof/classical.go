package proof

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// classicalRules are for the operators that scikit-learn and tree libraries export to.
func classicalRules() family {
	return family{
		"ml:TreeEnsembleRegressor ml:TreeEnsemble": regressor("n_targets"),
		"ml:LinearRegressor":                       regressor("targets"),
		"ml:SVMRegressor":                          regressor(""),

		"ml:TreeEnsembleClassifier ml:LinearClassifier ml:SVMClassifier": {apply: classify, varying: first},

		"ml:Scaler ml:Imputer ml:Normalizer": {apply: func(c *call) { c.samples(); sameShape(c) }, varying: first},
		"ml:OneHotEncoder":                   {apply: oneHotEncode, varying: first},
		"ml:ArrayFeatureExtractor":           {apply: extractFeatures, varying: all},
		"ml:FeatureVectorizer":               {apply: vectorizeFeatures, varying: all},
		"ml:ZipMap":                          {apply: func(c *call) { c.emit(&value{kind: rowMaps, axes: []axis{c.samples()}}) }, varying: first},

		"StringNormalizer": {apply: normalizeStrings, varying: first},
		"ms:Tokenizer":     {apply: tokenize, varying: first},
		"TfIdfVectorizer":  {apply: countNGrams, varying: first, containers: true},
	}
}

// samples returns the axis of the samples in a table of features. These operators
// take a tensor of one axis for a single sample.
func (c *call) samples() axis {
	x := c.in[0]
	if x.rank() == 1 && x.varies() {
		c.refuse("takes "+x.axes[0].subject()+" for the features of one sample", "export the model with an input of two axes, [rows, features]")
	}
	if x.rank() == 1 {
		return axisOf(one)
	}
	c.across(x.axes[1:]...)
	return x.axes[0]
}

func regressor(targets string) rule {
	return rule{varying: first, apply: func(c *call) {
		c.emit(&value{axes: []axis{c.samples(), axisOf(number(c.integer(targets, 1)))}})
	}}
}

func classify(c *call) {
	samples, scores := c.samples(), c.freshAxis()
	labels := len(c.given("classlabels_strings").Strings) + len(c.given("classlabels_ints").Ints) + len(c.given("classlabels_int64s").Ints)
	switch op := c.node.OpType; {
	case op != "TreeEnsembleClassifier" && labels <= 2 && c.given("post_transform").String == "PROBIT" && samples.varies():
		// ONNX Runtime makes room for two scores a row, and packs one for each at the start.
		c.refuse("gives one row's score to another, with PROBIT and two classes", "export the model with another post_transform")
	case op == "TreeEnsembleClassifier", op == "LinearClassifier" && (labels == 2 || labels == len(c.given("intercepts").Floats)):
		scores = axisOf(number(labels))
	case op == "SVMClassifier" && len(c.given("prob_a").Floats) > 0:
		scores = axisOf(number(labels))
	}
	c.emit(&value{axes: []axis{samples}}, &value{typ: tensor.Float32, axes: []axis{samples, scores}})
}

func oneHotEncode(c *call) {
	categories := len(c.given("cats_strings").Strings) + len(c.given("cats_int64s").Ints)
	c.emit(&value{typ: tensor.Float32, axes: append(slices.Clone(c.in[0].axes), axisOf(number(categories)))})
}

func extractFeatures(c *call) {
	x, indices := c.in[0], c.in[1]
	last := x.rank() - 1
	if x.axes[last].varies() {
		c.refuseAlong("picks from", x.axes[last])
	}
	axes := replaced(x.axes, last, c.regroup(indices.axes, []size{c.fixRows(volume(indices.axes))})...)
	if last == 0 {
		axes = append(axesOf(one), axes...)
	}
	c.emit(&value{typ: x.typ, axes: axes})
}

func vectorizeFeatures(c *call) {
	samples, width := c.samples(), int64(0)
	for i, v := range c.in {
		if v.rank() == 1 {
			c.across(v.axes[0], samples)
		}
		c.together(v.axes[0], samples)
		c.across(v.axes[1:]...)
		width += c.given("inputdimensions").Ints[i]
	}
	c.emit(&value{typ: tensor.Float32, axes: []axis{samples, axisOf(number(width))}})
}

func normalizeStrings(c *call) {
	x := c.in[0]
	if len(c.given("stopwords").Strings) > 0 {
		c.refuse("drops stop words, and with them whole rows", "export the model without stop words in this node")
	}
	c.across(x.axes[:x.rank()-1]...)
	sameShape(c)
}

func tokenize(c *call) {
	c.emit(&value{kind: tokens, axes: append(slices.Clone(c.in[0].axes), c.freshAxis()), filler: c.given("pad_value").String})
}

func countNGrams(c *call) {
	x := c.in[0]
	if x.kind != tokens || slices.Contains(c.given("pool_strings").Strings, x.filler) {
		c.plain(x)
	}
	features := axisOf(number(slices.Max(c.given("ngram_indexes").Ints) + 1))
	c.across(x.axes[x.rank()-1])
	c.emit(&value{typ: tensor.Float32, axes: replaced(x.axes, x.rank()-1, features)})
}
