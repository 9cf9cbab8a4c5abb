package columnar

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	pf "github.com/parquet-go/parquet-go/format"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// readAll returns the elements of each row, or the first error of any kind.
func readAll(data []byte) (rows []string, _ error) {
	schema := format.Schema{Inputs: []tensor.Spec{{Name: "x", Type: tensor.Float32, Shape: []int{-1, 2}}}}
	r, err := NewReader(bytes.NewReader(data), int64(len(data)), schema, []string{"A", "B"})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	for {
		record, err := r.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		}
		if err != nil || record.Err != nil {
			return nil, errors.Join(err, record.Err)
		}
		values, _ := tensor.Data[float32](record.Tensors[0])
		rows = append(rows, fmt.Sprint(values))
	}
}

func withFooter(t *testing.T, data []byte, edit func(*pf.FileMetaData)) []byte {
	t.Helper()
	end := len(data) - 8
	start := end - int(binary.LittleEndian.Uint32(data[end:]))
	var metadata pf.FileMetaData
	err := thrift.Unmarshal(new(thrift.CompactProtocol), data[start:end], &metadata)
	if err != nil {
		t.Fatal(err)
	}
	edit(&metadata)
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), &metadata)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(data[:start], footer, binary.LittleEndian.AppendUint32(nil, uint32(len(footer))), []byte("PAR1"))
}

func TestDamageThatTheFileShowsIsAnError(t *testing.T) {
	type row struct{ A, B float32 }
	var file bytes.Buffer
	err := parquet.Write(&file, []row{{1, 2}, {3, 4}, {5, 6}, {7, 8}, {9, 10}}, parquet.MaxRowsPerRowGroup(3))
	if err != nil {
		t.Fatal(err)
	}
	rows, err := readAll(withFooter(t, file.Bytes(), func(m *pf.FileMetaData) { m.NumRows = 0 }))
	if err != nil || len(rows) != 5 {
		t.Errorf("without a total: got %v, %v", rows, err)
	}
	const three, four = "\x00\x00\x40\x40", "\x00\x00\x80\x40"
	for want, damaged := range map[string][]byte{
		"row groups have 4": withFooter(t, file.Bytes(), func(m *pf.FileMetaData) { m.RowGroups[0].NumRows-- }),
		"checksum":          bytes.Replace(file.Bytes(), []byte(three), []byte(four), 1),
	} {
		rows, err := readAll(damaged)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, %v; want an error with %q", rows, err, want)
		}
	}
}
