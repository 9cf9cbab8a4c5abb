package wire

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Signature is what a client must know of a model.
type Signature struct {
	Name            string
	Inputs, Outputs []tensor.Spec
}

// EncodeSignature returns the reply to a request for metadata.
func EncodeSignature(s Signature) Message {
	return newMessage(marshal(oip.Metadata{Name: s.Name, Platform: oip.Platform, Inputs: oip.EncodeSpecs(s.Inputs...), Outputs: oip.EncodeSpecs(s.Outputs...)}))
}

// DecodeSignature reads what EncodeSignature wrote.
func DecodeSignature(m Message) (Signature, error) {
	if err := CheckVersion(m.get(VersionHeader)); err != nil {
		return Signature{}, err
	}
	var doc oip.Metadata
	jsonErr := json.Unmarshal(m.Body, &doc)
	inputs, inputErr := oip.DecodeSpecs(doc.Inputs...)
	outputs, outputErr := oip.DecodeSpecs(doc.Outputs...)
	if err := errors.Join(jsonErr, inputErr, outputErr); err != nil {
		return Signature{}, fmt.Errorf("the model's metadata: %w", err)
	}
	return Signature{doc.Name, inputs, outputs}, nil
}
