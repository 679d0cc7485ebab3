// Package nodeconfig writes the small Ignition config that makes an image one node of a cluster.
package nodeconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	clarketm "github.com/clarketm/json"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/klauspost/compress/gzip"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/butane/internal/userconfig"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/secrets"
	"imgbuild/internal/config/spec"
	"imgbuild/internal/contract/configfile"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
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
	config, err := clusterOf(s, keys).ForNode(s.Nodes[i])
	if err == nil && s.Nodes[i].Role == nodeconf.ControllerRole {
		err = config.addWorkers(s.Nodes)
	}
	return config, err
}

// addWorkers compresses the names, since user data has little room.
func (c *Config) addWorkers(nodes []spec.Node) error {
	workers := nodeconf.Workers{Version: configfile.Version}
	for _, n := range nodes {
		if n.Role == nodeconf.WorkerRole {
			workers.Names = append(workers.Names, n.Name)
		}
	}
	if workers.Names == nil {
		return nil
	}
	slices.Sort(workers.Names)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(packer).Encode(workers), packer.Close())
	c.AddFile(paths.WorkersFile, 0o600, packed.Bytes())
	c.Storage.Files[len(c.Storage.Files)-1].Contents.Compression = new("gzip")
	return err
}

// Cluster is what the configs of all of a cluster's nodes have in common.
type Cluster struct {
	// Endpoint is the API's host and port.
	Endpoint    string
	Controllers []nodeconf.Controller
	// PodsOnControllers leaves the control plane's taint off.
	PodsOnControllers bool
	Secrets           *secrets.Secrets
}

func clusterOf(s *spec.Spec, keys *secrets.Secrets) Cluster {
	return Cluster{Endpoint: s.Cluster.Endpoint.String(), Controllers: s.Controllers(), PodsOnControllers: s.Cluster.PodsOnControllers, Secrets: keys}
}

// ForNode returns the config that makes a machine the node n of the cluster.
func (c Cluster) ForNode(n spec.Node) (*Config, error) { return c.forNamedNode(n, "") }

func (c Cluster) forNamedNode(n spec.Node, pool string) (*Config, error) {
	membership := c.workerMembership()
	membership.Pool = pool
	membership.Address = n.Address.IP
	if n.Role == nodeconf.ControllerRole {
		membership.Role, membership.CA, membership.Keys = n.Role, "", &c.Secrets.Keys
		membership.EtcdDisk, membership.RunsPods = n.EtcdDisk, c.PodsOnControllers
	} else {
		key, err := nodeconf.DeriveNodeKey(&c.Secrets.Keys, n.Name)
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
func (c Cluster) forPool(pool string) (*Config, error) {
	if !spec.IsPoolName(pool) {
		return nil, fault.Inputf("a pool's name needs 1 to 50 lower-case letters, digits and inner dashes, not %q", pool)
	}
	membership := c.workerMembership()
	membership.Pool = pool
	return withMembership(membership)
}

func (c Cluster) workerMembership() nodeconf.Membership {
	return nodeconf.Membership{
		Version: configfile.Version, Role: nodeconf.WorkerRole, Endpoint: c.Endpoint, Controllers: c.Controllers,
		Token: c.Secrets.Token, CA: string(c.Secrets.Keys.Cluster.CertificatePEM()),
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
		// GatewayOnLink lets the gateway lie outside the address's subnet, as it does with a /32.
		text = fmt.Appendf(text, "\n[Route]\nGateway=%s\nGatewayOnLink=yes\n", n.Gateway)
	}
	return text
}
