// Package cli tests whole builds. It compiles no Kubernetes and boots nothing.
package cli

import (
	"os"
	"testing"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/upstream"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// newMirror has the same stand-ins in every test, so that builds share a compressed root through the cache.
func newMirror(t *testing.T) *upstream.Mirror {
	t.Helper()
	return upstream.New(t, upstream.StandIns(t))
}

// extraPackages is the one list that tests add to the OS, since each different list costs an installation of
// Debian and a compressed root. ssl-cert makes a private key, snakeOilKey, when it is installed.
const (
	extraPackages = "[ssl-cert, tree]"
	snakeOilKey   = "/etc/ssl/private/ssl-cert-snakeoil.key"
)

const flannelSpec = testkit.SpecHead + "network: {provider: flannel}\n"
