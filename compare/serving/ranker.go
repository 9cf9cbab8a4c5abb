package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"

	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// ranker is one row a request. Each peer gets the cheapest form that it takes over HTTP.
func (b *bench) ranker(context.Context) (table, error) {
	const infer, connections = "/v2/models/ranker/infer", 128
	model, path := testmodel.Ranker(), filepath.Join(b.work, "ranker.onnx")
	var rows [][]float32
	var asJSON, asBinary, asBytes, asBase64 [][]byte
	for _, request := range workload.RandomRows("x", 256, 256) {
		x := request[0]
		row, _ := tensor.Data[float32](x)
		data, _ := json.Marshal(row)
		base64, _ := json.Marshal(x.Bytes())
		const input = `{"inputs":[{"name":"x","shape":[1,256],"datatype":"FP32",`
		head := []byte(input + `"parameters":{"binary_data_size":1024}}],"parameters":{"binary_data_output":true}}`)
		rows = append(rows, row)
		asJSON = append(asJSON, post(infer, fmt.Appendf(nil, `%s"data":%s}]}`, input, data), jsonHeader))
		asBinary = append(asBinary, post(infer, append(head, x.Bytes()...), fmt.Sprintf("Inference-Header-Content-Length: %d\r\n", len(head))))
		asBytes = append(asBytes, post("/inference", x.Bytes(), ""))
		asBase64 = append(asBase64, post("/predict", fmt.Appendf(nil, `{"x":%s}`, base64), jsonHeader))
	}
	self, err := os.Executable()
	t := table{name: "ranker", connections: connections, check: func(i int, answer []float32) error {
		if want := testmodel.EvalMLP(model, rows[i])[0]; len(answer) != 1 || !(math.Abs(float64(answer[0]-want)) < 1e-4) {
			return fmt.Errorf("want %v", want)
		}
		return nil
	}, contenders: []contender{
		{"a handler that does nothing", []string{self, "nothing", "127.0.0.1:PORT"}, asBinary, nil},
		{"ortlane, binary", b.ortlaneServe(path), asBinary, func(body []byte) ([]float32, error) { return floats(body[max(0, len(body)-4):]) }},
		{"ortlane, JSON", b.ortlaneServe(path), asJSON, firstOutput},
	}}
	// Batches fill from the connections, so that no peer waits out its timer.
	for _, s := range []struct{ workers, batch int }{{1, connections / 2}, {runtime.GOMAXPROCS(0), connections / 4}} {
		name := fmt.Sprintf(", %d workers, batches of %d", s.workers, s.batch)
		t.contenders = append(t.contenders,
			contender{"mosec, raw bytes" + name, b.python("peers", "mosec", path, s.workers, s.batch), asBytes, floats},
			contender{"LitServe, base64" + name, b.python("peers", "litserve", path, s.workers, s.batch), asBase64, numbers},
			contender{"MLServer, JSON" + name, b.python("mlserver", "mlserver", path, s.workers, s.batch), asJSON, firstOutput})
	}
	return t, errors.Join(err, os.WriteFile(path, model.Bytes(), 0o600))
}

func floats(raw []byte) ([]float32, error) {
	values := make([]float32, len(raw)/4)
	_, err := binary.Decode(raw, binary.LittleEndian, values)
	return values, err
}

func firstOutput(body []byte) ([]float32, error) {
	var answer struct{ Outputs [1]struct{ Data []float32 } }
	err := json.Unmarshal(body, &answer)
	return answer.Outputs[0].Data, err
}

func numbers(body []byte) (values []float32, err error) {
	err = json.Unmarshal(body, &values)
	return values, err
}
