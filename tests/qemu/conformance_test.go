//go:build long

package qemu

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/catalog"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/conformance"
	"imgbuild/tests/internal/harness"
)

var conformanceTime = flag.Duration("conformance.for", 25*time.Minute, "how long to run conformance tests before saving the results")

// retryTime is for the tests that have failed, on top of conformanceTime.
const retryTime = 15 * time.Minute

// lacking holds why a test cannot pass here, by a part of its name.
var lacking = map[string]string{"ImageVolume": "it pulls its image from a registry"}

// costly matches the tests that keep an emulated processor busy for minutes.
const costly = `CustomResourcePublishOpenAPI|Aggregator|StatefulSet|Guestbook|Update Demo|\] DNS |Granular|session affinity|endpoints latency|proportional|through a service`

// rounds take the quick tests first.
var rounds = []conformance.Round{
	{Labels: "!Slow && !Serial", Except: costly, AtOnce: 6},
	{Labels: "!Serial", AtOnce: 4},
	{Labels: "Conformance", AtOnce: 2},
}

// The suite runs on the host and is free to dial any address, such as a node's, so it gets a network with no way out.
func TestConformance_NextPart(t *testing.T) {
	harness.Closed(t, func() string {
		release, err := catalog.FindKubernetes(catalog.DefaultKubernetes)
		require.NoError(t, err)
		suite := conformance.Build(t, release.Version)
		p := build(t, example(t, "quickstart")+suite.WriteImages(t))
		require.NoError(t, os.Symlink(suite.Dir, p.Path("suite")))
		return p.Dir
	}, func() {
		p := harness.Project{Dir: harness.Prepared()}
		runNextPart(t, p, conformance.Suite{Project: harness.Project{Dir: p.Path("suite")}})
	}, "-conformance.for="+conformanceTime.String(), "-test.timeout="+(*conformanceTime+time.Hour).String())
}

// runNextPart goes on from the last run's results.
func runNextPart(t *testing.T, p harness.Project, suite conformance.Suite) {
	t.Helper()
	results, file := suite.List(t), filepath.Join(harness.Checkout(), "bin/conformance.tsv")
	results.Resume(t, file)
	var impossible []string
	for name := range results {
		for part, reason := range lacking {
			if strings.Contains(name, part) {
				results[name], impossible = conformance.Result{Outcome: conformance.NotRun, Reason: reason}, append(impossible, name)
			}
		}
	}
	done := func() []string { return slices.Concat(impossible, results.Named(conformance.Passed)) }
	require.Less(t, len(done()), len(results), "every test has passed; delete %s to start again", file)

	kubeconfig, stop := runWithWorker(t, p)
	defer stop()
	// Some tests need two nodes that take pods. With many at once, the control plane would starve those on its processor.
	untaint := sync.OnceFunc(func() {
		testkit.Outside(t, suite.Path("kubectl"), "--kubeconfig", kubeconfig, "taint", "node", "controller", components.ControlPlaneRole+"-")
	})
	run := func(round conformance.Round, until time.Time, skipped []string) {
		if round.Kubeconfig, round.Until = kubeconfig, until; time.Until(until) < time.Minute || len(skipped) == len(results) {
			return
		}
		if round.AtOnce <= 2 {
			untaint()
		}
		maps.Copy(results, suite.Run(t, round, skipped))
		results.Save(t, file)
	}
	until := time.Now().Add(*conformanceTime)
	for _, round := range rounds {
		run(round, until, slices.Concat(done(), results.Named(conformance.Failed)))
	}
	// A loaded machine misses some deadlines.
	run(rounds[len(rounds)-1], time.Now().Add(retryTime), slices.Concat(results.Named(conformance.Passed), results.Named(conformance.NotRun)))
	t.Logf("of %d tests, %d have passed and %d have not run; see %s", len(results), len(results.Named(conformance.Passed)), len(results.Named(conformance.NotRun)), file)
	require.Empty(t, results.Named(conformance.Failed))
}
