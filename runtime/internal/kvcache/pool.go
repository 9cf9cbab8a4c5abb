// Package kvcache keeps the keys and values of a decoder's sequences in a device's memory, and runs steps on them.
//
// Sequences of similar length lie in the rows of one block. A run is bound to adjacent rows, so a cache
// is moved only when the company changes or the block is resized, and never for a token.
package kvcache

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// Plan says how a decoder's steps run.
type Plan struct {
	decoder.Decoder
	// Shared lets steps of one token share runs, and prompts run in pieces.
	Shared bool
	// HasFirstLogit says that the session takes [decoder.FirstLogit].
	HasFirstLogit bool
	// MaxRows bounds the sequences of a block.
	MaxRows int
}

const (
	// Every row of a block is as long as its longest. So sequences go by classes of length,
	// of which the first ends at shortTokens, and each further one at four times the last.
	shortTokens = 512
	minCapacity = 64
	// spreadRows is the number of sequences from which a further lane gains more than a larger batch.
	spreadRows = 16
)

func classOf(tokens int) int { return (bits.Len(uint(max(tokens-1, 0)/shortTokens)) + 1) / 2 }

// capacity returns the tokens that a row is given when it needs so many.
func (p *Plan) capacity(tokens int) int {
	capacity := max(minCapacity, 1<<bits.Len(uint(max(tokens-1, 0))))
	if p.Context > 0 {
		return max(tokens, min(capacity, p.Context))
	}
	return capacity
}

// Claim returns the bytes to set aside for a sequence of so many tokens.
func (p *Plan) Claim(tokens int) int64 {
	short := shortTokens
	if p.Context > 0 {
		short = min(short, p.Context)
	}
	return int64(p.TokenBytes()) * int64(p.capacity(max(tokens, short)))
}

// Device is where a pool lies.
type Device struct {
	Costs *sched.Costs
	Lanes int
	// Shrink gives the arena's idle regions back. A block's size seldom comes again.
	Shrink func()
}

// Pool holds the caches of one version of a model on one device.
type Pool struct {
	Plan
	device Device
	poison bool // new memory is filled with NaN, for the probe

	mu     sync.Mutex
	blocks []*block // that take more members
}

// NewPool returns an empty pool. It holds memory only while it has caches.
func NewPool(plan Plan, device Device) *Pool {
	if !plan.Shared {
		plan.MaxRows = 1
	}
	return &Pool{Plan: plan, device: device}
}

// Cache is one sequence's keys and values. It has one user at a time, who keeps its length.
type Cache struct {
	pool   *Pool
	member sched.Member
	// Guarded by the pool's lock.
	block *block // where its next step runs
	home  *block // where its tokens lie, or nil
}

// NewCache returns an empty cache, which must be closed.
func (p *Pool) NewCache() *Cache { return &Cache{pool: p} }

// Step is a request to append tokens to a cache.
type Step struct {
	cache *Cache
	block *block
	past  int
	ids   []int64
	room  int
}

// Step returns the step that puts ids after the first past tokens, in the place of any others.
// room is the length that the cache is about to reach.
func (c *Cache) Step(past int, ids []int64, room int) *Step {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if class := classOf(room); c.block == nil || c.block.class < class {
		c.join(p.blockFor(class))
	}
	return &Step{cache: c, block: c.block, past: past, ids: ids, room: room}
}

// Schedule implements [sched.Step].
func (s *Step) Schedule() (*sched.Cohort, *sched.Member, int) {
	return s.block.cohort, &s.cache.member, len(s.ids)
}

// Alone reports whether the step cannot share a run. ORT takes several tokens after a past only in a run of one row.
func (s *Step) Alone() bool { return !s.cache.pool.Shared || len(s.ids) > 1 || s.HasEmptyPast() }

// HasEmptyPast reports whether the step's run has inputs without elements.
func (s *Step) HasEmptyPast() bool { return s.past == 0 && !s.cache.pool.InPlace }

// Isolate has the cache's next steps run in a block of its own, which needs the least memory.
// It returns false if they already do.
func (c *Cache) Isolate() bool {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.block == nil || c.block.private || p.MaxRows == 1 {
		return false
	}
	b := p.newBlock(c.block.class)
	b.private = true
	c.join(b)
	return true
}

// Close frees the cache's row. No step of it may be waiting, but a cancelled one may still run.
func (c *Cache) Close() {
	p := c.pool
	p.mu.Lock()
	c.join(nil)
	freed := c.settle(nil)
	p.mu.Unlock()
	if freed {
		p.device.Shrink()
	}
}

// join makes b the block of the cache's next steps.
func (c *Cache) join(b *block) {
	if b != nil {
		b.members++
		b.users++
	}
	if old := c.block; old != nil {
		old.members--
		c.pool.release(old)
	}
	c.block = b
}

// settle notes that the cache's tokens now lie in b. It reports whether that has freed another block.
func (c *Cache) settle(b *block) (freed bool) {
	if b != nil {
		b.users++
	}
	freed = c.home != nil && c.pool.release(c.home)
	c.home = b
	return freed
}

// release drops one use of b, and frees it after the last.
func (p *Pool) release(b *block) (freed bool) {
	b.users--
	if b.users > 0 {
		return false
	}
	p.blocks = slices.DeleteFunc(p.blocks, func(other *block) bool { return other == b })
	b.rows.memory.Close()
	return true
}

// blockFor returns the block of a class that a further sequence should join.
func (p *Pool) blockFor(class int) *block {
	if p.MaxRows == 1 {
		return p.newBlock(class)
	}
	var emptiest *block
	count := 0
	for _, b := range p.blocks {
		if b.class == class {
			count++
			if emptiest == nil || b.members < emptiest.members {
				emptiest = b
			}
		}
	}
	if emptiest == nil || emptiest.members >= p.MaxRows || count < p.device.Lanes && emptiest.members >= spreadRows {
		emptiest = p.newBlock(class)
		p.blocks = append(p.blocks, emptiest)
	}
	return emptiest
}

func (p *Pool) newBlock(class int) *block {
	return &block{pool: p, class: class, cohort: sched.NewCohort(p.device.Costs)}
}
