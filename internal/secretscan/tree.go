package secretscan

import (
	"context"
	"encoding/json"
	"io"
	"os"

	"imgbuild/internal/cache"
	"imgbuild/internal/fstree"
)

// Tree scans each file of a tree, which is loaded only if the cache has no result for its id.
func Tree(ctx context.Context, store *cache.Store, id string, load func() (*fstree.Tree, error)) (findings []Finding, err error) {
	result, err := store.Derive(ctx, cache.Step{Inputs: []string{"scan for secrets", Version, id}, Make: func(out string) error {
		tree, err := load()
		if err != nil {
			return err
		}
		var found []Finding
		err = tree.EachFile(func(name string, content *io.SectionReader) error {
			kind, err := File(name, content)
			if kind != "" {
				found = append(found, Finding{name, kind})
			}
			return err
		})
		if err != nil {
			return err
		}
		data, err := json.Marshal(found)
		if err != nil {
			return err
		}
		return os.WriteFile(out, data, 0o644)
	}})
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(result.Path)
	if err == nil {
		err = json.Unmarshal(data, &findings)
	}
	return findings, err
}
