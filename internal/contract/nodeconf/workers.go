package nodeconf

import (
	"errors"
	"io/fs"

	"imgbuild/internal/contract/configfile"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/pki"
)

// Workers tells a controller which names belong to the spec's workers, and so to their derived keys.
type Workers struct {
	Version int      `json:"version"`
	Names   []string `json:"names"`
	// Labels go by a worker's name, and PoolLabels by a pool's. They are those that only a controller may set.
	Labels     map[string]Labels `json:"labels,omitempty"`
	PoolLabels map[string]Labels `json:"poolLabels,omitempty"`
}

// ReadWorkers reads paths.WorkersFile below root. A controller need not have one.
func ReadWorkers(root string) (workers Workers, err error) {
	if err = configfile.Read(root+paths.WorkersFile, &workers, &workers.Version); errors.Is(err, fs.ErrNotExist) {
		return workers, nil
	}
	return workers, err
}

// DeriveNodeKey returns the key of a worker whose node config names it.
func DeriveNodeKey(keys *pki.Keys, name string) ([]byte, error) {
	return keys.Cluster.DeriveKey("node key of " + name)
}
