package serve

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/text"
)

// teiTruncation is in both requests of text-embeddings-inference.
type teiTruncation struct {
	Truncate  *bool  `json:"truncate"`
	Direction string `json:"truncation_direction"`
}

func (t teiTruncation) truncation() (text.Truncation, error) {
	switch direction := strings.ToLower(t.Direction); {
	case direction != "" && direction != "left" && direction != "right":
		return 0, invalid(`truncation_direction is %.40q; use "left" or "right"`, t.Direction)
	case t.Truncate != nil && !*t.Truncate:
		return text.TruncateNever, nil
	case direction == "left":
		return text.TruncateStart, nil
	}
	return text.TruncateEnd, nil
}

type teiEmbedRequest struct {
	teiTruncation
	Inputs     textInputs `json:"inputs"`
	Normalize  *bool      `json:"normalize"`
	PromptName string     `json:"prompt_name"`
	Dimensions int        `json:"dimensions"`
}

func (h *handler) teiEmbed(ctx context.Context, _ *http.Request, r teiEmbedRequest) (_ any, err error) {
	opts := text.EmbedOptions{PromptName: r.PromptName, Dimensions: r.Dimensions, Normalization: text.NormalizeOn}
	if r.Normalize != nil && !*r.Normalize {
		opts.Normalization = text.NormalizeOff
	}
	if opts.Truncation, err = r.truncation(); err != nil {
		return nil, err
	}
	embeddings, err := h.embed(ctx, opts, r.Inputs)
	vectors := make([][]float32, len(embeddings))
	for i, e := range embeddings {
		vectors[i] = e.Vector
	}
	return vectors, err
}

type teiRerankRequest struct {
	teiTruncation
	Query      string     `json:"query"`
	Texts      textInputs `json:"texts"`
	RawScores  bool       `json:"raw_scores"`
	ReturnText bool       `json:"return_text"`
}

type teiRank struct {
	Index int     `json:"index"`
	Text  *string `json:"text,omitempty"`
	Score float32 `json:"score"`
}

func (h *handler) teiRerank(ctx context.Context, _ *http.Request, r teiRerankRequest) (_ any, err error) {
	switch {
	case h.cfg.Reranker == nil:
		return nil, errNoReranker
	case r.Query == "" || len(r.Texts) == 0:
		return nil, errEmpty
	case len(r.Query) > h.cfg.MaxBodyBytes/len(r.Texts): // It is read again for each text.
		return nil, h.admission.tooLarge()
	}
	opts := text.RerankOptions{Activation: text.Sigmoid}
	if r.RawScores {
		opts.Activation = text.Identity
	}
	if opts.Truncation, err = r.truncation(); err != nil {
		return nil, err
	}
	documents := make([]string, len(r.Texts))
	for i, input := range r.Texts {
		if input.IDs != nil {
			return nil, invalid("texts must be strings, not token ids")
		}
		documents[i] = input.Text
	}
	scores, err := h.cfg.Reranker.RerankWith(ctx, opts, r.Query, documents...)
	ranks := make([]teiRank, len(scores))
	for i, score := range scores {
		ranks[i] = teiRank{Index: i, Score: score.Value}
		if r.ReturnText {
			ranks[i].Text = &documents[i]
		}
	}
	slices.SortStableFunc(ranks, func(a, b teiRank) int { return cmp.Compare(b.Score, a.Score) })
	return ranks, err
}

// teiError has the statuses that differ in text-embeddings-inference.
func teiError(code int, err error) (int, any) {
	kind := "Validation"
	switch {
	case errors.Is(err, errEmpty):
		kind = "Empty"
	case code == http.StatusBadRequest:
		code = http.StatusUnprocessableEntity
	case code == http.StatusUnprocessableEntity:
		code, kind = http.StatusFailedDependency, "Backend"
	case code == http.StatusTooManyRequests:
		kind = "Overloaded"
	case code >= http.StatusInternalServerError:
		kind = "Unhealthy"
	}
	return code, map[string]string{"error": errorText(err), "error_type": kind}
}
