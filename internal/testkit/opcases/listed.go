package opcases

import (
	"cmp"
	_ "embed" // for the list
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

//go:embed cases.txt
var list string

var (
	domains = map[string]string{"ms": "com.microsoft", "ml": "ai.onnx.ml", "nchwc": "com.microsoft.nchwc"}
	types   = map[string]tensor.Type{
		"f": tensor.Float32, "d": tensor.Float64, "h": tensor.Float16, "b": tensor.Bool, "s": tensor.String,
		"i8": tensor.Int8, "i16": tensor.Int16, "i32": tensor.Int32, "i64": tensor.Int64,
		"u8": tensor.Uint8, "u32": tensor.Uint32, "u64": tensor.Uint64,
	}
	operatorSyntax = regexp.MustCompile(`^(?:(\w+)\.)?(\w+)(?:@(\d+))?(?:<(.*)>)?$`)
	inputSyntax    = regexp.MustCompile(`^(!?)(\w+)\[(.*)\](?:=(.*))?$`)
)

// Listed returns the cases of cases.txt, which has the operators, types and attributes that ONNX's own cases lack.
func Listed() (cases []Case) {
	for number, line := range strings.Split(list, "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		parts := append(strings.Split(line, " | "), "1")
		words := strings.Fields(parts[0])
		op := operatorSyntax.FindStringSubmatch(words[0])
		for typ := range strings.SplitSeq(op[4], ",") {
			c := Case{
				Name:   fmt.Sprintf("%s/%d%s", strings.TrimPrefix(op[1]+"."+op[2], "."), number+1, typ),
				Node:   testmodel.Node{Op: op[2], Domain: domains[op[1]]},
				Opsets: map[string]int{"": integer(cmp.Or(op[3], "21")), "ai.onnx.ml": 3, "com.microsoft": 1, "com.microsoft.nchwc": 1},
			}
			for _, word := range words[1:] {
				c.Node.Attributes = append(c.Node.Attributes, attribute(word))
			}
			for word := range strings.FieldsSeq(strings.ReplaceAll(parts[1], "T[", typ+"[")) {
				c.addInput(word)
			}
			for i := range integer(parts[2]) {
				c.Node.Outputs = append(c.Node.Outputs, fmt.Sprint("y", i))
			}
			cases = append(cases, c)
		}
	}
	return cases
}

func (c *Case) addInput(word string) {
	if word == "_" {
		c.Node.Inputs = append(c.Node.Inputs, "")
		return
	}
	name, input := fmt.Sprint("x", len(c.Node.Inputs)), inputSyntax.FindStringSubmatch(word)
	typ, values := types[input[2]], []float64{1, 2, 3, 2, 1}
	switch {
	case input[4] != "":
		values = each(input[4], number)
	case typ == tensor.Float32 || typ == tensor.Float64 || typ == tensor.Float16:
		values = []float64{0.5, 0.25, 0.875, 0.125, 0.75, 0.375, 0.625}
	}
	if input[1] == "!" {
		c.Constants = append(c.Constants, name)
	}
	c.Node.Inputs = append(c.Node.Inputs, name)
	c.Inputs = append(c.Inputs, Fill(name, typ, each(input[3], integer), values...))
}

func attribute(word string) testmodel.Attribute {
	name, value, _ := strings.Cut(word, "=")
	items, isList := strings.CutPrefix(strings.TrimSuffix(value, "]"), "[")
	isNumber := strings.ContainsAny(items[:1], "-0123456789")
	isFloat := isNumber && strings.Contains(items, ".")
	switch {
	case isList && isFloat:
		return testmodel.Floats(name, each(items, func(s string) float32 { return float32(number(s)) })...)
	case isList && isNumber:
		return testmodel.Ints(name, each(items, integer)...)
	case isList:
		return testmodel.Strings(name, strings.Split(items, ",")...)
	case isFloat:
		return testmodel.Float(name, float32(number(value)))
	case isNumber:
		return testmodel.Int(name, integer(value))
	}
	return testmodel.String(name, value)
}

func each[T any](list string, parse func(string) T) (items []T) {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		items = append(items, parse(item))
	}
	return items
}

func integer(s string) int    { return must(strconv.Atoi(s)) }
func number(s string) float64 { return must(strconv.ParseFloat(s, 64)) }
