package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"
)

// ConfigVersion is the format of ClusterFile, MembershipFile and SettingsFile.
const ConfigVersion = 1

// Cluster is what the embedded config tells the agent.
type Cluster struct {
	Version     int          `json:"version"`
	Name        string       `json:"name"`
	Domain      string       `json:"domain"`
	PodCIDR     netip.Prefix `json:"podCIDR"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
	// NodeCIDR, if set, is the network that the node takes its address from.
	NodeCIDR   netip.Prefix      `json:"nodeCIDR,omitzero"`
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	Addons     Edition           `json:"addons"`
	CNIVersion string            `json:"cniVersion"`
	// MultiNode is true of an image that must not found a cluster for want of a Membership.
	MultiNode bool `json:"multiNode,omitempty"`
	// APIServerNames are more host names and addresses for its certificate.
	APIServerNames []string  `json:"apiServerNames,omitempty"`
	EtcdDisk       string    `json:"etcdDisk,omitempty"`
	Snapshots      Retention `json:"snapshots"`
}

// Retention is which snapshots of etcd are kept: the Latest, and the last of each of so many Days.
type Retention struct {
	Latest int `json:"latest"`
	Days   int `json:"days"`
}

// Edition identifies an image's addons, and orders them as far as that can be done without a clock.
type Edition struct {
	Kubernetes string `json:"kubernetes"`
	Revision   int    `json:"revision"`
	Hash       string `json:"hash"`
}

// APIAddress is the address of the kubernetes Service.
func (c Cluster) APIAddress() netip.Addr { return c.ServiceCIDR.Addr().Next() }

// WorkerLabels splits NodeLabels into those that a node may set on itself, and those that only a controller can.
func (c Cluster) WorkerLabels() (own, guarded map[string]string) {
	own, guarded = map[string]string{}, map[string]string{}
	for key, value := range c.NodeLabels {
		if strings.Contains("."+key, ".kubernetes.io/") || strings.Contains("."+key, ".k8s.io/") {
			guarded[key] = value
		} else {
			own[key] = value
		}
	}
	return own, guarded
}

// Settings is what a node config may tell the agent about one machine.
type Settings struct {
	Version int `json:"version"`
	// SlowMachine adapts the system pods to an emulated CPU, where health probes cause the load they report.
	SlowMachine bool `json:"slowMachine,omitempty"`
	// EtcdDisk stands in for the disk that the spec names, on a machine that cannot have that one.
	EtcdDisk string `json:"etcdDisk,omitempty"`
}

// ReadCluster reads ClusterFile below root.
func ReadCluster(root string) (cluster Cluster, err error) {
	err = readConfig(root+ClusterFile, &cluster, &cluster.Version)
	return cluster, err
}

// ReadSettings reads SettingsFile. A node need not have one.
func ReadSettings() (settings Settings, err error) {
	if err = readConfig(SettingsFile, &settings, &settings.Version); errors.Is(err, fs.ErrNotExist) {
		return settings, nil
	}
	return settings, err
}

func readConfig[T Cluster | Settings | Membership](file string, into *T, version *int) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if *version != ConfigVersion {
		return fmt.Errorf("%s has version %d, and this image reads version %d", file, *version, ConfigVersion)
	}
	return nil
}
