package text

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/ortlane/ortlane/text/hub"
)

// module is an entry of modules.json, which lists the steps of a sentence-transformers model.
type module struct {
	Type string `json:"type"`
	Path string `json:"path"`
}

// kind is the name of one of the library's own classes, or the full name of another.
func (m module) kind() string {
	if !strings.HasPrefix(m.Type, "sentence_transformers.") {
		return m.Type
	}
	return m.Type[strings.LastIndexByte(m.Type, '.')+1:]
}

// readConfig reads the module's own config.json, which must exist.
func (m module) readConfig(ctx context.Context, f files, v any) error {
	name := path.Join(m.Path, "config.json")
	found, err := f.readJSON(ctx, name, v)
	if err == nil && !found {
		return fmt.Errorf("%s lists a %s module, but has no %s: copy it from the original model", f, m.kind(), name)
	}
	return err
}

// modules returns the steps that follow the transformer, which is what the ONNX file holds.
func (f files) modules(ctx context.Context) (after []module, found bool, err error) {
	if found, err = f.readJSON(ctx, "modules.json", &after); !found {
		return nil, false, err
	}
	if len(after) > 0 && strings.HasSuffix(after[0].kind(), "Transformer") {
		return after[1:], true, nil
	}
	return nil, false, fmt.Errorf("modules.json of %s does not begin with a Transformer, which is the only kind of model supported", f)
}

// findModules returns the modules of s and the files that they refer to. A mirror has none of its
// own, so they come from the model that it was exported from, with that model's other settings.
func findModules(ctx context.Context, s *source, set *settings) (_ []module, _ files, found bool, _ error) {
	modules, found, err := s.modules(ctx)
	origin := set.model.Origin
	if found || err != nil || strings.Count(origin, "/") != 1 || strings.IndexAny(origin, "./") == 0 {
		return modules, s.files, found, err
	}
	repo, err := hub.Open(ctx, origin, s.hub)
	if err == nil {
		if modules, found, err = (files{repo}).modules(ctx); found {
			set.fromOrigin = fmt.Sprintf("it has no modules.json, so its settings are taken from %s, which its config.json names as its origin", repo)
			set.assume("%s", set.fromOrigin)
			// The mirror's own settings, if it has any, are read again so that they win.
			return modules, files{repo}, true, cmp.Or(set.readLibrary(ctx, files{repo}), set.readLibrary(ctx, s.files))
		}
	}
	switch {
	case errors.Is(err, hub.ErrNoAccess):
		set.assume("its origin, %s, cannot be read, so is left aside: %v", origin, err)
	case err != nil: // To go on would make the vectors depend on the state of the network.
		return nil, s.files, false, fmt.Errorf("%s has no modules.json, and that of its origin cannot be read now; "+
			"try again online, copy modules.json and the folders that it names from %s, or, if that has none, remove _name_or_path from config.json: %w", s, origin, err)
	}
	return nil, s.files, false, nil
}
