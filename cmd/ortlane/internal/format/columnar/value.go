package columnar

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	pf "github.com/parquet-go/parquet-go/format"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// kind is what the values of a column mean.
type kind int

const (
	kindOther kind = iota // times, UUIDs and bytes, which can be kept but are no input
	kindBool
	kindSigned
	kindUnsigned
	kindFloat
	kindHalf // float16, which the library takes for bytes
	kindDecimal
	kindText
)

func kindOf(leaf parquet.Node) kind {
	switch logical := logicalType(leaf).(type) {
	case *pf.StringType, *pf.EnumType, *pf.JsonType:
		return kindText
	case *pf.DecimalType:
		return kindDecimal
	case *pf.NullType:
		return kindFloat
	case *pf.IntType:
		if logical.IsSigned {
			return kindSigned
		}
		return kindUnsigned
	case nil:
		return physicalKinds[leaf.Type().Kind()]
	}
	return kindOther
}

// Old writers do not mark their strings as such.
var physicalKinds = map[parquet.Kind]kind{
	parquet.Boolean: kindBool, parquet.Int32: kindSigned, parquet.Int64: kindSigned,
	parquet.Float: kindFloat, parquet.Double: kindFloat, parquet.ByteArray: kindText,
}

func signed(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

func unsigned(v parquet.Value) uint64 {
	if v.Kind() == parquet.Int32 {
		return uint64(v.Uint32())
	}
	return v.Uint64()
}

func float(v parquet.Value) (f float64, bits int) {
	switch v.Kind() {
	case parquet.Double:
		return v.Double(), 64
	case parquet.Float:
		return float64(v.Float()), 32
	}
	return float64(tensor.F16(binary.LittleEndian.Uint16(v.ByteArray())).Float32()), 32
}

func decimal(leaf parquet.Node, v parquet.Value) string {
	digits := new(big.Int)
	if v.Kind() == parquet.Int32 || v.Kind() == parquet.Int64 {
		digits.SetInt64(signed(v))
	} else if data := v.ByteArray(); len(data) > 0 {
		// Two's complement, with the highest byte first.
		digits.SetBytes(data).Sub(digits, new(big.Int).Lsh(big.NewInt(int64(data[0]>>7)), uint(8*len(data))))
	}
	scale := logicalType(leaf).(*pf.DecimalType).Scale
	return new(big.Rat).SetFrac(digits, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)).FloatString(int(scale))
}

// addTo adds v, a value of c, to an input.
func (c *column) addTo(b *element.Builder, v parquet.Value, missingAsNaN bool) error {
	switch {
	case v.IsNull():
		return b.Missing("null", missingAsNaN)
	case c.kind == kindText && !utf8.Valid(v.ByteArray()):
		return fmt.Errorf("%s is not UTF-8", element.Quote(string(v.ByteArray())))
	case c.kind == kindText:
		return b.Text(string(v.ByteArray()))
	case c.kind == kindDecimal:
		return b.Text(decimal(c.leaf, v))
	case c.kind == kindFloat || c.kind == kindHalf:
		f, _ := float(v)
		return b.Float(f)
	case c.kind == kindSigned:
		return b.Int(signed(v))
	}
	return b.Uint(unsigned(v))
}

// storedType returns the type in which c is kept.
func (c *column) storedType() parquet.Type {
	if c.kind == kindHalf {
		return parquet.FloatType
	}
	return c.leaf.Type()
}

// stored returns v, a value of c, in its storedType.
func (c *column) stored(v parquet.Value) parquet.Value {
	if c.kind != kindHalf || v.IsNull() {
		return v
	}
	f, _ := float(v)
	return parquet.FloatValue(float32(f))
}

// json returns v, a value of c, for the formats that are text.
func (c *column) json(v parquet.Value) string {
	switch {
	case v.IsNull():
		return "null"
	case c.kind == kindBool:
		return strconv.FormatBool(v.Boolean())
	case c.kind == kindSigned:
		return strconv.FormatInt(signed(v), 10)
	case c.kind == kindUnsigned:
		return strconv.FormatUint(unsigned(v), 10)
	case c.kind == kindDecimal:
		return decimal(c.leaf, v)
	case c.kind == kindFloat || c.kind == kindHalf:
		f, bits := float(v)
		return string(jsontensor.AppendFloat(nil, f, bits))
	case c.kind == kindText && utf8.Valid(v.ByteArray()):
		return string(jsontensor.AppendString(nil, string(v.ByteArray())))
	}
	return strconv.Quote(otherText(c.leaf, v))
}

func otherText(leaf parquet.Node, v parquet.Value) string {
	const clock, day = "15:04:05.999999999", 24 * 60 * 60
	const local = time.DateOnly + "T" + clock
	instant := func(unit pf.TimeUnit) time.Time {
		tick := int64(unit.Value.Duration())
		perSecond := int64(time.Second) / tick
		return time.Unix(signed(v)/perSecond, signed(v)%perSecond*tick).UTC()
	}
	switch logical := logicalType(leaf).(type) {
	case *pf.DateType:
		return time.Unix(signed(v)*day, 0).UTC().Format(time.DateOnly)
	case *pf.TimeType:
		return instant(logical.Unit).Format(clock)
	case *pf.TimestampType:
		if logical.IsAdjustedToUTC {
			return instant(logical.Unit).Format(time.RFC3339Nano)
		}
		return instant(logical.Unit).Format(local)
	case *pf.UUIDType:
		id := v.ByteArray()
		return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	}
	if v.Kind() == parquet.Int96 { // Spark's timestamp: nanoseconds, then a Julian day
		const epoch = 2440588
		parts := v.Int96()
		return time.Unix((int64(parts[2])-epoch)*day, int64(parts[1])<<32|int64(parts[0])).UTC().Format(local)
	}
	return hex.EncodeToString(v.Bytes())
}
