package nats_test

import (
	"archive/zip"
	"fmt"
	"os"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/runtime"
)

// releasedSite serves the store that testdata/README.md describes, on a server with 1 MiB of storage.
func releasedSite(t *testing.T) *site {
	archive, dir := must(zip.OpenReader("testdata/store-b2acf22.zip"))(t), t.TempDir()
	check(t, os.CopyFS(dir, archive))
	check(t, archive.Close())
	return configuredSite(t, dir, "max_file_store: 1MB", "")
}

func TestStoreOfTheLastRelease(t *testing.T) {
	s := releasedSite(t)
	c := s.client("model", true)
	wantEchoes(t, c, 0, 3)
	_, err := c.Result(t.Context(), "-1")
	wantError(t, err, runtime.ErrInvalidInput, "negative")
	check(t, c.Enqueue(t.Context(), "0", number(0, 1)))
	check(t, c.Enqueue(t.Context(), "5", number(5, 1)))
	wantError(t, c.Enqueue(t.Context(), "5", number(6, 1)), ortnats.ErrIDInUse, "")
	check(t, c.Enqueue(t.Context(), "8", number(8, 1)))

	check(t, s.serve(echo{}, ortnats.WorkerConfig{}).Ready())
	wantEchoes(t, c, 0, 9)
	if cfg := s.stream(jobStream).CachedInfo().Config; cfg.MaxBytes != 256<<10 || cfg.Metadata["ortlane.version"] != "1" {
		t.Errorf("the queue became %+v", cfg)
	}

	s.editStream(jobStream, func(c *jetstream.StreamConfig) { c.MaxBytes = -1 })
	s.serve(echo{}, ortnats.WorkerConfig{})
	if size := s.stream(jobStream).CachedInfo().Config.MaxBytes; size != -1 {
		t.Errorf("a worker replaced the operator's choice by %d", size)
	}
}

func TestOldBacklogAboveTheNewLimitIsKept(t *testing.T) {
	const jobs = 28 // 20 of them of 32 KiB
	s := releasedSite(t)
	c := s.client("model", true)
	for i := 8; i < jobs; i++ {
		check(t, c.Enqueue(t.Context(), fmt.Sprint(i), number(i, 8<<10)))
	}
	s.serve(echo{}, ortnats.WorkerConfig{})
	wantEchoes(t, c, 0, jobs)
	s.awaitEmptyQueue()
	s.serve(echo{}, ortnats.WorkerConfig{})
	if size := s.stream(jobStream).CachedInfo().Config.MaxBytes; size != 256<<10 {
		t.Errorf("once the backlog is gone, jobs may take %d bytes", size)
	}
}

func TestSizingAnOldQueueDropsNoJob(t *testing.T) {
	s := releasedSite(t)
	s.editStream(jobStream, func(c *jetstream.StreamConfig) { c.Discard = jetstream.DiscardOld })
	s.serve(echo{}, ortnats.WorkerConfig{})
	cfg := s.stream(jobStream).CachedInfo().Config
	if cfg.MaxBytes <= 0 || cfg.Discard != jetstream.DiscardNew {
		t.Errorf("the queue has %d bytes and the policy %v", cfg.MaxBytes, cfg.Discard)
	}
}

// A burst may fill the queue between a worker's look at it and the new limit.
func TestServerKeepsJobsAboveANewLimit(t *testing.T) {
	s := releasedSite(t)
	before := s.stream(jobStream).CachedInfo().State.Msgs
	s.editStream(jobStream, func(c *jetstream.StreamConfig) { c.MaxBytes = 1 })
	after := s.stream(jobStream).CachedInfo().State.Msgs
	if before == 0 || after != before {
		t.Errorf("%d of %d jobs are left", after, before)
	}
}
