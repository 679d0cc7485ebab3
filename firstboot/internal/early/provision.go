package early

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/clusterconf"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/status"
)

const (
	stateDir = sysroot + paths.StateDir
	// appliedFile holds the id of the image whose config was last applied in full.
	appliedFile = stateDir + "/applied-image"
	layersDir   = stateDir + "/etc"
)

// provision gives the image its own layer over /etc. A layer that Ignition did
// not finish is thrown away, so a power cut leaves no half-applied config.
func (m *machine) provision(ctx context.Context, progress *steps.Progress) error {
	if err := m.readStamp(); err != nil {
		return err
	}
	if err := m.settlePlatform(); err != nil {
		return err
	}
	id := m.boot.ImageID
	if m.stamp.Config != nil {
		// The same image with another node config stamped in counts as another image.
		id += fmt.Sprintf("-%.8x", sha256.Sum256(m.stamp.Config))
	}
	layer, previous := filepath.Join(layersDir, id), host.ReadLine(appliedFile)
	if previous == id {
		progress.Note(status.IgnitionSkipped)
		return mountEtc(layer)
	}
	history := history{attempted: host.Exists(layersDir), completed: previous != ""}
	if err := clearLayers(previous); err != nil {
		return err
	}
	if err := mountEtc(layer); err != nil {
		return err
	}
	if err := m.runIgnition(ctx, progress, history); err != nil {
		return err
	}
	if err := errors.Join(m.writeIdentity(), m.writeLaunchKeys()); err != nil {
		return err
	}
	return host.Mark(appliedFile, id)
}

// clearLayers keeps the previous image's layer, which may hold edits made by hand.
func clearLayers(keep string) error {
	layers, _ := filepath.Glob(layersDir + "/*") // the patterns are valid
	// Ignition adds to homes but never takes a key away.
	stale, _ := filepath.Glob(sysroot + "/var/home/*/.ssh/authorized_keys.d/ignition")
	for _, name := range append(append(layers, stale...), sysroot+"/var/roothome/.ssh/authorized_keys.d/ignition") {
		if filepath.Base(name) == keep {
			continue
		}
		if err := os.RemoveAll(name); err != nil {
			return err
		}
	}
	return nil
}

func mountEtc(layer string) error {
	upper, work := layer+"/upper", layer+"/work"
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o700)); err != nil {
		return err
	}
	return mount("overlay", sysroot+"/etc", "overlay", 0, fmt.Sprintf("lowerdir=%s/etc,upperdir=%s,workdir=%s", sysroot, upper, work))
}

// writeIdentity puts into /etc what must stay the same from one image to the next.
func (m *machine) writeIdentity() error {
	id, err := host.Keep(stateDir+"/machine-id", newMachineID)
	if err != nil {
		return err
	}
	// A config may bring its own.
	if host.ReadLine(sysroot+"/etc/machine-id") == "" {
		if err := host.WriteFile(sysroot+"/etc/machine-id", id, 0o444); err != nil {
			return err
		}
	}
	if _, err := host.Keep(stateDir+"/ssh_host_ed25519_key", newHostKey); err != nil {
		return err
	}
	if host.ReadLine(sysroot+"/etc/hostname") != "" {
		return nil
	}
	cluster, err := clusterconf.ReadCluster(sysroot)
	if err != nil {
		return err
	}
	membership, err := nodeconf.ReadMembership(sysroot)
	if err != nil {
		return err
	}
	name, err := host.Keep(stateDir+"/hostname", func() ([]byte, error) {
		return []byte(cmp.Or(m.launch.HostName, fmt.Sprintf("%s-%.8s", cmp.Or(membership.Pool, cluster.Name), id)) + "\n"), nil
	})
	if err != nil {
		return err
	}
	return host.WriteFile(sysroot+"/etc/hostname", name, 0o644)
}

func newMachineID() ([]byte, error) {
	id := make([]byte, 16)
	_, err := rand.Read(id)
	return fmt.Appendf(nil, "%x\n", id), err
}

func newHostKey() ([]byte, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(block), nil
}
