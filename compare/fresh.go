package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"

	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// freshVariable is set for a process that is to take one turn. Peak memory and threads belong to a
// whole process, so they say something about a contender only where it is alone.
const freshVariable = "ORTLANE_COMPARE_ONE_TURN"

// freshTurn is what that process reads. The model's requests follow it, and then its first answer, so that
// the process has opened no session but the contender's when its memory is read.
type freshTurn struct {
	Model, Load, Contender, Setting string
	Scale, Rate                     float64
	Seed                            int
	Path, Scratch                   string
	Texts                           []string
	Requests                        int
}

type encodedTensor struct {
	Name  string
	Type  tensor.Type
	Shape []int
	Bytes []byte
}

// takeFresh plays one turn of a contender in a new process.
func (m *model) takeFresh(ctx context.Context, e *entry, t turn) (r round, _ error) {
	var input bytes.Buffer
	encoder := gob.NewEncoder(&input)
	err := encoder.Encode(freshTurn{
		Model: m.name, Load: t.name, Contender: e.Contender, Setting: e.Setting, Scale: m.bench.scale, Rate: t.rate, Seed: int(t.seed),
		Path: m.Path, Scratch: m.bench.scratch, Texts: m.texts, Requests: len(m.Requests),
	})
	for _, list := range slices.Concat(m.Requests, m.Answers[:1]) {
		err = cmp.Or(err, encodeList(encoder, list))
	}
	program, findErr := os.Executable()
	if err := cmp.Or(err, findErr); err != nil {
		return r, err
	}
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(), freshVariable+"=1", fmt.Sprint("GOMAXPROCS=", cmp.Or(t.procs, cores())))
	cmd.Stdin, cmd.Stderr = &input, os.Stderr
	settle()
	output, err := cmd.Output()
	if err != nil {
		return r, fmt.Errorf("its own process failed (any message is above): %w", err)
	}
	err = json.Unmarshal(output, &r)
	return r, err
}

// playFresh is the other side of takeFresh.
func playFresh(ctx context.Context, models []*spec, in io.Reader, out io.Writer) error {
	decoder := gob.NewDecoder(in)
	var order freshTurn
	if err := decoder.Decode(&order); err != nil {
		return fmt.Errorf("%s is set, but no turn follows: %w", freshVariable, err)
	}
	lists := make([]tensor.List, order.Requests+1)
	for i := range lists {
		var err error
		if lists[i], err = decodeList(decoder); err != nil {
			return err
		}
	}
	b, err := newBench(ctx, options{}, slog.Default())
	if err != nil {
		return err
	}
	defer b.close()
	b.scratch, b.alone = order.Scratch, true

	// The same program chose these names, so each is found.
	s := models[slices.IndexFunc(models, func(s *spec) bool { return s.name == order.Model })]
	m := b.newModel(s, &workload.Work{Path: order.Path, Requests: lists[:order.Requests], Answers: lists[order.Requests:]}, order.Texts)
	defer m.close()
	t := turn{load: s.loads[slices.IndexFunc(s.loads, func(l load) bool { return l.name == order.Load })]}
	lineup := m.lineup(t)
	c := lineup[slices.IndexFunc(lineup, func(c contender) bool { return c.name == order.Contender })]
	p, err := c.only(order.Setting).settings[0].open(ctx)
	if err != nil {
		return err
	}
	defer p.close()
	t.rate = order.Rate
	t = t.scaled(order.Scale).seeded(order.Seed)
	if err := m.warmUp(ctx, p, t); err != nil {
		return err
	}
	r, err := m.take(ctx, p, t)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(r)
}

func encodeList(encoder *gob.Encoder, list tensor.List) error {
	var encoded []encodedTensor
	for _, t := range list {
		encoded = append(encoded, encodedTensor{t.Name(), t.Type(), t.Shape(), t.Bytes()})
	}
	return encoder.Encode(encoded)
}

func decodeList(decoder *gob.Decoder) (list tensor.List, _ error) {
	var encoded []encodedTensor
	err := decoder.Decode(&encoded)
	for _, e := range encoded {
		t := tensor.Zeros(e.Name, e.Type, e.Shape...)
		copy(t.Bytes(), e.Bytes)
		list = append(list, t)
	}
	return list, err
}
