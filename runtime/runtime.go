package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/ortlib"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/catch"
)

// Runtime owns a supervisor for each of its devices, and the models loaded on them.
//
// ORT has one library, one environment and one arena per device for the whole process,
// so runtimes that are open together share those.
type Runtime struct {
	logger  *slog.Logger
	tracer  Tracer
	devices []*device.Supervisor

	life       context.Context // ends when the runtime stops taking work
	stopTaking context.CancelFunc
	wanted     context.Context // ends when the accepted work is given up too
	giveUp     context.CancelFunc
	loads      sync.WaitGroup
	stopped    sync.Once

	mu     sync.Mutex // orders the end of life against new loads
	models []*Model
	names  map[string]int // how many models have each, loaded or loading
}

var errRuntimeClosed = fmt.Errorf("%w: the runtime is not open", ErrClosed)

func (rt *Runtime) opened() bool { return rt != nil && rt.life != nil }

// Open finds ORT and starts the devices' supervisors. ctx governs only the opening.
//
// It is an error to ask explicitly for another library than the process has loaded, or
// for other arena settings than an open runtime uses on the same device.
//
// Config.Library and ORTLANE_LIBRARY name the library's file, or a folder that holds it directly or in lib.
// If either is set, nothing else is tried. Otherwise Open tries the cache, the program's own folder and
// the system's folders. The cache is ORTLANE_CACHE, or else "ortlane" in [os.UserCacheDir]. Each build has
// a folder there, which appears whole or not at all, and is fetched again if it is deleted. The system's
// folders are:
//
//   - On Linux, LD_LIBRARY_PATH, /usr/local/lib and /usr/lib with their lib64 twins, the multiarch folder and the loader's cache.
//   - On macOS, DYLD_LIBRARY_PATH, /opt/homebrew/lib, /usr/local/lib and /opt/local/lib.
//   - On Windows, PATH.
//
// With a CUDA device, libraries that have no CUDA provider beside them are passed over.
//
// A download tries "pip download" of Microsoft's wheel, "npm pack" of its Node package (CPU only), and
// then the release on github.com, following HTTPS_PROXY. pip and npm use your mirror, proxy and certificate
// settings, install nothing and run no package's code. A file must have the SHA-256 that is pinned in
// ortlane. When several processes start together, one downloads and the others wait.
func Open(ctx context.Context, cfg Config) (*Runtime, error) {
	if ctx == nil {
		return nil, errNilContext
	}
	devices, err := checkDevices(cfg.Devices)
	if err != nil {
		return nil, err
	}
	rt := &Runtime{logger: catch.Logger(cmp.Or(cfg.Logger, slog.Default())), tracer: cfg.Tracer, names: map[string]int{}, devices: make([]*device.Supervisor, len(devices))}
	library, err := loadLibrary(ctx, cfg, rt.logger)
	if err != nil {
		return nil, err
	}
	var starting errgroup.Group
	for i, d := range devices {
		starting.Go(func() (err error) {
			rt.devices[i], err = device.Start(library, withWholeCap(d), rt.logger)
			return err
		})
	}
	if err := cmp.Or(starting.Wait(), ctx.Err()); err != nil {
		rt.stopDevices()
		return nil, err
	}
	rt.life, rt.stopTaking = context.WithCancel(context.Background())
	rt.wanted, rt.giveUp = context.WithCancel(context.Background())
	return rt, nil
}

// withWholeCap makes a capped arena grow as requested, unless its first region is given a
// size. ORT never frees the first region of one that doubles, and a request that fits
// the cap might then not fit beside it.
func withWholeCap(d device.Config) device.Config {
	if a := &d.Arena; (a.MaxBytes > 0 || a.Options["max_mem"] > 0) && a.FirstChunkBytes == 0 && a.Options["initial_chunk_size_bytes"] == 0 {
		a.Growth = alloc.GrowAsRequested
	}
	return d
}

func loadLibrary(ctx context.Context, cfg Config, logger *slog.Logger) (*cgo.Library, error) {
	if library := cgo.Loaded(); library != nil && cfg.Library == "" {
		return library, nil
	}
	gpu := slices.ContainsFunc(cfg.Devices, func(d device.Config) bool { return d.Kind == device.KindCUDA })
	return ortlib.Load(ctx, ortlib.Options{Library: cfg.Library, Download: cfg.Download, GPU: gpu, Logger: logger}, cgo.Load)
}

func checkDevices(devices []device.Config) ([]device.Config, error) {
	if len(devices) == 0 {
		return []device.Config{device.CPU()}, nil
	}
	for i, d := range devices {
		if err := d.Validate(); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(devices[:i], func(other device.Config) bool { return other.Name() == d.Name() }) {
			return nil, fmt.Errorf("Config.Devices lists %s twice; list each device once", d.Name())
		}
	}
	return devices, nil
}

// Shutdown refuses new work, finishes what was accepted, and frees everything. If ctx ends
// first, the rest fails with [ErrClosed], runs stop when their current operator ends, and
// Shutdown then returns ctx's error. It may be called more than once, and always waits.
func (rt *Runtime) Shutdown(ctx context.Context) error {
	switch {
	case !rt.opened():
		return nil
	case ctx == nil:
		return errNilContext
	}
	stillWanted := rt.wanted.Err() == nil
	unwatch := context.AfterFunc(ctx, rt.giveUp)
	rt.stopped.Do(rt.stop)
	if !unwatch() && stillWanted {
		return ctx.Err()
	}
	return nil
}

// Logger returns the logger of the runtime's messages, for packages that build on it.
func (rt *Runtime) Logger() *slog.Logger {
	if !rt.opened() {
		return slog.Default()
	}
	return rt.logger
}

// Close is [Runtime.Shutdown] without a deadline.
func (rt *Runtime) Close() error { return rt.Shutdown(context.Background()) }

func (rt *Runtime) stop() {
	rt.mu.Lock()
	rt.stopTaking()
	rt.mu.Unlock()
	for _, m := range rt.loadedModels() {
		m.refuseWork()
	}
	rt.loads.Wait()
	for _, m := range rt.loadedModels() {
		m.drained.Do(m.drain)
	}
	rt.stopDevices()
	rt.giveUp()
}

func (rt *Runtime) stopDevices() {
	for _, s := range rt.devices {
		if s != nil {
			s.Stop()
		}
	}
}

func (rt *Runtime) loadedModels() []*Model {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return slices.Clone(rt.models)
}

func (rt *Runtime) forget(m *Model) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.models = slices.DeleteFunc(rt.models, func(other *Model) bool { return other == m })
	rt.names[m.config.Name]--
	if rt.names[m.config.Name] == 0 {
		delete(rt.names, m.config.Name)
	}
}

// device finds a supervisor by name.
func (rt *Runtime) device(name string) (*device.Supervisor, error) {
	if !rt.opened() {
		return nil, errRuntimeClosed
	}
	names := make([]string, len(rt.devices))
	for i, s := range rt.devices {
		names[i] = s.Name()
		if names[i] == name {
			return s, nil
		}
	}
	return nil, fmt.Errorf("the runtime has no device %q, only %q; add it to Config.Devices", name, names)
}

// ArenaStats returns the counters of the arena of a device, such as "cpu" or "cuda:0".
func (rt *Runtime) ArenaStats(device string) (alloc.Stats, error) {
	s, err := rt.device(device)
	if err != nil {
		return alloc.Stats{}, err
	}
	stats, err := s.ArenaStats()
	return stats, closedIfStopped(err)
}

// ShrinkArena returns the wholly idle regions of a device's arena to the system. It is
// safe during runs.
func (rt *Runtime) ShrinkArena(device string) error {
	s, err := rt.device(device)
	if err != nil {
		return err
	}
	return closedIfStopped(s.ShrinkArena())
}

func closedIfStopped(err error) error {
	if errors.Is(err, device.ErrStopped) {
		return errRuntimeClosed
	}
	return err
}
