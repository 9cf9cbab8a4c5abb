package text_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/ortlane/ortlane/text"
)

var generations = flag.String("generations", "", "the `file` that testdata/generations.py wrote")

func TestGreedyTokensMatchTransformers(t *testing.T) {
	if *generations == "" {
		t.Skip("it needs real exports: see testdata/generations.py")
	}
	var byFolder map[string][]struct {
		Prompt, Text string
		MaxTokens    int
		IDs          []int64
	}
	if err := json.Unmarshal(must(os.ReadFile(*generations))(t), &byFolder); err != nil || len(byFolder) == 0 {
		t.Fatalf("%d exports, %v", len(byFolder), err)
	}
	for dir, cases := range byFolder {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			rt, _ := open(t)
			g := must(text.NewGenerator(t.Context(), rt, dir, text.Config{}))(t)
			compare := func(i int) {
				c := cases[i]
				got, err := g.Complete(t.Context(), c.Prompt, text.GenerateOptions{MaxTokens: c.MaxTokens})
				if err != nil || !slices.Equal(got.IDs, c.IDs) || got.Text != c.Text {
					t.Errorf("got %+v, %v\nwant %+v", got, err, c)
				}
			}
			for i := range cases {
				compare(i)
			}
			alone := g.Model().Stats()
			var callers sync.WaitGroup
			for i := range cases {
				callers.Go(func() { compare(i) })
			}
			callers.Wait()
			all := g.Model().Stats()
			steps, runs := all.Rows-alone.Rows, all.Runs-alone.Runs
			t.Logf("%d prompts; together they took %d steps in %d runs", len(cases), steps, runs)
			if runs == steps {
				t.Errorf("no run was shared: %s", all.Reason)
			}
		})
	}
}
