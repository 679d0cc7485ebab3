package cluster

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/node"
)

func TestWhichImageIsTheOlder(t *testing.T) {
	edition := func(revision int, kubernetes, hash string) node.Edition {
		return node.Edition{Revision: revision, Kubernetes: kubernetes, Hash: hash}
	}
	cluster := record{Editions: []node.Edition{edition(1, "v1.36.10", "a"), edition(1, "v1.36.10", "b")}}
	for image, older := range map[node.Edition]bool{
		edition(1, "v1.36.10", "b"): false,
		edition(1, "v1.36.10", "a"): true,
		edition(1, "v1.36.10", "c"): false,
		edition(1, "v1.36.9", "c"):  true,
		edition(1, "v1.37.0", "c"):  false,
		edition(0, "v1.36.10", "c"): true,
		edition(2, "v1.36.9", "a"):  false,
	} {
		require.Equal(t, older, cluster.supersedes(image), image)
	}
}

func TestNodeAddressMustFitTheRanges(t *testing.T) {
	cluster := node.Cluster{PodCIDR: netip.MustParsePrefix("10.244.0.0/16"), ServiceCIDR: netip.MustParsePrefix("10.96.0.0/16")}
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
