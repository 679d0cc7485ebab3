package images_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// networkServers lists the DHCP and TFTP packages that a package links.
func networkServers(t *testing.T, pkg string) (servers []string) {
	t.Helper()
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg)
	list.Stderr = &stderr
	out, err := list.Output()
	require.NoError(t, err, stderr.String())
	for dependency := range strings.FieldsSeq(string(out)) {
		if strings.Contains(dependency, "dhcp") || strings.Contains(dependency, "tftp") {
			servers = append(servers, dependency)
		}
	}
	return servers
}

func TestOnlyNetbootLinksTheDHCPAndTFTPServers(t *testing.T) {
	require.Empty(t, networkServers(t, "imgbuild/images"))
	require.Subset(t, networkServers(t, "imgbuild/images/netboot"), []string{"github.com/insomniacslk/dhcp/dhcpv4", "github.com/pin/tftp/v3"})
}
