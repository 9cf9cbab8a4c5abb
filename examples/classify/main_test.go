package main

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// cornerModel has three classes, whose logits are the channels of the top right pixel.
func cornerModel(t *testing.T, side any) string {
	return tm.Model{Graph: tm.Graph{
		Inputs:       []tensor.Spec{tm.Spec("pixels", tensor.Float32, "batch", 3, side, side)},
		Outputs:      []tensor.Spec{tm.Spec("logits", tensor.Float32, "batch", 3)},
		Initializers: tensor.List{tensor.New("top", []int64{0}), tensor.New("right", []int64{-1})},
		Nodes: []tm.Node{
			tm.Op("Gather", "pixels top", "row", tm.Int("axis", 2)), tm.Op("Gather", "row right", "logits", tm.Int("axis", 2)),
		},
	}}.Write(t)
}

func write(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// patched returns a grey picture of 640 × 320 with a patch around 460, 20, the top right corner of its middle 280 × 280.
func patched(patch color.Color) image.Image {
	picture := image.NewRGBA(image.Rect(0, 0, 640, 320))
	draw.Draw(picture, picture.Rect, image.NewUniform(color.Gray{Y: 128}), image.Point{}, draw.Src)
	draw.Draw(picture, image.Rect(448, 16, 464, 32), image.NewUniform(patch), image.Point{}, draw.Src)
	return picture
}

func encodePNG(picture image.Image) []byte {
	var file bytes.Buffer
	_ = png.Encode(&file, picture) // A buffer takes everything.
	return file.Bytes()
}

func TestPicturesAreCroppedNormalisedAndReportedInOrder(t *testing.T) {
	labels := write(t, "labels.txt", []byte("\uFEFFred\r\ngreen\r\n\r\nblue\r\n"))
	var pictures []string
	var want, got strings.Builder
	for i := range 6 {
		rgb := [3]uint8{10, 30, 50}
		rgb[i%3] = uint8(120 + 20*i)
		pictures = append(pictures, write(t, "picture.png", encodePNG(patched(color.RGBA{rgb[0], rgb[1], rgb[2], 255}))))
		odds := [3]float64{
			math.Exp((float64(rgb[0])/255 - 0.485) / 0.229), math.Exp((float64(rgb[1])/255 - 0.456) / 0.224), math.Exp((float64(rgb[2])/255 - 0.406) / 0.225),
		}
		fmt.Fprintf(&want, "%s\t%s\t%.3f\n", pictures[i], []string{"red", "green", "blue"}[i%3], odds[i%3]/(odds[0]+odds[1]+odds[2]))
	}
	for _, side := range []any{96, "side"} {
		got.Reset()
		if err := run(t.Context(), cornerModel(t, side), labels, pictures, &got); err != nil || got.String() != want.String() {
			t.Errorf("side %v: got %v and\n%swant\n%s", side, err, &got, &want)
		}
	}
}

func TestABadPictureFailsAlone(t *testing.T) {
	var photo bytes.Buffer
	_ = jpeg.Encode(&photo, patched(color.RGBA{B: 255, A: 255}), nil)
	good := write(t, "good.jpg", photo.Bytes())
	pictures := []string{
		write(t, "cut.jpg", photo.Bytes()[:photo.Len()/2]), write(t, "empty.png", nil), "absent.png",
		write(t, "huge.gif", []byte("GIF89a\xff\xff\xff\xff\x00\x00\x00")), good,
	}
	var out strings.Builder
	err := run(t.Context(), cornerModel(t, 96), "", pictures, &out)
	if !strings.HasPrefix(out.String(), good+"\tclass 2\t") || strings.Count(out.String(), "\n") != 1 {
		t.Errorf("printed %q", &out)
	}
	for _, phrase := range []string{"cut.jpg is not a whole", "empty.png is not a whole", "absent.png", "65535 × 65535"} {
		if !strings.Contains(fmt.Sprint(err), phrase) {
			t.Errorf("%v lacks %q", err, phrase)
		}
	}
}

func TestAModelOrLabelsThatDoNotFit(t *testing.T) {
	pictures := []string{write(t, "dot.png", encodePNG(image.NewGray(image.Rect(0, 0, 1, 1))))}
	for phrase, files := range map[string][2]string{
		"3 classes, but -labels has 2": {cornerModel(t, 8), write(t, "labels.txt", []byte("a\nb\n"))},
		"use one that takes":           {tm.Tiny().Write(t)},
		"use one that gives":           {tm.Unary("Relu", tensor.Float32, 1, 3, 8, 8).Write(t)},
	} {
		if err := run(t.Context(), files[0], files[1], pictures, t.Output()); !strings.Contains(fmt.Sprint(err), phrase) {
			t.Errorf("%v lacks %q", err, phrase)
		}
	}
}
