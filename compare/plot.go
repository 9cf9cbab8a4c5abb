package main

import (
	"bytes"
	"errors"
	"image/color"
	"math"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// inks stay distinct under colour blindness. They are in the order of plotted.
var inks = []color.RGBA{{0, 0, 0, 255}, {0, 114, 178, 255}, {86, 180, 233, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}}

var plotted = append([]string{ortlane}, peers...)

// savePlot draws p99 against throughput: a panel for each model under closed loops.
func savePlot(all *results, path string) error {
	if path == "" {
		return nil
	}
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	var panels []*plot.Plot
	for _, model := range all.models() {
		if p := panel(all, model); p != nil {
			panels = append(panels, p)
		}
	}
	if len(panels) == 0 {
		return errors.New("there is nothing to plot: measure a case with a number of callers")
	}
	const width, height, legendHeight = 3.6 * vg.Inch, 2.7 * vg.Inch, 0.4 * vg.Inch
	tiles := draw.Tiles{Cols: 3, Rows: (len(panels) + 2) / 3, PadX: 14, PadY: 14, PadLeft: 6, PadRight: 14, PadBottom: 6, PadTop: legendHeight}
	image := vgsvg.New(3*width, vg.Length(tiles.Rows)*height+legendHeight)
	canvas := draw.New(image)
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	for i, p := range panels {
		p.Draw(tiles.At(canvas, i%tiles.Cols, i/tiles.Cols))
	}
	left := vg.Length(50)
	for i, name := range plotted {
		legend := plot.NewLegend()
		legend.Top, legend.Left, legend.YOffs, legend.XOffs = true, true, -6, left
		left += legend.TextStyle.Width(name) + 48
		line, marks := series(i, nil)
		legend.Add(name, line, marks)
		legend.Draw(canvas)
	}
	var svg bytes.Buffer
	if _, err := image.WriteTo(&svg); err != nil {
		return err
	}
	// Arial and Helvetica have the widths of Liberation Sans, which few readers have.
	return os.WriteFile(path, bytes.ReplaceAll(svg.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,Helvetica,sans-serif")), 0o644)
}

// panel returns nil if nothing was measured.
func panel(all *results, model string) *plot.Plot {
	p, empty := plot.New(), true
	p.Title.Text = model + ": from one caller up"
	p.X.Label.Text, p.Y.Label.Text = "requests per second", "p99 latency"
	for i := len(plotted) - 1; i >= 0; i-- { // ortlane is drawn last, on top.
		var points plotter.XYs
		for _, callers := range []string{"1", "8", "256"} {
			if e := all.Cases[model+"/"+callers].entry(plotted[i]); e != nil && e.median(round.p99) > 0 {
				points = append(points, plotter.XY{X: e.median(round.rate), Y: e.median(round.p99)})
			}
		}
		if len(points) > 0 {
			p.Add(series(i, points))
			empty = false
		}
	}
	if empty {
		return nil
	}
	logarithmic(&p.X, abbreviated)
	logarithmic(&p.Y, duration)
	return p
}

func abbreviated(v float64) string {
	switch {
	case v >= 1e6:
		return figure(v/1e6) + "M"
	case v >= 1e3:
		return figure(v/1e3) + "k"
	}
	return figure(v)
}

func series(contender int, points plotter.XYs) (*plotter.Line, *plotter.Scatter) {
	ink := inks[contender]
	return &plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: ink, Width: 1.2}},
		&plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: ink, Radius: 2.8, Shape: plotutil.Shape(contender)}}
}

func logarithmic(axis *plot.Axis, label func(float64) string) {
	axis.Scale, axis.Min, axis.Max = plot.LogScale{}, axis.Min/1.6, axis.Max*1.6
	axis.Tick.Marker = plot.TickerFunc(func(low, high float64) (ticks []plot.Tick) {
		for decade := math.Pow10(int(math.Floor(math.Log10(low)))); decade <= high; decade *= 10 {
			for _, step := range []float64{1, 2, 5} {
				tick := plot.Tick{Value: step * decade}
				if step == 1 || high/low < 30 {
					tick.Label = label(tick.Value)
				}
				ticks = append(ticks, tick)
			}
		}
		return ticks
	})
}
