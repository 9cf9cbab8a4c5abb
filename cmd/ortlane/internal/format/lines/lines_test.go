package lines

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/formattest"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func read(content string) ([]format.Record, error) {
	text, err := formattest.Text(content)
	if err != nil {
		return nil, err
	}
	return formattest.ReadAll(NewReader(text, format.Schema{Inputs: []tensor.Spec{{Name: "text", Type: tensor.String}}}, Options{}))
}

func TestEachLineKeepsItsNumber(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := append(rapid.SliceOf(rapid.SampledFrom([]string{"", "a", ` "b", é `, "# c\t1"})).Draw(t, "lines"), "last")
		end := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")
		records, err := read(strings.Join(want, end) + strings.Repeat(end, rapid.IntRange(0, 3).Draw(t, "ends")))
		var got []string
		for i, record := range records {
			if record.Line == i+1 && record.Err == nil {
				got = append(got, layout.Strings(record.Tensors[0])...)
			}
		}
		if err != nil || len(records) != len(want) || !slices.Equal(got, want) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestOtherFormatsAreRefusedAndProseIsNot(t *testing.T) {
	for first, refused := range map[string]bool{
		`{"id": 1}`: true, "id,text": true, `"Text";"label"`: true, "id\ttext\tlabel": true, "t\x00e\x00": true,
		"text": false, "Text, images, and sound.": false, "Images, text, and sound": false, "{braces} are fine": false,
	} {
		if _, err := read(first + "\nmore\n"); (err != nil) != refused {
			t.Errorf("%q: got %v", first, err)
		}
	}
}
