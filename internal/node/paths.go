// Package node is what the builder, the node agent and the tests agree on:
// paths, file formats and console lines.
package node

import (
	"net/netip"
	"path"
	"slices"
	"strings"
)

// On the read-only root.
const (
	Agent        = "/usr/bin/imgbuild-node"
	CNIPluginDir = "/usr/lib/cni"
	// LayerDir is containerd's layer cache, and ImageArchive what names its layers.
	LayerDir     = "/usr/lib/imgbuild/layers"
	ImageArchive = "/usr/lib/imgbuild/images.tar"
	RootDevice   = "/dev/mapper/root"
)

// BaseConfig is the embedded Ignition config, in the initramfs.
const BaseConfig = "/usr/lib/ignition/base.d/10-imgbuild.ign"

// Laid down by Ignition.
const (
	ClusterFile    = "/etc/imgbuild/cluster.json"
	SettingsFile   = "/etc/imgbuild/node.json"
	MembershipFile = "/etc/imgbuild/membership.json"
	// ControlPlaneDir holds static pods until the agent moves them into the kubelet's view.
	ControlPlaneDir = "/etc/imgbuild/control-plane"
	StaticPodDir    = "/etc/kubernetes/manifests"
	AdmissionConfig = "/etc/kubernetes/admission.yaml"
	SchedulerConfig = "/etc/kubernetes/scheduler.yaml"
	CloudConfig     = "/etc/kubernetes/cloud.conf"
	CABundle        = "/etc/ssl/certs/ca-certificates.crt"
	KubeletConfig   = "/etc/kubernetes/kubelet.yaml"
)

// On the state partition. These outlive the image that wrote them.
const (
	StateDir   = "/var/lib/imgbuild"
	SecretsDir = StateDir + "/pki"
	// KeysDir holds the keys that the node made itself. Everything beside it is derived and can be deleted.
	KeysDir = SecretsDir + "/keys"
	// KubeletServingCertificate is where a worker's kubelet keeps the one that it was given.
	KubeletServingCertificate = "/var/lib/kubelet/pki/kubelet-server-current.pem"
	// VolumePluginDir stands in for the default under the read-only /usr.
	VolumePluginDir = "/var/lib/kubelet/volumeplugins"
	EtcdDir         = "/var/lib/etcd"
	SnapshotDir     = StateDir + "/snapshots"
	ContainerdDir   = "/var/lib/containerd"
	// ContainerdMarker names the image whose layers containerd's state refers to.
	ContainerdMarker = ContainerdDir + "/imgbuild-image"
	// AdminKubeconfig is self-contained, so that it works off the node too.
	AdminKubeconfig = SecretsDir + "/admin/kubeconfig"
)

// Written by the agent on each boot.
const (
	// KubeletEnvironment carries the node's name and address to the kubelet's unit.
	KubeletEnvironment = "/run/imgbuild/kubelet.env"
	// ActiveKubeletConfig is KubeletConfig, fitted to the node's role.
	ActiveKubeletConfig = "/run/imgbuild/kubelet.yaml"
)

// The ports of a controller, and APIProxyPort on every node's loopback.
const (
	APIPort               = 6443
	APIProxyPort          = 6444
	EtcdClientPort        = 2379
	EtcdPeerPort          = 2380
	ControllerPort        = 2382
	ControllerManagerPort = 10257
	SchedulerPort         = 10259
)

// Loopback is where a node reaches its own programs.
var Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// URL is that of a port with TLS.
func URL(address netip.Addr, port uint16) string {
	return "https://" + netip.AddrPortFrom(address, port).String()
}

var (
	// LocalAPI is a controller's own API server.
	LocalAPI = URL(Loopback, APIPort)
	// ProxiedAPI leads, on any node, to an API server that works.
	ProxiedAPI = URL(Loopback, APIProxyPort)
)

// Component is a program with credentials of its own.
type Component string

// The components.
const (
	Etcd              Component = "etcd"
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
	Kubelet           Component = "kubelet"
	Admin             Component = "admin"
)

// ControlPlane lists the static pods.
var ControlPlane = []Component{Etcd, APIServer, ControllerManager, Scheduler}

// Files is the folder with the files that the spec gives the component.
func (c Component) Files() string { return "/etc/kubernetes/" + string(c) }

// Secrets is the folder with the component's credentials, and no other's.
func (c Component) Secrets() string { return path.Join(SecretsDir, string(c)) }

// Secret is one of those files.
func (c Component) Secret(name string) string { return path.Join(c.Secrets(), name) }

// The files in a component's folder. A .pem file holds a certificate and its
// key, so that the two are always replaced together.
const (
	ClusterCA         = "ca.crt"
	EtcdCA            = "etcd-ca.crt"
	FrontProxyCA      = "front-proxy-ca.crt"
	Serving           = "serving.pem"
	Client            = "client.pem"
	EtcdClient        = "etcd-client.pem"
	FrontProxyClient  = "front-proxy-client.pem"
	SigningKey        = "ca.key"
	ServiceAccountKey = "service-account.key"
	EncryptionConfig  = "encryption.json"
	Kubeconfig        = "kubeconfig"
	// AgentKubeconfig names its certificate's file, and so stays good for a program that runs for years.
	AgentKubeconfig = "agent.kubeconfig"
)

// User names in certificates that the config refers to.
const (
	APIServerUser  = "kube-apiserver"
	FrontProxyUser = "front-proxy-client"
	NodeUserPrefix = "system:node:"
	NodesGroup     = "system:nodes"
)

// AddonAnnotation is on the pods of the addons that every node runs.
const AddonAnnotation = "imgbuild/addon"

// ControlPlaneRole is the label of a controller, and the key of the taint that it may have.
const ControlPlaneRole = "node-role.kubernetes.io/control-plane"

// The variables that the agent sets in every static pod.
const (
	NameVariable    = "NODE_NAME"
	AddressVariable = "NODE_IP"
	// ElectVariable is false where no other controller can exist, and an election would only add a wait.
	ElectVariable = "LEADER_ELECT"
)

// The variables that the agent sets in etcd's pod. None starts with ETCD_, since etcd reads those itself.
const (
	MemberAddressVariable = "MEMBER_IP"
	ListenURLsVariable    = "LISTEN_URLS"
	MembersVariable       = "MEMBERS"
	ClusterStateVariable  = "CLUSTER_STATE"
	ClusterTokenVariable  = "CLUSTER_TOKEN"
)

// Relocated lists folders of the root that are links into /var, and so writable.
var Relocated = []struct{ Link, Target string }{
	{"/home", "/var/home"}, {"/root", "/var/roothome"}, {"/opt", "/var/opt"},
	{"/srv", "/var/srv"}, {"/mnt", "/var/mnt"}, {"/usr/local", "/var/usrlocal"},
}

// Within is true of dir itself and of all below it.
func Within(name, dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }

// IsWritable is true of what outlasts a boot and is not on the read-only root.
func IsWritable(name string) bool {
	return slices.ContainsFunc(WritableDirs(), func(dir string) bool { return Within(name, dir) })
}

// WritableDirs lists where a config can put files.
func WritableDirs() []string {
	dirs := []string{"/etc", "/var"}
	for _, dir := range Relocated {
		dirs = append(dirs, dir.Link)
	}
	return dirs
}
