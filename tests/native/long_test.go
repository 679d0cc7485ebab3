//go:build long

package native

import (
	"testing"

	"imgbuild/internal/testkit"
)

func TestNewest_EveryNetworkOn137(t *testing.T) {
	inSandbox(t, kubernetes137, func() {
		checkEveryNetwork(start(t, testkit.Spec(t, t.TempDir(), kubernetes137.with(withFlannel))), kubernetes137)
	})
}
