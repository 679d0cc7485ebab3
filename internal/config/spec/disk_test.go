package spec_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
)

func TestRootMustFitTheSlotThatIsNamed(t *testing.T) {
	named, unnamed := testkit.Spec(t, t.TempDir(), "disk: {slotGiB: 2}"), testkit.Spec(t, t.TempDir(), "")
	require.NoError(t, named.CheckRootFits(2<<30))
	require.ErrorContains(t, named.CheckRootFits(5<<30), "the root takes 5120 MiB, and its slot has 2 GiB; bake less, or raise it to 8")
	require.Empty(t, named.SlotWarning())
	require.NoError(t, unnamed.CheckRootFits(5<<30))
	require.Contains(t, unnamed.SlotWarning(), "disk: {slotGiB: 2}")
	for _, size := range []string{"0", "1", "3", "-2", "512", "17179869186", "-17179869182"} {
		_, problems := spec.Load(testkit.Write(t, t.TempDir(), "s.yaml", testkit.SpecHead+"disk: {slotGiB: "+size+"}"))
		require.ErrorContains(t, problems.Err(), "disk.slotGiB", size)
	}
}
