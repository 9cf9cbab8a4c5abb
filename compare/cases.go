package main

import (
	"math"
	"runtime"
	"time"
)

type loadKind int

const (
	closedLoop  loadKind = iota // callers that call again as soon as they have their answer
	oneStream                   // one producer and one consumer
	poisson                     // arrivals at a fixed rate
	inTime                      // a search for the highest rate that meets the deadline
	overload                    // arrivals at a multiple of the capacity, with a stall
	urgent                      // requests of high priority among waiting callers
	besideLight                 // a closed loop, while a light model gets requests too
	behindLarge                 // small requests during a large one
	keptCalls                   // a closed loop that keeps a few of its results
	keptStream                  // a stream that does so
	manyModels                  // many models, used one after another
	intoBuffers                 // one caller of InferInto
)

// load is a way to offer requests. A case is a model under a load.
type load struct {
	name    string
	kind    loadKind
	rounds  int
	callers int
	// A turn is count answers where requests differ in cost or take long, and otherwise lasts for duration.
	count    int
	duration time.Duration

	rate     float64       // of Poisson arrivals, per second
	deadline time.Duration // of each of them, from its intended send time
	http     bool          // the contender is behind an HTTP server
	pause    time.Duration // of a stream's reader after each result
	fresh    bool          // each turn has a process of its own
	procs    int           // that process's GOMAXPROCS, or 0 for ours
}

// saturating is the number of callers that defines capacity.
const saturating = 256

const shortTurn = 60 * time.Millisecond

func callersFor(name string, callers, rounds int) load {
	return load{name: name, callers: callers, duration: shortTurn, rounds: rounds}
}

func streamFor(rounds int) load {
	return load{name: "stream", kind: oneStream, duration: shortTurn, rounds: rounds}
}

// onAllCores turns a number of answers that suits two cores into one that suits this machine.
func onAllCores(count int) int { return count * max(cores(), 2) / 2 }

var (
	lightLoad  = load{name: "light", kind: poisson, rate: 2000, duration: 300 * time.Millisecond, deadline: time.Second, rounds: 9}
	inTimeLoad = load{name: "intime", kind: inTime, duration: 150 * time.Millisecond, deadline: 10 * time.Millisecond, rounds: 5}
	httpLoad   = load{name: "http", kind: inTime, http: true, duration: 200 * time.Millisecond, deadline: 20 * time.Millisecond, rounds: 5}

	keptLoad       = load{name: "kept", kind: keptCalls, callers: saturating, count: 1 << 16, rounds: 3}
	keptStreamLoad = load{name: "kept-stream", kind: keptStream, count: 1 << 16, rounds: 3}
)

func caseName(model string, l load) string { return model + "/" + l.name }

func cores() int { return runtime.GOMAXPROCS(0) }

// open reports whether requests arrive on a schedule, whatever became of the earlier ones.
func (l load) open() bool { return l.kind == poisson || l.kind == inTime || l.kind == overload }

// cost returns what contenders want low under the load. It chooses their settings and gives their leads.
func (l load) cost() metric {
	switch l.kind {
	case poisson:
		return processorUse
	case besideLight:
		return p50
	case urgent, behindLarge:
		return p99
	}
	return timeTaken
}

// turn is one contender's time at a load.
type turn struct {
	load
	seed uint64 // of its random times, which all contenders of a round share
}

func (t turn) scaled(factor float64) turn {
	scale := func(n int) int { return int(math.Ceil(float64(n) * factor)) }
	t.count, t.duration = scale(t.count), time.Duration(float64(t.duration)*factor)
	if t.kind == urgent { // Its count is of the urgent requests, which are not the callers'.
		t.callers = min(t.callers, scale(t.callers))
	} else if t.count > 0 {
		t.callers = min(t.callers, t.count)
	}
	return t
}

func (t turn) seeded(seed int) turn {
	t.seed = uint64(seed)
	return t
}
