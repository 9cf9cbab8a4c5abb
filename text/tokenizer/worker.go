package tokenizer

// A worker holds the buffers and the word cache of one call at a time.
type worker struct {
	buffers
	cache        map[string]Span // a word's part of cachedTokens
	cachedTokens []wordToken
}

type buffers struct {
	text, nextText     alignedText
	pieces, nextPieces []piece
	edits              []edit
	spelled            []byte
	wordTokens         []wordToken
	merger             merger
	paths              []path
	tokens             [2][]token // of each text of a pair
}

const (
	maxCachedWord   = 128     // bytes
	maxCachedTokens = 1 << 16 // in a worker's cache, which then starts afresh
	maxKeptText     = 1 << 18 // bytes; buffers for more are not kept for the next call
)

func newWorker() *worker { return &worker{cache: map[string]Span{}} }

// A piece is a part of the worker's text that is not empty, or else an added token and its place in the original text.
type piece struct {
	start, end int
	id         int32
	added      bool
}

func appendText(pieces []piece, start, end int) []piece {
	if start >= end {
		return pieces
	}
	return append(pieces, piece{start: start, end: end})
}

// A stage changes a worker's pieces. After the last stage, each piece is a word for the model.
type stage func(*worker)

func (w *worker) run(stages []stage, text string) {
	w.text.set(text)
	w.pieces = appendText(w.pieces[:0], 0, len(w.text.bytes))
	for _, s := range stages {
		s(w)
	}
}

// splitting returns a stage that puts the parts of each piece of text in its place.
func splitting(split func(out []piece, text alignedText, p piece) []piece) stage {
	return func(w *worker) {
		out := w.nextPieces[:0]
		for _, p := range w.pieces {
			if p.added {
				out = append(out, p)
			} else {
				out = split(out, w.text, p)
			}
		}
		w.pieces, w.nextPieces = out, w.pieces
	}
}

// rewriting returns a stage that changes each piece of text to what rewrite appends to w.nextText.
func rewriting(rewrite func(w *worker, old alignedText)) stage {
	return func(w *worker) {
		w.nextText.reset(len(w.text.bytes))
		out := w.pieces[:0]
		for _, p := range w.pieces {
			if p.added {
				out = append(out, p)
				continue
			}
			start := len(w.nextText.bytes)
			rewrite(w, w.text.slice(p.start, p.end))
			out = appendText(out, start, len(w.nextText.bytes))
		}
		w.pieces, w.text, w.nextText = out, w.nextText, w.text
	}
}

// tokenizeWord returns a word's tokens, which are good until the next call.
func (t *Tokenizer) tokenizeWord(w *worker, word []byte) []wordToken {
	if cached, ok := w.cache[string(word)]; ok {
		return w.cachedTokens[cached.Start:cached.End]
	}
	w.wordTokens = w.wordTokens[:0]
	if t.byteLevel {
		tokenizeBytes(t.model, w, word)
	} else {
		t.model.tokenize(w, word)
	}
	if len(word) <= maxCachedWord && len(w.wordTokens) > 0 {
		if len(w.cachedTokens) >= maxCachedTokens {
			clear(w.cache)
			w.cachedTokens = w.cachedTokens[:0]
		}
		start := len(w.cachedTokens)
		w.cachedTokens = append(w.cachedTokens, w.wordTokens...)
		w.cache[string(word)] = Span{start, len(w.cachedTokens)}
	}
	return w.wordTokens
}

func (t *Tokenizer) release(w *worker) {
	if max(cap(w.text.bytes), cap(w.nextText.bytes)) > maxKeptText {
		w.buffers = buffers{}
	}
	t.workers.Put(w)
}
