package main

// target is a row of the report's first table. It is met if all its bounds are.
type target struct {
	name       string // for -targets
	work, goal string
	bounds     []bound
}

var goPeers = []string{yalueFixed, yalueDynamic, yalueBatcher}

var targets = []target{
	{"intime", "ranker, 99% within 10 ms, in process", "a rate no lower than the best peer's",
		[]bound{atLeast("ranker/intime", rate, 1, goPeers...)}},
	{"http", "ranker, 99% within 20 ms, behind HTTP", "a rate no lower than the best peer's",
		[]bound{atLeast("ranker/http", rate, 1, goPeers...)}},
	{"burst", "130 callers at once, each a 512-token MiniLM text", "at most 1.5× the memory of `BatchOff`, and 1.05× its time",
		[]bound{atMost("longtext/130", peakMemory, 1.5, batchOff), atMost("longtext/130", timeTaken, 1.05, batchOff)}},
	{"priority", "A `PriorityHigh` request under that load", "at most 3× the run of one such text",
		[]bound{atMost("longtext/urgent", p99, 3, oneText).versus(p50)}},
	{"beside", "A light model beside a saturated heavy one", "at most 3× plain yalue's p50; the heavy one keeps 0.9× its rate",
		[]bound{atMost("minilm/beside", p50, 3, yalueDynamic), atLeast("minilm/beside", rate, 0.9, undisturbed)}},
	{"behind", "A small request behind one of 20,000 rows", "at most 5% of the large one's time, which loses at most 10%",
		[]bound{atMost("mixed/behind", waitShare, 0.05), atMost("mixed/behind", timeTaken, 1.1, undisturbed)}},
	{"window", "A `Stream` with outputs of 4 MiB", "at most 256 MiB",
		[]bound{atMost("spread/stream", peakMemory, 256<<20)}},
	{"kept", "One result in 64 kept", "pins at most 4× the bytes kept, or 1 KiB each", []bound{
		atMost("ranker/kept", pinnedShare, 1), atMost("ranker/kept-stream", pinnedShare, 1),
		atMost("embed/kept", pinnedShare, 1), atMost("embed/kept-stream", pinnedShare, 1)}},
	{"threads", "200 loaded models at `GOMAXPROCS=16`", "under 100 threads",
		[]bound{atMost("block/models", threads, 99)}},
	{"cpu", "ranker at 2,000 requests a second", "at most 1.5× plain yalue's processor time",
		[]bound{atMost("ranker/light", processorUse, 1.5, yalueDynamic)}},
	{"relay", "Outputs of 4 MiB through `Infer`", "no slower than yalue's dynamic session",
		[]bound{atMost("relay/1", timeTaken, 1, yalueDynamic), atMost("relay/8", timeTaken, 1, yalueDynamic)}},
	{"overload", "3× overload with deadlines", "90% of capacity in time, also after a stall",
		[]bound{atLeast("block/overload", rate, 0.9, ortlaneCapacity, yalueCapacity),
			atLeast("block/overload", rateAfterStall, 0.9, ortlaneCapacity, yalueCapacity).versus(rate)}},

	{"ranker", "ranker, 256 callers", "at most 1.3× the floor's time",
		[]bound{atMost("ranker/256", timeTaken, 1.3, floor)}},
	{"stream", "ranker, one `Stream`", "at most 1.1× the floor's time",
		[]bound{atMost("ranker/stream", timeTaken, 1.1, floor)}},
	{"tiny", "tiny, 256 callers", "at least 4× the rate of yalue unbatched",
		[]bound{atLeast("tiny/256", rate, 4, yalueFixed, yalueDynamic)}},
	{"single", "tiny and ranker, one caller", "no slower than yalue's dynamic session",
		[]bound{atMost("tiny/1", timeTaken, 1, yalueDynamic), atMost("ranker/1", timeTaken, 1, yalueDynamic)}},
	{"text", "MiniLM, a `Stream` of real texts", "at least 1.1× one text per core, and 0.95× the rate with no padding",
		[]bound{atLeast("minilm/stream", rate, 1.1, onePerCore), atLeast("minilm/stream", rate, 0.95, unpadded)}},
	{"latency", "MiniLM, one caller", "at most 1.1× the time of plain ORT on all cores",
		[]bound{atMost("minilm/1", timeTaken, 1.1, allCores)}},
	// The count is the whole process's, so it has a few allocations of Go's runtime in it.
	{"allocs", "ranker through `InferInto`", "no allocation: at most one in 100 calls, in the whole process",
		[]bound{atMost("ranker/into", allocations, 0.01)}},
}

// needs returns the contenders that the rows compare ortlane with in a case, and whether they use the case at all.
func needs(rows []target, name string) (contenders []string, used bool) {
	for _, t := range rows {
		for _, b := range t.bounds {
			if b.name == name {
				contenders, used = append(contenders, b.others...), true
			}
		}
	}
	return contenders, used
}
