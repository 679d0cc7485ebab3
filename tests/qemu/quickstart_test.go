//go:build qemu

package qemu

import (
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/tests/internal/harness"
)

// This is the README's first command, so it builds into the checkout's own out.
func TestDemoPassesEveryCheck(t *testing.T) {
	p := harness.Project{Dir: harness.Checkout()}
	requireReport(t, p, p.Exec(t, "make", "demo"), p.Path(quickstartImage+".test-report"))
}

func TestConfigThatIgnitionCannotApplyFails(t *testing.T) {
	p := build(t, example(t, "quickstart"))
	p.Write(t, "node.ign", `{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/usr/bin/x", "contents": {"source": "data:,hush"}}]}}`)
	message := p.Fail(t, 1, "test", quickstartImage, "--config", "node.ign")
	require.Regexp(t, `the step ignition failed: Ignition's files stage: .*/usr/bin.*read-only file system`, message)
	console := p.Read(t, quickstartImage+".test-report/console.log")
	require.Contains(t, console, "ignition: failed")
	require.NotContains(t, console, "hush")
}
