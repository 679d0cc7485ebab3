package luks

import (
	"encoding/json"
	"errors"
	"io/fs"
	"slices"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/contract/configfile"
	"imgbuild/internal/contract/encryption"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
)

// Enrolment is paths.EnrolmentFile.
type Enrolment struct {
	Version int                    `json:"version"`
	Key     encryption.RecoveryKey `json:"recoveryKey"`
	// Former are the keys before it, which a disk that has been away may still have.
	Former []encryption.RecoveryKey `json:"formerKeys,omitempty"`
	// IsRekeying is true until Key is known to open the state.
	IsRekeying bool `json:"rekeying,omitempty"`
	// IsConfigured is true once a node config, or none, has been applied in full. Until then the node takes any.
	IsConfigured bool `json:"configured,omitempty"`
	// Embedded is what the config partition held.
	Embedded nodeconf.Embedded `json:"embedded,omitzero"`
}

// ReadEnrolment returns the zero value for a state that is not encrypted.
func ReadEnrolment(root string) (e Enrolment, err error) {
	if err = configfile.Read(root+paths.EnrolmentFile, &e, &e.Version); errors.Is(err, fs.ErrNotExist) {
		return e, nil
	}
	return e, err
}

// Write stores e, if that changes anything.
func (e Enrolment) Write(root string) error {
	e.Version = configfile.Version
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return host.WriteIfChanged(root+paths.EnrolmentFile, data, 0o600)
}

// With returns e with the key that a node config brings, if it brings one.
func (e Enrolment) With(key encryption.RecoveryKey) Enrolment {
	if key != "" && key != e.Key {
		e.Former = slices.DeleteFunc(append(slices.Clone(e.Former), e.Key), func(former encryption.RecoveryKey) bool { return former == key })
		e.Key, e.IsRekeying = key, true
	}
	return e
}
