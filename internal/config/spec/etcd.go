package spec

import (
	"path"
	"strings"
	"time"
)

// Etcd says where etcd's data lives and how it is backed up.
type Etcd struct {
	// Disk is a dedicated device for the data. Without one, the data is on the state partition.
	Disk      string    `yaml:"disk"`
	Snapshots Snapshots `yaml:"snapshots"`
}

// Snapshots are taken on each controller. An Every of zero turns the timer off.
type Snapshots struct {
	Every    time.Duration `yaml:"every"`
	Keep     int           `yaml:"keep"`
	KeepDays int           `yaml:"keepDays"`
}

func (c *checker) checkEtcd() {
	c.checkDisk("etcd.disk", c.Etcd.Disk)
	snapshots := c.Etcd.Snapshots
	if snapshots.Every != 0 && snapshots.Every < time.Minute {
		c.failf("etcd.snapshots.every", "%s is less than a minute; write 0s for no timer", snapshots.Every)
	}
	if snapshots.Keep < 1 {
		c.failf("etcd.snapshots.keep", "must be 1 or more")
	}
	if snapshots.KeepDays < 0 {
		c.failf("etcd.snapshots.keepDays", "must not be negative")
	}
}

func (c *checker) checkDisk(key, device string) {
	if device != "" && (!strings.HasPrefix(device, "/dev/") || path.Clean(device) != device) {
		c.failf(key, "%q is no device; write a name that is the same on every boot, such as /dev/disk/by-id/...", device)
	}
}
