package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// NoRequest is the digest of a job that could not be decoded.
const NoRequest = "none"

// Digest identifies what a request asks for, however its sender spelt the JSON or ordered named inputs.
func (r Request) Digest() string {
	inputs := slices.Clone(r.Inputs)
	if !slices.ContainsFunc(inputs, func(t tensor.Tensor) bool { return t.Name() == "" }) {
		slices.SortStableFunc(inputs, func(a, b tensor.Tensor) int { return strings.Compare(a.Name(), b.Name()) })
	}
	m, err := EncodeRequest(inputs, r.Outputs...)
	if err != nil {
		return NoRequest
	}
	sum := sha256.Sum256(m.Body)
	return hex.EncodeToString(sum[:])
}

// Digest returns that of the job which a result answers, or "" if its worker recorded none.
func (m Message) Digest() string { return m.get(DigestHeader) }
