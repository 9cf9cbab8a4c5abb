// Package inference holds the gRPC messages of the Open Inference Protocol.
package inference

//go:generate protoc -I ../../.. --go_out=../../.. --go_opt=paths=source_relative serve/internal/inference/ortlane_inference.proto
