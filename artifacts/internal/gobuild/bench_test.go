package gobuild

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
)

// BenchmarkFirstBuild starts both sides with no lock and every cache empty, Go's two included.
func BenchmarkFirstBuild(b *testing.B) {
	dir, figures := b.TempDir(), testkit.Figures{}
	command := filepath.Join(dir, "imgbuild")
	testkit.Outside(b, "go", "build", "-o", command, "imgbuild/cmd/imgbuild")
	file := testkit.Write(b, dir, "imgbuild.yaml", testkit.Read(b, "../../../examples/quickstart/imgbuild.yaml"))
	quickstart, problems := spec.Load(file)
	require.Empty(b, problems)
	fromNothing := func(name string, args ...string) {
		caches := b.TempDir()
		m, err := Hyperkube(quickstart.Release).layOut(b.Context(), filepath.Join(caches, "module"), quickstart.Architecture)
		require.NoError(b, err)
		cmd := exec.CommandContext(b.Context(), args[0], args[1:]...)
		m.env = append(m.env, "GOCACHE="+caches+"/go", "GOMODCACHE="+caches+"/modules", "IMGBUILD_CACHE="+caches+"/imgbuild")
		cmd.Dir, cmd.Env = m.dir, m.env
		figures.Time(name, func() {
			said, err := cmd.CombinedOutput()
			require.NoError(b, err, "%s", said)
			if args[0] == command {
				testkit.Write(b, b.ArtifactDir(), "progress.log", string(said))
			}
		})
		figures.Add("CPU-s-"+name, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
		testkit.Outside(b, "chmod", "-R", "u+w", caches)
		require.NoError(b, os.RemoveAll(caches))
	}
	for b.Loop() {
		require.NoError(b, os.RemoveAll(quickstart.LockFile()))
		fromNothing("first-build", command, "build", "-f", file)
		fromNothing("go-build", "go", "build", "-o", "plain", "./hyperkube")
	}
	figures.Report(b)
}
