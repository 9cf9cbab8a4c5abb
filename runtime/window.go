package runtime

import (
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	defaultWindow = 256
	maxWindow     = 1 << 20
	windowBytes   = 64 << 20
	// firstResultBytes is taken for the size of a result until the first requests have all
	// finished. The first result alone says little, since small ones tend to come sooner.
	firstResultBytes = 4 << 20
	// resultMemory is about for how many results a large one is expected again.
	resultMemory = 64
)

// window bounds what a stream holds, in requests and in the bytes of their inputs and outputs.
type window struct {
	minJobs, maxJobs int // below minJobs, bytes do not count: the lanes must have work
	maxBytes         int // 0 if the user chose the window

	buffered int // results in the stream's channel, beside maxJobs

	jobs, bytes int
	unread      []int // the bytes of each result in the channel, oldest first
	unreadBytes int
	// What recent requests say of the next result: its size, and its size for each byte of input.
	result, growth float64
	seenResult     bool
	firstJobs      int // those that began before any result, and have not finished
}

// jobBytes is what one request holds. Until it has finished, out is a prediction.
type jobBytes struct {
	in, out int
	first   bool // it is one of the window's firstJobs
}

// newWindow takes model, the inferer as a loaded *Model or nil, and StreamConfig.Window.
func newWindow(inferer Inferer, model *Model, chosen int) window {
	w := window{minJobs: 2, maxJobs: defaultWindow, maxBytes: windowBytes}
	if model != nil {
		v := model.current.Load()
		w.minJobs, w.maxJobs = v.lanes+1, max(2*defaultWindow, 4*v.lanes*v.queue.MaxRows)
	} else if wide, ok := inferer.(interface{ StreamWindow() int }); ok {
		w.maxJobs = max(defaultWindow, wide.StreamWindow())
	}
	if chosen > 0 {
		w.maxJobs, w.maxBytes = chosen, 0
	}
	w.maxJobs = min(w.maxJobs, maxWindow)
	// Without a buffer each result costs two switches of goroutine, which only a light model notices.
	if w.maxJobs >= defaultWindow {
		w.buffered = w.maxJobs / 4
		w.maxJobs -= w.buffered
	}
	return w
}

func (w *window) hasRoom() bool {
	return w.jobs < w.maxJobs && (w.maxBytes == 0 || w.bytes+w.unreadBytes < w.maxBytes || w.jobs+len(w.unread) < w.minJobs)
}

// open counts a request whose inputs take so many bytes.
func (w *window) open(in int) jobBytes {
	b := jobBytes{in, int(min(max(w.result, w.growth*float64(in)), windowBytes)), !w.seenResult}
	if b.first {
		w.firstJobs++
	}
	if w.firstJobs > 0 {
		b.out = max(b.out, firstResultBytes)
	}
	w.jobs, w.bytes = w.jobs+1, w.bytes+b.in+b.out
	return b
}

// settle replaces the prediction for a request that has finished, and learns from it.
func (w *window) settle(b *jobBytes, outputs tensor.List) {
	out := layout.Size(outputs...)
	w.bytes += out - b.out
	b.out = out
	if b.first {
		w.firstJobs--
	}
	if outputs == nil {
		return
	}
	w.seenResult = true
	const kept = 1 - 1.0/resultMemory
	w.result = max(kept*w.result, float64(out))
	w.growth = max(kept*w.growth, float64(out)/float64(max(b.in, 1)))
}

// close follows the sending of a result.
func (w *window) close(b jobBytes) {
	w.jobs, w.bytes = w.jobs-1, w.bytes-b.in-b.out
	w.unread, w.unreadBytes = append(w.unread, b.out), w.unreadBytes+b.out
}

// forgetRead takes the number of results that are still in the channel.
func (w *window) forgetRead(unread int) {
	read := len(w.unread) - unread
	for _, bytes := range w.unread[:read] {
		w.unreadBytes -= bytes
	}
	w.unread = slices.Delete(w.unread, 0, read)
}

// waitsForReader reports whether reading the channel would make room.
func (w *window) waitsForReader() bool {
	return len(w.unread) > 0 && w.jobs < w.maxJobs && !w.hasRoom()
}
