package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// pythonSetting says how python/peer.py serves. Runs counts the worker threads of each process.
type pythonSetting struct {
	Engine string `json:"engine"`
	threading
	Rows      int  `json:"rows"`
	Tokens    int  `json:"tokens"`
	Tasks     bool `json:"tasks"` // each caller is an asyncio task
	processes int
}

// pythonTurn is one process's share of a turn: requests First, First+Stride and so on.
// The child generates the load and keeps the time, so no pipe is in the measurement.
type pythonTurn struct {
	pythonSetting
	First     int           `json:"first"`
	Stride    int           `json:"stride"`
	Callers   int           `json:"callers"`
	Count     int           `json:"count"`
	Duration  time.Duration `json:"duration"`
	Heavy     bool          `json:"heavy"`
	KeepFirst int           `json:"keep_first"`
	KeepEvery int           `json:"keep_every"`
}

// pythonReply is followed by Times durations, and then by the outputs that were kept.
type pythonReply struct {
	Answered int
	Length   int // of all that were answered, along the second axis
	Elapsed  time.Duration
	CPU      time.Duration
	Times    int // latencies
	Kept     []struct{ Request, Size int }
}

// child is a peer's process that lives as long as a model is measured.
type child struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func (m *model) openPython(s pythonSetting) opener {
	return func(ctx context.Context) (player, error) {
		for len(m.children) < s.processes {
			if err := m.startChild(ctx); err != nil {
				return player{}, err
			}
		}
		return player{close: func() {}, play: func(_ context.Context, t turn) (sample, error) {
			total, err := m.playPython(s, t)
			if err != nil {
				return total, fmt.Errorf("the Python process failed (its message is above): %w", err)
			}
			return total, nil
		}}, nil
	}
}

func (m *model) startChild(ctx context.Context) error {
	python, err := m.bench.peerPython()
	if err != nil {
		return fmt.Errorf("%w\n-python=false leaves out the Python peers", err)
	}
	if len(m.children) == 0 {
		if err := m.describe(ctx); err != nil {
			return err
		}
	}
	c, err := startProcess(ctx, python, "-c", peerScript, m.bench.scratch)
	if err == nil {
		m.children = append(m.children, c)
	}
	return err
}

func startProcess(ctx context.Context, command ...string) (*child, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	// Idle BLAS threads spin, and nothing here needs them.
	cmd.Env, cmd.Stderr = append(os.Environ(), "ORT_DISABLE_TELEMETRY=1", "OPENBLAS_NUM_THREADS=1"), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return nil, err
	}
	return &child{cmd, in, bufio.NewReader(out)}, cmd.Start()
}

// describe writes the model's requests where the children read them.
func (m *model) describe(ctx context.Context) (err error) {
	type input struct {
		Name, Type string
		Shape      []int
	}
	var description struct {
		Path, Version, Tokenizer string
		Texts                    []string
		Requests                 [][]input
	}
	description.Path, description.Version, description.Texts = m.Path, cgo.Loaded().Version(), m.texts
	if m.isText() {
		if description.Tokenizer, err = workload.MiniLMFile(ctx, "tokenizer.json"); err != nil {
			return err
		}
	}
	var data []byte
	for _, request := range m.Requests {
		var inputs []input
		for _, t := range request {
			inputs, data = append(inputs, input{t.Name(), t.Type().String(), t.Shape()}), append(data, t.Bytes()...)
		}
		description.Requests = append(description.Requests, inputs)
	}
	text, err := json.Marshal(description)
	return cmp.Or(err, os.WriteFile(filepath.Join(m.bench.scratch, "requests.json"), text, 0o600),
		os.WriteFile(filepath.Join(m.bench.scratch, "requests.bin"), data, 0o600))
}

func (m *model) playPython(s pythonSetting, t turn) (total sample, err error) {
	if t.kind == oneStream {
		t.callers = min(streamBuffer*s.processes, cmp.Or(t.count, maxBacklog))
	}
	// No process may be left without work.
	stride := min(s.processes, t.callers, cmp.Or(t.count, s.processes))
	children := m.children[:stride]
	keepFirst, keepEvery := m.checks()
	for first, c := range children {
		share := func(n int) int { return (n + stride - 1 - first) / stride }
		order := pythonTurn{s, first, stride, share(t.callers), share(t.count), t.duration, m.heavy, keepFirst, keepEvery}
		if err := json.NewEncoder(c.in).Encode(order); err != nil {
			return total, err
		}
	}
	for _, c := range children { // All have loaded their sessions before any starts.
		if _, err := c.out.ReadBytes('\n'); err != nil {
			return total, err
		}
	}
	for _, c := range children {
		if _, err := io.WriteString(c.in, "\n"); err != nil {
			return total, err
		}
	}
	var cpu time.Duration
	for _, c := range children {
		own, used, err := c.receive(m)
		if err != nil {
			return total, err
		}
		total.add(own)
		cpu += used
	}
	if t.kind == oneStream {
		total.latencies = nil
	}
	total.CPU = cpu.Seconds() / total.work
	total.pooled = s.Engine == "fastembed"
	return total, nil
}

func (c *child) receive(m *model) (s sample, cpu time.Duration, err error) {
	var reply pythonReply
	line, err := c.out.ReadBytes('\n')
	if err = cmp.Or(err, json.Unmarshal(line, &reply)); err != nil {
		return s, 0, err
	}
	s = sample{work: float64(reply.Answered), elapsed: reply.Elapsed}
	if m.isText() {
		s.work = float64(reply.Length) / m.meanLength
	}
	times, err := read[int64](c.out, reply.Times)
	for _, nanos := range times {
		s.latencies = append(s.latencies, time.Duration(nanos))
	}
	for _, kept := range reply.Kept {
		output, readErr := read[float32](c.out, kept.Size)
		s.kept, err = append(s.kept, answer{request: kept.Request, output: output}), cmp.Or(err, readErr)
	}
	return s, reply.CPU, err
}

func read[T element](r io.Reader, count int) ([]T, error) {
	values := make([]T, count)
	_, err := io.ReadFull(r, tensor.New("", values, count).Bytes())
	return values, err
}

func (c *child) close() {
	_ = c.cmd.Process.Kill() // It may be in the middle of a turn, and has nothing to save.
	_ = c.cmd.Wait()
}
