package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// flagValue is a flag that checks its value as it is parsed.
type flagValue struct {
	kind, text string
	set        func(string) error
}

func (v *flagValue) Type() string   { return v.kind }
func (v *flagValue) String() string { return v.text }
func (v *flagValue) Set(text string) error {
	v.text = text
	return v.set(text)
}

// choice sets target to the value at the place of the name given.
func choice[T any](target *T, names []string, values ...T) *flagValue {
	return &flagValue{kind: strings.Join(names, "|"), set: func(text string) error {
		at := slices.Index(names, strings.ToLower(text))
		if at < 0 {
			return fmt.Errorf("expected one of %s", strings.Join(names, ", "))
		}
		*target = values[at]
		return nil
	}}
}

func count(target *int, most int) *flagValue {
	return &flagValue{kind: "n", set: func(text string) (err error) {
		if *target, err = strconv.Atoi(text); err != nil || *target < 0 || *target > most {
			return fmt.Errorf("expected a whole number from 0 to %d", most)
		}
		return nil
	}}
}

func size(target *int) *flagValue {
	return &flagValue{kind: "size", set: func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		if err != nil || bytes < 1<<20 || bytes > math.MaxInt {
			return errors.New("expected a size of at least 1MiB, with its unit, such as 512MiB or 4GB")
		}
		*target = int(bytes)
		return nil
	}}
}

func span(target *time.Duration) *flagValue {
	return &flagValue{kind: "duration", set: func(text string) (err error) {
		if *target, err = time.ParseDuration(text); err != nil || *target < 0 || *target > 24*time.Hour {
			return errors.New("expected a time with its unit, such as 500us, 5ms or 10s, up to 24h")
		}
		return nil
	}}
}

func positiveSpan(target *time.Duration) *flagValue {
	parse := span(target)
	return &flagValue{kind: parse.kind, set: func(text string) error {
		if err := parse.set(text); err != nil || *target > 0 {
			return err
		}
		return errors.New("expected a time above 0")
	}}
}
