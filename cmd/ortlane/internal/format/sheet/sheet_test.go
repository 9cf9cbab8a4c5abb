package sheet

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/formattest"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/jsonl"
	"github.com/ortlane/ortlane/internal/compare"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func read(content string, schema format.Schema, options Options) ([]format.Record, error) {
	text, err := formattest.Text(content)
	if err != nil {
		return nil, err
	}
	return formattest.ReadAll(NewReader(text, schema, options))
}

// show gives the notes, the records as JSON, and a fatal error, each on a line.
func show(content string, schema format.Schema, options Options) string {
	var out strings.Builder
	options.Note = func(note string) { fmt.Fprintln(&out, "note:", note) }
	records, err := read(content, schema, options)
	w := jsonl.NewWriter(&out)
	for _, record := range records {
		_ = w.Write(record) // a Builder takes every write
	}
	_ = w.Finish()
	if err != nil {
		fmt.Fprintln(&out, "fatal:", err)
	}
	return out.String()
}

func schemaOf(inputs ...tensor.Spec) format.Schema { return format.Schema{Inputs: inputs} }

var (
	pair   = schemaOf(tm.Spec("x", tensor.Float32, "n", 2))
	people = format.Schema{Keep: []string{"id"}, Inputs: []tensor.Spec{tm.Spec("net_income", tensor.Float64, "n", 1), tm.Spec("city", tensor.String, "n")}}
)

// saved holds one table, as various programs save it.
var saved = map[string]string{
	"plain":          "x0,x1\n1.5,-2\n1234.5,0.25\n",
	"no header":      "1.5,-2\n1234.5,0.25",
	"Excel":          "\ufeffx0,x1,,\r\n1.5,-2,,\r\n\"1,234.50\",0.25,,\r\n,,,\r\n",
	"German":         "x0;x1\r\n1,5;-2\r\n1.234,5;0,25\r\n",
	"French":         "sep=;\nx0;x1\n1,5;\u22122\n1\u202f234,5;0,25\n",
	"Swiss":          "x0;x1\n1.5;-2\n1'234.5;.25\n",
	"Macintosh":      "x0\tx1\r1.5\t-2\r1234.5\t2.5E-01\r",
	"pandas":         ",x_0,x_1\n0,1.5,-2.0\n1,1234.5,0.25\n",
	"pandas twice":   "Unnamed: 0,x0,x1\n0,1.5,-2.0\n1,1234.5,0.25\n",
	"margins":        ",,\n,x0,x1\n,1.5,-2\n,1234.5,0.25\n,,\n",
	"another order":  "X 2,X 1\n-2,1.5\n0.25,1234.5\n",
	"spaces":         "x0, x1\n1.5, -2\n\n1234.5, \"0.25\"\n\x1a",
	"accounts":       "x0|x1\n1.50|(2.00)\n1,234.50|0.25\n",
	"trailing minus": "x0,x1\n１.５,2-\n1234.5,0.25\n",
	"arrays":         "x\n\"[1.5, -2]\"\n\"[1234.5, 0.25]\"\n",
}

func TestATableReadsTheSameHoweverSaved(t *testing.T) {
	for name, content := range saved {
		if got := show(content, pair, Options{}); got != `{"x":[[1.5,-2]]}`+"\n"+`{"x":[[1234.5,0.25]]}`+"\n" {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}

func TestNotesAndErrors(t *testing.T) {
	missing := pair
	missing.MissingAsNaN = true
	for _, c := range []struct {
		content string
		schema  format.Schema
		options Options
		want    []string // a part of each line
	}{
		{"b,a\n1,2\n", pair, Options{}, []string{`file's order: "b", "a"`, "[[1,2]]"}},
		{"b,c,a\n1,x,2\n", pair, Options{Columns: []string{"a", "b"}}, []string{"[[2,1]]"}},
		{"a,b,c\n1,2,3\n", pair, Options{}, []string{"fatal: line 1: the 3 columns"}},
		{"Sales\n\nx0,x1\n1,2\n3\n4,five\n5,\n6,7,8\nx0,x1\n9,10\n", pair, Options{}, []string{
			"starts at line 3", "[[1,2]]", `"line":5,"error":"expected 2 cells, got 1`, `"line":6,"error":"column \"x1\": \"five\" is not`,
			"--missing-as-nan", `"line":8`, "repeats the header", "[[9,10]]",
		}},
		{"x0,x1\n,\n1,NA\n \n", missing, Options{}, []string{`[["NaN","NaN"]]`, `[[1,"NaN"]]`}},
		{"x0;x1\n1.234;5\n", pair, Options{}, []string{"may mean 1.234 or 1234"}},
		{"x0;x1\n1.234;5\n", pair, Options{Decimal: ','}, []string{"[[1234,5]]"}},
		{"x0;x1\n1.234;5\n0,5;1\n", pair, Options{}, []string{"[[1234,5]]", "[[0.5,1]]"}},
		{"0,1\n2,3\n", pair, Options{}, []string{"--header yes or --header no"}},
		{",0\n0,1.5\n", pair, Options{}, []string{"--header yes or --header no"}},
		{",2024\n0,1.5\n", pair, Options{}, []string{"--header yes or --header no"}},
		{"0,1\n2,3\n", pair, Options{Header: HeaderAbsent}, []string{"[[0,1]]", "[[2,3]]"}},
		{"x0,x1\n1,2\n\"3,4\n5,6\n", pair, Options{}, []string{"[[1,2]]", "fatal: line 3: a quote is not closed"}},
		{"City,ID,Net Income\n\"a\nb\",007,1\n\xfc,8,2\nc,9,-\n", people, Options{}, []string{
			`{"id":"007","net_income":[[1]],"city":["a\nb"]}`, `"id":"8","line":4,"error":"column \"City\"`, `"line":5`,
		}},
		{"id,city\n1,a\n", people, Options{}, []string{`no column for the input "net_income"`}},
		{"id,city,city,net_income\n", people, Options{}, []string{"more than one column"}},
		{"x\x000\x00,\x00", pair, Options{}, []string{"--encoding"}},
		// A data frame that is one feature short.
		{",a\n0,5\n", pair, Options{}, []string{"fatal: line 1: the 1 columns"}},
		{",a\n0,1\n", pair, Options{}, []string{"fatal: line 1: the 1 columns"}},
		{"Unnamed: 0,a\n0,5\n", pair, Options{}, []string{"fatal: line 1: the 1 columns"}},
		{"Unnamed: 0,0\n0,5\n", pair, Options{}, []string{"fatal: line 1: the 1 columns"}},
		{",0\n0,5\n1,6\n", pair, Options{Header: HeaderPresent}, []string{"fatal: line 1: the 1 columns"}},
		{"Sales\n,a\n0,5\n", pair, Options{}, []string{"fatal: line 2: the 1 columns"}},
		{"index,a\n0,5\n", pair, Options{}, []string{"may label the rows"}},
		{"index,a\n0,5\n", pair, Options{Columns: []string{"index", "a"}}, []string{"[[0,5]]"}},
		{"a\n1,5\n", pair, Options{}, []string{"--skip-lines 1"}},
		{"a\n1,5\n", pair, Options{SkipLines: 1}, []string{"[[1,5]]"}},
		{"Unnamed: 0,a,b\n0,5,6\n", schemaOf(tm.Spec("x", tensor.Float32, "n", "m")), Options{}, []string{"file's order", "[[5,6]]"}},
		// Empty rows keep their places, except below the table.
		{"x0,x1\n,\n1,2\n,\n\n3,4\n,\n,\n", pair, Options{}, []string{`"line":2`, "[[1,2]]", `"line":4`, "[[3,4]]"}},
		{",\n1,2\n", missing, Options{}, []string{`[["NaN","NaN"]]`, "[[1,2]]"}},
		{"x\n1\n\n\"\"\n2\n\n", schemaOf(tm.Spec("x", tensor.Float32, "n")), Options{}, []string{"[1]", `"line":3`, `"line":4`, "[2]"}},
		{"x\n\"a\nb\"\n\nc\n", schemaOf(tm.Spec("x", tensor.String, "n")), Options{}, []string{`["a\nb"]`, `[""]`, `["c"]`}},
		{"x0\tx1\n1.234\t5\n0,5\t1\n", pair, Options{}, []string{"[[1.234,5]]", "fatal: line 3: there are decimal commas"}},
		{"PK\x03\x04", pair, Options{}, []string{"save the sheet as CSV"}},
	} {
		got := strings.Split(strings.TrimSpace(show(c.content, c.schema, c.options)), "\n")
		for i := range max(len(got), len(c.want)) {
			if len(got) != len(c.want) || !strings.Contains(got[i], c.want[i]) {
				t.Errorf("%q: got\n%s\nwant %q", c.content, strings.Join(got, "\n"), c.want)
				break
			}
		}
	}
}

func TestTheDecimalMarkDoesNotDependOnHowTextArrives(t *testing.T) {
	// The number that settles it is further down than a buffer reaches.
	content := "x0;x1\n1,234;5\n" + strings.Repeat("1;"+strings.Repeat("0", 100)+"\n", 3000) + "0,5;1\n"
	for _, source := range []io.Reader{strings.NewReader(content), iotest.OneByteReader(strings.NewReader(content))} {
		text, err := format.Text(bufio.NewReader(source), nil)
		if err != nil {
			t.Fatal(err)
		}
		first, err := NewReader(text, pair, Options{}).Read()
		if err := errors.Join(err, first.Err, compare.Lists(first.Tensors, tensor.List{tensor.New("x", []float32{1.234, 5}, 1, 2)}, 0, 0)); err != nil {
			t.Error(err)
		}
	}
}

func TestReadsWhatEncodingCSVWrites(t *testing.T) {
	schema := schemaOf(people.Inputs...)
	rapid.Check(t, func(t *rapid.T) {
		var content strings.Builder
		w := csv.NewWriter(&content)
		w.Comma, w.UseCRLF = rapid.SampledFrom([]rune(",;\t|")).Draw(t, "delimiter"), rapid.Bool().Draw(t, "CRLF")
		mark := rapid.SampledFrom([]string{".", ","}).Draw(t, "mark")
		rows, line := [][]string{{"city", "net_income"}}, 2
		var want []format.Record
		for range rapid.IntRange(1, 8).Draw(t, "rows") {
			city, income := rapid.StringMatching(`[a-zé ,;|"\t\n]{0,8}`).Draw(t, "city"), rapid.Float64().Draw(t, "income")
			if rapid.Bool().Draw(t, "like thousands") {
				income = float64(rapid.IntRange(1000, 9999).Draw(t, "thousandths")) / 1000
			}
			rows = append(rows, []string{city, strings.Replace(strconv.FormatFloat(income, 'g', -1, 64), ".", mark, 1)})
			want = append(want, format.Record{Line: line, Tensors: tensor.List{tensor.New("net_income", []float64{income}, 1, 1), tensor.New("city", []string{city}, 1)}})
			line += 1 + strings.Count(city, "\n")
		}
		// One number settles the mark, wherever it stands.
		if err := w.WriteAll(append(rows, []string{"", "0" + mark + "5"})); err != nil {
			t.Fatal(err)
		}
		got, err := read(content.String(), schema, Options{})
		if err != nil || len(got) != len(want)+1 {
			t.Fatalf("%q: %d records, %v", content.String(), len(got), err)
		}
		for i, w := range want {
			if err := compare.Lists(got[i].Tensors, w.Tensors, 0, 0); err != nil || got[i].Line != w.Line {
				t.Fatalf("%q: line %d as %d: %v, %v", content.String(), w.Line, got[i].Line, got[i].Err, err)
			}
		}
	})
}

func FuzzReader(f *testing.F) {
	for _, content := range saved {
		f.Add(content, byte(0))
	}
	f.Add("id,net_income,city\n1,2,\"a\nb\"\n", byte(1))
	schemas := []format.Schema{pair, people, schemaOf(tm.Spec("x", tensor.Int32, "n", "m")), schemaOf(tm.Spec("x", tensor.String, "n"))}
	f.Fuzz(func(t *testing.T, content string, choice byte) {
		records, _ := read(content, schemas[choice%4], Options{Header: Header(choice / 4 % 3), Decimal: []rune{0, '.', ','}[choice/12%3]})
		if err := formattest.Check(records); err != nil {
			t.Fatal(err)
		}
	})
}
