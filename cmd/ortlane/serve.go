package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/serve"
	"github.com/ortlane/ortlane/serve/repository"
	"github.com/ortlane/ortlane/text"
)

const keyVariable = "ORTLANE_API_KEY"

// serveOptions are the flags of serve.
type serveOptions struct {
	embed, rerank string
	listen        listenFlags
	model         modelFlags
	repository    repository.Config
	config        serve.Config
	drainTimeout  time.Duration
}

func (a *app) serveCommand() *cobra.Command {
	o := serveOptions{drainTimeout: 25 * time.Second}
	cmd := &cobra.Command{
		Use:   "serve [PATH...]",
		Short: "Serve models over HTTP and gRPC, to Triton's, KServe's and OpenAI's clients",
		Long: `Serve answers the Open Inference Protocol over HTTP and gRPC, and with --embed or --rerank also
/v1/embeddings, /embed and /rerank, until it is stopped.

PATH is a model's file, or a repository: a folder of NAME/VERSION/model.onnx, in which new
versions are picked up. The flags for models apply to all, unless NAME/ortlane.json says otherwise.

It listens on loopback. Any other address needs a key in $` + keyVariable + `, or --no-key.
On SIGTERM or Ctrl+C it finishes what it has, and exits with 0. On SIGHUP it loads the models
of each PATH again, and fails no request meanwhile.`,
		Example: `  ortlane serve model.onnx
  ortlane serve --embed sentence-transformers/all-MiniLM-L6-v2
  ortlane serve models/ --http :8000 --grpc :8001 --tls-cert server.pem --tls-key server.key`,
		RunE: func(cmd *cobra.Command, args []string) error { return a.serve(cmd, args, &o) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.embed, "embed", "", "`source` of an embedding model: a folder, or a Hugging Face repository")
	flags.StringVar(&o.rerank, "rerank", "", "`source` of a reranking model")
	o.listen.register(flags)
	flags.StringSliceVar(&o.config.Hosts, "allow-host", nil, "`names` by which a server without a key may be called, besides IP addresses and names without a dot")
	flags.Var(count(&o.config.MaxRequests, 1<<20), "max-requests", "most requests in hand; more get 429 (default 1024)")
	flags.Var(size(&o.config.MaxBodyBytes), "max-body", "largest request; those in hand may take 8 times this (default 64MiB)")
	flags.Var(size(&o.repository.MaxBytes), "max-weights", "most weights in memory; further models load on demand (default: a third of the memory)")
	flags.Var(positiveSpan(&o.repository.Poll), "poll", "how often a repository is looked at, and how long its files must stay unchanged (default 2s)")
	flags.Var(positiveSpan(&o.config.SequenceTimeout), "sequence-timeout", "how long a sequence may be idle (default 1m)")
	flags.Var(positiveSpan(&o.drainTimeout), "drain-timeout", "how long to finish requests after a signal (default 25s)")
	o.model.register(flags)
	return cmd
}

func (o *serveOptions) check(paths []string) error {
	for _, path := range paths {
		if err := checkExists(path); err != nil {
			return fmt.Errorf("the models: %w", err)
		}
	}
	switch {
	case len(paths) == 0 && o.embed == "" && o.rerank == "":
		return usageError{errors.New("name a model's file or a repository, or give --embed or --rerank")}
	case o.model.example != "" && len(paths) != 1:
		return usageError{errors.New("--example is for one model's file")}
	}
	return nil
}

func (a *app) serve(cmd *cobra.Command, paths []string, o *serveOptions) (err error) {
	if err := o.check(paths); err != nil {
		return err
	}
	// From the start, so that a SIGHUP during the first load does not end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	ctx, log := cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	o.config.Key = os.Getenv(keyVariable)
	o.model.config.RejectWhenFull = true // Overload gets a quick 429.
	// An address that is taken or refused should cost no download.
	listeners, err := o.listen.open(o.config.Key != "", log)
	if err != nil {
		return err
	}
	defer listeners.close()
	rt, err := a.openRuntime(cmd, o.model.cappedDevices()...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()

	if len(paths) > 0 {
		models, err := o.openRepository(ctx, rt, paths, log)
		if err != nil {
			return err
		}
		defer models.Close()
		o.config.Repository = models
		stopReloading := reloadOn(ctx, hangups, func(ctx context.Context) error { return reloadAll(ctx, models) }, log)
		defer stopReloading()
	}
	if err := o.loadText(ctx, rt); err != nil {
		return err
	}
	return listeners.serve(ctx, serve.NewHandler(rt, o.config), o.drainTimeout, log)
}

func (o *serveOptions) openRepository(ctx context.Context, rt *runtime.Runtime, paths []string, log *slog.Logger) (*repository.Repository, error) {
	if err := o.model.readExample(ctx, paths[0]); err != nil {
		return nil, err
	}
	o.repository.Model, o.repository.Logger = o.model.config, log
	models, err := repository.Open(ctx, rt, o.repository, paths...)
	if err == nil && len(models.Index()) == 0 {
		log.Warn("there is no model yet; a repository holds NAME/VERSION/model.onnx, such as ranker/1/model.onnx", "paths", paths)
	}
	return models, err
}

// loadText loads the models of --embed and --rerank, which the runtime closes.
func (o *serveOptions) loadText(ctx context.Context, rt *runtime.Runtime) (err error) {
	config := text.Config{Model: o.model.config}
	config.Model.Outputs, config.Model.Example, config.Model.BatchAxes = nil, nil, nil // These name another model's tensors.
	if o.embed != "" {
		if o.config.Embedder, err = text.NewEmbedder(ctx, rt, o.embed, config); err != nil {
			return fmt.Errorf("--embed: %w", err)
		}
	}
	if o.rerank != "" {
		if o.config.Reranker, err = text.NewReranker(ctx, rt, o.rerank, config); err != nil {
			return fmt.Errorf("--rerank: %w", err)
		}
	}
	return nil
}

// reloadAll loads again each model that is in memory.
func reloadAll(ctx context.Context, models *repository.Repository) (err error) {
	var names []string
	for _, s := range models.Index() {
		if s.Loaded {
			names = append(names, s.Name)
		}
	}
	for _, name := range slices.Compact(names) {
		err = errors.Join(err, models.Load(ctx, name))
	}
	return err
}
