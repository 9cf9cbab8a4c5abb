package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
)

// workerOptions are the flags of worker.
type workerOptions struct {
	nats         natsFlags
	embedded     embeddedFlags
	model        modelFlags
	config       ortnats.WorkerConfig
	drainTimeout time.Duration
	listen       string
}

func (a *app) workerCommand() *cobra.Command {
	var o workerOptions
	cmd := &cobra.Command{
		Use:   "worker MODEL",
		Short: "Serve a model on NATS, as one of any number of workers",
		Long: `Worker takes durable jobs and requests for a model from a NATS server, until it is stopped.
Workers with the same name share the work. Send jobs with "ortlane run NAME --nats URL".

On SIGTERM or Ctrl+C it takes no more, finishes what it has, and exits with 0. A second
signal ends it at once, and its jobs go to other workers. On SIGHUP it loads the model's
file again, and fails no job meanwhile.

The first worker of a name creates its queue. A later one takes the queue as it is, and
refuses a queue flag that says otherwise.

The --embedded server listens on 127.0.0.1 and asks for no credentials, so any user of the machine
can reach it. It takes messages of up to 8 MiB. Its jobs are deleted at the end, unless --store
names a folder. Give a password or token by its variable, since other users can see a command line.

With --listen, these pages are served without credentials: /metrics, which includes
ortlane_worker_ready; /healthz, which is 200 once the model is loaded, even while NATS is away;
and /readyz, which is 200 while the worker takes work, and else 503 with the reason.`,
		Example: `  ortlane worker model.onnx --embedded
  ortlane worker model.onnx --name ranker --nats tls://nats.example.com --creds worker.creds`,
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), oneModel),
		RunE: func(cmd *cobra.Command, args []string) error { return a.work(cmd, args[0], &o) },
	}
	flags, queue := cmd.Flags(), &o.config.Queue
	flags.SortFlags = false
	flags.StringVar(&o.config.Name, "name", "", "`name` that clients use (default: the file's, without its extension)")
	o.embedded.register(flags)
	o.nats.register(flags, "of the NATS server, or several with commas")
	flags.Var(count(&o.config.MaxJobs, 1<<20), "max-jobs", "most jobs in hand (default 256)")
	flags.Var(count(&o.config.MaxRequests, 1<<20), "max-requests", "most requests in hand; more are refused (default 1024)")
	flags.Var(count(&o.config.MaxBytes, math.MaxInt), "max-bytes", "most bytes of the jobs in hand, of the requests, and to decode one message (default 268435456)")
	flags.Var(positiveSpan(&o.config.JobTimeout), "job-timeout", "how long a job may run before it fails (default 5m)")
	flags.StringVar(&o.listen, "listen", "", "`address` for /metrics, /healthz and /readyz, such as 127.0.0.1:9464 (default: none)")
	flags.BoolVar(&o.config.RequestsOnly, "requests-only", false, "take no durable jobs, and so need no JetStream")
	flags.Var(span(&o.drainTimeout), "drain-timeout", "how long to finish work after a signal, before handing it back (default: no limit)")
	flags.Var(count(&queue.Size, math.MaxInt32), "queue-size", "queue: most jobs without a result; senders wait for room (default 1048576)")
	flags.Var(size(&queue.JobBytes), "job-bytes", "queue: most storage for jobs; senders wait for room (default: 1GiB, or at most a quarter of the free storage)")
	flags.Var(size(&queue.ResultBytes), "result-bytes", "queue: most storage for results; workers wait for room (default: no limit, unless the account demands one)")
	flags.Var(span(&queue.AckWait), "ack-wait", "queue: how long a worker may be silent before its jobs go to another (default 30s)")
	flags.Var(span(&queue.ResultTTL), "result-ttl", "queue: how long a result is kept, and a second one for its id dropped (default 10m)")
	flags.Var(count(&queue.Replicas, 5), "replicas", "queue: servers of a cluster that hold each message (default 1)")
	o.model.register(flags)
	return cmd
}

// workerFlagNames rewrites the settings that the library's errors name.
var workerFlagNames = strings.NewReplacer(
	"Queue.", "", "with Size", "with --queue-size", "MaxBytes is", "--max-bytes is", "JobTimeout", "--job-timeout",
	"JobBytes", "--job-bytes", "ResultBytes", "--result-bytes", "AckWait", "--ack-wait", "ResultTTL", "--result-ttl", "with Replicas", "with --replicas",
)

func (o *workerOptions) check() error {
	switch {
	case o.embedded.enabled == (o.nats.url != ""):
		return usageError{errors.New("give either --nats URL, or --embedded for a server in this process")}
	case o.embedded.enabled:
		return refuseGiven(o.nats.security, "is for --nats; the embedded server has no credentials, TLS or domain")
	}
	return refuseGiven(o.embedded.settings, "needs --embedded")
}

func (a *app) work(cmd *cobra.Command, path string, o *workerOptions) (err error) {
	if err := o.check(); err != nil {
		return err
	}
	// From the start, so that a SIGHUP during the first load does not end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	o.model.config.Name = o.config.Name
	rt, model, err := a.openModel(cmd, path, &o.model)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()

	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	endpoints, err := listenForProbes(o.listen, rt, log)
	if err != nil {
		return err
	}
	defer endpoints.close()
	conn, disconnect, err := o.connect(log)
	if err != nil {
		return err
	}
	defer disconnect()
	o.config.Logger, o.config.APIPrefix = log, o.nats.apiPrefix()
	worker, err := ortnats.Serve(cmd.Context(), conn, model, o.config)
	if err != nil {
		return errors.New(workerFlagNames.Replace(err.Error()))
	}
	endpoints.worker.Store(worker)
	stopReloading := reloadOn(cmd.Context(), hangups, func(ctx context.Context) error { return model.Reload(ctx, path) }, log.With("file", path))
	defer stopReloading()
	log.Info("serving", "model", worker.Name(), "nats", withoutCredentials(conn.ConnectedUrl()))

	select {
	case <-cmd.Context().Done():
		log.Info("draining; a second signal ends the worker at once")
	case <-worker.Done():
	}
	if err := drainWorker(worker, o.drainTimeout, log); err != nil {
		return errors.Join(err, conn.LastError())
	}
	log.Info("stopped", "requests", model.Stats().Requests)
	return nil
}

// connect starts the embedded server, if that is the one wanted.
func (o *workerOptions) connect(log *slog.Logger) (conn *nats.Conn, disconnect func(), err error) {
	const clientName = "ortlane worker"
	if !o.embedded.enabled {
		conn, err = o.nats.connect(clientName, log)
		return conn, conn.Close, err
	}
	url, stop, err := o.embedded.start(log)
	if err != nil {
		return nil, nil, err
	}
	if conn, err = connectNATS(url, clientName, log); err != nil {
		stop()
		return nil, nil, err
	}
	return conn, func() {
		conn.Close()
		stop()
	}, nil
}

func drainWorker(worker *ortnats.Worker, timeout time.Duration, log *slog.Logger) error {
	if timeout == 0 {
		return worker.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err := worker.Shutdown(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		log.Warn(fmt.Sprintf("not drained within %v; the unfinished jobs go back to the queue", timeout))
	}
	return err
}
