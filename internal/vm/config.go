package vm

import (
	"encoding/json"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/internal/node"
)

// emulationFiles go into the node config, never into an image. Each switch
// between processes empties QEMU's caches, so the guest is told to make few.
var emulationFiles = []struct{ path, text string }{
	{node.SettingsFile, `{"version": 1, "slowMachine": true}`},
	{"/etc/systemd/system.conf.d/emulated.conf", "[Manager]\nTimerSlackNSec=4ms\nDefaultEnvironment=GOMAXPROCS=1 GOGC=400\n"},
	{"/etc/tmpfiles.d/emulated.conf", "w- /sys/kernel/debug/sched/features - - - - NO_WAKEUP_PREEMPTION\n" +
		"w- /sys/kernel/debug/sched/base_slice_ns - - - - 12000000\n"},
}

func inline(data []byte) types.Resource {
	return types.Resource{Source: new(dataurl.New(data, "text/plain").String())}
}

func (m *Machine) nodeConfig(authorizedKey string) ([]byte, error) {
	// Far from the ids that useradd gives the config's own users.
	const uid = 999999
	config := types.Config{Ignition: types.Ignition{Version: types.MaxVersion.String()}}
	config.Passwd.Users = []types.PasswdUser{{
		Name: userName, UID: new(uid), NoLogInit: new(true), Groups: []types.Group{"sudo"}, Shell: new("/bin/bash"),
		SSHAuthorizedKeys: []types.SSHAuthorizedKey{types.SSHAuthorizedKey(authorizedKey)},
	}}
	if !m.KVM {
		for _, file := range emulationFiles {
			config.Storage.Files = append(config.Storage.Files,
				types.File{Node: types.Node{Path: file.path}, FileEmbedded1: types.FileEmbedded1{Contents: inline([]byte(file.text))}})
		}
	}
	if m.options.NodeConfig != nil {
		config.Ignition.Config.Merge = []types.Resource{inline(m.options.NodeConfig)}
	}
	return json.Marshal(config)
}
