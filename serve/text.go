package serve

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/serve/repository"
	"github.com/ortlane/ortlane/text"
)

// maxTexts bounds the texts of one request, as OpenAI does.
const maxTexts = 2048

var (
	errEmpty        = invalid("there is no text, or an empty one")
	errTooManyTexts = fmt.Errorf("there are more than %d texts; send fewer at a time", maxTexts)
	errNoEmbedder   = fmt.Errorf("an embedding model was %w; start the server with one", repository.ErrNotFound)
	errNoReranker   = fmt.Errorf("a reranking model was %w; start the server with one", repository.ErrNotFound)
)

func (h *handler) routeText() {
	h.http.HandleFunc("POST /v1/embeddings", answerJSON(h, h.openAIEmbeddings))
	h.http.HandleFunc("GET /v1/models", h.answer(h.openAIModels))
	h.http.HandleFunc("POST /embed", answerJSON(h, h.teiEmbed))
	h.http.HandleFunc("POST /rerank", answerJSON(h, h.teiRerank))
}

// textInputs is a string, an array of token ids, or an array of either.
type textInputs []text.Input

func (t *textInputs) UnmarshalJSON(data []byte) error {
	*t = nil
	s := jsontensor.Scanner{Text: string(data)}
	if s.TakeNull() {
		return nil
	}
	if ahead := s; !ahead.Take('[') || !strings.ContainsRune(`"[]`, rune(ahead.Peek())) {
		return t.add(&s)
	}
	return s.List('[', ']', func() error { return t.add(&s) })
}

func (t *textInputs) add(s *jsontensor.Scanner) (err error) {
	var input text.Input
	switch {
	case len(*t) == maxTexts:
		return errTooManyTexts
	case s.Peek() == '[':
		input.IDs = []int64{}
		err = s.List('[', ']', func() error {
			word, _ := s.Word() // none is no id either
			id, err := strconv.ParseInt(word, 10, 64)
			if err != nil {
				return errors.New("expected a text, an array of token ids, or an array of either")
			}
			input.IDs = append(input.IDs, id)
			return nil
		})
	default:
		input.Text, err = s.Quoted()
	}
	*t = append(*t, input)
	return err
}

func (h *handler) embed(ctx context.Context, opts text.EmbedOptions, inputs textInputs) ([]text.Embedding, error) {
	if h.cfg.Embedder == nil {
		return nil, errNoEmbedder
	}
	for _, input := range inputs {
		if input.Text == "" && len(input.IDs) == 0 {
			return nil, errEmpty
		}
	}
	if len(inputs) == 0 {
		return nil, errEmpty
	}
	return h.cfg.Embedder.EmbedWith(ctx, opts, inputs...)
}
