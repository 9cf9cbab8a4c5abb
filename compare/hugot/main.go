// Command hugot is the peer of that name for `compare embed`, whose embed.go describes the messages.
//
// It is a module of its own because hugot's ORT backend links a Rust library. Get libtokenizers.a
// from a release of github.com/daulet/tokenizers, and then:
//
//	CGO_LDFLAGS=-L$FOLDER_OF_THE_LIBRARY go -C compare/hugot build -tags ORT
//	go -C compare run . embed -hugot hugot/hugot
package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/knights-analytics/hugot"
	"github.com/knights-analytics/hugot/options"
	"github.com/knights-analytics/hugot/pipelines"
	"golang.org/x/sync/errgroup"
)

func main() {
	if err := serve(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func serve(args []string) error {
	if len(args) != 4 {
		return errors.New("usage: hugot ORT_LIBRARY FOLDER RUNS THREADS")
	}
	library, folder := args[0], args[1]
	runs, runsErr := strconv.Atoi(args[2])
	threads, threadsErr := strconv.Atoi(args[3])
	var texts []string
	content, err := os.ReadFile(filepath.Join(folder, "texts.json"))
	if err := cmp.Or(runsErr, threadsErr, err, json.Unmarshal(content, &texts)); err != nil {
		return err
	}
	// hugot's own option takes a folder, and the library there may have a version in its name.
	withLibrary := func(o *options.Options) error {
		o.ORTOptions.LibraryPath = &library
		return nil
	}
	session, err := hugot.NewORTSession(withLibrary, options.WithIntraOpNumThreads(threads))
	if err != nil {
		return err
	}
	defer func() { _ = session.Destroy() }() // The process is ending.
	pipeline, err := hugot.NewPipeline(session, hugot.FeatureExtractionConfig{
		ModelPath: folder, Name: "embed", Options: []hugot.FeatureExtractionOption{pipelines.WithNormalization()},
	})
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var order struct {
			Rows    int
			Vectors bool
		}
		if err := json.Unmarshal(lines.Bytes(), &order); err != nil {
			return err
		}
		vectors, err := embed(pipeline, texts, runs, order.Rows)
		if err != nil {
			return err
		}
		if !order.Vectors {
			vectors = nil
		}
		if err := json.NewEncoder(os.Stdout).Encode(vectors); err != nil {
			return err
		}
	}
	return nil
}

// embed runs batches of texts of similar length, the longest first.
func embed(pipeline *pipelines.FeatureExtractionPipeline, texts []string, runs, rows int) ([][]float32, error) {
	vectors, byLength := make([][]float32, len(texts)), make([]int, len(texts))
	for i := range byLength {
		byLength[i] = i
	}
	slices.SortFunc(byLength, func(a, b int) int { return cmp.Compare(len(texts[b]), len(texts[a])) })
	var running errgroup.Group
	running.SetLimit(runs)
	for indices := range slices.Chunk(byLength, rows) {
		running.Go(func() error {
			batch := make([]string, len(indices))
			for row, i := range indices {
				batch[row] = texts[i]
			}
			output, err := pipeline.RunPipeline(batch)
			if err != nil {
				return err
			}
			for row, i := range indices {
				vectors[i] = output.Embeddings[row]
			}
			return nil
		})
	}
	return vectors, running.Wait()
}
