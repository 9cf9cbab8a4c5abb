// Package wire is the format of ortlane's messages on NATS: the Open Inference Protocol's
// JSON object, followed by the tensors' bytes as in its binary tensor data extension.
//
// Messages outlive programs in JetStream, so the bytes of a version never change.
// The doc comment of package nats is the specification.
package wire

import (
	"fmt"
	"strconv"

	"github.com/ortlane/ortlane/internal/oip"
)

// Version is the newest version that this package reads, and the one that it writes.
const Version = 1

// The headers of a message.
const (
	VersionHeader = "Ortlane-Version"
	LengthHeader  = oip.LengthHeader
	ErrorHeader   = "Ortlane-Error"
	TimeoutHeader = "Ortlane-Timeout-Ms"
	DigestHeader  = "Ortlane-Digest"
	ReturnsHeader = "Ortlane-Returns"
)

// Message is the part of a NATS message that the format defines.
type Message struct {
	Header map[string][]string
	Body   []byte
}

func newMessage(body []byte) Message {
	return Message{Header: map[string][]string{VersionHeader: {strconv.Itoa(Version)}}, Body: body}
}

func (m Message) get(header string) string {
	if values := m.Header[header]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// CheckVersion returns an error unless this package reads the given version.
func CheckVersion(version string) error {
	switch n, err := strconv.Atoi(clip(version, 20)); {
	case err != nil || n < 1:
		return fmt.Errorf("the format version (%s) is %q; it must be %d", VersionHeader, clip(version, 20), Version)
	case n > Version:
		return fmt.Errorf("format version %d is newer than this program's version %d; upgrade ortlane where this was read", n, Version)
	}
	return nil
}

// clip bounds what an error quotes from a message.
func clip(text string, limit int) string {
	if len(text) > limit {
		return text[:limit] + "..."
	}
	return text
}

// document is a request, a response or an error.
type document struct {
	ModelName string  `json:"model_name,omitempty"`
	ID        string  `json:"id,omitempty"`
	Inputs    []value `json:"inputs,omitzero"`
	Outputs   []value `json:"outputs,omitzero"`
	Error     string  `json:"error,omitempty"`
}

// request is a document as a client writes it, where an output is only a name.
type request struct {
	Inputs  []value        `json:"inputs"`
	Outputs []wantedOutput `json:"outputs,omitempty"`
}

type wantedOutput struct {
	Name string `json:"name"`
}

type value struct {
	Name       string     `json:"name,omitempty"`
	Datatype   string     `json:"datatype"`
	Shape      []int      `json:"shape"`
	Parameters parameters `json:"parameters,omitzero"`
	Items      []value    `json:"items,omitempty"` // a sequence's items, or a map's keys and values
}

type parameters struct {
	Size *int `json:"binary_data_size"`
}

// maxDepth bounds how far sequences and maps nest. ZipMap's output has a depth of 2.
const maxDepth = 8
