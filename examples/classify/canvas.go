package main

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/color"
	_ "image/gif"
	_ "image/jpeg"
	_ "image/png"
	"os"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// ImageNet models are trained on the middle of each picture, with its channels normalised so.
const (
	usualSide = 224
	cropShare = 0.875
)

var (
	mean      = [3]float32{0.485, 0.456, 0.406}
	deviation = [3]float32{0.229, 0.224, 0.225}
)

// maxPixels keeps a small file that claims a huge picture from taking all memory.
const maxPixels = 1 << 28

// canvas is a lease's input, as a [draw.Image] that can only be written.
type canvas struct {
	image.Rectangle
	planes []float32 // red, green, blue
}

// leaseCanvas leases a lane for one picture at a time.
func leaseCanvas(ctx context.Context, model *runtime.Model) (*runtime.Lease, canvas, error) {
	inputs := model.Inputs()
	if len(inputs) == 0 || inputs[0].Type != tensor.Float32 || len(inputs[0].Shape) != 4 {
		return nil, canvas{}, fmt.Errorf("the model takes %v; use one that takes float32[batch 3 height width]", inputs)
	}
	side := inputs[0].Shape[3]
	if side < 0 {
		side = usualSide
	}
	lease, err := model.Lease(ctx, map[string][]int{inputs[0].Name: {1, 3, side, side}})
	if err != nil {
		return nil, canvas{}, err
	}
	planes, _ := tensor.Data[float32](lease.Inputs()[0]) // Its type was checked above.
	return lease, canvas{image.Rect(0, 0, side, side), planes}, nil
}

// Set implements [draw.Image].
func (c canvas) Set(x, y int, pixel color.Color) {
	r, g, b, _ := pixel.RGBA()
	c.SetRGBA64(x, y, color.RGBA64{R: uint16(r), G: uint16(g), B: uint16(b)})
}

// SetRGBA64 implements [draw.RGBA64Image]. What is transparent becomes black.
func (c canvas) SetRGBA64(x, y int, pixel color.RGBA64) {
	for plane, value := range [3]uint16{pixel.R, pixel.G, pixel.B} {
		c.planes[(plane*c.Dy()+y)*c.Dx()+x] = (float32(value)/0xffff - mean[plane]) / deviation[plane]
	}
}

// paint covers the canvas with the middle of the picture in a file.
func (c canvas) paint(path string) error {
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if size, _, err := image.DecodeConfig(bytes.NewReader(file)); err == nil && size.Width*size.Height > maxPixels {
		return fmt.Errorf("%s has %d × %d pixels, and the limit is %d; scale it down", path, size.Width, size.Height, maxPixels)
	}
	picture, _, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return fmt.Errorf("%s is not a whole JPEG, PNG, GIF or WebP file: %w", path, err)
	}
	whole := picture.Bounds()
	if whole.Empty() { // Scaling it would leave the last picture on the canvas.
		return fmt.Errorf("%s has no pixels", path)
	}
	side := max(1, int(cropShare*float64(min(whole.Dx(), whole.Dy()))))
	corner := whole.Min.Add(whole.Size().Sub(image.Pt(side, side)).Div(2))
	draw.BiLinear.Scale(c, c.Rectangle, picture, image.Rect(0, 0, side, side).Add(corner), draw.Src, nil)
	return nil
}
