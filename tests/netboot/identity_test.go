package netboot

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInstalledControllersKeysNeedARelease(t *testing.T) {
	p := newRack(t, "")
	server := p.Serve(t, "--listen", "127.0.0.1:0")
	boot := func() string { return get(t, server.URL+"/machine.ipxe?mac="+controllerMAC) }
	requireKeys := func(last string) {
		script := boot()
		require.Equal(t, p.Succeed(t, "config", "cp1"), get(t, argument(t, script, "imgbuild.config")))
		require.Equal(t, http.StatusNoContent, report(t, script, "configured"))
		require.Equal(t, http.StatusNoContent, report(t, script, last))
	}
	requireNoKeys := func() {
		script := boot()
		require.Contains(t, script, " imgbuild.keepconfig ")
		require.Equal(t, http.StatusLocked, statusOf(t, strings.Replace(argument(t, script, "imgbuild.report"), "/report", "/config", 1)))
		require.Equal(t, http.StatusNoContent, report(t, script, "installing"))
	}
	t.Log("a first install is unattended, however often it fails")
	requireKeys("failed")
	requireKeys("installed")

	t.Log("so is an upgrade, which keeps the disk's config")
	describe(t, p, "second")
	server.Stop()
	server = p.Serve(t, "--listen", "127.0.0.1:0")
	requireNoKeys()
	requireNoKeys()
	require.Contains(t, p.Fail(t, 2, "serve", "--release", "w1"), "w1 is none of the controllers")
	p.Succeed(t, "serve", "--release", "cp1")
	requireKeys("failed")
	requireNoKeys()

	server.Stop()
	server = p.Serve(t, "--listen", "127.0.0.1:0", "--reinstall", "cp1")
	require.Contains(t, boot(), " imgbuild.newrole")
	requireKeys("failed")
	requireNoKeys()
}

func TestLiveControllerWaitsForARelease(t *testing.T) {
	p := newRack(t, "")
	p.Write(t, "imgbuild.yaml", strings.Replace(rack, `install: {serial: "a b||c"}`, "live: true, etcdDisk: /dev/sdb", 1))
	machine := p.Serve(t, "--listen", "127.0.0.1:0").URL + "/machine.ipxe?mac=" + controllerMAC
	require.Equal(t, http.StatusNoContent, report(t, get(t, machine), "live"))
	for range 2 {
		script := get(t, machine)
		require.Equal(t, http.StatusLocked, statusOf(t, argument(t, script, "imgbuild.config")))
		require.Contains(t, p.Succeed(t, "serve", "--status"), "--release cp1")
		p.Succeed(t, "serve", "--release", "cp1")
		require.Equal(t, p.Succeed(t, "config", "cp1"), get(t, argument(t, script, "imgbuild.config")))
		require.Equal(t, http.StatusNoContent, report(t, script, "live"))
	}
}

func TestSecondPortMakesNoWorkerOfAKnownMachine(t *testing.T) {
	const own, asDHCPSendsIt, placeholder = "0a0b0c0d-0e0f-1011-1213-141516171819", "0d0c0b0a-0f0e-1110-1213-141516171819", "03000200-0400-0500-0006-000700080009"
	p := newRack(t, "netboot: {defaultPool: general}\n")
	server := p.Serve(t, "--listen", "127.0.0.1:0")
	port := func(mac, id string) string { return server.URL + "/machine.ipxe?mac=" + mac + "&uuid=" + id }
	require.Equal(t, http.StatusNoContent, report(t, get(t, port(controllerMAC, own)), "installed"))
	server.Stop()
	server = p.Serve(t, "--listen", "127.0.0.1:0")
	for _, id := range []string{own, asDHCPSendsIt} {
		require.Equal(t, http.StatusNotFound, statusOf(t, port(strangerMAC, id)))
	}
	for _, mac := range []string{"52:54:00:aa:bb:11", "52:54:00:aa:bb:12"} {
		require.NotContains(t, get(t, port(mac, placeholder)), "imgbuild.newrole")
	}
}
