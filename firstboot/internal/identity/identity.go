// Package identity settles who the node is for this boot: its role, name and address.
package identity

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/joho/godotenv"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/node"
)

const roleVariable = "NODE_ROLE"

// Node is the machine as this boot found it.
type Node struct {
	Cluster    node.Cluster
	Settings   node.Settings
	Membership node.Membership
	Name       string
	Address    netip.Addr
}

// IsAlone is true of a node that is a cluster by itself, with keys of its own.
func (n Node) IsAlone() bool { return n.Membership.Role == "" }

// IsWorker is true of a node with no control plane.
func (n Node) IsWorker() bool { return n.Membership.Role == node.WorkerRole }

// Member is the node as etcd knows it. A lone one is on loopback, so that DHCP may change its address.
func (n Node) Member() node.Controller {
	if n.IsAlone() {
		return node.Controller{Name: n.Name, Address: node.Loopback}
	}
	return node.Controller{Name: n.Name, Address: n.Address}
}

// Peers lists the other controllers.
func (n Node) Peers() []node.Controller {
	return slices.DeleteFunc(slices.Clone(n.Membership.Controllers), func(c node.Controller) bool { return c == n.Member() })
}

// EtcdDisk is the device for etcd's data, if it has one.
func (n Node) EtcdDisk() string {
	return cmp.Or(n.Settings.EtcdDisk, n.Membership.EtcdDisk, n.Cluster.EtcdDisk)
}

// APINames lists the host names and addresses that stand for the API server on every controller.
func (n Node) APINames() []string {
	names := []string{
		"localhost", node.Loopback.String(), n.Cluster.APIAddress().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + n.Cluster.Domain,
	}
	if port := strings.LastIndex(n.Membership.Endpoint, ":"); port >= 0 {
		names = append(names, strings.Trim(n.Membership.Endpoint[:port], "[]"))
	}
	return append(names, n.Cluster.APIServerNames...)
}

func readConfigs() (n Node, err error) {
	if n.Cluster, err = node.ReadCluster(""); err != nil {
		return n, err
	}
	if n.Settings, err = node.ReadSettings(); err != nil {
		return n, err
	}
	n.Membership, err = node.ReadMembership("")
	return n, err
}

// Settle waits for an address, and records the result for Read and for the kubelet.
func Settle(ctx context.Context, progress *steps.Progress) (Node, error) {
	n, err := readConfigs()
	if err != nil {
		return n, err
	}
	name, err := os.Hostname()
	if err != nil {
		return n, err
	}
	n.Name = strings.ToLower(name)
	err = progress.Await(ctx, "a network address", func(context.Context) error {
		n.Address, err = n.findAddress()
		return err
	})
	if err != nil {
		return n, err
	}
	if n.Membership.Role == node.ControllerRole && !slices.Contains(n.Membership.Controllers, n.Member()) {
		return n, fmt.Errorf("this is %s at %s, and its node config lists no such controller; do not change a controller's host name", n.Name, n.Address)
	}
	if err := n.writeKubeletConfig(); err != nil {
		return n, err
	}
	environment := fmt.Sprintf("%s=%s\n%s=%s\n%s=%s\n", node.NameVariable, n.Name, node.AddressVariable, n.Address, roleVariable, n.Membership.Role)
	return n, host.WriteFile(node.KubeletEnvironment, []byte(environment), 0o644)
}

// Read returns what Settle found.
func Read() (Node, error) {
	n, err := readConfigs()
	if err != nil {
		return n, err
	}
	environment, err := godotenv.Read(node.KubeletEnvironment)
	if err != nil {
		return n, fmt.Errorf("the node has not settled its name and address; see `imgbuild-node status`: %w", err)
	}
	n.Name = environment[node.NameVariable]
	n.Address, err = netip.ParseAddr(environment[node.AddressVariable])
	return n, err
}

// ExpectedSteps lists this node's boot. It needs no privilege, as reading the node config would.
func ExpectedSteps() []node.Step {
	if strings.Contains(host.ReadLine(node.KubeletEnvironment), roleVariable+"="+string(node.WorkerRole)) {
		return node.WorkerSteps
	}
	return node.Steps
}
