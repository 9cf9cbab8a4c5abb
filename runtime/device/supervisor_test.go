package device

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { orttest.Main(m) }

func TestAPanicInABuildOrAMessageIsAnError(t *testing.T) {
	logger := slog.New(slog.DiscardHandler)
	s, err := Start(orttest.Library(t), CPU(), logger)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Stop()
	model, err := session.Open(t.Context(), session.Source{Bytes: testmodel.Tiny().Bytes()}, session.WeightOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	broken := true
	cfg := LoadConfig{Logger: logger, Wanted: t.Context(), Configure: func(*cgo.SessionOptions) error {
		if broken {
			panic("injected")
		}
		return nil
	}}
	if _, err := s.Load(t.Context(), model, cfg); !errors.Is(err, catch.ErrPanic) {
		t.Errorf("the load gave %v", err)
	}
	if err := s.ask(func() error { panic("injected") }); !errors.Is(err, catch.ErrPanic) {
		t.Errorf("the message gave %v", err)
	}

	broken = false
	p, err := s.Load(t.Context(), model, cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Unload()
	x := tensor.List{testmodel.Random(1, "x", 1, 64)}
	broken = true
	if _, err := p.Fallback().Run(t.Context(), x); !errors.Is(err, catch.ErrPanic) {
		t.Errorf("the fallback's build gave %v", err)
	}
	broken = false
	if _, err := p.Fallback().Run(t.Context(), x); err != nil {
		t.Errorf("its second build gave %v", err)
	}
}
