package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Config says where a [Runtime] finds ORT and what it runs on.
type Config struct {
	// Library is the path of the ORT library. "" tries ORTLANE_LIBRARY, ortlane's cache
	// and the system, in that order.
	Library string
	// Download fetches the pinned ORT if none is found. Otherwise Open never uses the network.
	Download bool
	// Devices lists the devices to run on. Nil means the CPU. An arena with a cap grows as
	// requested unless FirstChunkBytes is set, so that one request can use all of it.
	Devices []device.Config
	// Logger receives the runtime's messages and those of its ORT sessions. Nil means [slog.Default].
	Logger *slog.Logger
	// Tracer, if not nil, follows every request to the runtime's models.
	Tracer Tracer
}

// Batching says whether requests may share a run.
type Batching int

const (
	// BatchAuto batches a model only if a check at load shows that its rows are independent.
	BatchAuto Batching = iota
	// BatchOn is the user's word that each row of every output comes from the same row of the
	// inputs alone, and skips the check of that. On a model that mixes its rows, callers then get
	// answers that depend on each other. Padding needs PadAxis, and is checked all the same.
	//
	// Where an output's declared shape leaves a doubt about its batch axis, the graph decides, and an
	// entry of BatchAxes that contradicts it fails the load. If the graph cannot tell, the output
	// needs an entry. One marked -1 must be shown not to depend on the rows, or the model runs unbatched.
	BatchOn
	// BatchOff runs each request alone.
	BatchOff
)

// Precision says what arithmetic a model's products by its weights use.
type Precision int

const (
	// PrecisionExact runs the model as its file says.
	PrecisionExact Precision = iota
	// PrecisionInt8 runs each MatMul and Gemm by a large, constant float32 matrix on 8-bit integers. That
	// is faster on a processor with VNNI, and changes the answers slightly: "ortlane drift" says by how
	// much. Each row is scaled by itself, so the model is batched as before, and on x86 padded as before.
	// On ARM, padding changes an answer about as much as int8 itself does, so it needs [ModelConfig.PadAxis].
	// A row that holds a NaN or an infinity gives NaN. It is for the CPU only. See [Stats.Int8Weights].
	PrecisionInt8
)

// ModelConfig says how a model is loaded and served.
type ModelConfig struct {
	// Name identifies the model in logs and in [Health]. "" means the file's name without its
	// extension, followed by -2, -3 and so on if another loaded model has that name.
	Name string
	// Devices places the model, by names such as "cuda:0". Nil means all of the runtime's.
	Devices []string
	// Lanes is the number of runs under way at once on each device, at most 1,024.
	// 0 means the device's cores divided by Threads.
	Lanes int
	// Threads is the number of intra-op threads of a run, at most 1,024. 0 means 1, and up to
	// 16 for a heavy run that has the CPU to itself, through a second session on the same weights.
	// That session is built once lone runs have taken 50 ms in all, and is used only if it proves faster.
	// A lease never uses it, nor does a model with Session.Providers or a profile. A device has 48
	// such threads, and a model that has been idle for 10 s gives its own up when another needs them.
	// A decoder gets up to 16 for every run, unless Lanes or BatchOff is set.
	Threads int
	// NoSpin has ORT's threads sleep at once after a run on several cores. Otherwise they look for
	// work for 0.5 ms, which costs processor time and shortens the next run.
	NoSpin bool
	// Outputs names the outputs wanted, in the order wanted. Nil means all.
	Outputs []string
	// Precision trades a little accuracy for speed, if it is not [PrecisionExact].
	Precision Precision

	// Batching says whether requests may share a run.
	Batching Batching
	// MaxBatch is the most rows of a run; a request with more is split. A run also keeps to about
	// 100 ms, or 1.5 times the model's shortest run, going by the runs before it. 0 means 64, and on
	// the CPU fewer where more would gain nothing: a light request of 256 KiB or more, for one, runs
	// alone and without a copy, and a batch keeps to about 16 MiB. The limit is 16,777,216, and a request
	// may have 262,144 times MaxBatch rows.
	MaxBatch int
	// MaxDelay is how long a batch may wait for company. 0 never waits on a timer.
	MaxDelay time.Duration
	// BatchAxes gives the batch axis, by input or output name, where it is not 0.
	// -1 marks an input that all rows of a run share, or an output that does not depend on them.
	// Scalars, and inputs whose first axis is fixed, are shared by default. Naming a fixed axis
	// instead lets requests hold any number of rows: a short run is filled with copies of its first.
	BatchAxes map[string]int
	// PadAxis names the dynamic axis, such as "sequence_length", along which requests of similar
	// length are filled up with zeros to share a run, if the check at load shows that to be harmless.
	// "" means, under BatchAuto, the first named axis for which it does. Naming the axis is also
	// your word that the model's attention scores stay far below 10000, the weakest mask in use.
	PadAxis string
	// NoPadding lets only requests of equal length share a run, and leaves a caller's own padding in place.
	// Otherwise the end of a row that its mask turns off is not run, where the check at load shows that to
	// be harmless and no output has the padded axis.
	NoPadding bool
	// MaxTokens bounds rows × length in a run of a padded model. 0 leaves that to the bound on
	// a run's time, and on a GPU with PadAxis set means 16,384.
	MaxTokens int
	// Example is a valid request, for the batching check and the warm-up, where one cannot be guessed.
	Example tensor.List

	// State names, for each input that a [Sequence] keeps, the output that feeds it at the next step. Unless BatchAxes
	// says otherwise, its batch axis is the one named as that of the other inputs, or else its first dynamic one if
	// theirs is dynamic. Example need not hold it. A decoder's cache is found without this.
	State map[string]string
	// MaxSequences bounds the sequences that are open at once. 0 admits them until their states take a quarter
	// of the arena's cap, counting at least 512 tokens for a decoder's. The open ones grow into the rest.
	MaxSequences int
	// ContextLength is the most tokens of a decoder's sequence. 0 means as many as the graph's tables of
	// positions hold, and no limit if it has none.
	ContextLength int

	// QueueSize bounds the requests that wait. 0 means 16,384; the limit is 4,194,303.
	QueueSize int
	// QueueBytes bounds their inputs, and so those of any one request or lease. A string counts 16 bytes
	// besides its text. 0 means 1 GiB; the limit is just under 1 TiB.
	QueueBytes int
	// RejectWhenFull returns [ErrQueueFull] at once, instead of waiting for room.
	RejectWhenFull bool
	// MaxRunTime ends a run that takes longer, such as a runaway Loop, when its current
	// operator ends. The guilty request gets [ErrRunFailed]. Batches keep to a quarter of it. 0 means no limit.
	MaxRunTime time.Duration

	// Weights says how the weights are held in memory.
	Weights WeightsConfig
	// ExternalDataDir is the folder of the external data of a model given to [Runtime.LoadBytes].
	ExternalDataDir string
	// Session passes options on to ORT.
	Session SessionConfig
}

const (
	defaultMaxBatch   = 64
	defaultQueueSize  = 16384
	defaultQueueBytes = 1 << 30
	maxLanes          = 1024
	maxThreads        = 1024
	maxBatch          = 1 << 24
)

func (c *ModelConfig) validate() error {
	inRange := func(field string, value, most int) error {
		if value < 0 || value > most {
			return fmt.Errorf("ModelConfig.%s is %d; use 1 to %d, or 0 for the default", field, value, most)
		}
		return nil
	}
	var other error
	switch {
	case c.MaxDelay < 0 || c.MaxRunTime < 0:
		other = errors.New("ModelConfig.MaxDelay and MaxRunTime cannot be negative; use 0 for none")
	case c.Batching < BatchAuto || c.Batching > BatchOff:
		other = fmt.Errorf("ModelConfig.Batching is %d; use BatchAuto, BatchOn or BatchOff", c.Batching)
	case c.Precision < PrecisionExact || c.Precision > PrecisionInt8:
		other = fmt.Errorf("ModelConfig.Precision is %d; use PrecisionExact or PrecisionInt8", c.Precision)
	}
	return cmp.Or(other, c.Session.validate(),
		inRange("Lanes", c.Lanes, maxLanes), inRange("Threads", c.Threads, maxThreads),
		inRange("MaxBatch", c.MaxBatch, maxBatch), inRange("MaxTokens", c.MaxTokens, 1<<30),
		inRange("MaxSequences", c.MaxSequences, 1<<30), inRange("ContextLength", c.ContextLength, 1<<30),
		inRange("QueueSize", c.QueueSize, sched.MaxQueueSize), inRange("QueueBytes", c.QueueBytes, sched.MaxQueueBytes))
}

// clone detaches the config from the caller's memory, since Reload reads it again.
func (c ModelConfig) clone() ModelConfig {
	c.Devices, c.Outputs, c.BatchAxes = slices.Clone(c.Devices), slices.Clone(c.Outputs), maps.Clone(c.BatchAxes)
	c.State = maps.Clone(c.State)
	if c.Example != nil {
		c.Example = c.Example.Clone()
	}
	c.Session = c.Session.clone()
	return c
}
