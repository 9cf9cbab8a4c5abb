package columnar

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"
	pf "github.com/parquet-go/parquet-go/format"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
)

// column reads the values of one column, a row at a time.
type column struct {
	leaf  *parquet.Column // nil for a struct or a map
	kind  kind
	lists []int // for each depth of list, the definition level at which it has an item

	reader         parquet.ColumnChunkValueReader
	buffer, unread []parquet.Value
	row            []parquet.Value
}

// newColumn takes a top-level field, and the file's descriptions of all its leaves.
func newColumn(node *parquet.Column, leaves []pf.SchemaElement) *column {
	c := new(column)
	for isList := false; ; node = node.Columns()[0] {
		if node.Repeated() {
			c.lists = append(c.lists, node.MaxDefinitionLevel())
		}
		if node.Leaf() {
			c.leaf, c.kind = node, kindOf(node)
			if _, isHalf := leaves[node.Index()].LogicalType.Value.(*pf.Float16Type); isHalf {
				c.kind = kindHalf
			}
			return c
		}
		// A list is a group, around a repeated group, around the item.
		isWrapper := isList && node.Repeated()
		_, isList = logicalType(node).(*pf.ListType)
		if len(node.Columns()) != 1 || !isList && !isWrapper && !node.Columns()[0].Repeated() {
			return new(column)
		}
	}
}

func logicalType(node parquet.Node) pf.LogicalTypeValue {
	if logical := node.Type().LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}

func (c *column) open(group parquet.RowGroup) {
	c.close()
	c.reader = parquet.NewColumnChunkValueReader(group.ColumnChunks()[c.leaf.Index()])
	c.buffer = slices.Grow(c.buffer[:0], 128)[:128]
}

func (c *column) close() {
	if c.reader != nil {
		_ = c.reader.Close() // it was only read
	}
	c.reader, c.unread = nil, nil
}

// maxRowValues keeps the values of a row, at 24 bytes each, within the limit of a request.
const maxRowValues = format.MaxRecordBytes / 24

// advance reads the next row's values.
func (c *column) advance() error {
	for c.row = c.row[:0]; len(c.row) <= maxRowValues; c.unread = c.unread[1:] {
		if len(c.unread) == 0 {
			n, err := c.reader.ReadValues(c.buffer)
			switch {
			case err != nil && !errors.Is(err, io.EOF):
				return err
			case n == 0 && len(c.row) == 0:
				return errors.New("it has fewer rows than the file says")
			case n == 0:
				return nil
			}
			c.unread = c.buffer[:n]
		}
		if len(c.row) > 0 && c.unread[0].RepetitionLevel() == 0 {
			return nil
		}
		c.row = append(c.row, c.unread[0].Clone()) // Its page may be reused before the row is.
	}
	return fmt.Errorf("a row has more than the limit of %d values", maxRowValues)
}

var errRagged = errors.New("its lists are null, empty or of different lengths, and so make no tensor")

// shape returns that of the current row's lists, which must fill a box.
func (c *column) shape() ([]int, error) {
	if len(c.lists) == 0 {
		return nil, nil
	}
	if c.row[0].DefinitionLevel() == c.lists[0]-1 {
		return []int{0}, nil
	}
	shape, at := make([]int, len(c.lists)), make([]int, len(c.lists))
	// end closes the lists from a depth on.
	end := func(depth int) (isEven bool) {
		for ; depth < len(at); depth++ {
			if shape[depth] != 0 && shape[depth] != at[depth]+1 {
				return false
			}
			shape[depth], at[depth] = at[depth]+1, 0
		}
		return true
	}
	for i, v := range c.row {
		depth := v.RepetitionLevel()
		if v.DefinitionLevel() < c.lists[len(c.lists)-1] || i > 0 && !end(depth) {
			return nil, errRagged
		}
		if i > 0 {
			at[depth-1]++
		}
	}
	if !end(0) {
		return nil, errRagged
	}
	return shape, nil
}
