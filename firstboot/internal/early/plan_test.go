package early

import (
	"testing"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/contract/platforms"
)

func TestPlanIgnition(t *testing.T) {
	const withConfig = "b-44136fa355b3678a"
	for name, c := range map[string]struct {
		facts ignitionFacts
		want  ignitionPlan
	}{
		"first boot":          {ignitionFacts{}, ignitionPlan{layer: "b", run: true}},
		"first boot, cut off": {ignitionFacts{hasLayersDir: true, layers: []string{"b"}}, ignitionPlan{"b", true, history{attempted: true}, []string{"b"}}},
		"later boot":          {ignitionFacts{hasApplied: true, applied: "b", hasLayersDir: true, layers: []string{"a", "b"}}, ignitionPlan{layer: "b"}},
		"another image": {
			ignitionFacts{hasApplied: true, applied: "a", hasLayersDir: true, layers: []string{"a", "b", "older"}},
			ignitionPlan{"b", true, history{true, true}, []string{"b", "older"}},
		},
		"another node config": {
			ignitionFacts{embeddedConfig: []byte("{}"), hasApplied: true, applied: "b", hasLayersDir: true, layers: []string{"b"}},
			ignitionPlan{withConfig, true, history{true, true}, nil},
		},
		"same node config": {ignitionFacts{embeddedConfig: []byte("{}"), hasApplied: true, applied: withConfig}, ignitionPlan{layer: withConfig}},
	} {
		c.facts.imageID = "b"
		plan, err := planIgnition(c.facts)
		require.NoError(t, err, name)
		require.Equal(t, c.want, plan, name)
	}
	_, err := planIgnition(ignitionFacts{imageID: "b", hasApplied: true})
	require.ErrorContains(t, err, "/var/lib/imgbuild/applied-image is empty")
}

func TestPlanFilesystem(t *testing.T) {
	for facts, want := range map[filesystemFacts]filesystemPlan{{}: formatFilesystem, {isState: true}: checkFilesystem, {isState: true, signatures: "ext4"}: checkFilesystem} {
		plan, err := planFilesystem(facts)
		require.NoError(t, err)
		require.Equal(t, want, plan, facts)
	}
	_, err := planFilesystem(filesystemFacts{device: "/dev/vda5", signatures: "xfs"})
	require.ErrorContains(t, err, "/dev/vda5, holds other data (xfs)")
}

func TestPlanContainerd(t *testing.T) {
	for imported, deletes := range map[string]bool{"": true, "a": true, "b": false} {
		require.Equal(t, deletes, planContainerd(containerdFacts{"b", imported}).deleteState, imported)
	}
}

func TestSecondRunOverwritesOnlyOutsideEtc(t *testing.T) {
	for _, attempted := range []bool{false, true} {
		var config types.Config
		for _, path := range []string{"/etc/a", "/var/a"} {
			config.Storage.Files = append(config.Storage.Files, fileWith(path, "text"))
			config.Storage.Links = append(config.Storage.Links, types.Link{Node: types.Node{Path: path}})
		}
		history{attempted: attempted}.adapt(&config)
		for i, want := range []bool{false, attempted} {
			require.Equal(t, want, config.Storage.Files[i].Overwrite != nil)
			require.Equal(t, want, config.Storage.Links[i].Overwrite != nil)
		}
	}
}

func TestAzureIsNotAskedForADiscThatIsGone(t *testing.T) {
	m := machine{platform: platforms.Azure}
	require.Equal(t, platforms.Azure, m.configSource(history{attempted: true}))
	require.Equal(t, platforms.Metal, m.configSource(history{true, true}))
	m.launch.HasUserData = true
	require.Equal(t, platforms.Azure, m.configSource(history{true, true}))
}

func TestDiskStagesRunOnlyForAConfigWithDisks(t *testing.T) {
	require.Equal(t, []string{"files"}, stagesFor(types.Config{}))
	require.Equal(t, []string{"disks", "mount", "files", "umount"}, stagesFor(types.Config{Storage: types.Storage{Raid: []types.Raid{{}}}}))
}
