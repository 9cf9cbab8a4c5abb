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
// Workers and clients need the subjects ortlane.v1.NAME.>, _INBOX.> and $JS.API.>, or the APIPrefix in
// its place. Workers also need $JS.ACK.>.
//
// # Guarantees for jobs
//
//   - A stored job runs at least once, and has one stored result. A worker acknowledges a job only after
//     the server has stored its result, and the server drops a second one for ResultTTL, across restarts.
//     A job that comes back later than that, after a long outage, is stored again.
//   - A worker pulls only what it has room for, and nothing while its model is not ready. It extends the
//     deadline of each job in hand at least every half of AckWait.
//   - A job that passes JobTimeout may only have waited behind another, so it runs once more, alone. A
//     runaway Loop thus holds up a worker's jobs for at most twice the limit.
//   - A job that is malformed, or that the model rejects, gets an error result at its first delivery. One
//     that has been delivered twice without a result runs alone, so that its neighbours are not blamed.
//     If it kills two more workers, it gets [runtime.ErrRunFailed]. A delivery that a stopping worker hands
//     back does not count, unless the server cannot record that. No job is delivered over 100 times.
//   - Workers and durable calls wait out an outage. If the server has lost its store, workers create the
//     streams again and [Client.Infer] sends its job again. Jobs from [Client.Enqueue] are gone.
//
// A killed server loses nothing, but may keep a finished job in its stream. That job does not run again,
// so measure the backlog by the consumer's pending counts, not by the stream's messages.
//
// Workers do not compare weights, so that they can be replaced one by one. Give a version its own name
// where answers must not mix.
//
// # Storage
//
// A job must fit the server's max_payload less 2 KiB. A job leaves the store only once its result is in,
// so jobs must not fill it: leave room for results if you raise JobBytes. When results fill it, workers
// keep their jobs until some expire. A queue that was made without JobBytes gets it from a worker as soon
// as its backlog is under half of the limit, with the policy "discard: new", under which the server deletes
// no job to meet a limit. To change another setting of a queue, edit its streams or consumer with NATS's tools.
//
// The server's own limits are followed. Pulls keep to max_request_batch and the consumer's other limits.
// Under max_bytes_required, results get at most half of what can be reserved, up to 32 GiB. A
// duplicate_window below ResultTTL is an error at the start.
//
// # The protocol, version 1
//
// Other languages can take part, as python/client.py does. The names and bytes below never change. A new
// format gets new subjects and streams, so two versions can share a server. Version 1 may gain headers,
// JSON fields and error codes that are safe to ignore.
//
// NAME is the model's name with each byte other than A-Z a-z 0-9 - _ written as = and two lower-case hex
// digits. In a stream's name, a + also goes before each capital. So "Net.2" has the subjects
// ortlane.v1.Net=2e2.> and the stream ortlane-v1-jobs-+Net=2e2. A name may take 230 bytes in that form.
// An ID is 1 to 256 printable ASCII characters, without spaces, * or >, and with dots only between others.
// These subjects follow "ortlane.v1.NAME.":
//
//	infer        a request, to the queue group "workers"; the reply is a response
//	metadata     empty, to the same group; the reply is the model's metadata
//	jobs.ID      a request, to the work queue ortlane-v1-jobs-NAME and its consumer "workers"
//	results.ID   the job's response, to the stream ortlane-v1-results-NAME
//	done.ID      the server's copy of a result that it has just stored
//	attempts.ID  empty, to the stream of results; records that a job ran alone or was handed back
//
// To run a job, subscribe to done.ID, publish to jobs.ID, and wait for JetStream's confirmation. The copy
// on done.ID can be lost, so after a reconnection or a long wait, get the last message on results.ID from
// the stream. A job with an invalid id has its error under the id _invalid.N, where N is its sequence number.
//
// Both streams have the metadata ortlane.version. The queue also has ortlane.model, the metadata of the last
// worker to start, so that a client can begin while no worker runs, and ortlane.sized once a worker has
// set its size.
//
// The names of headers are case-sensitive:
//
//   - Ortlane-Version is 1 on every request, response and metadata reply. Any other is refused.
//   - Inference-Header-Content-Length is the length of the JSON in bytes. Without it, the whole body is JSON.
//   - Ortlane-Timeout-Ms, optional on a request to infer, is how long the caller will wait.
//   - Nats-Msg-Id is the ID, on results and optionally on jobs. It makes publishing again safe.
//   - traceparent and tracestate, optional on requests and jobs, are W3C Trace Context.
//   - Ortlane-Digest, on a result, is the SHA-256 of the job's body as Go writes it with the inputs sorted
//     by name, or "none" for a malformed job. A result without it counts as that of any job with its id.
//   - Ortlane-Returns, on a record of an attempt, has the job's sequence number, its hand-backs, and how
//     many of those ended a lone run.
//   - Ortlane-Error, on a failed response, is invalid_input, too_large, run_failed, queue_full,
//     unavailable, closed or deadline_exceeded. An unknown code counts as run_failed.
//
// A body is the Open Inference Protocol's JSON object, followed by the tensors' bytes in their order, as
// in its binary tensor data extension. A "data" array is refused.
//
//	request   {"inputs":[{"name":"x","datatype":"FP32","shape":[1,4],"parameters":{"binary_data_size":16}}]} and 16 bytes
//	response  {"model_name":"ranker","id":"7","outputs":[{"name":"y","datatype":"FP32","shape":[1,2],"parameters":{"binary_data_size":8}}]} and 8 bytes
//	error     {"id":"7","error":"invalid input: …"}
//	metadata  {"name":"ranker","platform":"onnx_onnxv1","inputs":[{"name":"x","datatype":"FP32","shape":[-1,4],"axes":["batch",""]}],"outputs":[…]}
//
// A request may add "outputs":[{"name":"y"}] to choose outputs, and an "id" for the reply to repeat. A
// result's id is the job's. Elements are little-endian and row-major, with no padding, and a tensor has at
// most 64 axes. Against MaxBytes, an empty axis counts as one element. The datatypes are:
//
//   - INT8 to INT64, UINT8 to UINT64, FP16, FP32 and FP64: the numbers.
//   - BOOL: one byte each, 0 or 1.
//   - BYTES: each string after its length in 4 bytes.
//   - BF16, COMPLEX64, COMPLEX128, FLOAT8E4M3FN, FLOAT8E4M3FNUZ, FLOAT8E5M2, FLOAT8E5M2FNUZ, FLOAT8E8M0,
//     FLOAT4E2M1, INT4, UINT4, INT2 and UINT2: as in ONNX's raw_data.
//   - SEQUENCE: the bytes of its "items", a list of unnamed values. They nest at most 8 deep.
//   - MAP: the bytes of its two "items", a tensor of keys and one of values.
//   - NONE: no bytes, for an optional value that is absent.
//
// The last four entries are ortlane's additions. In the metadata, -1 is a dynamic axis. Where they apply,
// a tensor also has "axes" (their names), "any_rank", "optional", "key" (a map's key type) and "elem" (a
// sequence's item or a map's value).
package nats
