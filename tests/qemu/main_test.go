//go:build qemu || long

// Package qemu boots images that the real command has built.
package qemu

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/app/acceptance"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

const quickstartImage = "out/quickstart.raw"

func example(t *testing.T, name string) string {
	t.Helper()
	return testkit.Read(t, harness.Checkout(), "examples", name, "imgbuild.yaml")
}

func build(t *testing.T, spec string) harness.Project {
	t.Helper()
	p := harness.NewProject(t, spec)
	p.Lock(t)
	p.Succeed(t, "build")
	return p
}

var everyCheck = []string{
	"boot", "root-verified", "root-read-only", "control-plane", "node-ready", "pods-start", "pod-to-pod", "service", "dns",
	"pod-security", "workloads", "images-baked", "health-probes", "power-cut", "ignition-once", "ready-again",
}

// requireReport wants exactly the usual checks and the extra ones passed, on the image in out.
func requireReport(t *testing.T, p harness.Project, result harness.Result, reports string, extra ...string) {
	t.Helper()
	t.Log("\n" + result.Stdout)
	require.Zero(t, result.Code, result.Stderr)

	report := harness.Decode[acceptance.Report](t, testkit.Read(t, reports, "report.json"))
	var passed []string
	for _, check := range report.Checks {
		require.Equal(t, acceptance.Passed, check.Outcome)
		passed = append(passed, check.Name)
	}
	require.ElementsMatch(t, append(extra, everyCheck...), passed)
	require.Contains(t, p.Read(t, "out/SHA256SUMS"), report.Digest.Encoded())
	require.Contains(t, testkit.Read(t, reports, "junit.xml"), report.Digest.String())
	require.Contains(t, testkit.Read(t, reports, "report.html"), "Boot 2 of the controller")
	require.Zero(t, p.Exec(t, "sh", "-c", "cd out && sha256sum --check SHA256SUMS").Code, "the test wrote to the image")
}
