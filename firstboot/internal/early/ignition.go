package early

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strings"

	ignition "github.com/coreos/ignition/v2/config/v3_6_experimental"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/node"
)

const (
	// fetchedConfig is where Ignition keeps the node config between its stages.
	fetchedConfig = "/run/ignition.json"
	needsNetwork  = "/run/ignition/neednet"
	savedConfig   = stateDir + "/node-config.ign"
)

func detectPlatform() string {
	const azureAssetTag = "7783-7084-3265-9085-8269-3286-77"
	switch vendor := host.ReadLine("/sys/class/dmi/id/sys_vendor"); {
	case vendor == "Amazon EC2":
		return "aws"
	case host.ReadLine("/sys/class/dmi/id/chassis_asset_tag") == azureAssetTag:
		return "azure"
	case vendor == "QEMU":
		return "qemu"
	}
	return "metal"
}

func (m *machine) runIgnition(ctx context.Context, progress *steps.Progress, past history) error {
	platform := cmp.Or(m.boot.Platform, detectPlatform())
	progress.Note("platform " + platform)
	// /run outlives the initramfs, and the config holds secrets.
	defer os.Remove(fetchedConfig)

	if err := runStage(ctx, platform, "fetch-offline"); err != nil {
		return err
	}
	if host.Exists(needsNetwork) {
		if err := host.Run(ctx, "systemctl", "start", "systemd-networkd", "systemd-resolved"); err != nil {
			return err
		}
	}
	if !host.Exists(fetchedConfig) {
		if err := runStage(ctx, platform, "fetch"); err != nil {
			return err
		}
	}
	if err := rememberNodeConfig(); err != nil {
		return err
	}
	var configs []types.Config
	for _, file := range []string{node.BaseConfig, fetchedConfig} {
		config, err := adaptFile(ctx, progress, file, past)
		if err != nil {
			return err
		}
		configs = append(configs, config)
	}
	whole := ignition.Merge(configs[0], configs[1])
	if len(whole.KernelArguments.ShouldExist)+len(whole.KernelArguments.ShouldNotExist) > 0 {
		return errors.New("the node config sets kernelArguments, but the command line is part of the image")
	}
	for _, stage := range stagesFor(whole) {
		if err := runStage(ctx, platform, stage); err != nil {
			return err
		}
	}
	return enableUnits(ctx, whole.Systemd.Units)
}

// stagesFor leaves out stages with nothing to do, each of which costs a start of Ignition.
func stagesFor(config types.Config) []string {
	if storage := config.Storage; len(storage.Disks)+len(storage.Raid)+len(storage.Luks)+len(storage.Filesystems) == 0 {
		return []string{"files"}
	}
	return []string{"disks", "mount", "files", "umount"}
}

// rememberNodeConfig saves the node config, or brings back the saved one when the platform has none.
func rememberNodeConfig() error {
	fetched, err := os.ReadFile(fetchedConfig)
	if err != nil {
		return err
	}
	var config types.Config
	if err := json.Unmarshal(fetched, &config); err != nil {
		return err
	}
	if config.Ignition = (types.Ignition{}); !reflect.ValueOf(config).IsZero() {
		return host.WriteFile(savedConfig, fetched, 0o600)
	}
	saved, err := os.ReadFile(savedConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.WriteFile(fetchedConfig, saved, 0o600)
}

// runStage discards Ignition's standard error, where a failed stage prints the whole config.
func runStage(ctx context.Context, platform, stage string) error {
	out, err := exec.CommandContext(ctx, "ignition", "--root="+sysroot, "--platform="+platform, "--stage="+stage, "--log-to-stdout").Output()
	log := redact(string(out))
	fmt.Print(log)
	if err != nil {
		return fmt.Errorf("Ignition's %s stage: %s", stage, cmp.Or(lastComplaint(log), err.Error()))
	}
	return nil
}

var secretsInLog = regexp.MustCompile(`(data:[^,\s]*,|"--password" "|\?)[^\s"]+|(://[^/\s:@]+:)[^\s"/@]+@`)

// redact hides inline contents, password hashes, and passwords and signatures in URLs.
func redact(log string) string { return secretsInLog.ReplaceAllString(log, "${1}${2}(hidden)") }

func lastComplaint(log string) (complaint string) {
	for line := range strings.Lines(log) {
		if rest, is := strings.CutPrefix(line, "CRITICAL"); is {
			complaint = strings.Trim(rest, ": \n")
		}
	}
	return complaint
}

// enableUnits finishes what Ignition leaves as a preset for some later run of systemd.
func enableUnits(ctx context.Context, units []types.Unit) error {
	args := []string{"--root=" + sysroot, "enable", "--"}
	for _, unit := range units {
		if unit.Enabled != nil && *unit.Enabled {
			args = append(args, unit.Name)
		}
	}
	return host.Run(ctx, "systemctl", args...)
}
