//go:build long

package qemu

import (
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/app/vm"
	"imgbuild/internal/contract/cmdline"
	"imgbuild/internal/contract/status"
	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/lan"
)

func TestMetal_BlankMachineInstallsFromTheNetworkAndThenBootsItsDisk(t *testing.T) {
	t.Parallel()
	inRack(t, func() string { return buildRack(t, "install: {serial: system}", "pxe") }, func(p harness.Project, card []string) {
		p.Serve(t, "--interface", lan.Interface)
		other := blankDisk(t, harness.Project{Dir: t.TempDir()}, "other.raw", 20<<30)
		boot := bootToShell(t, blankMachine(t, p, vm.Options{MemoryMiB: installMemory, Disks: []string{other}, Hardware: vm.Hardware{Arguments: withoutROM(card)}}))
		require.Contains(t, boot.await(t, status.StepNetboot, status.Done).Detail, "serial system")
		require.Contains(t, boot.await(t, status.StepCertificates, status.Done).Detail, "cp1 at 192.0.2.11")
		require.NotContains(t, boot.run(t, "cat /proc/cmdline"), cmdline.SourceArgument)
		requireStage(t, p, "installed")
	})
}
