package secretscan

import (
	"context"
	"encoding/json"
	"io"

	"imgbuild/internal/build/cache"
	"imgbuild/internal/build/fstree"
)

// Tree scans each file of a tree, which is loaded only if the cache has no result for its id.
func Tree(ctx context.Context, store *cache.Store, id string, load func() (*fstree.Tree, error)) (findings []Finding, err error) {
	data, err := store.DeriveBytes(ctx, []string{"scan for secrets", id}, func() ([]byte, error) {
		tree, err := load()
		if err != nil {
			return nil, err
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
			return nil, err
		}
		return json.Marshal(found)
	})
	if err == nil {
		err = json.Unmarshal(data, &findings)
	}
	return findings, err
}
