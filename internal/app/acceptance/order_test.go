package acceptance

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPoliciesMustBeStrictlyFirst(t *testing.T) {
	privileged := creation{"/registry/podsecuritypolicy/imgbuild-privileged", 10}
	restricted := creation{"/registry/podsecuritypolicy/imgbuild-restricted", 12}
	addon := func(revision int64) creation {
		return creation{"/registry/daemonsets/kube-system/calico-node", revision}
	}

	require.NoError(t, requirePoliciesFirst([]creation{addon(13), privileged, restricted, {"/registry/daemonsets/other/early", 1}}))
	for _, c := range []struct {
		stored []creation
		want   string
	}{
		{[]creation{privileged, restricted, addon(11)}, "calico-node was not created after the policy imgbuild-restricted"},
		{[]creation{privileged, restricted, addon(12)}, "calico-node was not created after the policy imgbuild-restricted"},
		{[]creation{privileged, restricted, addon(9)}, "calico-node was not created after the policy imgbuild-privileged"},
		{[]creation{privileged, addon(13)}, "there is no policy imgbuild-restricted"},
		{[]creation{privileged, restricted}, "kube-system has no DaemonSet"},
	} {
		require.ErrorContains(t, requirePoliciesFirst(c.stored), c.want)
	}
}
