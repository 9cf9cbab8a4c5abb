// Classify names what is in pictures, with an ImageNet model such as ResNet.
//
//	go run ./examples/classify -model resnet18.onnx -labels classes.txt photos/*.jpg
//
// Each worker holds a lease, and scales its pictures straight into the lease's input, so
// no tensor is allocated or copied. The model takes float32[batch 3 height width] and
// gives a logit for each class. Pictures are JPEG, PNG, GIF or WebP; EXIF rotation is ignored.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func main() {
	modelPath := flag.String("model", "resnet18.onnx", "the model's `file`")
	labelsPath := flag.String("labels", "", "a `file` with a line for each class (default: print the class's number)")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *modelPath, *labelsPath, flag.Args(), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "classify:", err)
		os.Exit(1)
	}
}

// run prints a line for each picture that it can read, in order, and returns the others' errors.
func run(ctx context.Context, modelPath, labelsPath string, pictures []string, out io.Writer) (err error) {
	if len(pictures) == 0 {
		return errors.New("name some pictures, as in: classify -model resnet18.onnx cat.jpg")
	}
	labels, err := readLabels(labelsPath)
	if err != nil {
		return err
	}
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	model, err := rt.Load(ctx, modelPath, runtime.ModelConfig{Batching: runtime.BatchOff})
	if err != nil {
		return err
	}

	lines, unread := make([]string, len(pictures)), make([]error, len(pictures))
	var taken atomic.Int64
	workers, ctx := errgroup.WithContext(ctx)
	for range min(model.Stats().Lanes, len(pictures)) {
		workers.Go(func() error {
			lease, input, err := leaseCanvas(ctx, model)
			if err != nil {
				return err
			}
			defer lease.Release()
			for i := int(taken.Add(1)) - 1; i < len(pictures); i = int(taken.Add(1)) - 1 {
				unread[i] = input.paint(pictures[i])
				if unread[i] != nil {
					continue
				}
				if err := lease.Run(ctx); err != nil {
					return err
				}
				verdict, err := likeliest(lease.Outputs()[0], labels)
				if err != nil {
					return err
				}
				lines[i] = pictures[i] + "\t" + verdict + "\n"
			}
			return nil
		})
	}
	failure := workers.Wait()
	_, err = io.WriteString(out, strings.Join(lines, ""))
	return errors.Join(failure, err, errors.Join(unread...))
}

// likeliest names the class with the greatest logit, and gives its probability.
func likeliest(output tensor.Tensor, labels []string) (string, error) {
	logits, err := tensor.Data[float32](output)
	switch {
	case err != nil:
		return "", err
	case output.Rank() != 2 || len(logits) == 0:
		return "", fmt.Errorf("the model gives %v; use one that gives float32[batch classes]", output)
	case labels != nil && len(labels) != len(logits):
		return "", fmt.Errorf("the model has %d classes, but -labels has %d lines", len(logits), len(labels))
	}
	top, sum := slices.Max(logits), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit - top))
	}
	switch class := slices.Index(logits, top); {
	case class < 0:
		return "", errors.New("the model gives NaN")
	case labels == nil:
		return fmt.Sprintf("class %d\t%.3f", class, 1/sum), nil
	default:
		return fmt.Sprintf("%s\t%.3f", labels[class], 1/sum), nil
	}
}

func readLabels(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	labels := []string{}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\uFEFF")) {
		if label := strings.TrimSpace(line); label != "" {
			labels = append(labels, label)
		}
	}
	return labels, err
}
