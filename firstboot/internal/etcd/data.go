package etcd

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"
	"golang.org/x/sys/unix"

	"imgbuild/firstboot/internal/guard"
	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/staticpods"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

// The agent's files lie beside etcd's own, so that they move with its disk.
const (
	memberDir    = paths.EtcdDir + "/member"
	databaseFile = memberDir + "/snap/db"
	originFile   = paths.EtcdDir + "/imgbuild-origin.json"
	// resetFile records a restoring controller's request to set the data aside.
	resetFile = paths.EtcdDir + "/imgbuild-reset"
	// setAsideFile names where that put the data, until the controller has joined again.
	setAsideFile = paths.EtcdDir + "/imgbuild-set-aside"
)

const (
	// rotatedOriginVersion keeps images from before key rotation away from data that they cannot read.
	originVersion, rotatedOriginVersion = 1, 2
	// originKey holds the origin within etcd too, where snapshots and joining members find it.
	originKey = "/imgbuild/origin"
)

// origin says whose data this is.
type origin struct {
	Version int `json:"version"`
	// Cluster is the keys' ID.
	Cluster string `json:"cluster"`
	// Kubernetes is the newest minor that has written to the data.
	Kubernetes string `json:"kubernetes"`
	// Keys is the latest generation that has written to the data.
	Keys int `json:"keys,omitempty"`
	// Member is unset where the data is not tied to one.
	Member nodeconf.Controller `json:"member,omitzero"`
}

func (m *Member) origin() origin {
	own := origin{Version: originVersion, Cluster: m.clusterID, Kubernetes: semver.MajorMinor(m.Cluster.Addons.Kubernetes)}
	if keys := m.Membership.Keys; keys != nil {
		return own.withKeys(keys.Generation)
	}
	return own
}

// withKeys never lowers the generation.
func (o origin) withKeys(generation int) origin {
	if o.Keys = max(o.Keys, generation); o.Keys > 0 {
		o.Version = rotatedOriginVersion
	}
	return o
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
	case found.Version > rotatedOriginVersion:
		err = errors.New("was written by a newer image; boot that image")
	case found.Cluster != own.Cluster:
		err = errors.New("belongs to a cluster with other secrets")
	case found.Member != nodeconf.Controller{} && found.Member != m.Member():
		err = fmt.Errorf("belongs to the controller %s", found.Member)
	case found.Keys > own.Keys+1:
		err = fmt.Errorf("has keys of generation %d, and this node's are of %d; give it a node config from the current secrets", found.Keys, own.Keys)
	case step < 0:
		err = fmt.Errorf("is from Kubernetes %s, which cannot go back to %s; boot the newer image", found.Kubernetes, own.Kubernetes)
	case step > 1:
		err = fmt.Errorf("is from Kubernetes %s, and %s would skip a minor; go through v1.%d", found.Kubernetes, own.Kubernetes, minor(found.Kubernetes)+1)
	default:
		return nil
	}
	return steps.Permanent(fmt.Errorf("%s %w", what, err))
}

// observeData looks for a restored snapshot before the data, as the one is renamed to the other, so that it cannot miss both.
func (m *Member) observeData() (dataFacts, error) {
	files := host.Observer{Root: m.Root}
	f := dataFacts{hasRestored: files.Exists(restoredDir + "/member")}
	var etcdErr, apiServerErr error
	f.etcdActive, etcdErr = staticpods.IsActive(m.Node, components.Etcd)
	f.apiServerActive, apiServerErr = staticpods.IsActive(m.Node, components.APIServer)
	f.hasMemberDir, f.hasDatabase, f.hasLog = files.Exists(memberDir), files.Exists(databaseFile), files.Exists(memberDir+"/wal")
	f.hasOrigin, f.hasReset = files.Exists(originFile), files.Exists(resetFile)
	return f, errors.Join(files.Err(), etcdErr, apiServerErr)
}

// checkData finds data that must not be used, and leaves it untouched.
func (m *Member) checkData() error {
	facts, err := m.observeData()
	if err != nil {
		return err
	}
	plan, err := planOrigin(facts)
	if err != nil || plan == ignoreOrigin {
		return err
	}
	if plan == deleteOrigin {
		return guard.Remove(m.Root, originFile)
	}
	stored, err := os.ReadFile(m.Root + originFile)
	if err != nil {
		return err
	}
	return m.accept("the data in "+paths.EtcdDir, stored)
}

func (m *Member) recordOrigin() error {
	own := m.origin()
	if !m.IsStandalone() {
		own.Member = m.Member()
	}
	data, err := json.Marshal(own)
	if err == nil {
		err = host.WriteIfChanged(m.Root+originFile, data, 0o600)
	}
	return errors.Join(err, guard.Remove(m.Root, setAsideFile))
}

// setAside never deletes: the data may be the last copy of something.
func (m *Member) setAside(mayComeBack bool) error {
	aside := paths.EtcdDir + "/replaced-" + host.Now().UTC().Format(timeLayout)
	exists, err := host.Exists(m.Root + memberDir)
	if exists && mayComeBack {
		err = host.WriteFile(m.Root+setAsideFile, []byte(aside), 0o600)
	}
	if exists && err == nil {
		err = guard.Move(m.Root, memberDir, aside)
	}
	if err != nil {
		return err
	}
	defer unix.Sync()
	return errors.Join(guard.Remove(m.Root, originFile), guard.Remove(m.Root, resetFile))
}

// putBack undoes setAside for a restore that was cancelled.
func (m *Member) putBack() error {
	facts, observeErr := m.observeData()
	aside, err := host.ReadLine(m.Root + setAsideFile)
	switch err = errors.Join(observeErr, err); {
	case err == nil && facts.hasReset:
		return errors.New("it is still setting its data aside")
	case err != nil || aside == "" || facts.state() != blank:
		return err
	}
	defer unix.Sync()
	return guard.Move(m.Root, aside, memberDir)
}
