// Serving compares ortlane serve with Python's model servers, under one load generator.
//
//	compare/serving/install DIR
//	go -C compare run ./serving -peers DIR
//
// The generator shares the machine with each server in turn, over loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"text/tabwriter"
	"time"

	"github.com/klauspost/cpuid/v2"
)

// bench is what all contenders share.
type bench struct {
	peers   string // the folder of their environments
	work    string // a temporary folder
	ortlane string
	only    *regexp.Regexp
	time    time.Duration
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == "nothing" {
		log.Fatal(serveNothing(os.Args[2]))
	}
	var b bench
	flag.StringVar(&b.peers, "peers", "", "the folder that compare/serving/install filled")
	flag.DurationVar(&b.time, "time", 3*time.Second, "how long each server is measured, after a third of that to warm up")
	only := flag.String("only", "", "a pattern for the rows to measure, such as 'ranker.*ortlane'")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := b.run(ctx, *only)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(ctx context.Context, only string) (err error) {
	if b.only, err = regexp.Compile(only); err != nil {
		return err
	}
	if b.peers, err = filepath.Abs(b.peers); err != nil {
		return err
	}
	if b.work, err = os.MkdirTemp("", "ortlane-serving"); err != nil {
		return err
	}
	defer os.RemoveAll(b.work)
	b.ortlane = filepath.Join(b.work, "ortlane")
	if output, err := exec.CommandContext(ctx, "go", "-C", "..", "build", "-o", b.ortlane, "./cmd/ortlane").CombinedOutput(); err != nil {
		return fmt.Errorf("building ortlane, for which this must be run as go -C compare run: %w\n%s", err, output)
	}
	fmt.Printf("%s, %d cores\n", cpuid.CPU.BrandName, runtime.GOMAXPROCS(0))
	for _, prepare := range []func(context.Context) (table, error){b.ranker, b.embeddings} {
		t, prepareErr := prepare(ctx)
		if prepareErr != nil {
			return prepareErr
		}
		err = errors.Join(err, b.measureAll(ctx, t))
	}
	return err
}

// table is one job, and the servers that do it.
type table struct {
	name        string
	connections int
	contenders  []contender
	// check is given each server's answers to the first requests.
	check func(request int, answer []float32) error
}

func (b *bench) measureAll(ctx context.Context, t table) (err error) {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "\n%s, %d connections\trequests/s\tp50\tp99\tstart to first answer\n", t.name, t.connections)
	for _, c := range t.contenders {
		if !b.only.MatchString(t.name + " " + c.name) {
			continue
		}
		r, failure := b.measure(ctx, t, c)
		if failure != nil {
			fmt.Fprintf(out, "%s\tfailed\t\t\t\n", c.name)
			err = errors.Join(err, fmt.Errorf("%s: %w", c.name, failure))
			continue
		}
		fmt.Fprintf(out, "%s\t%.0f\t%.2f ms\t%.2f ms\t%.2f s\n", c.name, r.rate, r.p50.Seconds()*1e3, r.p99.Seconds()*1e3, r.start.Seconds())
	}
	return errors.Join(err, out.Flush())
}
