package spec

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/nodeconf"
)

// Cluster describes a cluster of several nodes. Like Nodes, it goes into node configs and not into the image.
type Cluster struct {
	Endpoint Endpoint `yaml:"endpoint"`
	// PodsOnControllers leaves the control plane's taint off.
	PodsOnControllers bool `yaml:"podsOnControllers"`
}

// Node is one machine. A plain string stands for a worker's name.
type Node struct {
	Name    string        `yaml:"name"`
	Role    nodeconf.Role `yaml:"role"`
	Address Address       `yaml:"address"`
	Gateway netip.Addr    `yaml:"gateway"`
	DNS     []netip.Addr  `yaml:"dns"`
	// MAC or UUID identifies the machine on a network boot. MAC or Interface selects the port for a static address.
	MAC       MAC    `yaml:"mac"`
	Interface string `yaml:"interface"`
	EtcdDisk  string `yaml:"etcdDisk"`
	UUID      UUID   `yaml:"uuid"`
	// Live and Install default to the values in Netboot.
	Live    bool               `yaml:"live"`
	Install cmdline.DiskChoice `yaml:"install"`
}

func (Node) shorthandKey() string { return "name" }

// IsMultiNode reports whether the spec describes a cluster of nodes, whose image needs a node config.
func (s *Spec) IsMultiNode() bool { return s.Cluster.Endpoint.Host != "" || len(s.Nodes) > 0 }

// Controllers lists the controller nodes in the spec's order.
func (s *Spec) Controllers() (controllers []nodeconf.Controller) {
	for _, n := range s.Nodes {
		if n.Role == nodeconf.ControllerRole {
			controllers = append(controllers, nodeconf.Controller{Name: n.Name, Address: n.Address.IP})
		}
	}
	return controllers
}

// IsPoolName reports whether name is valid for a pool of workers, whose host names start with it.
func IsPoolName(name string) bool { return namePattern.MatchString(name) }

func (c *checker) checkCluster() {
	if !c.IsMultiNode() {
		if c.written("cluster.podsOnControllers") {
			c.failf("cluster.podsOnControllers", "has no meaning without cluster.endpoint and nodes")
		}
		return
	}
	if c.Cluster.Endpoint.Host == "" {
		c.failf("cluster.endpoint", "missing; name the load balancer, or a DNS name or address of the controllers")
	}
	firstUse := map[string]string{}
	for i := range c.Nodes {
		key, n := item("nodes", i), &c.Nodes[i]
		c.checkNode(key, n)
		c.checkNodeNetwork(key, *n)
		for _, unique := range [][2]string{{"name", n.Name}, {"address", n.Address.IP.String()}, {"mac", string(n.MAC)}, {"uuid", n.UUID.String()}} {
			field, value := unique[0], unique[1]
			if !c.written(key + "." + field) {
				continue
			}
			if other, taken := firstUse[field+value]; taken {
				c.failf(key+"."+field, "%s is also that of %s", value, other)
			} else {
				firstUse[field+value] = key
			}
		}
	}
	if count := len(c.Controllers()); !slices.Contains([]int{1, 3, 5}, count) {
		c.failf("nodes", "%d have `role: controller`, and etcd needs 1, 3 or 5", count)
	}
}

func (c *checker) checkNode(key string, n *Node) {
	n.Name = strings.ToLower(n.Name)
	const longestHostName = 63
	switch {
	case validation.IsDNS1123Subdomain(n.Name) != nil || len(n.Name) > longestHostName || !isHost(n.Name):
		c.failf(key+".name", "%q is no host name of up to %d letters, digits, dashes and dots", n.Name, longestHostName)
	case n.Name == "localhost" || n.Name == "kubernetes":
		c.failf(key+".name", "%s is one of the API server's names; choose another", n.Name)
	}
	n.Role = cmp.Or(n.Role, nodeconf.WorkerRole)
	oneOf(c, key+".role", &n.Role, nodeconf.ControllerRole, nodeconf.WorkerRole)
	if n.Role == nodeconf.ControllerRole && !n.Address.IP.IsValid() {
		c.failf(key+".address", "missing; a controller needs an address that never changes")
	}
	if n.Role == nodeconf.WorkerRole && n.EtcdDisk != "" {
		c.failf(key+".etcdDisk", "only a controller runs etcd")
	}
	c.checkDisk(key+".etcdDisk", n.EtcdDisk)
}

var interfacePattern = regexp.MustCompile(`^[A-Za-z0-9_.*-]{1,15}$`)

func (c *checker) checkNodeNetwork(key string, n Node) {
	k, address := c.Kubernetes, n.Address.IP
	switch {
	case !address.IsValid():
	case k.PodCIDR.Contains(address):
		c.failf(key+".address", "%s is inside kubernetes.podCIDR %s", address, k.PodCIDR)
	case k.ServiceCIDR.Contains(address):
		c.failf(key+".address", "%s is inside kubernetes.serviceCIDR %s", address, k.ServiceCIDR)
	case k.NodeCIDR.IsValid() && !k.NodeCIDR.Contains(address):
		c.failf(key+".address", "%s is outside kubernetes.nodeCIDR %s", address, k.NodeCIDR)
	}
	static := n.Address.Static
	for _, field := range []string{"gateway", "dns", "interface"} {
		if c.written(key+"."+field) && !static.IsValid() && !slices.Contains(c.unreadable, key+".address") {
			c.failf(key+"."+field, "goes with a static address; write the address with its prefix length, such as /24")
		}
	}
	if n.Gateway.IsValid() && static.IsValid() && (n.Gateway == address || !static.Contains(n.Gateway) && !static.IsSingleIP()) {
		c.failf(key+".gateway", "%s is no other address in %s", n.Gateway, static.Masked())
	}
	for i, server := range n.DNS {
		if !server.IsValid() || server.Zone() != "" {
			c.failf(item(key+".dns", i), "is no address of a DNS server")
		}
	}
	if n.Interface != "" && !interfacePattern.MatchString(n.Interface) {
		c.failf(key+".interface", "%q is no interface name", n.Interface)
	}
}
