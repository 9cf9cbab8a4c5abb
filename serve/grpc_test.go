package serve_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
	"github.com/ortlane/ortlane/serve/internal/inference"
)

func grpcClient[Response any](s server, method string, options ...connect.ClientOption) *connect.Client[inference.InferRequest, Response] {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	s.Cleanup(transport.CloseIdleConnections)
	return connect.NewClient[inference.InferRequest, Response](&http.Client{Transport: transport}, s.url+"/inference.GRPCInferenceService/"+method, append(options, connect.WithGRPC())...)
}

func message(model, datatype string, contents *inference.Contents, raw ...[]byte) *inference.InferRequest {
	return &inference.InferRequest{ModelName: model, RawInputContents: raw, Inputs: []*inference.Tensor{{Name: "x", Datatype: datatype, Shape: []int64{1, 2}, Contents: contents}}}
}

func TestGRPC(t *testing.T) {
	rt := open(t, nil)
	load(t, rt, "bytes", testmodel.Unary("Neg", tensor.Int8, "batch", 2))
	s := start(t, rt, serve.Config{MaxBodyBytes: 1 << 18})
	plain, zipped := grpcClient[inference.InferResponse](s, "ModelInfer"), grpcClient[inference.InferResponse](s, "ModelInfer", connect.WithSendGzip())
	for _, client := range []*connect.Client[inference.InferRequest, inference.InferResponse]{plain, zipped} {
		for _, c := range []struct {
			request *inference.InferRequest
			code    connect.Code
			says    string // or the answer's bytes
		}{
			{message("neg", "FP32", &inference.Contents{Fp32Contents: []float32{1, 2}}), 0, "\x00\x00\x80\xbf\x00\x00\x00\xc0"},
			{message("bytes", "INT8", &inference.Contents{IntContents: []int32{1, -2}}), 0, "\xff\x02"},
			{message("bytes", "INT8", nil, []byte{3, 4}), 0, "\xfd\xfc"},
			{message("bytes", "INT8", &inference.Contents{IntContents: []int32{1, 200}}), connect.CodeInvalidArgument, "out of the range"},
			{message("bytes", "INT8", &inference.Contents{IntContents: []int32{1}}), connect.CodeInvalidArgument, "2"},
			{message("bytes", "INT8", &inference.Contents{IntContents: []int32{1, 2}}, []byte{3, 4}), connect.CodeInvalidArgument, "both"},
			{message("bytes", "INT8", nil, []byte{3}), connect.CodeInvalidArgument, "takes 2 bytes"},
			{message("bytes", "FP16", nil), connect.CodeInvalidArgument, "raw_input_contents"},
			{message("none", "INT8", nil, []byte{3, 4}), connect.CodeNotFound, "none"},
			{message("bytes", "INT8", nil, make([]byte, 1<<19)), connect.CodeResourceExhausted, "262144"},
			{&inference.InferRequest{Inputs: make([]*inference.Tensor, 40000)}, connect.CodeInvalidArgument, "tensors and parameters"},
		} {
			response, err := client.CallUnary(t.Context(), connect.NewRequest(c.request))
			if err != nil && (connect.CodeOf(err) != c.code || !strings.Contains(err.Error(), c.says)) ||
				err == nil && (string(response.Msg.RawOutputContents[0]) != c.says || response.Msg.ModelVersion != "1") {
				t.Errorf("%.100v: got %v, %v; want %v with %q", c.request, response, err, c.code, c.says)
			}
		}
	}
	empty := connect.NewRequest(&inference.InferRequest{})
	if _, err := grpcClient[inference.Empty](s, "ModelStatistics").CallUnary(t.Context(), empty); connect.CodeOf(err) != connect.CodeUnimplemented {
		t.Errorf("an unknown method: %v", err)
	}
	s = start(t, rt, serve.Config{Key: "secret"})
	if _, err := grpcClient[inference.Empty](s, "ModelInfer").CallUnary(t.Context(), empty); connect.CodeOf(err) != connect.CodeUnauthenticated {
		t.Errorf("without the key: %v", err)
	}
}

func TestAGRPCDeadlineReachesTheModel(t *testing.T) {
	g := newGate()
	close(g.release)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	must(grpcClient[inference.InferResponse](start(t, open(t, g), serve.Config{}), "ModelInfer").CallUnary(ctx, connect.NewRequest(message("neg", "FP32", nil, make([]byte, 8)))))(t)
	if _, ok := (<-g.entered).Deadline(); !ok {
		t.Error("the model's context has no deadline")
	}
}

func TestAStreamOutlivesErrorsAndIdleTime(t *testing.T) {
	const timeout = 200 * time.Millisecond
	s := start(t, open(t, nil), serve.Config{TransferTimeout: timeout, MaxBytes: 100})
	stream := grpcClient[inference.StreamInferResponse](s, "ModelStreamInfer").CallBidiStream(t.Context())
	defer stream.CloseResponse() //nolint:errcheck // The stream has ended.
	for i, model := range []string{"neg", "none", "neg", "neg"} {
		request := message(model, "FP32", nil, make([]byte, 8))
		request.Id = model
		if err := stream.Send(request); err != nil {
			t.Fatal(err)
		}
		if answer := must(stream.Receive())(t); answer.InferResponse.Id != model || (answer.ErrorMessage == "") != (model == "neg") {
			t.Errorf("request %d got %v", i, answer)
		}
		if i == 2 {
			time.Sleep(timeout * 3 / 2)
		}
	}
	_ = stream.CloseRequest()
	if _, err := stream.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestTheProtocolsPackageIsLeftToUsersStubs(t *testing.T) {
	protoregistry.GlobalFiles.RangeFilesByPackage("inference", func(file protoreflect.FileDescriptor) bool {
		t.Errorf("%s takes the package", file.Path())
		return true
	})
}
