//go:build long

package qemu

import (
	"os"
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

func TestMetal_NetworkBootNeverUndoesAnUpgrade(t *testing.T) {
	inRack(t, func() string { return buildRack(t, "", "pxe", "1") }, func(p harness.Project, card []string) {
		const image = "grep -o 'imgbuild.image=[0-9a-f]*' /proc/cmdline"
		server := p.Serve(t, "--interface", lan.Interface)
		boot := powerOn(t, blankMachine(t, p, vm.Options{CPUs: clusterCPUs, Hardware: vm.Hardware{Arguments: withoutROM(card)}}))
		boot.await(t, status.StepReady, status.Done)
		boot.awaitSuccess(t, "true")
		installed := boot.run(t, image)
		kubeconfig, err := boot.SaveKubeconfig(t.Context())
		require.NoError(t, err)
		p.Succeed(t, "upgrade", "1/quickstart.raw", "--allow-untested", "--kubeconfig", kubeconfig)
		boot.awaitSuccess(t, "sync")
		upgraded := boot.run(t, image)
		require.NotEqual(t, installed, upgraded)
		boot.CutPower()

		t.Log("a server that has forgotten the machine offers it the first image again")
		server.Stop()
		require.NoError(t, os.Remove(p.Path("serve-state.json")))
		p.Serve(t, "--interface", lan.Interface)
		boot = bootToShell(t, boot.Machine)
		require.Contains(t, boot.await(t, status.StepNetboot, status.Done).Detail, "upgraded")
		require.Equal(t, upgraded, boot.run(t, image))
	})
}
