package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/upstream"
)

// Both builds stop before they compress anything.
func TestBuildRefusesProgramsThatCannotStart(t *testing.T) {
	t.Parallel()
	needing := func(library, version string) string {
		return testkit.ELF{Needs: []testkit.ELF{{Library: library, Version: version}}}.Link(t)
	}
	refusal := func(files map[string]string) (result harness.Result, lines []string) {
		programs := upstream.StandIns(t)
		// Under a version of their own, so that no other test's lock takes these programs' hashes.
		programs.Kubernetes, programs.Files = "v1.36.0", files
		p := harness.NewProject(t, flannelSpec+newMirror(t).Spec())
		p.Lock(t)
		p.Write(t, "imgbuild.yaml", flannelSpec+"kubernetes: {version: 1.36.0}\n"+upstream.New(t, programs).Spec())
		p.Succeed(t, "lock")
		result = p.Exec(t, harness.Binary, "build")
		require.NoDirExists(t, p.Path("out"))
		return result, strings.Split(strings.TrimSpace(result.Message(t, 2)), "\n")
	}

	// The node has libresolv, and the image gets it only because this program needs it.
	fits := needing("libresolv.so.2", "GLIBC_2.2.5")
	_, lines := refusal(map[string]string{"kube-apiserver": fits, "kube-proxy": needing("libabsent.so.1", "")})
	require.Len(t, lines, 1)
	require.Contains(t, lines[0], "/usr/local/bin/kube-proxy cannot start in the image localhost/imgbuild/hyperkube:v1.36.0: it needs the missing library libabsent.so.1; ")

	result, lines := refusal(map[string]string{"kube-apiserver": fits, "kubelet": needing("libc.so.6", "GLIBC_2.99"), "kubectl": needing("libabsent.so.1", "")})
	require.Len(t, lines, 1)
	require.Contains(t, lines[0], "/usr/bin/kubelet cannot start on the node: it needs the missing version GLIBC_2.99 of libc.so.6; ")
	require.Contains(t, result.Stderr, "warning: /usr/bin/kubectl cannot start on the node: it needs the missing library libabsent.so.1\n")
}
