package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ortlane/ortlane/serve"
)

// openServed connects run to the model of a name on the server at url.
func openServed(ctx context.Context, url, name string, outputs []string) (target, error) {
	client, err := serve.Connect(ctx, url, name, serve.ClientConfig{Key: os.Getenv(keyVariable), Outputs: outputs})
	if errors.Is(err, serve.ErrUnauthorized) {
		return target{}, fmt.Errorf("the server needs its key in $%s", keyVariable)
	} else if err != nil {
		return target{}, err
	}
	return target{inferer: client, inputs: client.Inputs(), outputs: client.Outputs(), close: client.Close}, nil
}
