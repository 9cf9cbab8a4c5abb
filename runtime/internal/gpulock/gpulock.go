// Package gpulock holds the process's locks on its GPUs. Who needs both takes Capture first.
package gpulock

import "sync"

// Capture is held for writing while a CUDA graph is captured, and for reading around all other
// calls into CUDA. ONNX Runtime captures in a mode that another thread's allocation or wait breaks.
var Capture sync.RWMutex

var turns sync.Map

// Turn returns the lock that is held to compute on a GPU, or to take memory from its arena.
// Some of ONNX Runtime's kernels give scratch memory back to the arena while they still use it.
// That is safe only if all who could get it next are on the same stream.
func Turn(ordinal int) *sync.Mutex {
	turn, _ := turns.LoadOrStore(ordinal, new(sync.Mutex))
	return turn.(*sync.Mutex)
}

// InTurn runs job with both locks held, for a caller that has neither.
func InTurn(ordinal int, job func() error) error {
	Capture.RLock()
	defer Capture.RUnlock()
	turn := Turn(ordinal)
	turn.Lock()
	defer turn.Unlock()
	return job()
}
