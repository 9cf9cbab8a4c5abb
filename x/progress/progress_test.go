package progress

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhatIsWritten(t *testing.T) {
	for want, open := range map[string]func(io.Writer) *Line{
		"\rfirst\rlàte \r    \rnote\n": func(w io.Writer) *Line { return &Line{out: w, terminal: true, interval: redrawInterval} },
		"làte\nnote\n":                 func(w io.Writer) *Line { return New(w, time.Second) },
		"note\n":                       func(w io.Writer) *Line { return New(w, 0) },
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			line := open(&out)
			line.Show(func() string { return "first" })
			line.Show(func() string { return "too soon" })
			time.Sleep(time.Second)
			line.Show(func() string { return "làte" })
			line.Printf("note")
			line.Clear()
			if out.String() != want {
				t.Errorf("got %q, want %q", &out, want)
			}
		})
	}
}
