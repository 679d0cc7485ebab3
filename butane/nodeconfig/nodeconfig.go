// Package nodeconfig writes the small Ignition config that makes an image one node of a cluster.
package nodeconfig

import (
	"io/fs"

	clarketm "github.com/clarketm/json"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/butane/internal/userconfig"
)

// Config is an Ignition config for a node.
type Config struct{ types.Config }

// New returns an empty config.
func New() *Config {
	return &Config{types.Config{Ignition: types.Ignition{Version: types.MaxVersion.String()}}}
}

// Inline returns data as an Ignition resource with a data: URL.
func Inline(data []byte) types.Resource {
	return types.Resource{Source: new(dataurl.New(data, "text/plain").String())}
}

// AddFile adds a file, which overwrites an existing one on the node.
func (c *Config) AddFile(path string, mode fs.FileMode, data []byte) {
	c.Storage.Files = append(c.Storage.Files, types.File{
		Node:          types.Node{Path: path, Overwrite: new(true)},
		FileEmbedded1: types.FileEmbedded1{Mode: new(int(mode)), Contents: Inline(data)},
	})
}

// Merge merges other into c. Where both set a value, other wins.
func (c *Config) Merge(other *Config) { c.Config = userconfig.Merge(c.Config, other.Config) }

// JSON encodes the config compactly and deterministically.
func (c *Config) JSON() ([]byte, error) {
	data, err := clarketm.Marshal(c.Config)
	return append(data, '\n'), err
}
