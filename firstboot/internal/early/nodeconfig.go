package early

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"

	ignition "github.com/coreos/ignition/v2/config/v3_6_experimental"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/clusterconf"
	"imgbuild/internal/contract/disklayout"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

const (
	// fetchedConfig is where Ignition keeps the node config between its stages.
	fetchedConfig = "/run/ignition.json"
	stampedConfig = "/run/imgbuild/stamped.ign"
	needsNetwork  = "/run/ignition/neednet"
	savedConfig   = stateDir + "/node-config.ign"
)

func (m *machine) readStamp() error {
	device, _, found := m.partition(disklayout.ConfigPartition)
	if !found || m.liveRoot != "" {
		return nil
	}
	partition, err := os.Open(device)
	if err != nil {
		return err
	}
	defer partition.Close()
	m.stamp, err = nodeconf.ReadEmbedded(partition)
	return err
}

func readConfig(file string) (types.Config, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return types.Config{}, err
	}
	config, report, err := ignition.ParseCompatibleVersion(data)
	if err != nil {
		return config, fmt.Errorf("%s: %w: %s", file, err, report)
	}
	return config, nil
}

func writeConfig(file string, config types.Config) error {
	data, err := json.Marshal(config)
	if err != nil {
		return err
	}
	return host.WriteFile(file, data, 0o600)
}

// fetch has Ignition get a platform's config, with all that it refers to.
func fetch(ctx context.Context, platform string) (types.Config, error) {
	if err := errors.Join(os.RemoveAll(fetchedConfig), runStage(ctx, platform, "fetch-offline")); err != nil {
		return types.Config{}, err
	}
	if host.Exists(needsNetwork) {
		if err := host.StartNetwork(ctx); err != nil {
			return types.Config{}, err
		}
	}
	if !host.Exists(fetchedConfig) {
		if err := runStage(ctx, platform, "fetch"); err != nil {
			return types.Config{}, err
		}
	}
	return readConfig(fetchedConfig)
}

// fetchNodeConfig lays the platform's config over the stamped one. With neither, it takes the one that an earlier image saved.
func (m *machine) fetchNodeConfig(ctx context.Context, platform string) (types.Config, error) {
	config, err := fetch(ctx, platform)
	if err != nil {
		return config, err
	}
	if m.stamp.Config != nil {
		defer os.Remove(stampedConfig)
		if err := host.WriteFile(stampedConfig, m.stamp.Config, 0o600); err != nil {
			return config, err
		}
		stamped, err := fetch(ctx, "file")
		if err != nil {
			return config, err
		}
		config = ignition.Merge(stamped, config)
	}
	if !isEmpty(config) {
		return config, nil
	}
	if saved, err := readConfig(savedConfig); !errors.Is(err, fs.ErrNotExist) {
		return saved, err
	}
	return config, nil
}

func isEmpty(config types.Config) bool {
	config.Ignition = types.Ignition{}
	return reflect.ValueOf(config).IsZero()
}

func findFile(config types.Config, path string) *types.File {
	if i := slices.IndexFunc(config.Storage.Files, func(file types.File) bool { return file.Path == path }); i >= 0 {
		return &config.Storage.Files[i]
	}
	return nil
}

// requireMembership never returns on a cluster's image that was told of no cluster. Nothing
// has been applied by then, so a later boot that brings a node config starts afresh.
func requireMembership(ctx context.Context, progress *steps.Progress, base, own types.Config) error {
	file := findFile(base, paths.ClusterFile)
	if file == nil || findFile(own, paths.MembershipFile) != nil {
		return nil
	}
	decoded, err := dataurl.DecodeString(*file.Contents.Source)
	if err != nil {
		return err
	}
	var cluster clusterconf.Cluster
	if err := json.Unmarshal(decoded.Data, &cluster); err != nil || !cluster.MultiNode {
		return err
	}
	return progress.Await(ctx, "a node config", func(context.Context) error {
		return errors.New("this image is for a cluster of several nodes, and founds none by itself; " +
			"give the machine the output of `imgbuild config`, by user data, fw_cfg or `imgbuild embed`, and restart it")
	})
}
