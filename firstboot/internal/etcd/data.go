package etcd

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"
	"golang.org/x/sys/unix"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

// Beside etcd's own folder, and so on the same disk.
const (
	memberDir    = paths.EtcdDir + "/member"
	databaseFile = memberDir + "/snap/db"
	originFile   = paths.EtcdDir + "/imgbuild-origin.json"
	// resetFile is another controller's order to set the data aside.
	resetFile = paths.EtcdDir + "/imgbuild-reset"
)

const (
	originVersion = 1
	// originKey holds the origin within etcd too, where snapshots and joining members find it.
	originKey = "/imgbuild/origin"
)

// origin says whose data this is.
type origin struct {
	Version int `json:"version"`
	// Cluster is the fingerprint of etcd's CA.
	Cluster string `json:"cluster"`
	// Kubernetes is the newest minor that has written to the data.
	Kubernetes string `json:"kubernetes"`
	// Member is unset where the data is not tied to one.
	Member nodeconf.Controller `json:"member,omitzero"`
}

func (m *Member) origin() origin {
	return origin{Version: originVersion, Cluster: m.clusterID, Kubernetes: semver.MajorMinor(m.Cluster.Addons.Kubernetes)}
}

func minor(version string) int {
	number, _ := strconv.Atoi(strings.TrimPrefix(version, "v1.")) // it was written by semver
	return number
}

// accept is nil if this node may use data with the stored origin.
func (m *Member) accept(what string, stored []byte) error {
	var found origin
	err := json.Unmarshal(stored, &found)
	own := m.origin()
	switch step := minor(own.Kubernetes) - minor(found.Kubernetes); {
	case err != nil:
		err = fmt.Errorf("has an origin that cannot be read: %w", err)
	case found.Version > originVersion:
		err = errors.New("was written by a newer image; boot that image")
	case found.Cluster != own.Cluster:
		err = errors.New("belongs to a cluster with other secrets")
	case found.Member != nodeconf.Controller{} && found.Member != m.Member():
		err = fmt.Errorf("belongs to the controller %s", found.Member)
	case step < 0:
		err = fmt.Errorf("is from Kubernetes %s, which cannot go back to %s; boot the newer image", found.Kubernetes, own.Kubernetes)
	case step > 1:
		err = fmt.Errorf("is from Kubernetes %s, and %s would skip a minor; go through v1.%d", found.Kubernetes, own.Kubernetes, minor(found.Kubernetes)+1)
	default:
		return nil
	}
	return steps.Final(fmt.Errorf("%s %w", what, err))
}

// hasData goes by the log, which is what etcd goes by, and which it makes in one step.
func hasData() bool { return host.Exists(memberDir + "/wal") }

// checkData finds data that must not be used, and leaves it untouched.
func (m *Member) checkData() error {
	stored, err := os.ReadFile(originFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case hasData():
		return m.accept("the data in "+paths.EtcdDir, stored)
	case host.Exists(databaseFile):
		return fmt.Errorf("%s has lost its log; move the folder away to rejoin, or restore a snapshot", memberDir)
	}
	return os.Remove(originFile)
}

func (m *Member) recordOrigin() error {
	own := m.origin()
	if !m.IsAlone() {
		own.Member = m.Member()
	}
	data, err := json.Marshal(own)
	if err == nil {
		err = host.Update(originFile, data, 0o600)
	}
	return err
}

// setAside never deletes: the data may be the last copy of something.
func setAside() error {
	err := os.Rename(memberDir, paths.EtcdDir+"/replaced-"+time.Now().UTC().Format(timeLayout))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer unix.Sync()
	return errors.Join(os.RemoveAll(originFile), os.RemoveAll(resetFile))
}
