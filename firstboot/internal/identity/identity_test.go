package identity

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/contract/clusterconf"
)

func TestNodeAddressMustFitTheRanges(t *testing.T) {
	cluster := clusterconf.Cluster{PodCIDR: netip.MustParsePrefix("10.244.0.0/16"), ServiceCIDR: netip.MustParsePrefix("10.96.0.0/16")}
	addresses := []netip.Addr{netip.MustParseAddr("10.96.3.4"), netip.MustParseAddr("192.0.2.7")}
	_, err := chooseAddress(cluster, addresses)
	require.EqualError(t, err, "the node's address 10.96.3.4 is inside kubernetes.serviceCIDR 10.96.0.0/16")

	cluster.NodeCIDR = netip.MustParsePrefix("192.0.2.0/24")
	chosen, err := chooseAddress(cluster, addresses)
	require.NoError(t, err)
	require.Equal(t, addresses[1], chosen)
	_, err = chooseAddress(cluster, addresses[:1])
	require.ErrorContains(t, err, "is in kubernetes.nodeCIDR 192.0.2.0/24")
}
