package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
)

// ConfigVersion is the format of ClusterFile and SettingsFile.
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
}

// Edition identifies an image's addons, and orders them as far as that can be done without a clock.
type Edition struct {
	Kubernetes string `json:"kubernetes"`
	Revision   int    `json:"revision"`
	Hash       string `json:"hash"`
}

// APIAddress is the address of the kubernetes Service.
func (c Cluster) APIAddress() netip.Addr { return c.ServiceCIDR.Addr().Next() }

// Settings is what a node config may tell the agent about one machine.
type Settings struct {
	Version int `json:"version"`
	// SlowMachine adapts the system pods to an emulated CPU, where health probes cause the load they report.
	SlowMachine bool `json:"slowMachine,omitempty"`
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

func readConfig[T Cluster | Settings](file string, into *T, version *int) error {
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
