package released

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/config/spec"
)

func TestSpecsMeanTheSame(t *testing.T) {
	p := newProject(t)
	p.Succeed(t, "validate")
	p.Succeed(t, "validate", "-f", fixturePath("starter/imgbuild.yaml"))

	loaded, problems := spec.Load(p.Path("imgbuild.yaml"))
	require.Empty(t, problems)
	withDefaults, err := yaml.Marshal(loaded)
	require.NoError(t, err)
	requireKept(t, fixture(t, "results/loaded-spec.yaml"), string(withDefaults))
}

// This covers the keys that the fixtures do not use.
func TestSpecTakesEveryReleasedKey(t *testing.T) {
	keysOf := func(schema string) []string {
		return slices.DeleteFunc(slices.Collect(maps.Keys(leaves(t, schema))), func(path string) bool { return !strings.HasSuffix(path, ".type") })
	}
	released := keysOf(fixture(t, "results/schema.json"))
	require.Contains(t, released, ".properties.network.properties.crossSubnet.type")
	require.Subset(t, keysOf(newProject(t).Succeed(t, "schema")), released)
}

// Only Ignition, which is newer now, may change.
func TestLockKeepsEveryOtherPin(t *testing.T) {
	p := newProject(t)
	p.Succeed(t, "lock")
	requireKept(t, fixture(t, "project/imgbuild.lock"), p.Read(t, "imgbuild.lock"),
		".inputs.go/ignition", ".host.imgbuild", ".host.mmdebstrap", ".host.qemu-img") // `lock` writes down this host's
}
