package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/serve"
)

// listenFlags say where serve listens.
type listenFlags struct {
	http, grpc string
	cert, key  string
	noKey      bool
}

func (f *listenFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.http, "http", "127.0.0.1:8000", "`address` for HTTP; it answers gRPC too")
	flags.StringVar(&f.grpc, "grpc", "127.0.0.1:8001", "`address` where Triton's gRPC clients look; \"\" for none")
	flags.BoolVar(&f.noKey, "no-key", false, "listen beyond loopback without $"+keyVariable+", so that whoever reaches the address may use it")
	flags.StringVar(&f.cert, "tls-cert", "", "`file` of the server's certificate, in PEM")
	flags.StringVar(&f.key, "tls-key", "", "`file` of that certificate's key")
}

// listeners are bound, and not yet served.
type listeners struct {
	all       []net.Listener
	addresses []any // for the log
}

func (f *listenFlags) open(hasKey bool, log *slog.Logger) (_ *listeners, err error) {
	var secure *tls.Config
	switch {
	case f.http == "" && f.grpc == "":
		return nil, usageError{errors.New("give an address in --http or --grpc")}
	case f.noKey && hasKey:
		return nil, usageError{errors.New("--no-key is given, and $" + keyVariable + " is set; drop one")}
	case (f.cert == "") != (f.key == ""):
		return nil, usageError{errors.New("give both --tls-cert and --tls-key")}
	case f.cert != "":
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	}
	l := new(listeners)
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	for _, flag := range []struct{ name, address string }{{"http", f.http}, {"grpc", f.grpc}} {
		if flag.address == "" {
			continue
		}
		address, err := f.resolve(flag.name, flag.address, hasKey, log)
		if err != nil {
			return nil, err
		}
		listener, err := net.Listen("tcp", address.String())
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", flag.name, err)
		}
		if secure != nil {
			listener = tls.NewListener(listener, secure)
		}
		l.all, l.addresses = append(l.all, listener), append(l.addresses, flag.name, listener.Addr())
	}
	return l, nil
}

// resolve returns the address in a flag, if it may be bound.
func (f *listenFlags) resolve(flag, value string, hasKey bool, log *slog.Logger) (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", value)
	switch {
	case err != nil:
		return nil, usageError{fmt.Errorf("--%s: %w; expected an address such as 127.0.0.1:8000", flag, err)}
	case address.IP.IsLoopback():
	case !hasKey && !f.noKey:
		return nil, usageError{fmt.Errorf("--%s %s can be reached from other machines; set $%s, or give --no-key", flag, value, keyVariable)}
	case hasKey && f.cert == "":
		log.Warn("the key travels in the clear; give --tls-cert and --tls-key, unless a proxy adds TLS", flag, value)
	}
	return address, nil
}

func (l *listeners) close() {
	for _, listener := range l.all {
		_ = listener.Close() // It fails only if the server has closed it.
	}
}

// serve answers until ctx ends, and then finishes the requests in hand.
func (l *listeners) serve(ctx context.Context, handler http.Handler, drainTimeout time.Duration, log *slog.Logger) error {
	server := serve.NewServer(handler)
	server.ErrorLog = slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	serving, ctx := errgroup.WithContext(ctx)
	for _, listener := range l.all {
		serving.Go(func() error { return server.Serve(listener) })
	}
	log.Info("serving", l.addresses...)
	<-ctx.Done()

	log.Info("draining; a second signal ends the server at once")
	drain, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if server.Shutdown(drain) != nil {
		log.Warn(fmt.Sprintf("not drained within %v; the requests and streams that are left are cut off", drainTimeout))
		_ = server.Close() // The listeners are closed already.
	}
	if err := serving.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
