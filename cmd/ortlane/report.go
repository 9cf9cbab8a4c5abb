package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// reportVersion is in every JSON report. Fields may be added without changing it.
const reportVersion = 1

// report is a result that can be shown as text, or as JSON by its fields.
type report interface{ describe(*page) }

// reportFlags choose the form of a report.
type reportFlags struct{ json bool }

func (f *reportFlags) register(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&f.json, "json", false, "write the report as JSON")
}

func (f *reportFlags) write(out io.Writer, r report) error {
	if f.json {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	var p page
	r.describe(&p)
	_, err := io.WriteString(out, p.String())
	return err
}

// page is the text of a report.
type page struct{ strings.Builder }

// field writes a label, and beside it a line for each value.
func (p *page) field(label string, values ...string) {
	for _, value := range values {
		fmt.Fprintf(p, "%-12s%s\n", label, printable(value))
		label = ""
	}
}

func (p *page) fieldf(label, format string, args ...any) {
	p.field(label, fmt.Sprintf(format, args...))
}

// seconds is a time in a report.
type seconds float64

func secondsOf(d time.Duration) seconds { return seconds(d.Seconds()) }

func (s seconds) String() string {
	switch {
	case s < 0.9995e-3:
		return figure(float64(s)*1e6) + " µs"
	case s < 0.9995:
		return figure(float64(s)*1e3) + " ms"
	}
	return figure(float64(s)) + " s"
}

// byteSize is an amount of memory in a report.
type byteSize int64

func (b byteSize) String() string {
	size, units := float64(b), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; size >= 1024 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	return figure(size) + " " + units[0]
}

// figure writes three significant digits, or all of a larger whole number, in groups.
func figure(f float64) string {
	if f < 999.5 {
		return strconv.FormatFloat(f, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(math.Round(f), 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return figure(float64(n)) + " " + noun
}
