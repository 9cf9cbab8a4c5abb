package lane

import (
	"container/list"
	"encoding/binary"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// plan is what a lane knows about one set of input shapes.
type plan struct {
	key   string
	place *list.Element
	// learned has the shape of each output as ORT last gave it, or nil for one that gets
	// no buffer. It is empty before the first run.
	learned [][]int

	// These lie over the lane's buffers, and retire with them.
	inputs  tensor.List
	outputs tensor.List    // None where ORT allocates
	binding *cgo.IoBinding // only if it can stay as it is from run to run
}

func (p *plan) retireOutputs() {
	p.binding.Close()
	p.outputs, p.binding = nil, nil
}

// plans is a cache of plans, the most recently used first.
type plans struct {
	byKey map[string]*plan
	order list.List
	key   []byte // of the next find
}

func (c *plans) addToKey(shape []int, absent bool) {
	if absent {
		c.key = append(c.key, 0)
		return
	}
	c.key = binary.AppendUvarint(c.key, uint64(len(shape)+1))
	for _, dim := range shape {
		c.key = binary.AppendVarint(c.key, int64(dim))
	}
}

// find returns the plan for the key, which may be new and displace the oldest.
func (c *plans) find(limit int) *plan {
	if latest := c.order.Front(); latest != nil && latest.Value.(*plan).key == string(c.key) {
		return latest.Value.(*plan)
	}
	if p := c.byKey[string(c.key)]; p != nil {
		c.order.MoveToFront(p.place)
		return p
	}
	if len(c.byKey) >= limit {
		oldest := c.order.Remove(c.order.Back()).(*plan)
		oldest.retireOutputs()
		delete(c.byKey, oldest.key)
	}
	if c.byKey == nil {
		c.byKey = map[string]*plan{}
	}
	p := &plan{key: string(c.key)}
	p.place, c.byKey[p.key] = c.order.PushFront(p), p
	return p
}

// retireOutputs drops every binding, and every view of the output buffers.
func (c *plans) retireOutputs() {
	for _, p := range c.byKey {
		p.retireOutputs()
	}
}

// retireAll drops the views of the input buffers too. What was learned stays.
func (c *plans) retireAll() {
	for _, p := range c.byKey {
		p.retireOutputs()
		p.inputs = nil
	}
}
