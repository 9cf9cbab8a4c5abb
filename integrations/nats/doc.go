// Package nats spreads a model over many machines through NATS, which does the queueing,
// balancing and redelivery.
//
// [Serve] makes a loaded model a worker. [Connect] returns a [Client], which is a
// [runtime.Inferer] with the same errors as a local model, so [runtime.Stream] works on it.
// A client reaches the workers in one of two ways:
//
//   - By request and reply, for low latency. The caller's deadline is passed along, and a
//     worker without room refuses at once. Nothing is stored, and nothing is retried.
//   - By durable jobs on a JetStream work queue. A job outlives workers, clients and a
//     restart of the server, and has one stored result.
//
// Both take a connection that the program has made, with its credentials and TLS, and neither
// closes it. Make it with nats.MaxReconnects(-1), or it gives up after about two minutes,
// and with nats.IgnoreAuthErrorAbort(), or it gives up when its credentials are refused twice.
//
// The subjects, the streams and the format of the messages are in docs/scale-out.md.
package nats
