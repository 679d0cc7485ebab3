//go:build long

package qemu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/app/vm"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/lan"
)

const (
	controllerMAC = "52:54:00:aa:bb:01"
	// installMemory is what the manual says that an install needs, in MiB.
	installMemory = 1024
	// rackSpec takes more of its one node's keys.
	rackSpec = `cluster: {endpoint: 192.0.2.11, podsOnControllers: true}
nodes: [{name: cp1, role: controller, address: 192.0.2.11, mac: 52-54-00-AA-BB-01, %s}]
`
)

// buildRack builds a cluster of one controller, into out and then with each next revision into a folder of that number.
func buildRack(t *testing.T, nodeKeys, formats string, revisions ...string) string {
	t.Helper()
	spec := example(t, "quickstart") + fmt.Sprintf(rackSpec, nodeKeys)
	p := harness.NewProject(t, spec)
	p.Lock(t)
	p.Succeed(t, "secrets", "init")
	p.Succeed(t, "build", "--format", "raw,"+formats)
	for _, revision := range revisions {
		p.Write(t, "imgbuild.yaml", spec+"revision: "+revision)
		p.Succeed(t, "build", "--format", "raw,"+formats, "-o", revision)
	}
	return p.Dir
}

// inRack runs body in a closed network with dnsmasq for its DHCP server. card is a machine's port on it, first in its boot order.
func inRack(t *testing.T, prepare func() string, body func(p harness.Project, card []string)) {
	t.Helper()
	harness.Closed(t, prepare, func() {
		lan.Create(t)
		lan.StartDHCP(t, "--dhcp-host="+controllerMAC+",192.0.2.11")
		body(harness.Project{Dir: harness.Prepared()}, append(lan.NewSwitch(t).Cable(t, "rack"), "-device", "virtio-net-pci,netdev=rack,bootindex=0,mac="+controllerMAC))
	})
}

// withoutROM leaves network booting to the UEFI firmware itself. QEMU's own ROM for the card is an iPXE.
func withoutROM(card []string, more ...string) []string {
	arguments := slices.Clone(card)
	arguments[len(arguments)-1] += ",romfile="
	// A minute less to wait, each time that the firmware goes on to the disk.
	return slices.Concat(arguments, []string{"-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n"}, more)
}

// blankMachine has a blank boot disk with the serial number system.
func blankMachine(t *testing.T, p harness.Project, options vm.Options) *vm.Machine {
	t.Helper()
	options.Hardware.BootDevice = "virtio-blk-pci,serial=system"
	machine := newMachine(t, p.Path(quickstartImage), options)
	testkit.Outside(t, "qemu-img", "create", "-f", "qcow2", machine.Disk(), "20G")
	return machine
}

func requireStage(t *testing.T, p harness.Project, want string) {
	t.Helper()
	require.Regexp(t, ` cp1 +`+want, p.Succeed(t, "serve", "--status"))
}
