package wire

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/oip"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

// v1 builds a message from the specification alone.
func v1(header, data string) Message {
	return Message{
		Header: map[string][]string{"Ortlane-Version": {"1"}, "Inference-Header-Content-Length": {strconv.Itoa(len(header))}},
		Body:   []byte(header + data),
	}
}

// Stored messages have these bytes. Never change them: add a version.
var (
	goldenInputs = tensor.List{
		tensor.New("x", []float32{1, -2}, 1, 2),
		tensor.New("flag", []bool{true}),
		tensor.New("text", []string{"é", ""}, 2),
		tensor.None("mask"),
	}
	goldenRequest = v1(`{"inputs":[`+
		`{"name":"x","datatype":"FP32","shape":[1,2],"parameters":{"binary_data_size":8}},`+
		`{"name":"flag","datatype":"BOOL","shape":[],"parameters":{"binary_data_size":1}},`+
		`{"name":"text","datatype":"BYTES","shape":[2],"parameters":{"binary_data_size":10}},`+
		`{"name":"mask","datatype":"NONE","shape":[]}]}`,
		"\x00\x00\x80\x3f\x00\x00\x00\xc0"+"\x01"+"\x02\x00\x00\x00\xc3\xa9\x00\x00\x00\x00")

	goldenOutputs = tensor.List{
		tensor.NewSequence("p", tensor.NewMap("", tensor.New("", []int64{258}, 1), tensor.New("", []float32{0.5}, 1))),
		tensor.New("empty", []int32{}, 0, 3),
	}
	goldenResponse = v1(`{"model_name":"iris","id":"a.1","outputs":[`+
		`{"name":"p","datatype":"SEQUENCE","shape":[],"items":[{"datatype":"MAP","shape":[],"items":[`+
		`{"datatype":"INT64","shape":[1],"parameters":{"binary_data_size":8}},`+
		`{"datatype":"FP32","shape":[1],"parameters":{"binary_data_size":4}}]}]},`+
		`{"name":"empty","datatype":"INT32","shape":[0,3],"parameters":{"binary_data_size":0}}]}`,
		"\x02\x01\x00\x00\x00\x00\x00\x00"+"\x00\x00\x00\x3f")
)

func sameMessage(t *testing.T, got, want Message) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v %q\nwant %v %q", got.Header, got.Body, want.Header, want.Body)
	}
}

func TestVersion1Tensors(t *testing.T) {
	request, requestErr := EncodeRequest(goldenInputs)
	response, responseErr := EncodeResponse("iris", "a.1", goldenOutputs)
	sameMessage(t, request, goldenRequest)
	sameMessage(t, response, goldenResponse)
	r, inputErr := DecodeRequest(goldenRequest, MinLimit)
	outputs, outputErr := DecodeResponse(goldenResponse)
	if err := errors.Join(requestErr, responseErr, inputErr, outputErr,
		compare.Lists(r.Inputs, goldenInputs, 0, 0), compare.Lists(outputs, goldenOutputs, 0, 0)); err != nil {
		t.Error(err)
	}
}

func TestVersion1WantedOutputs(t *testing.T) {
	golden := v1(`{"inputs":[],"outputs":[{"name":"b"},{"name":"a"}]}`, "")
	request, encodeErr := EncodeRequest(nil, "b", "a")
	sameMessage(t, request, golden)
	r, err := DecodeRequest(golden, MinLimit)
	if err = errors.Join(encodeErr, err); err != nil || !slices.Equal(r.Outputs, []string{"b", "a"}) {
		t.Errorf("got %q, %v", r.Outputs, err)
	}
}

func TestVersion1Datatypes(t *testing.T) {
	byONNXCode := strings.Fields(`NONE FP32 UINT8 INT8 UINT16 INT16 INT32 INT64 BYTES BOOL FP16 FP64 UINT32 UINT64 COMPLEX64 COMPLEX128
		BF16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ UINT4 INT4 FLOAT4E2M1 FLOAT8E8M0 UINT2 INT2`)
	for code, want := range byONNXCode {
		if got := oip.Datatype(tensor.Type(code)); got != want {
			t.Errorf("type %d is %q, want %q", code, got, want)
		}
	}
	if next := tensor.Type(len(byONNXCode)); next.Bits() != 0 {
		t.Errorf("%v has no name on the wire", next)
	}
}

func TestVersion1Errors(t *testing.T) {
	for code, kind := range map[string]error{
		"invalid_input": runtime.ErrInvalidInput, "too_large": runtime.ErrTooLarge, "run_failed": runtime.ErrRunFailed,
		"queue_full": runtime.ErrQueueFull, "unavailable": runtime.ErrUnavailable, "closed": runtime.ErrClosed,
		"deadline_exceeded": context.DeadlineExceeded,
	} {
		text := kind.Error() + ": why"
		golden := Message{
			Header: map[string][]string{"Ortlane-Version": {"1"}, "Ortlane-Error": {code}},
			Body:   []byte(`{"id":"7","error":"` + text + `"}`),
		}
		sameMessage(t, EncodeError("7", fmt.Errorf("%w: why", kind)), golden)
		if _, err := DecodeResponse(golden); !errors.Is(err, kind) || err.Error() != text {
			t.Errorf("%s is decoded as %v", code, err)
		}
	}
}

func TestVersion1Signature(t *testing.T) {
	scores := tensor.Spec{Type: tensor.MapType, Key: tensor.Int64, Elem: &tensor.Spec{Type: tensor.Float32}}
	signature := Signature{"iris",
		[]tensor.Spec{tm.Spec("x", tensor.Float32, "batch", 4), tm.Optional(tm.AnyRank("m", tensor.Bool))},
		[]tensor.Spec{{Name: "p", Type: tensor.SequenceType, Elem: &scores}}}
	golden := Message{Header: map[string][]string{"Ortlane-Version": {"1"}}, Body: []byte(`{"name":"iris","platform":"onnx_onnxv1","inputs":[` +
		`{"name":"x","datatype":"FP32","shape":[-1,4],"axes":["batch",""]},` +
		`{"name":"m","datatype":"BOOL","shape":[],"any_rank":true,"optional":true}],"outputs":[` +
		`{"name":"p","datatype":"SEQUENCE","shape":[],"elem":{"name":"","datatype":"MAP","shape":[],"key":"INT64",` +
		`"elem":{"name":"","datatype":"FP32","shape":[]}}}]}`)}
	sameMessage(t, EncodeSignature(signature), golden)
	if got, err := DecodeSignature(golden); err != nil || !reflect.DeepEqual(got, signature) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestVersion1Names(t *testing.T) {
	const root = "ortlane.v1.My=20net=2ev2=2a"
	want := Names{root + ".infer", root + ".metadata", root + ".jobs.", root + ".results.", root + ".done.", root + ".attempts.",
		"ortlane-v1-jobs-+My=20net=2ev2=2a", "ortlane-v1-results-+My=20net=2ev2=2a"}
	if got, err := NamesOf("My net.v2*"); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, name := range []string{"", strings.Repeat(".", 77)} {
		if _, err := NamesOf(name); err == nil {
			t.Errorf("%q is accepted", name)
		}
	}
}

func TestNamesAreSafeAndDistinct(t *testing.T) {
	safe := regexp.MustCompile(`^[A-Za-z0-9_=+-]+$`)
	name := rapid.OneOf(rapid.StringN(1, -1, 76), rapid.StringMatching(`[aA=+.2e]{1,3}`))
	rapid.Check(t, func(t *rapid.T) {
		a, b := name.Draw(t, "a"), name.Draw(t, "b")
		x, errA := NamesOf(a)
		y, errB := NamesOf(b)
		if tokens := strings.Split(x.Infer, "."); errA != nil || errB != nil || len(tokens) != 4 || !safe.MatchString(tokens[2]+x.ResultStream) {
			t.Fatal(x, errA, errB)
		}
		if a != b && (x.Infer == y.Infer || strings.EqualFold(x.JobStream, y.JobStream)) {
			t.Fatal(x, y)
		}
	})
}

func TestNewerVersionIsRefused(t *testing.T) {
	m := Message{Header: maps.Clone(goldenResponse.Header), Body: goldenResponse.Body}
	m.Header["Ortlane-Version"] = []string{"2"}
	_, requestErr := DecodeRequest(m, MinLimit)
	_, responseErr := DecodeResponse(m)
	_, signatureErr := DecodeSignature(m)
	for _, err := range []error{requestErr, responseErr, signatureErr} {
		if !strings.Contains(fmt.Sprint(err), "version 2 is newer than this program's version 1; upgrade") {
			t.Error(err)
		}
	}
}

func TestTimeout(t *testing.T) {
	for given, want := range map[time.Duration]string{-time.Second: "1", time.Millisecond: "1", 1001 * time.Microsecond: "2", time.Hour: "3600000"} {
		m := newMessage(nil)
		m.SetTimeout(given)
		if got, err := m.Timeout(); m.Header["Ortlane-Timeout-Ms"][0] != want || err != nil || got < given {
			t.Errorf("%v gives %v and %v, %v", given, m.Header, got, err)
		}
	}
}

func anyArray(t *rapid.T, typ tensor.Type) tensor.Tensor {
	array := tensor.Zeros("", typ, rapid.SliceOfN(rapid.IntRange(0, 3), 0, 5).Draw(t, "shape")...)
	data, top := array.Bytes(), byte(255)
	if typ == tensor.Bool {
		top = 1
	}
	copy(data, rapid.SliceOfN(rapid.ByteMax(top), 0, len(data)).Draw(t, "data"))
	copy(layout.Strings(array), rapid.SliceOf(rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })).Draw(t, "strings"))
	return array
}

func TestRoundTrip(t *testing.T) {
	value := rapid.Custom(func(t *rapid.T) tensor.Tensor {
		typ, name := tensor.Type(rapid.IntRange(1, int(tensor.Int2)).Draw(t, "type")), rapid.String().Draw(t, "name")
		if rapid.Bool().Draw(t, "plain") {
			return anyArray(t, typ).WithName(name)
		}
		return tensor.NewSequence(name, rapid.SliceOfN(rapid.Custom(func(t *rapid.T) tensor.Tensor { return anyArray(t, typ) }), 0, 3).Draw(t, "items")...)
	})
	rapid.Check(t, func(t *rapid.T) {
		want := tensor.List(rapid.SliceOfN(value, 0, 4).Draw(t, "inputs"))
		m, encodeErr := EncodeRequest(want)
		got, decodeErr := DecodeRequest(m, 1<<24)
		clear(m.Body)
		if err := errors.Join(encodeErr, decodeErr, compare.Lists(got.Inputs, want, 0, 0)); err != nil {
			t.Fatal(err)
		}
	})
}

func oneInput(datatype, shape string, size int) string {
	return fmt.Sprintf(`{"inputs":[{"name":"x","datatype":%q,"shape":%s,"parameters":{"binary_data_size":%d}}]}`, datatype, shape, size)
}

var malformed = map[string]Message{
	"must be 1":              {Body: []byte(`{}`)},
	"must be the length":     {Header: goldenRequest.Header, Body: []byte(`{}`)},
	"not the protocol's":     v1(`{"inputs":3}`, ""),
	"unknown datatype":       v1(oneInput("float", "[1]", 4), "1234"),
	"negative dimension":     v1(oneInput("FP32", "[-1]", 4), "1234"),
	"too many elements":      v1(oneInput("FP32", "[4294967296,4294967296]", 0), ""),
	"takes 4000000000 bytes": v1(oneInput("FP32", "[1000000000]", 4), "1234"),
	"has 4 bytes left":       v1(oneInput("FP32", "[1000000000]", 4000000000), "1234"),
	"binary_data_size is -4": v1(oneInput("FP32", "[1]", -4), "1234"),
	"1 bytes follow":         v1(oneInput("FP32", "[1]", 4), "12345"),
	"byte 0 or 1":            v1(oneInput("BOOL", "[1]", 1), "\x02"),
	"not 1000000000 strings": v1(oneInput("BYTES", "[1000000000]", 4), "\x00\x00\x00\x00"),
	"4 bytes are not 1 str":  v1(oneInput("BYTES", "[1]", 4), "\xff\xff\xff\xff"),
	"5 bytes are not 1 str":  v1(oneInput("BYTES", "[1]", 5), "\x00\x00\x00\x00a"),
	"8 bytes are not 2 str":  v1(oneInput("BYTES", "[2]", 8), "\x02\x00\x00\x00abcd"),
	"65 axes":                v1(oneInput("INT8", "["+strings.Repeat("1,", 64)+"1]", 1), "a"),
	`not in "data"`:          v1(`{"inputs":[{"datatype":"FP32","shape":[1],"data":[1]}]}`, ""),
	"two items":              v1(`{"inputs":[{"datatype":"MAP"}]}`, ""),
	"holds no value":         v1(`{"inputs":[{"datatype":"SEQUENCE","items":[{"datatype":"NONE"}]}]}`, ""),
	"nest more than":         v1(`{"inputs":[`+strings.Repeat(`{"datatype":"SEQUENCE","items":[`, 9)+strings.Repeat("]}", 10), ""),
}

func TestMalformed(t *testing.T) {
	for want, m := range malformed {
		if _, err := DecodeRequest(m, 1<<20); !errors.Is(err, runtime.ErrInvalidInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// decodeWithin fails the test if decoding allocates more than limit.
func decodeWithin(t *testing.T, m Message, limit int) (r Request, err error) {
	t.Helper()
	var allocated uint64
	for range 3 { // The count is the whole process's, so one excess may be another goroutine's.
		var before, after goruntime.MemStats
		goruntime.ReadMemStats(&before)
		r, err = DecodeRequest(m, limit)
		goruntime.ReadMemStats(&after)
		allocated = after.TotalAlloc - before.TotalAlloc
		if allocated <= uint64(limit) {
			return r, err
		}
	}
	t.Fatalf("%d bytes were allocated under a limit of %d, for %.80q", allocated, limit, m.Body)
	return r, err
}

// TestAllocationLimit grows each kind of costly message until it is refused.
func TestAllocationLimit(t *testing.T) {
	list := func(prefix, item, suffix string) func(int) Message {
		return func(n int) Message { return v1(prefix+strings.Repeat(item, n)+suffix, "") }
	}
	for name, build := range map[string]func(n int) Message{
		"empty values": list(`{"inputs":[`, `{},`, `{}]}`),
		"wrong values": list(`{"inputs":[`, `0,`, `0]}`),
		"outputs":      list(`{"outputs":[`, `{},`, `{}]}`),
		"items":        list(`{"inputs":[{"datatype":"SEQUENCE","items":[`, `{"datatype":"MAP"},`, `{}]}]}`),
		"axes":         list(`{"inputs":[{"datatype":"FP32","shape":[`, `1,`, `1]}]}`),
		"bad name":     list(`{"inputs":[{"name":"`, "\xff", `"}]}`),
		"bad key":      list(`{"`, "\xff", `":1}`),
		"long number":  list(`{"inputs":[{"shape":[`, "9", `]}]}`),
		"open arrays":  list(``, `[`, ``),
		"open objects": list(``, `{"":`, ``),
		"empty strings": func(n int) Message {
			return v1(oneInput("BYTES", fmt.Sprint([]int{n}), 4*n), strings.Repeat("\x00", 4*n))
		},
		"empty rows": func(n int) Message { return v1(oneInput("FP32", fmt.Sprintf("[%d,0]", n), 0), "") },
		"bytes":      func(n int) Message { return v1(oneInput("INT8", fmt.Sprint([]int{n}), n), strings.Repeat("a", n)) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, limit := range []int{MinLimit, 1 << 21} {
				for n, err := 1, error(nil); !errors.Is(err, runtime.ErrTooLarge); n += 1 + n/4 {
					if n > 2*limit {
						t.Fatalf("a size of %d is accepted under a limit of %d", n, limit)
					}
					_, err = decodeWithin(t, build(n), limit)
				}
			}
		})
	}
}

func FuzzDecode(f *testing.F) {
	for _, m := range append(slices.Collect(maps.Values(malformed)), goldenRequest, goldenResponse) {
		length, _ := strconv.Atoi(m.get(LengthHeader))
		length = min(length, len(m.Body))
		f.Add(string(m.Body[:length]), string(m.Body[length:]))
	}
	f.Fuzz(func(t *testing.T, header, data string) {
		m := v1(header, data)
		_, _ = DecodeResponse(m)
		_, _ = DecodeSignature(m)
		r, err := decodeWithin(t, m, MinLimit)
		if errors.Is(err, runtime.ErrInvalidInput) || errors.Is(err, runtime.ErrTooLarge) {
			return
		}
		again, encodeErr := EncodeRequest(r.Inputs)
		second, decodeErr := DecodeRequest(again, 1<<24)
		third, _ := EncodeRequest(second.Inputs)
		if err := errors.Join(err, encodeErr, decodeErr); err != nil {
			t.Fatal(err)
		}
		sameMessage(t, third, again)
	})
}
