package serve

import (
	"context"
	"net/http"

	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
)

type openAIRequest struct {
	Input          textInputs `json:"input"`
	Dimensions     int        `json:"dimensions"`
	EncodingFormat string     `json:"encoding_format"`
}

type openAIResponse struct {
	Object string            `json:"object"`
	Model  string            `json:"model"`
	Data   []openAIEmbedding `json:"data"`
	Usage  struct {
		PromptTokens int `json:"prompt_tokens"`
		TotalTokens  int `json:"total_tokens"`
	} `json:"usage"`
}

type openAIEmbedding struct {
	Object    string `json:"object"`
	Index     int    `json:"index"`
	Embedding any    `json:"embedding"` // floats, or their bytes, which JSON writes in base64
}

// openAIEmbeddings scales every vector to length 1, which OpenAI's users rely on.
func (h *handler) openAIEmbeddings(ctx context.Context, _ *http.Request, r openAIRequest) (any, error) {
	if r.EncodingFormat != "" && r.EncodingFormat != "float" && r.EncodingFormat != "base64" {
		return nil, invalid(`encoding_format is %.40q; use "float" or "base64"`, r.EncodingFormat)
	}
	embeddings, err := h.embed(ctx, text.EmbedOptions{Dimensions: r.Dimensions, Normalization: text.NormalizeOn}, r.Input)
	if err != nil {
		return nil, err
	}
	response := openAIResponse{Object: "list", Model: h.cfg.Embedder.Model().Name()}
	for i, e := range embeddings {
		item := openAIEmbedding{"embedding", i, e.Vector}
		if r.EncodingFormat == "base64" {
			item.Embedding = tensor.New("", e.Vector, len(e.Vector)).Bytes()
		}
		response.Data = append(response.Data, item)
		response.Usage.PromptTokens += e.Tokens
	}
	response.Usage.TotalTokens = response.Usage.PromptTokens
	return response, nil
}

func (h *handler) openAIModels(*http.Request) (any, error) {
	models := []map[string]any{}
	if h.cfg.Embedder != nil {
		models = append(models, map[string]any{"id": h.cfg.Embedder.Model().Name(), "object": "model", "created": 0, "owned_by": "ortlane"})
	}
	return map[string]any{"object": "list", "data": models}, nil
}

func openAIError(code int, err error) any {
	kind := "invalid_request_error"
	if code == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if code >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return map[string]any{"error": map[string]any{"message": errorText(err), "type": kind, "param": nil, "code": nil}}
}
