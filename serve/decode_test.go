package serve

import (
	"encoding/json"
	"math"
	goruntime "runtime"
	"strconv"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve/internal/inference"
)

func TestEveryTypeTravelsExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		typ := tensor.Type(rapid.IntRange(int(tensor.Float32), int(tensor.Int2)).Draw(t, "type"))
		shape := rapid.SliceOfN(rapid.IntRange(0, 3), 0, 3).Draw(t, "shape")
		count, _ := tensor.Count(shape)
		b := element.NewBuilder(typ, count)
		for added := 0; added < count; {
			var err error
			switch {
			case typ == tensor.String:
				err = b.Text(rapid.String().Draw(t, "text"))
			case element.IsFloat(typ):
				err = b.Float(rapid.OneOf(rapid.Float64Range(-6, 6), rapid.Float64(), rapid.Just(math.Inf(1))).Draw(t, "float"))
			default:
				err = b.Int(rapid.OneOf(rapid.Int64Range(0, 1), rapid.Int64()).Draw(t, "integer"))
			}
			if err == nil {
				added++
			}
		}
		want := tensor.List{b.Tensor(rapid.String().Draw(t, "name"), shape)}
		body, length, err := appendResponse(nil, &request{parameters: parameters{binary: rapid.Bool().Draw(t, "binary")}}, "1", want)
		if length == 0 {
			length = len(body)
		}
		if err != nil || !json.Valid(body[:length]) {
			t.Fatalf("%q, %v", body, err)
		}
		got, _, err := decodeResponse(body, strconv.Itoa(length))
		if err == nil {
			err = orttest.Compare(got, want, 0, 0)
		}
		if err != nil {
			t.Fatalf("%q: %v", body, err)
		}
	})
}

func TestPrioritiesAreTritons(t *testing.T) {
	for text, want := range map[string]runtime.Priority{"0": runtime.PriorityNormal, "1": runtime.PriorityHigh, "2": runtime.PriorityNormal, "3": runtime.PriorityLow, "99": runtime.PriorityLow} {
		var fromText, fromClient request
		body, _ := appendRequest(nil, nil, restOfRequest(ClientConfig{Priority: want}))
		if fromText.set("priority", text, false) != nil || decodeRequest(&fromClient, body, "") != nil || fromText.priority != want || fromClient.priority != want {
			t.Errorf("%s is %v, and the client's %v; want %v", text, fromText.priority, fromClient.priority, want)
		}
	}
}

// checkDecoder fails if decode returns a broken tensor, or allocates out of proportion to size.
func checkDecoder(t *testing.T, size int, decode func() (tensor.List, error)) {
	var before, after goruntime.MemStats
	goruntime.ReadMemStats(&before)
	tensors, err := decode()
	goruntime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > uint64(1<<20+500*size) {
		t.Errorf("%d bytes took %d", size, allocated)
	}
	for _, decoded := range tensors {
		if err == nil && decoded.Err() != nil {
			t.Error(decoded.Err())
		}
	}
}

func FuzzHTTP(f *testing.F) {
	f.Add(`{"id":"a","parameters":{"sequence_id":"s","timeout":1},"inputs":[{"name":"x","datatype":"FP16","shape":[2,1],"data":[[1],[NaN]]}]}`, "")
	f.Add(`{"inputs":[{"name":"x","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":16}}],"outputs":[{"name":"y"}]}`, "\x0c\x00\x00\x00"+`[{"1":0.25}]`)
	f.Add(`{"model_version":"1","outputs":[{"name":"x","datatype":"INT64","shape":[1000000000],"parameters":{"binary_data_size":8}}]}`, "12345678")
	specs := []tensor.Spec{{Name: "x", Type: tensor.SequenceType, Elem: &tensor.Spec{Type: tensor.MapType, Key: tensor.Int64, Elem: &tensor.Spec{Type: tensor.Float32}}}}
	f.Fuzz(func(t *testing.T, head, raw string) {
		body, length := []byte(head+raw), strconv.Itoa(len(head))
		checkDecoder(t, len(body), func() (tensor.List, error) {
			var r request
			err := decodeRequest(&r, body, length)
			if err == nil {
				err = unpack(r.inputs, func() []tensor.Spec { return specs })
			}
			return r.inputs, err
		})
		checkDecoder(t, len(body), func() (tensor.List, error) {
			outputs, _, err := decodeResponse(body, length)
			return outputs, err
		})
	})
}

func FuzzGRPC(f *testing.F) {
	for _, m := range []*inference.InferRequest{
		{Inputs: []*inference.Tensor{{Name: "x", Datatype: "UINT8", Shape: []int64{2}, Contents: &inference.Contents{UintContents: []uint32{1, 2}}}}, Parameters: finalResponse},
		{Inputs: []*inference.Tensor{{Datatype: "BYTES", Shape: []int64{1 << 30}}}, RawInputContents: [][]byte{{1, 0, 0, 0, 'a'}}, Outputs: []*inference.RequestedOutput{{Name: "y"}}},
	} {
		data, _ := proto.Marshal(m)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkDecoder(t, len(data), func() (tensor.List, error) {
			var m inference.InferRequest
			if err := (codec{}).Unmarshal(data, &m); err != nil {
				return nil, err
			}
			r, err := decodeMessage(&m)
			if err != nil {
				return nil, err
			}
			return r.inputs, nil
		})
	})
}

func FuzzTexts(f *testing.F) {
	for _, seed := range []string{`"a"`, `["a", "\u00e9"]`, `[1, 2]`, `[[1], [2, 3]]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got textInputs
		var want []string
		if json.Unmarshal(data, &got) != nil || json.Unmarshal(data, &want) != nil {
			return
		}
		for i, text := range want {
			if got[i].Text != text {
				t.Errorf("text %d is %q, want %q", i, got[i].Text, text)
			}
		}
	})
}
