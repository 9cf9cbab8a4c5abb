package runtime_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
)

func TestLoadingADecoderWarnsOfNothingThatOrtlaneAdded(t *testing.T) {
	var log bytes.Buffer
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	_, err = rt.Load(t.Context(), testmodel.Decoder{Context: 16, Fused: true}.Model().Write(t), runtime.ModelConfig{})
	must(t, rt.Close())
	must(t, err)
	if strings.Contains(log.String(), "ortlane/") {
		t.Error(log.String())
	}
}
