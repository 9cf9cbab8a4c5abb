package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/runtime"
)

// remoteFlags make run send its requests to a server, or to workers.
type remoteFlags struct {
	natsFlags
	window int
	server string
}

func (f *remoteFlags) register(flags *pflag.FlagSet) {
	// An unset shell variable must not mean a local run.
	flags.Var(&flagValue{kind: "URL", set: func(text string) error {
		f.server = text
		if text == "" {
			return errors.New("expected a URL such as http://127.0.0.1:8000")
		}
		return nil
	}}, "server", "send the requests to the model named MODEL on this server, with the key in $"+keyVariable)
	f.natsFlags.register(flags, "send the requests as durable jobs, through this NATS server, to the workers that serve the name MODEL")
	flags.Var(count(&f.window, 1<<20), "window", "NATS: most jobs under way; allow 256 for each worker (default 1024)")
}

// wanted reports whether the run is remote. It refuses the flags that would then do nothing.
func (f *remoteFlags) wanted(cmd *cobra.Command) (bool, error) {
	idle := pflag.NewFlagSet("", pflag.ContinueOnError)
	if f.url == "" {
		idle.AddFlagSet(f.security)
		idle.AddFlag(cmd.Flag("window"))
		if err := refuseGiven(idle, "needs --nats"); err != nil || f.server == "" {
			return false, err
		}
	}
	why := "does nothing with --nats; give it to ortlane worker"
	if f.server != "" && f.url != "" {
		return false, usageError{errors.New("give either --server or --nats")}
	} else if f.server != "" {
		why = "does nothing with --server; give it to ortlane serve"
	}
	loading := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(modelFlags).register(loading)
	loading.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "outputs" && flag.Name != "batch-axis" { // These two also shape the files.
			idle.AddFlag(cmd.Flag(flag.Name))
		}
	})
	return true, refuseGiven(idle, why)
}

// open connects to the workers that serve name.
func (f *remoteFlags) open(cmd *cobra.Command, name string, outputs []string) (target, error) {
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	conn, err := f.connect("ortlane run", log)
	if err != nil {
		return target{}, err
	}
	client, err := ortnats.Connect(cmd.Context(), conn, name, ortnats.ClientConfig{Durable: true, Outputs: outputs, APIPrefix: f.apiPrefix()})
	if err != nil {
		conn.Close()
		if errors.Is(err, runtime.ErrUnavailable) && strings.HasSuffix(name, ".onnx") {
			err = fmt.Errorf("%w, which is by default the file's without its folder and .onnx", err)
		}
		return target{}, err
	}
	// Only a client for requests needs a running worker, so it tells whether there is one.
	if probe, err := ortnats.Connect(cmd.Context(), conn, name, ortnats.ClientConfig{}); err == nil {
		_ = probe.Close()
	} else if errors.Is(err, runtime.ErrUnavailable) {
		log.Warn("no worker answers; the jobs will wait for one", "model", name)
	}
	return target{
		inferer: client, inputs: client.Inputs(), outputs: client.Outputs(), stream: runtime.StreamConfig{Window: f.window},
		close: func() error {
			defer conn.Close()
			return client.Close()
		},
	}, nil
}
