// Package nodeconfig writes the small Ignition config that makes an image one node of a cluster.
package nodeconfig

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	clarketm "github.com/clarketm/json"
	ignition "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/secrets"
	"imgbuild/internal/config/spec"
	"imgbuild/internal/contract/configfile"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

// Config is an Ignition config for a node.
type Config struct{ types.Config }

// New is empty.
func New() *Config {
	return &Config{types.Config{Ignition: types.Ignition{Version: types.MaxVersion.String()}}}
}

// Inline is data as Ignition takes it.
func Inline(data []byte) types.Resource {
	return types.Resource{Source: new(dataurl.New(data, "text/plain").String())}
}

// AddFile adds a file that replaces any other.
func (c *Config) AddFile(path string, mode fs.FileMode, data []byte) {
	c.Storage.Files = append(c.Storage.Files, types.File{
		Node:          types.Node{Path: path, Overwrite: new(true)},
		FileEmbedded1: types.FileEmbedded1{Mode: new(int(mode)), Contents: Inline(data)},
	})
}

// Merge lays another config over c.
func (c *Config) Merge(other *Config) { c.Config = ignition.Merge(c.Config, other.Config) }

// JSON is compact, and the same each time.
func (c *Config) JSON() ([]byte, error) {
	data, err := clarketm.Marshal(c.Config)
	return append(data, '\n'), err
}

// ForNode returns the config of one of the spec's nodes.
func ForNode(s *spec.Spec, keys *secrets.Secrets, name string) (*Config, error) {
	i := slices.IndexFunc(s.Nodes, func(n spec.Node) bool { return strings.EqualFold(n.Name, name) })
	if i < 0 {
		var names []string
		for _, n := range s.Nodes {
			names = append(names, n.Name)
		}
		return nil, fault.Inputf("%s lists no node %s, only %s; add it under `nodes`, or use --pool for workers that need no entry",
			s.File, name, strings.Join(names, ", "))
	}
	return named(s, keys, s.Nodes[i], "")
}

func named(s *spec.Spec, keys *secrets.Secrets, n spec.Node, pool string) (*Config, error) {
	membership := workerOf(s, keys)
	membership.Pool = pool
	membership.Address = n.Address.IP
	if n.Role == nodeconf.ControllerRole {
		membership.Role, membership.CA, membership.Keys = n.Role, "", &keys.Keys
		membership.EtcdDisk, membership.RunsPods = n.EtcdDisk, s.Cluster.PodsOnControllers
	} else {
		key, err := keys.Keys.Cluster.DeriveKey("node key of " + n.Name)
		if err != nil {
			return nil, err
		}
		membership.NodeKey = string(key)
	}
	config, err := withMembership(membership)
	config.AddFile("/etc/hostname", 0o644, []byte(n.Name+"\n"))
	if n.Address.Static.IsValid() {
		config.AddFile("/etc/systemd/network/10-static.network", 0o644, staticNetwork(n))
	}
	return config, err
}

// forPool returns a config that any number of workers can share.
func forPool(s *spec.Spec, keys *secrets.Secrets, pool string) (*Config, error) {
	if !spec.IsPoolName(pool) {
		return nil, fault.Inputf("a pool's name needs 1 to 50 lower-case letters, digits and inner dashes, not %q", pool)
	}
	membership := workerOf(s, keys)
	membership.Pool = pool
	return withMembership(membership)
}

func workerOf(s *spec.Spec, keys *secrets.Secrets) nodeconf.Membership {
	return nodeconf.Membership{
		Version: configfile.Version, Role: nodeconf.WorkerRole, Endpoint: s.Cluster.Endpoint.String(), Controllers: s.Controllers(),
		Token: keys.Token, CA: string(keys.Keys.Cluster.CertificatePEM()),
	}
}

func withMembership(membership nodeconf.Membership) (*Config, error) {
	data, err := json.Marshal(membership)
	config := New()
	config.AddFile(paths.MembershipFile, 0o600, data)
	return config, err
}

func staticNetwork(n spec.Node) []byte {
	text := []byte("[Match]\nType=ether\nKind=!*\n")
	if n.MAC != "" {
		text = fmt.Appendf(text, "MACAddress=%s\n", n.MAC)
	}
	if n.Interface != "" {
		text = fmt.Appendf(text, "Name=%s\n", n.Interface)
	}
	text = fmt.Appendf(text, "\n[Network]\nAddress=%s\n", n.Address.Static)
	for _, server := range n.DNS {
		text = fmt.Appendf(text, "DNS=%s\n", server)
	}
	if n.Gateway.IsValid() {
		// On-link, so that it also works beside a /32.
		text = fmt.Appendf(text, "\n[Route]\nGateway=%s\nGatewayOnLink=yes\n", n.Gateway)
	}
	return text
}
