package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// A processor says what is done with the tokens of the texts.
type processor struct {
	single, pair template
	trims        []offsetTrim
}

// A template lays out an input. It holds each of the texts once.
type template []templatePart

// A templatePart is the first text or the second, or none and the id of a special token.
type templatePart struct {
	text       int
	id, typeID int64
}

type templateItem struct {
	Sequence, SpecialToken *struct {
		ID     string `json:"id"`
		TypeID int64  `json:"type_id"`
	}
}

func newProcessor(config *component) (processor, error) {
	p := processor{single: template{{text: 0}}, pair: template{{text: 0}, {text: 1, typeID: 1}}}
	laidOut := false
	for _, c := range config.flatten() {
		if c.TrimOffsets {
			p.trims = append(p.trims, offsetTrim{valueOr(c.AddPrefixSpace, true)})
		}
		var err error
		switch {
		case c.Type == "ByteLevel":
			continue
		case laidOut:
			err = unsupported("post-processor", c.Type+" after another that adds tokens")
		case c.Type == "BertProcessing" || c.Type == "RobertaProcessing":
			p.single, p.pair, err = fixedTemplates(c)
		case c.Type == "TemplateProcessing":
			if p.single, err = newTemplate(c, c.Single, "A"); err == nil {
				p.pair, err = newTemplate(c, c.Pair, "A", "B")
			}
		default:
			err = unsupported("post-processor", c.Type)
		}
		if err != nil {
			return processor{}, err
		}
		laidOut = true
	}
	return p, nil
}

func fixedTemplates(c *component) (single, pair template, err error) {
	cls, sep := templatePart{text: none}, templatePart{text: none}
	if err = errors.Join(json.Unmarshal(c.CLS[1], &cls.id), json.Unmarshal(c.SEP[1], &sep.id)); err != nil {
		return nil, nil, fmt.Errorf("the cls and sep of %s must each be a token and its id: %w", c.Type, err)
	}
	single = template{cls, {text: 0}, sep}
	second := template{sep, {text: 1}, sep}
	if c.Type == "BertProcessing" {
		second = template{{text: 1, typeID: 1}, {text: none, id: sep.id, typeID: 1}}
	}
	return single, slices.Concat(single, second), nil
}

func newTemplate(c *component, items []templateItem, texts ...string) (template, error) {
	var parts template
	var used []string
	for _, item := range items {
		switch {
		case item.Sequence != nil:
			used = append(used, item.Sequence.ID)
			parts = append(parts, templatePart{text: slices.Index(texts, item.Sequence.ID), typeID: item.Sequence.TypeID})
		case item.SpecialToken != nil:
			special, ok := c.SpecialTokens[item.SpecialToken.ID]
			if !ok {
				return nil, fmt.Errorf("the template's token %q is not among its special_tokens", item.SpecialToken.ID)
			}
			for _, id := range special.IDs {
				parts = append(parts, templatePart{none, int64(id), item.SpecialToken.TypeID})
			}
		default:
			return nil, errors.New("an item of the template is neither a Sequence nor a SpecialToken")
		}
	}
	slices.Sort(used)
	if !slices.Equal(used, texts) {
		return nil, fmt.Errorf("the template holds the texts %v, but must hold each of %v once", used, texts)
	}
	return parts, nil
}

// An offsetTrim leaves the spaces around each token out of its offsets.
type offsetTrim struct {
	prefixSpace bool // one space before the first token may not be from the text
}

func (o offsetTrim) apply(tokens []token, text string, v *vocabulary) {
	isSpace := func(r rune) bool { return r == charOfByte[' '] || space.has(r) }
	for i := range tokens {
		t := &tokens[i]
		spelling := v.tokens[t.id]
		if t.added {
			spelling = text[t.Start:t.End]
		}
		leading := utf8.RuneCountInString(spelling[:len(spelling)-len(strings.TrimLeftFunc(spelling, isSpace))])
		trailing := utf8.RuneCountInString(spelling[len(strings.TrimRightFunc(spelling, isSpace)):])
		if o.prefixSpace && leading == 1 && (i == 0 || t.Start == 0) {
			leading = 0
		}
		for range leading {
			_, size := utf8.DecodeRuneInString(text[t.Start:t.End])
			t.Start += size
		}
		end := t.End
		for ; trailing > 0 && end > 0; trailing-- {
			_, size := utf8.DecodeLastRuneInString(text[:end])
			end -= size
		}
		if trailing == 0 {
			t.End = max(end, t.Start)
		}
	}
}
