package hub

import (
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
)

// Whatever becomes part of a path passes one of these checks first, also if the server sent it.
var (
	repoPattern = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	isSHA1      = regexp.MustCompile(`^[0-9a-f]{40}$`).MatchString
	isSHA256    = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString
)

// isRepoName refuses "--", which stands for the slash in the cache.
func isRepoName(name string) bool {
	return repoPattern.MatchString(name) && !strings.Contains(name, "--") && !strings.Contains(name, "..")
}

// isFileName reports whether name is a clean path, with forward slashes, that stays in its folder.
func isFileName(name string) bool {
	_, err := filepath.Localize(name)
	return err == nil && name != "." &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == '\\' || unicode.IsControl(r) })
}
