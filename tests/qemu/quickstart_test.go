//go:build qemu

package qemu

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imgbuild/images"
	"imgbuild/internal/acceptance"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

// This is the README's first command, so it builds into the checkout's own out.
func TestDemoPassesEveryCheck(t *testing.T) {
	p := harness.Project{Dir: harness.Checkout()}
	requireReport(t, p, p.Exec(t, "make", "demo"), p.Path(quickstartImage+".test-report"))
}

func TestPodSecurityPolicyClusterPassesEveryCheck(t *testing.T) {
	p := harness.NewProject(t, strings.Replace(example(t, "psp"), "# binaries: ./bin", "binaries: "+testkit.Kubernetes124(t), 1))
	p.Write(t, "policy.yaml", testkit.Read(t, harness.Checkout(), "examples/psp/policy.yaml"))
	p.Lock(t)
	p.Succeed(t, "build")
	requirePass(t, p, "out/psp.raw", "policies-first")
}

// Only Go's own cache is shared: the second build downloads, installs and links everything again.
func TestTwoBuildsFromOneLockAreTheSame(t *testing.T) {
	first := build(t, example(t, "quickstart"))
	second := harness.NewProject(t, example(t, "quickstart"))
	second.Write(t, "imgbuild.lock", first.Read(t, "imgbuild.lock"))
	second.Env = []string{"IMGBUILD_CACHE=" + second.Path("cache"), "TZ=Pacific/Chatham"}
	result := second.Exec(t, "sh", "-c", `umask 077 && "$0" build`, harness.Binary)
	require.Zero(t, result.Code, result.Stderr)
	require.NotContains(t, result.Stderr, "cached")
	require.Equal(t, first.Read(t, "out/SHA256SUMS"), second.Read(t, "out/SHA256SUMS"))
	t.Logf("user %d built %s", os.Geteuid(), second.Read(t, "out/SHA256SUMS"))
}

func TestAlteredRootFails(t *testing.T) {
	t.Parallel()
	p := build(t, example(t, "quickstart"))
	image := harness.Decode[images.Inspection](t, p.Succeed(t, "inspect", "--json", quickstartImage))
	file, err := os.OpenFile(image.Path, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("altered"), image.Root().Start+image.Root().Size*3/4)
	require.NoError(t, err)
	require.NoError(t, file.Close())

	require.Contains(t, p.Fail(t, 1, "inspect", quickstartImage), "does not match its hash")
	require.Regexp(t, `the check root-verified failed: dm-verity .*data block \d+ is corrupted`, p.Fail(t, 1, "test", quickstartImage, "--cpus=1"))
	require.False(t, harness.Decode[acceptance.Report](t, p.Read(t, quickstartImage+".test-report/report.json")).Passed)
	require.Contains(t, p.Read(t, quickstartImage+".test-report/junit.xml"), `failures="1"`)
	require.Contains(t, p.Read(t, quickstartImage+".test-report/journal.log"), "is corrupted")
}

func TestConfigThatIgnitionCannotApplyFails(t *testing.T) {
	t.Parallel()
	p := build(t, example(t, "quickstart"))
	p.Write(t, "node.ign", `{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/usr/bin/x", "contents": {"source": "data:,hush"}}]}}`)
	message := p.Fail(t, 1, "test", quickstartImage, "--cpus=1", "--config", "node.ign")
	require.Regexp(t, `the step ignition failed: Ignition's files stage: .*/usr/bin.*read-only file system`, message)
	console := p.Read(t, quickstartImage+".test-report/console.log")
	require.Contains(t, console, "ignition: failed")
	require.NotContains(t, console, "hush")
}

func TestNoProcessOutlivesTheCommand(t *testing.T) {
	t.Parallel()
	p := build(t, example(t, "quickstart"))
	for _, c := range []struct {
		command string
		signal  syscall.Signal
	}{{"run", syscall.SIGINT}, {"test", syscall.SIGINT}, {"run", syscall.SIGKILL}} {
		temp := t.TempDir()
		p.Env = []string{"TMPDIR=" + temp}
		cmd := p.Command(t, harness.Binary, c.command, quickstartImage, "--cpus=1")
		stderr, err := cmd.StderrPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		for lines := bufio.NewScanner(stderr); lines.Scan() && !strings.Contains(lines.Text(), "root: done"); {
			t.Log(lines.Text())
		}
		require.Len(t, processesUsing(t, temp), 1)

		require.NoError(t, cmd.Process.Signal(c.signal))
		require.Error(t, cmd.Wait())
		require.Eventually(t, func() bool { return processesUsing(t, temp) == nil }, time.Minute, 50*time.Millisecond)
		if c.signal == syscall.SIGINT {
			left, err := os.ReadDir(temp)
			require.NoError(t, err)
			require.Empty(t, left)
		}
	}
}
