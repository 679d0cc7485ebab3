// Package nodeconf holds what a node config tells the agent about one machine.
package nodeconf

import (
	"errors"
	"io/fs"

	"imgbuild/internal/contract/configfile"
	"imgbuild/internal/contract/paths"
)

// Settings is what a node config may tell the agent about one machine.
type Settings struct {
	Version int `json:"version"`
	// SlowMachine adapts the system pods to an emulated CPU, where health probes cause the load they report.
	SlowMachine bool `json:"slowMachine,omitempty"`
	// EtcdDisk stands in for the disk that the spec names, on a machine that cannot have that one.
	EtcdDisk string `json:"etcdDisk,omitempty"`
}

// ReadSettings reads paths.SettingsFile below root. A node need not have one.
func ReadSettings(root string) (settings Settings, err error) {
	if err = configfile.Read(root+paths.SettingsFile, &settings, &settings.Version); errors.Is(err, fs.ErrNotExist) {
		return settings, nil
	}
	return settings, err
}

// S3Credentials open the bucket for etcd's snapshots.
type S3Credentials struct {
	Version         int    `json:"version"`
	AccessKeyID     string `json:"accessKeyID"`
	SecretAccessKey string `json:"secretAccessKey"`
}

// ReadS3Credentials reads paths.S3CredentialsFile below root. A controller need not have one.
func ReadS3Credentials(root string) (credentials S3Credentials, err error) {
	if err = configfile.Read(root+paths.S3CredentialsFile, &credentials, &credentials.Version); errors.Is(err, fs.ErrNotExist) {
		return credentials, nil
	}
	return credentials, err
}
