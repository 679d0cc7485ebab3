package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/contract/clusterconf"
)

func TestWhichImageIsTheOlder(t *testing.T) {
	edition := func(revision int, kubernetes, hash string) clusterconf.AddonsVersion {
		return clusterconf.AddonsVersion{Revision: revision, Kubernetes: kubernetes, Hash: hash}
	}
	cluster := record{Editions: []clusterconf.AddonsVersion{edition(1, "v1.36.10", "a"), edition(1, "v1.36.10", "b")}}
	for image, older := range map[clusterconf.AddonsVersion]bool{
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
