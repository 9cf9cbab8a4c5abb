package runtime

// WeightsConfig says how a model's weights are held. By default they are mapped once,
// packed once for ORT's fastest kernels, and shared by all loads in the process.
type WeightsConfig struct {
	// Unpacked computes straight from the mapping. Processes then share the weights
	// through the page cache, and matrix products are slower.
	Unpacked bool
	// SnapshotExternal maps external weight files from a private copy, so that they
	// may be overwritten in place. Otherwise they must be replaced by rename.
	SnapshotExternal bool
}
