package runtime

// WeightsConfig says how a model's weights are held. By default they are mapped once,
// packed once for ORT's fastest kernels, and shared by all loads in the process. Nothing
// that is done to a model's files after the load changes its answers, because they are held
// as snapshots: see [github.com/ortlane/ortlane/runtime/weightcache].
type WeightsConfig struct {
	// Unpacked computes straight from the mapping, which takes almost no private memory.
	// Matrix products are slower.
	Unpacked bool
	// MapExternal maps external weight files in place, so that processes share them through
	// the page cache. Such a file must be replaced by rename: overwriting it gives wrong
	// answers, or ends the process. If it has changed when a further session is built, that fails with
	// weightcache.ErrChanged. Windows may refuse to replace it: use a new name.
	MapExternal bool
	// SnapshotExternal takes a snapshot of external weight files even on a read-only file
	// system, for one that may be made writable while the model is loaded.
	SnapshotExternal bool
}
