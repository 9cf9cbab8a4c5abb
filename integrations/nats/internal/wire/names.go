package wire

import (
	"fmt"
	"slices"
	"strings"
)

// Group names both the workers' queue group and their durable consumer.
const Group = "workers"

const (
	// MaxIDLength bounds a job's id, far below the 4 KiB that NATS allows a protocol line.
	MaxIDLength = 256
	// maxNameLength keeps a stream's name within JetStream's 255 bytes.
	maxNameLength = 230
)

// Names holds the subjects and streams of one model. They carry the version, so that the
// workers of two versions can share a server without taking each other's jobs.
type Names struct {
	Infer, Metadata string
	// These are prefixes, for a job's id to follow.
	Jobs, Results, Done, Attempts string

	JobStream, ResultStream string
}

// NamesOf returns names that are valid for any text, and differ for different texts.
func NamesOf(model string) (Names, error) {
	var token, stream strings.Builder
	for _, c := range []byte(model) {
		text := string(rune(c))
		switch {
		case 'A' <= c && c <= 'Z':
			stream.WriteByte('+') // A stream is a folder, and some file systems ignore case.
		case 'a' <= c && c <= 'z', '0' <= c && c <= '9', c == '-', c == '_':
		default:
			text = fmt.Sprintf("=%02x", c)
		}
		token.WriteString(text)
		stream.WriteString(text)
	}
	if model == "" || stream.Len() > maxNameLength {
		return Names{}, fmt.Errorf("the model's name %q takes %d bytes once escaped; choose one that takes 1 to %d", clip(model, 40), stream.Len(), maxNameLength)
	}
	root := "ortlane.v1." + token.String()
	return Names{
		Infer: root + ".infer", Metadata: root + ".metadata",
		Jobs: root + ".jobs.", Results: root + ".results.", Done: root + ".done.", Attempts: root + ".attempts.",
		JobStream: "ortlane-v1-jobs-" + stream.String(), ResultStream: "ortlane-v1-results-" + stream.String(),
	}, nil
}

// CheckID returns an error unless id can end a subject.
func CheckID(id string) error {
	unsafe := func(r rune) bool { return r <= ' ' || r > '~' || r == '*' || r == '>' }
	if len(id) > MaxIDLength || strings.ContainsFunc(id, unsafe) || slices.Contains(strings.Split(id, "."), "") {
		return fmt.Errorf("job id %q: an id is 1 to %d printable ASCII characters, without spaces, '*' or '>', and with dots only between others", clip(id, 40), MaxIDLength)
	}
	return nil
}
