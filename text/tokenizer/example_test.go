package tokenizer_test

import (
	"fmt"
	"log"

	"github.com/ortlane/ortlane/text/tokenizer"
)

func Example() {
	tok, err := tokenizer.Load("testdata/tokenizer.json")
	if err != nil {
		log.Fatal(err)
	}
	const text = "Foxes sleep all day"
	encoding := tok.With(tokenizer.Options{MaxTokens: 5}).Encode(text)
	for i, id := range encoding.IDs {
		token, _ := tok.Token(id)
		span := encoding.Offsets[i]
		fmt.Printf("%d %s %q\n", id, token, text[span.Start:span.End])
	}
	fmt.Println(tok.Decode(encoding.IDs), "and", encoding.CutBytes, "more bytes")
	// Output:
	// 1 [CLS] ""
	// 3 fox "Fox"
	// 4 ##es "es"
	// 5 sleep "sleep"
	// 2 [SEP] ""
	// foxes sleep and 8 more bytes
}

func ExampleDecoder() {
	tok, err := tokenizer.Load("testdata/tokenizer.json")
	if err != nil {
		log.Fatal(err)
	}
	decoder := tok.NewDecoder(tok.Encode("fox").IDs)
	for _, id := range []int64{4, 5} { // as a model generates them
		fmt.Printf("%q ", decoder.Next(id))
	}
	fmt.Printf("%q\n", decoder.Flush())
	// Output: "es" " sleep" ""
}
