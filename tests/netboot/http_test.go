package netboot

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"imgbuild/images/netboot"
	"imgbuild/tests/internal/harness"
)

func report(t *testing.T, script, stage string) int {
	t.Helper()
	status, _ := request(t, http.MethodPost, argument(t, script, "imgbuild.report"), `{"stage": "`+stage+`", "detail": "a\u001b[2Jb"}`)
	return status
}

func TestConfigIsServedOnlyUntilItIsAcknowledged(t *testing.T) {
	p := newRack(t, "")
	server := p.Serve(t, "--listen", "127.0.0.1:0")
	restart := func(args ...string) {
		server.Stop()
		server = p.Serve(t, append(args, "--listen", server.URL[len("http://"):])...)
	}
	machine := server.URL + "/machine.ipxe?mac=52-54-00-AA-BB-01"
	require.Contains(t, get(t, server.URL+"/boot.ipxe"), "chain /machine.ipxe?mac=")
	abandoned, script := get(t, machine), get(t, machine)
	config := argument(t, script, "imgbuild.config")
	require.Equal(t, "a+b%7C%7Cc", argument(t, script, "imgbuild.disk.serial"))
	require.Contains(t, script, fmt.Sprintf("set word1:hexraw %x\n", "site=${x}||reboot"))
	require.NotContains(t, script, "reboot")
	for _, other := range []string{argument(t, abandoned, "imgbuild.config"), server.URL + "/config", server.URL + "/config?token=GUESS"} {
		require.Equal(t, http.StatusGone, statusOf(t, other))
	}

	restart()
	require.Equal(t, p.Succeed(t, "config", "cp1"), get(t, config))
	require.Equal(t, http.StatusBadRequest, report(t, script, "offered"))
	require.Equal(t, http.StatusNoContent, report(t, script, "configured"))
	require.Equal(t, http.StatusGone, statusOf(t, config))
	restart()
	require.Equal(t, http.StatusGone, statusOf(t, config))
	require.Equal(t, http.StatusNoContent, report(t, script, "installed"))
	require.NotContains(t, p.Read(t, "serve-state.json"), config[len(config)-20:])

	restart()
	known := harness.Decode[[]netboot.Machine](t, p.Succeed(t, "serve", "--status", "--json"))
	require.Equal(t, "cp1 installed a [2Jb", fmt.Sprint(known[0].Name, " ", known[0].Stage, " ", known[0].Detail))
	require.Equal(t, http.StatusNotFound, statusOf(t, machine), "it has this image")
	describe(t, p, "second")
	restart()
	require.Equal(t, http.StatusNoContent, report(t, get(t, machine), "installed"))
	require.Equal(t, http.StatusNotFound, statusOf(t, machine))
	restart("--reinstall", "cp1")
	get(t, machine)
}

func TestUnlistedMachineGetsNothingUnlessThereIsADefaultPool(t *testing.T) {
	p := newRack(t, "")
	server := p.Serve(t, "--listen", "127.0.0.1:0")
	for _, query := range []string{"mac=" + strangerMAC, "", "mac=nonsense&uuid=00000000-0000-0000-0000-000000000000"} {
		require.Equal(t, http.StatusNotFound, statusOf(t, server.URL+"/machine.ipxe?"+query))
	}
	require.Equal(t, "[]\n", p.Succeed(t, "serve", "--status", "--json"))
	for _, id := range []string{workerUUID, "33221100-5544-7766-8899-AABBCCDDEEFF"} {
		script := get(t, server.URL+"/machine.ipxe?mac="+strangerMAC+"&uuid="+id)
		require.Contains(t, script, " imgbuild.live ")
		require.Equal(t, p.Succeed(t, "config", "w1"), get(t, argument(t, script, "imgbuild.config")))
	}
	require.Contains(t, p.Fail(t, 2, "serve", "--listen", "127.0.0.1:0"), "another `imgbuild serve`")

	pooled := newRack(t, "netboot: {defaultPool: general}\n")
	script := get(t, pooled.Serve(t, "--listen", "127.0.0.1:0").URL+"/machine.ipxe?mac="+strangerMAC)
	require.Less(t, len(get(t, argument(t, script, "imgbuild.config"))), len(pooled.Succeed(t, "config", "cp1"))/2, "it has a controller's keys")
	require.Contains(t, pooled.Succeed(t, "serve", "--status"), "general-525400aabb99")
}

func TestOnlyTheBuildsFilesCanBeFetched(t *testing.T) {
	p := newRack(t, "")
	p.Write(t, "out/pxe/other", "not of the build")
	server := p.Serve(t, "--listen", "127.0.0.1:0")
	for _, path := range []string{"/files/other", "/files/", "/files/../../secrets/secrets.json", "/files/..%2f..%2fsecrets%2fsecrets.json", "/secrets/secrets.json", "/"} {
		require.Equal(t, http.StatusNotFound, statusOf(t, server.URL+path), path)
	}
	require.NoError(t, os.Rename(p.Path("out/pxe/other"), p.Path("out/pxe/root.img")))
	require.Equal(t, "root.img"+loader, get(t, server.URL+"/files/root.img"), "a build into the folder changes nothing that is served")
}

func TestMachineGetsItsBondBeforeItFetchesAnything(t *testing.T) {
	p := newRack(t, `  - name: bonded
    network:
      ethernets: {a: {match: {macaddress: "52:54:00:aa:bb:0a"}}, b: {match: {macaddress: "52:54:00:aa:bb:0b"}}}
      bonds: {bond0: {interfaces: [a, b], addresses: [192.0.2.21/24], parameters: {mode: 802.3ad}}}
`)
	server := p.Serve(t, "--listen", "127.0.0.1:0")
	require.NotContains(t, get(t, server.URL+"/machine.ipxe?mac="+controllerMAC), "network")
	for _, port := range []string{"52-54-00-aa-bb-0a", "52-54-00-aa-bb-0b"} {
		found := regexp.MustCompile(`(?s) initrd=network.img .*\ninitrd --name network.img (\S+)\nboot`).FindStringSubmatch(get(t, server.URL+"/machine.ipxe?mac="+port))
		require.NotNil(t, found)
		archive, err := zstd.DecodeTo(nil, []byte(get(t, found[1])))
		require.NoError(t, err)
		require.Regexp(t, `(?s)10-imgbuild-bond0.netdev.*Mode=802.3ad.*DHCP=ipv4\nAddress=192.0.2.21/24`, string(archive))
	}
	require.Equal(t, http.StatusGone, statusOf(t, server.URL+"/network?token=GUESS"))
}
