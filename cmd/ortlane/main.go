// Ortlane is the command-line companion of the ortlane library. Run "ortlane help" for its commands.
//
// It exits with 0 on success, 1 if the work failed, 2 if it was called wrongly, 3 if some requests
// failed, 4 if a latency or rate was not met, 130 if interrupted and 141 if its output was closed.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitBadRows     = 3
	exitUnmet       = 4
	exitInterrupted = 130
	exitClosedPipe  = 141
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl+C ends the program at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// execute runs a command line and returns its exit code.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	var a app
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitOK
	case ctx.Err() != nil:
		fmt.Fprintln(stderr, "ortlane: interrupted")
		return exitInterrupted
	case isClosedPipe(err):
		return exitClosedPipe
	case !a.started || errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "ortlane: %v\nRun '%s --help' for usage.\n", printableLines(inFlagTerms(err.Error())), cmd.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(stderr, "ortlane:", printableLines(inFlagTerms(err.Error())))
	if coded, ok := errors.AsType[exitError](err); ok {
		return coded.code
	}
	return exitFailure
}

// usageError is a mistake in the arguments that only a running command can see.
type usageError struct{ error }

// exitError is an outcome with an exit code of its own.
type exitError struct {
	code int
	error
}
