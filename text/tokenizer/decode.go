package tokenizer

import "slices"

// Decode returns the text of the ids, without the special tokens. Ids that are not in the
// vocabulary are skipped, and bytes that make no character become U+FFFD.
func (t *Tokenizer) Decode(ids []int64) string {
	d := t.NewDecoder(nil)
	for _, id := range ids {
		d.push(id)
	}
	return d.Flush()
}

// A Decoder turns ids into text one at a time, as a model generates them. Its pieces are
// whole characters, and they join to what [Tokenizer.Decode] returns for all the ids.
// It is for one goroutine at a time.
type Decoder struct {
	tokenizer *Tokenizer
	steps     []decoderStep // each feeds the next
	text      []byte        // from the last step, and not yet returned
}

// NewDecoder returns a Decoder for the ids that follow a prompt, which may be empty. The
// prompt's text is not returned, but it decides such things as whether a space comes first.
func (t *Tokenizer) NewDecoder(prompt []int64) *Decoder {
	d := &Decoder{tokenizer: t, steps: make([]decoderStep, len(t.decoders)+1)}
	d.steps[len(t.decoders)].push = func(text string) { d.text = append(d.text, text...) }
	for i, start := range slices.Backward(t.decoders) {
		d.steps[i] = start(d.steps[i+1].push)
	}
	for _, id := range prompt {
		d.push(id)
	}
	d.flush(false)
	d.text = nil
	return d
}

// Next returns the text that one more id settles, which is empty while a character is
// incomplete. With byte fallback, a run of byte tokens is held until it ends.
func (d *Decoder) Next(id int64) string {
	d.push(id)
	return d.take()
}

// Flush returns the text that is still held back. Call it after the last id.
func (d *Decoder) Flush() string {
	d.flush(true)
	return d.take()
}

func (d *Decoder) push(id int64) {
	token, ok := d.tokenizer.Token(id)
	if added, isAdded := d.tokenizer.vocabulary.added[id]; isAdded {
		token, ok = added.text, !added.Special || d.tokenizer.options.DecodeSpecialTokens
	}
	if ok {
		d.steps[0].push(token)
	}
}

func (d *Decoder) flush(final bool) {
	for _, step := range d.steps {
		if step.flush != nil {
			step.flush(final)
		}
	}
}

func (d *Decoder) take() string {
	text := string(d.text)
	d.text = d.text[:0]
	return text
}
