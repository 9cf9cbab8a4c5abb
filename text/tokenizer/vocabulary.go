package tokenizer

type vocabulary struct {
	ids      map[string]int32 // the model's own tokens
	addedIDs map[string]int32
	added    map[int64]addedToken
	tokens   []string // both kinds, by id
	nextID   int32    // for the next added token that the model lacks
}

// newVocabulary leaves the tokens to be set. Its size is more than len(ids) if the file lists a token twice.
func newVocabulary(ids map[string]int32, size int) *vocabulary {
	return &vocabulary{
		ids: ids, addedIDs: map[string]int32{}, added: map[int64]addedToken{},
		tokens: make([]string, size), nextID: int32(size),
	}
}

func (v *vocabulary) setToken(id int32, token string) {
	for len(v.tokens) <= int(id) {
		v.tokens = append(v.tokens, "")
	}
	v.tokens[id] = token
}

func (v *vocabulary) id(token string) (int32, bool) {
	id, ok := v.addedIDs[token]
	if !ok {
		id, ok = v.ids[token]
	}
	return id, ok
}

// add gives an added token its id, and the text to search for. Like the reference, it
// numbers tokens in their order and ignores the ids in the file.
func (v *vocabulary) add(token addedToken, text string) addedToken {
	id, ok := v.id(token.Content)
	if !ok {
		id = v.nextID
		v.nextID++
	}
	token.id, token.text = id, text
	v.addedIDs[token.Content] = id
	v.added[int64(id)] = token
	v.setToken(id, token.Content)
	return token
}
