//go:build qemu || long

// Package qemu boots images that the real command has built.
package qemu

import (
	"fmt"
	"os"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/stretchr/testify/require"

	"imgbuild/internal/app/acceptance"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

const quickstartImage, oldImage = "out/quickstart.raw", "old/quickstart.raw"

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

// appOf is a Deployment that runs a baked image of its own.
const appOf = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: app}, spec: {selector: {matchLabels: {app: app}}, template: {
  metadata: {labels: {app: app}}, spec: {containers: [{name: app, image: "example.test/app:%s", command: [/busy]}]}}}}`

// buildPair builds oldImage, and quickstartImage with more keys. Each has another version of one workload.
func buildPair(t *testing.T, keys string) harness.Project {
	t.Helper()
	p, sleeper := harness.NewProject(t, example(t, "quickstart")), harness.Project{Dir: t.TempDir(), Env: []string{"CGO_ENABLED=0"}}
	p.Lock(t)
	built := sleeper.Exec(t, "go", "build", "-o", "busy", harness.Checkout()+"/artifacts/internal/gobuild/_programs/pause/main.go")
	require.Zero(t, built.Code, built.Stderr)
	for _, image := range []struct{ dir, keys string }{{"old", ""}, {"out", keys}} {
		program := testkit.File("busy", sleeper.Read(t, "busy"))
		folder, err := layout.Write(p.Path("app-"+image.dir), empty.Index)
		require.NoError(t, err)
		require.NoError(t, folder.AppendImage(testkit.Image(t, "amd64", testkit.Tar(t, program), testkit.Tar(t, testkit.File("version", image.dir)))))
		p.Write(t, "app.yaml", fmt.Sprintf(appOf, image.dir))
		p.Write(t, "imgbuild.yaml", example(t, "quickstart")+fmt.Sprintf("manifests: [app.yaml]\nimages: [{name: 'example.test/app:%s', from: app-%[1]s}]\n", image.dir)+image.keys)
		p.Succeed(t, "lock")
		p.Succeed(t, "build", "-o", image.dir)
	}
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
