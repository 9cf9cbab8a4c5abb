package tokenizer_test

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/text/tokenizer"
)

// forEach runs a test with each of the reference's tokenizers.
func forEach(t *testing.T, test func(*testing.T, *tokenizer.Tokenizer)) {
	for _, name := range names(t) {
		t.Run(name, func(t *testing.T) { test(t, load(t, name)) })
	}
}

func awkwardTexts(t testing.TB) (texts []string) {
	t.Helper()
	data, err := os.ReadFile("testdata/texts.json")
	check(t, err)
	check(t, json.Unmarshal(data, &texts))
	return texts
}

// longRuns draws texts in which what happens at one place can depend on another that is far away.
func longRuns() *rapid.Generator[string] {
	parts := []string{
		" ", "\n", " \t", "1", "20", "a", "e", "the ", "'s", "!", "\u0316", "\u0301", "\u200b", "天", "\xff", "\xe5\xa4",
		"<mask>", "<pad>", "<ma", "only", "New", " York", "▁", "㍿",
	}
	run := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.SampledFrom(parts).Draw(t, "part"), rapid.SampledFrom([]int{1, 1, 2, 7, 100, 401}).Draw(t, "count"))
	})
	return rapid.Map(rapid.SliceOfN(run, 0, 12), func(runs []string) string { return strings.Join(runs, "") })
}

type failer interface{ Fatalf(string, ...any) }

// checkTruncation compares truncation, which reads only part of a text, with cutting all its tokens.
func checkTruncation(t failer, tok *tokenizer.Tokenizer, text string, limit int, left bool) {
	whole := tok.With(tokenizer.Options{OmitSpecialTokens: true}).Encode(text)
	got := tok.With(tokenizer.Options{OmitSpecialTokens: true, MaxTokens: limit, TruncateLeft: left}).Encode(text)
	start, end := 0, min(limit, len(whole.IDs))
	if left {
		start, end = len(whole.IDs)-end, len(whole.IDs)
	}
	if !slices.Equal(got.IDs, whole.IDs[start:end]) || got.Truncated != (len(whole.IDs) > limit) {
		t.Fatalf("got %v, truncated %v; want %v of %d", got.IDs, got.Truncated, whole.IDs[start:end], len(whole.IDs))
	}
	for _, span := range slices.Concat(whole.Offsets, got.Offsets) {
		if span.Start < 0 || span.Start > span.End || span.End > len(text) {
			t.Fatalf("offsets %v in %d bytes", span, len(text))
		}
	}
}

func checkStreaming(t failer, tok *tokenizer.Tokenizer, ids []int64) {
	d := tok.NewDecoder(nil)
	var pieces []string
	for _, id := range ids {
		pieces = append(pieces, d.Next(id))
	}
	pieces = append(pieces, d.Flush())
	broken := slices.ContainsFunc(pieces, func(piece string) bool { return !utf8.ValidString(piece) })
	if want := tok.Decode(ids); broken || strings.Join(pieces, "") != want {
		t.Fatalf("pieces %q, want whole characters that join to %q", pieces, want)
	}
}

func TestTruncationKeepsTheWholeTextsTokens(t *testing.T) {
	forEach(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		rapid.Check(t, func(t *rapid.T) {
			checkTruncation(t, tok, longRuns().Draw(t, "text"), rapid.IntRange(1, 60).Draw(t, "limit"), rapid.Bool().Draw(t, "left"))
		})
	})
}

func TestTruncationIsReported(t *testing.T) {
	const text = "a b c d e" // five tokens, and two special ones
	tok := load(t, "bert")
	for _, c := range []struct {
		options          tokenizer.Options
		tokens, cutBytes int
	}{
		{tokenizer.Options{MaxTokens: math.MaxInt}, 7, 0},
		{tokenizer.Options{MaxTokens: 7}, 7, 0},
		{tokenizer.Options{MaxTokens: 6}, 6, len(" e")},
		{tokenizer.Options{MaxTokens: 4, TruncateLeft: true}, 4, len("a b c ")},
		{tokenizer.Options{MaxTokens: 1}, 2, len(text)},
	} {
		e := tok.With(c.options).Encode(text)
		if len(e.IDs) != c.tokens || e.CutBytes != c.cutBytes || e.Truncated != (c.cutBytes > 0) {
			t.Errorf("%+v: got %+v, want %d tokens and %d bytes cut", c.options, e, c.tokens, c.cutBytes)
		}
	}
}

func TestTruncationDoesNotReadAHugeTextWhole(t *testing.T) {
	text := strings.Repeat("The fox is asleep. 今天天气很好。", 1<<16)
	// The tokens of unsplit reach across spaces, so to it the text is one word.
	for _, name := range slices.DeleteFunc(names(t), func(name string) bool { return name == "unsplit" }) {
		tok := load(t, name)
		for _, left := range []bool{false, true} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			e := tok.With(tokenizer.Options{MaxTokens: 64, TruncateLeft: left}).EncodePair("fox", text)
			runtime.ReadMemStats(&after)
			if used := after.TotalAlloc - before.TotalAlloc; len(e.IDs) != 64 || used > uint64(len(text)) {
				t.Errorf("%s, left %v: %d tokens for %d bytes of memory", name, left, len(e.IDs), used)
			}
		}
	}
}

func TestInvalidUTF8IsReadAsReplacementCharacters(t *testing.T) {
	const text = "a\xff b\xe5\xa4 c"
	forEach(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		got, want := tok.Encode(text), tok.Encode("a\ufffd b\ufffd\ufffd c")
		end := slices.MaxFunc(got.Offsets, func(a, b tokenizer.Span) int { return a.End - b.End }).End
		if !slices.Equal(got.IDs, want.IDs) || end != len(text) {
			t.Errorf("got %+v, want the ids %v", got, want.IDs)
		}
	})
}

func TestStreamedPiecesJoinToTheDecodedText(t *testing.T) {
	forEach(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		rapid.Check(t, func(t *rapid.T) {
			checkStreaming(t, tok, rapid.SliceOf(rapid.Int64Range(-1, int64(tok.VocabularySize()))).Draw(t, "ids"))
		})
	})
}

func TestADecoderGoesOnFromItsPrompt(t *testing.T) {
	forEach(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		ids := tok.Encode("The fox\n\nis 𝄞é鬱 asleep 🦊").IDs
		for n := range ids {
			d := tok.NewDecoder(ids[:n])
			rest := ""
			for _, id := range ids[n:] {
				rest += d.Next(id)
			}
			rest += d.Flush()
			// The prompt's text, less a character that it only begins, is the longest clean one up to n.
			prompt := tok.Decode(ids[:n])
			for m := n - 1; strings.ContainsRune(prompt, utf8.RuneError); m-- {
				prompt = tok.Decode(ids[:m])
			}
			if want := tok.Decode(ids); prompt+rest != want {
				t.Errorf("after %q came %q, want %q in all", prompt, rest, want)
			}
		}
	})
}

func TestADecoderHoldsBackOnlyAnIncompleteCharacter(t *testing.T) {
	tok := load(t, "smollm2")
	d := tok.NewDecoder(nil)
	var got []string
	for _, id := range tok.Encode("1𝄞2").IDs {
		got = append(got, d.Next(id))
	}
	if want := []string{"1", "", "", "", "𝄞", "2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLookUp(t *testing.T) {
	forEach(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		for id := int64(-1); id <= int64(tok.VocabularySize()); id++ {
			token, found := tok.Token(id)
			back, foundBack := tok.TokenID(token)
			if want := id >= 0 && id < int64(tok.VocabularySize()); found != want || foundBack != want || want && back != id {
				t.Errorf("%d is %q (%v), which is %d (%v)", id, token, found, back, foundBack)
			}
			if want := slices.Contains([]string{"<unk>", "<s>", "</s>", "<mask>", "<pad>"}, token); tok.IsSpecial(id) != want {
				t.Errorf("%q: IsSpecial is not %v", token, want)
			}
		}
	})
}

func TestConcurrentCallsDoNotDisturbEachOther(t *testing.T) {
	texts := awkwardTexts(t)
	forEach(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		var want []tokenizer.Encoding
		for _, text := range texts {
			want = append(want, tok.Encode(text))
		}
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for i, text := range texts {
					if got := tok.Encode(text); !reflect.DeepEqual(got, want[i]) {
						t.Errorf("%q: got %v, want %v", text, got, want[i])
					}
				}
			})
		}
		callers.Wait()
	})
}

const tinyModel = `"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}`

func TestUnknownComponentsAreRefusedByName(t *testing.T) {
	for name, part := range map[string]string{
		"Nmt":             `"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}`,
		"x+y":             `"normalizer": {"type": "Replace", "pattern": {"Regex": "x+y"}}`,
		"UnicodeScripts":  `"pre_tokenizer": {"type": "UnicodeScripts"}`,
		"[a-z]+":          `"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a-z]+"}}`,
		"Doubled":         `"pre_tokenizer": {"type": "Punctuation", "behavior": "Doubled"}`,
		"last":            `"pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"}`,
		"Digits after":    `"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}`,
		"Shuffle":         `"post_processor": {"type": "Shuffle"}`,
		"CTC":             `"decoder": {"type": "CTC"}`,
		"WordPiece after": `"decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "WordPiece"}]}`,
		"WordLevel":       `"model": {"type": "WordLevel"}`,
		"dropout":         `"model": {"dropout": 0.1}`,
		"end_of_word":     `"model": {"end_of_word_suffix": "</w>"}`,
		"2.0":             `"version": "2.0"`,
	} {
		_, err := tokenizer.Parse([]byte("{" + tinyModel + "," + part + "}"))
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDamagedFilesAreRefused(t *testing.T) {
	for file, want := range map[string]string{
		"version https://git-lfs.github.com/spec/v1":                                   "download it again",
		`{"model_max_length": 512}`:                                                    "named tokenizer.json",
		`{"model": {"vocab": {"a": 2000000000}, "merges": []}}`:                        "far outside",
		`{"model": {"vocab": {"a": 0}, "merges": ["a a"]}}`:                            "not in the vocab",
		`{"model": {"type": "WordPiece", "vocab": {}, "unk_token": "?"}}`:              "unk_token",
		`{"model": {"vocab": [["a", -1]], "unk_id": 1}}`:                               "unk_id",
		`{"model": {"vocab": [["a", "b", -1]], "unk_id": 0}}`:                          "with their scores",
		`{"normalizer": {"type": "Precompiled"}, ` + tinyModel + `}`:                   "precompiled_charsmap",
		`{"post_processor": {"type": "TemplateProcessing"}, ` + tinyModel + `}`:        "template",
		`{"post_processor": {"type": "BertProcessing", "cls": []}, ` + tinyModel + `}`: "cls and sep",
	} {
		if _, err := tokenizer.Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}

func TestFilesLoadAsPeopleSaveThem(t *testing.T) {
	const file = `{"truncation": {"max_length": 1}, "padding": {"strategy": {"Fixed": 9}},` + "\r\n" + tinyModel + "}"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	check(t, err)
	path := filepath.Join(t.TempDir(), "tokenizer.json")
	for _, saved := range []string{file, "\ufeff" + file, utf16} {
		check(t, os.WriteFile(path, []byte(saved), 0o600))
		tok, err := tokenizer.Load(path)
		check(t, err)
		if got, want := tok.Encode("abba").IDs, []int64{2, 1, 0}; !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", saved, got, want)
		}
	}
}
