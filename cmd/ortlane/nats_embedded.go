package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/spf13/pflag"
)

// embeddedFlags describe a NATS server inside the worker.
type embeddedFlags struct {
	enabled  bool
	port     int
	store    string
	settings *pflag.FlagSet // all but --embedded
}

func (f *embeddedFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.enabled, "embedded", false, "start a NATS server in this process, on 127.0.0.1 only and without credentials")
	f.port, f.settings = server.DEFAULT_PORT, pflag.NewFlagSet("", pflag.ContinueOnError)
	f.settings.Var(count(&f.port, 1<<16-1), "port", "of the embedded server; 0 takes a free one (default 4222)")
	f.settings.StringVar(&f.store, "store", "", "`folder` for the embedded server's jobs and results (default: a temporary one, deleted at the end)")
	flags.AddFlagSet(f.settings)
}

// start returns the server's URL once it takes connections.
func (f *embeddedFlags) start(log *slog.Logger) (url string, stop func(), err error) {
	dir, release, err := claimStore(f.store)
	if err != nil {
		return "", nil, fmt.Errorf("the embedded server's folder: %w", err)
	}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: cmp.Or(f.port, server.RANDOM_PORT), NoSigs: true,
		JetStream: true, StoreDir: dir, MaxPayload: server.MAX_PAYLOAD_MAX_SIZE,
		SyncAlways: f.store != "", // Otherwise a power cut would lose two minutes of jobs that were accepted.
	})
	if err != nil {
		release()
		return "", nil, err
	}
	stop = func() {
		s.Shutdown()
		s.WaitForShutdown()
		release()
	}
	fatal := make(chan error, 1)
	s.SetLogger(serverLog{log, fatal}, false, false)
	s.Start() // It listens, or reports why not, before it returns.
	select {
	case err = <-fatal:
	default:
		if s.ReadyForConnections(time.Minute) {
			return s.ClientURL(), stop, nil
		}
		err = errors.New("it is not ready after a minute")
	}
	stop()
	return "", nil, fmt.Errorf("the embedded server: %w; choose another --port or --store, or join a running server with --nats", err)
}

// claimStore returns a folder that no other embedded server uses, since two would corrupt it.
func claimStore(given string) (dir string, release func(), err error) {
	if given == "" {
		dir, err = os.MkdirTemp("", "ortlane-nats-")
		return dir, func() { _ = os.RemoveAll(dir) }, err
	}
	if err := os.MkdirAll(given, 0o700); err != nil {
		return "", nil, err
	}
	lock := flock.New(filepath.Join(given, "ortlane.lock"))
	if locked, err := lock.TryLock(); !locked {
		return "", nil, cmp.Or(err, fmt.Errorf("another worker uses %s; join its server with --nats, or choose another --store", given))
	}
	return given, func() { _ = lock.Unlock() }, nil
}

// serverLog passes the server's troubles on. The server's own logger would end the process on a fatal one.
type serverLog struct {
	log   *slog.Logger
	fatal chan<- error
}

func (serverLog) Noticef(string, ...any) {}
func (serverLog) Debugf(string, ...any)  {}
func (serverLog) Tracef(string, ...any)  {}

func (l serverLog) Warnf(format string, v ...any) {
	l.log.Warn("from the embedded server", "text", fmt.Sprintf(format, v...))
}

func (l serverLog) Errorf(format string, v ...any) {
	l.log.Error("from the embedded server", "text", fmt.Sprintf(format, v...))
}

func (l serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Errorf(format, v...)
	}
}
