package nats

import (
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes that its client does not name.
const (
	codeAccountFull      jetstream.ErrorCode = 10002
	codeNoPlacement      jetstream.ErrorCode = 10005
	codeServerFull       jetstream.ErrorCode = 10023
	codeCannotReserve    jetstream.ErrorCode = 10047
	codeInvalidStream    jetstream.ErrorCode = 10052
	codeMessageTooLarge  jetstream.ErrorCode = 10054
	codeStoreFailed      jetstream.ErrorCode = 10077
	codeMaxBytesRequired jetstream.ErrorCode = 10113
	codeMaxBytesTooLarge jetstream.ErrorCode = 10122
	codeTooManyRequests  jetstream.ErrorCode = 10167
)

// refused reports whether err is JetStream's answer with one of codes.
func refused(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}

// refusedFor is for a code with several causes, which only the text tells apart.
func refusedFor(err error, code jetstream.ErrorCode, text string) bool {
	return refused(err, code) && strings.Contains(err.Error(), text)
}

func streamOutOfBytes(err error) bool { return refusedFor(err, codeStoreFailed, "maximum bytes") }

// queueBusy reports a refusal that ends as workers catch up.
func queueBusy(err error) bool {
	return streamOutOfBytes(err) || refusedFor(err, codeStoreFailed, "maximum messages") || refused(err, codeTooManyRequests)
}

// storeFull reports that the server or the account, rather than one stream, has no room.
func storeFull(err error) bool { return refused(err, codeAccountFull, codeServerFull) }

// cannotReserve reports that a stream's max_bytes is more than the server will set aside.
func cannotReserve(err error) bool {
	return storeFull(err) || refused(err, codeCannotReserve, codeMaxBytesTooLarge) || refusedFor(err, codeNoPlacement, "insufficient storage")
}
