package netboot

import (
	"net/http"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/stretchr/testify/require"

	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/lan"
)

func TestEachMachineGetsItsOwnArchitecture(t *testing.T) {
	harness.Closed(t, func() string {
		p := newRack(t, "")
		for _, name := range []string{"vmlinuz", "initramfs.img", "root.img", "frame.zst", "ipxe.efi"} {
			p.Write(t, "arm/pxe/"+name, "arm64's "+name)
		}
		p.Write(t, "arm/pxe/netboot.json", `{"version": 1, "imageID": "second", "architecture": "arm64", "arguments": ["site=arm"]}`)
		require.Contains(t, p.Fail(t, 2, "serve", "--listen", "127.0.0.1:0", "arm", "arm"), "two of the folders are for arm64")
		return p.Dir
	}, func() {
		lan.Create(t)
		p := harness.Project{Dir: harness.Prepared()}
		server := p.Serve(t, "--interface", lan.Interface, "out", "arm")
		conn, err := nclient4.NewRawUDPConn(lan.FarEnd, dhcpv4.ClientPort)
		require.NoError(t, err)
		defer conn.Close()
		w, script := wire{conn, t}, server.URL+"/machine.ipxe?mac="+controllerMAC+"&arch="

		require.Equal(t, "ipxe.efi", w.ask(discover(t, controllerMAC, "PXEClient", iana.EFI_X86_64)).BootFileName)
		require.Equal(t, "arm64/ipxe.efi", w.ask(discover(t, controllerMAC, "PXEClient", iana.EFI_ARM64)).BootFileName)
		require.Equal(t, "arm64's ipxe.efi", get(t, w.ask(discover(t, controllerMAC, "HTTPClient", iana.EFI_ARM64_HTTP)).BootFileName))
		require.Contains(t, get(t, server.URL+"/boot.ipxe"), "&arch=${buildarch}")
		require.Equal(t, http.StatusNotFound, statusOf(t, script+"riscv64"))
		require.Equal(t, "root.img"+loader, get(t, argument(t, get(t, script+"i386"), "imgbuild.source")+"/root.img"))

		own := get(t, script+"arm64")
		require.Equal(t, "arm", argument(t, own, "site"))
		require.Equal(t, "arm64's root.img", get(t, argument(t, own, "imgbuild.source")+"/root.img"))
		require.Equal(t, http.StatusNoContent, report(t, own, "installed"))
		require.Contains(t, p.Succeed(t, "serve", "--status", "--json"), `"installed": "second"`)
	})
}
