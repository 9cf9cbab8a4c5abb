package kvcache

import (
	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/lane"
)

// rows is memory that holds each tensor of a cache in turn, as [count, heads, capacity, width].
type rows struct {
	memory          *lane.Memory
	tensors         []decoder.Tensor
	count, capacity int
}

// alignment is that of each tensor's start.
const alignment = 256

func (r rows) tensorBytes(t decoder.Tensor) int {
	return (r.count*t.Heads*r.capacity*t.HeadBytes() + alignment - 1) &^ (alignment - 1)
}

func (r rows) bytes() (size int) {
	for _, t := range r.tensors {
		size += r.tensorBytes(t)
	}
	return size
}

// residents describes count rows from first on, under the name that each tensor has by name.
func (r rows) residents(first, count int, name func(decoder.Tensor) string) []lane.Resident {
	residents, start := make([]lane.Resident, len(r.tensors)), 0
	for i, t := range r.tensors {
		residents[i] = lane.Resident{
			Name: name(t), Type: t.Type, Shape: []int{count, t.Heads, r.capacity, t.Width},
			Memory: r.memory, Offset: start + first*t.Heads*r.capacity*t.HeadBytes(),
		}
		start += r.tensorBytes(t)
	}
	return residents
}

// place is one token's position in one row.
type place struct {
	rows       rows
	row, token int
}

// transfers lists what is to be copied or cleared before or after a run, in order.
type transfers []lane.Transfer

// copy adds the copying of so many tokens. From the zero place, it adds their clearing.
func (list *transfers) copy(to, from place, tokens int) {
	var toStart, fromStart int
	for _, t := range to.rows.tensors {
		for head := 0; head < t.Heads && tokens > 0; head++ {
			offset := func(p place) int { return ((p.row*t.Heads+head)*p.rows.capacity + p.token) * t.HeadBytes() }
			*list = append(*list, lane.Transfer{
				To: to.rows.memory, ToOffset: toStart + offset(to), From: from.rows.memory, FromOffset: fromStart + offset(from), Size: tokens * t.HeadBytes(),
			})
		}
		toStart, fromStart = toStart+to.rows.tensorBytes(t), fromStart+from.rows.tensorBytes(t)
	}
}

func (list *transfers) clear(at place, tokens int) { list.copy(at, place{}, tokens) }
