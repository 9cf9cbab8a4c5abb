// Package formattest holds what the tests of the file formats share.
package formattest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Text returns a file's content as the readers of text take it.
func Text(content string) (*bufio.Reader, error) {
	return format.Text(bufio.NewReader(strings.NewReader(content)), nil)
}

// ReadAll returns the records up to the end or the first fatal error.
func ReadAll(r format.Reader) (records []format.Record, err error) {
	for {
		record, err := r.Read()
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return records, err
		}
		records = append(records, record)
	}
}

// Check returns an error unless line numbers rise, and each record has either an error or sound tensors.
func Check(records []format.Record) error {
	line := 0
	for _, r := range records {
		if r.Line <= line || r.Err != nil && r.Tensors != nil {
			return fmt.Errorf("after line %d comes %+v", line, r)
		}
		line = r.Line
		for _, t := range r.Tensors {
			if err := t.Err(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Tensor draws a tensor with any bits in its elements. Strings hold no NUL, which .npy drops.
func Tensor(t *rapid.T, name string, typ tensor.Type, shape ...int) tensor.Tensor {
	result := tensor.Zeros(name, typ, shape...)
	switch n := result.Len(); typ {
	case tensor.String:
		return tensor.New(name, rapid.SliceOfN(rapid.StringMatching(`[^\x00]{0,6}`), n, n).Draw(t, name), shape...)
	case tensor.Bool:
		return tensor.New(name, rapid.SliceOfN(rapid.Bool(), n, n).Draw(t, name), shape...)
	}
	data := result.Bytes()
	copy(data, rapid.SliceOfN(rapid.Byte(), len(data), len(data)).Draw(t, name))
	return result
}
