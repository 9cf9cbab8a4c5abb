package ortlane_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fencedCode  = regexp.MustCompile("(?ms)^[ \t]*```.*?^[ \t]*```")
	inlineCode  = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)`)
	heading     = regexp.MustCompile(`(?m)^#+ +(.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func proseOf(t *testing.T, page string) string {
	return fencedCode.ReplaceAllString(readPage(t, page), "")
}

// anchorsOf returns the names that GitHub gives to a page's headings.
func anchorsOf(t *testing.T, page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(proseOf(t, page), -1) {
		anchors = append(anchors, strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(match[1], "")), " ", "-"))
	}
	return anchors
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	checked := 0
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(proseOf(t, page), ""), -1) {
			if strings.Contains(match[1], ":") {
				continue
			}
			checked++
			target, anchor, _ := strings.Cut(match[1], "#")
			if target == "" {
				target = filepath.Base(page)
			}
			target = filepath.Join(filepath.Dir(page), target)
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, match[1])
			} else if anchor != "" && filepath.Ext(target) == ".md" && !slices.Contains(anchorsOf(t, target), anchor) {
				t.Errorf("%s links to %s, which has no such heading", page, match[1])
			}
		}
	}
	if checked == 0 {
		t.Error("the manual has no links")
	}
}
