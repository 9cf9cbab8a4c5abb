package kvcache

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Lane is the part of a [lane.Lane] that works on memory which outlasts a run.
type Lane interface {
	NewMemory(size int) (*lane.Memory, error)
	Transfer(transfers []lane.Transfer) error
	RunResident(ctx context.Context, run lane.ResidentRun) error
}

// ErrElsewhere means that a step was given to a lane of another device than its cache's.
var ErrElsewhere = errors.New("the device that holds the sequence's cache has no lane")

// Run runs steps of one cohort and of equal tokens, and returns each one's logits for its last position.
// It calls started, unless it fails before, once it no longer reads the steps. Whatever happens, the
// tokens before each step stay as they were. moving is the time that it spent on making room for them.
func Run(ctx context.Context, l Lane, device *sched.Costs, steps []*Step, started func()) (logits tensor.List, moving time.Duration, err error) {
	b, start := steps[0].block, sched.Now()
	p := b.pool
	if device != p.device.Costs {
		return nil, 0, ErrElsewhere
	}
	p.mu.Lock()
	b.users++
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.release(b)
	}()
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.admit(l, steps); err != nil {
		return nil, 0, err
	}
	moving = sched.Now() - start

	r := run{block: b, tokens: len(steps[0].ids), order: make([]int, len(steps))}
	for _, s := range steps {
		r.longest = max(r.longest, s.past)
	}
	defer func() {
		for _, memory := range r.scratch {
			memory.Close()
		}
	}()
	bind := r.bindCopies
	if p.InPlace {
		bind = r.bindInPlace
	}
	if err := bind(l, steps); err != nil {
		return nil, moving, err
	}
	r.Inputs, r.Output, r.Read = r.inputs(steps), decoder.Logits, r.cutLogits
	started()
	if err := l.RunResident(ctx, r.ResidentRun); err != nil {
		return nil, moving, err
	}
	return r.logits, moving, l.Transfer(r.afterwards)
}

// run is one call of the model on a block.
type run struct {
	lane.ResidentRun
	*block
	tokens     int   // of each step
	longest    int   // of their pasts
	order      []int // the row of each step in the run
	scratch    []*lane.Memory
	afterwards transfers
	logits     tensor.List // by step
}

func pastName(t decoder.Tensor) string    { return t.Past }
func presentName(t decoder.Tensor) string { return t.Present }

// bindInPlace gives the model the steps' own rows, as both its past and its present.
func (r *run) bindInPlace(l Lane, steps []*Step) error {
	first, err := r.gather(l, steps)
	if err != nil {
		return err
	}
	var stale transfers // of steps that failed
	for i, s := range steps {
		row := r.rowOf(s.cache)
		stale.clear(r.at(row, s.past), r.slots[row].written-s.past)
		r.order[i], r.slots[row].written = row-first, max(r.slots[row].written, s.past+r.tokens)
	}
	if err := l.Transfer(stale); err != nil {
		return err
	}
	for i, s := range steps {
		r.slots[first+r.order[i]].written = s.past + r.tokens
	}
	r.ResidentInputs, r.ResidentOutputs = r.rows.residents(first, len(steps), pastName), r.rows.residents(first, len(steps), presentName)
	return nil
}

// bindCopies gives the model a copy of the caches, padded on the left, and plans to keep what it appends.
func (r *run) bindCopies(l Lane, steps []*Step) (err error) {
	past := rows{tensors: r.pool.Cache, count: len(steps), capacity: r.longest}
	present := rows{tensors: r.pool.Cache, count: len(steps), capacity: r.longest + r.tokens}
	for _, copies := range []*rows{&past, &present} {
		// With few sizes, the arena can give the next run the same memory.
		if copies.memory, err = l.NewMemory(1 << bits.Len(uint(copies.bytes()))); err != nil {
			return err
		}
		r.scratch = append(r.scratch, copies.memory)
	}
	var before transfers
	for i, s := range steps {
		row, padding := r.rowOf(s.cache), r.longest-s.past
		before.clear(place{past, i, 0}, padding)
		before.copy(place{past, i, padding}, r.at(row, 0), s.past)
		r.afterwards.copy(r.at(row, s.past), place{present, i, r.longest}, r.tokens)
		r.order[i], r.slots[row].written = i, max(r.slots[row].written, s.past+r.tokens)
	}
	r.ResidentInputs, r.ResidentOutputs = past.residents(0, len(steps), pastName), present.residents(0, len(steps), presentName)
	return l.Transfer(before)
}

// inputs returns all but the cache.
func (r *run) inputs(steps []*Step) tensor.List {
	plan, total := &r.pool.Plan, r.longest+r.tokens
	ids, positions, mask := make([]int64, len(steps)*r.tokens), make([]int64, len(steps)*r.tokens), make([]int64, len(steps)*total)
	for i, s := range steps {
		row := r.order[i]
		copy(ids[row*r.tokens:], s.ids)
		for k := range r.tokens {
			positions[row*r.tokens+k] = int64(s.past + k)
		}
		ones := mask[row*total:][:total]
		if !plan.InPlace {
			ones = ones[r.longest-s.past:]
		}
		for k := range s.past + r.tokens {
			ones[k] = 1
		}
	}
	var inputs tensor.List
	add := func(name string, typ tensor.Type, values []int64) {
		switch shape := []int{len(steps), len(values) / len(steps)}; typ {
		case tensor.Int64:
			inputs = append(inputs, tensor.New(name, values, shape...))
		case tensor.Int32:
			narrow := make([]int32, len(values))
			for i, value := range values {
				narrow[i] = int32(value)
			}
			inputs = append(inputs, tensor.New(name, narrow, shape...))
		}
	}
	add(decoder.IDs, plan.IDs, ids)
	add(decoder.Positions, plan.Positions, positions)
	add(decoder.Mask, plan.Mask, mask)
	if plan.HasFirstLogit {
		inputs = append(inputs, tensor.New(decoder.FirstLogit, []int64{-1}, 1))
	}
	return inputs
}

// cutLogits copies each row's last position.
func (r *run) cutLogits(all tensor.Tensor) error {
	if all.Rank() != 3 || all.Dim(0) != len(r.order) || all.Len() == 0 || !layout.Divisible(all.Type()) {
		return fmt.Errorf("output %v does not have the %d rows of its run", all, len(r.order))
	}
	data, width := all.Bytes(), all.Type().ByteSize(all.Dim(2))
	for _, row := range r.order {
		end := (row + 1) * all.Dim(1) * width
		r.logits = append(r.logits, tensor.FromBytes(decoder.Logits, all.Type(), slices.Clone(data[end-width:end]), 1, 1, all.Dim(2)))
	}
	return nil
}
