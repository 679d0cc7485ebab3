// Package acceptance is `imgbuild test`: it boots an image with no way out and checks the cluster.
package acceptance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"imgbuild/images"
	"imgbuild/internal/kube"
	"imgbuild/internal/progress"
	"imgbuild/internal/vm"
)

// Options adjusts a test.
type Options struct {
	Machine   vm.Options
	ReportDir string
	// Timeout bounds each boot and each check.
	Timeout time.Duration
	// Checked is told of each result as it comes.
	Checked func(Result)
}

// suite is the state that the checks share.
type suite struct {
	image   *images.Inspection
	machine *vm.Machine
	boots   []*vm.Boot
	*vm.Boot
	cluster    *kube.Client
	kubeconfig []byte
	probes     map[string]runningProbe // by pod name
	// firstBootID is the kernel's id for the boot in which Ignition ran.
	firstBootID string
}

type check struct {
	name, claim string
	run         func(context.Context) error
	// needed is true where no later check can run after this one fails.
	needed bool
}

func (s *suite) checks() []check {
	boot := check{"boot", "the node boots, offline, to ready", s.reachReady, true}
	verified := check{"root-verified", "the whole root reads back under dm-verity", s.rootVerified, true}
	// Reading the root would slow the boot that is being timed, so it goes first only when it is in doubt.
	checks := []check{boot, verified}
	if !s.image.RootIntact {
		checks = []check{verified, boot}
	}
	checks = append(checks,
		check{"root-read-only", "the root refuses writes", s.rootReadOnly, false},
		check{"control-plane", "the control plane's static pods run", s.controlPlaneRuns, false},
		check{"node-ready", "the node is Ready", s.nodeReady, false},
		check{"pods-start", "two pods start, and the kubelet serves their logs", s.startProbePods, true},
		check{"pod-to-pod", "the pods reach each other directly", s.podToPod, false},
		check{"service", "a pod reaches the other through a Service", s.throughService, false},
		check{"dns", "a pod reaches the other by DNS name", s.byName, false})
	if s.image.Network.UsesCalico() {
		checks = append(checks, check{"network-policy", "a NetworkPolicy allows, and then denies", s.networkPolicy, false})
	}
	if s.image.PodSecurityPolicy {
		checks = append(checks, check{"policies-first", "the pod security policies are older than the addons", s.policiesFirst, false})
	}
	return append(checks,
		check{"pod-security", "an ordinary user's privileged pod is refused, and a plain one runs", s.podSecurity, false},
		check{"images-baked", "every baked image is present, and none was pulled or unpacked", s.imagesBaked, false},
		check{"power-cut", "an object written before a power cut is there after it", s.powerCut, true},
		check{"ignition-once", "Ignition did not run a second time", s.ignitionRanOnce, false},
		check{"ready-again", "the node is ready again after the power cut", s.reachReady, false})
}

// Run tests an image and writes the report. An error means that there is no verdict.
func Run(ctx context.Context, image *images.Inspection, options Options, log *progress.Log) (*Report, error) {
	if err := clearReport(options.ReportDir); err != nil {
		return nil, err
	}
	console, err := os.Create(filepath.Join(options.ReportDir, consoleFile))
	if err != nil {
		return nil, err
	}
	defer console.Close()
	options.Machine.Console, options.Machine.Online = console, false

	s := &suite{image: image}
	if s.machine, err = vm.New(ctx, image, options.Machine, log); err != nil {
		return nil, err
	}
	defer s.machine.Close()
	if err := s.powerOn(ctx); err != nil {
		return nil, err
	}
	defer func() { s.CutPower() }() // whichever boot is the last

	report := newReport(image, s.machine.KVM)
	blocked := false
	for _, c := range s.checks() {
		result := Result{Name: c.name, Claim: c.claim, Outcome: Skipped}
		if !blocked {
			start := time.Now()
			err := s.attempt(ctx, c, options.Timeout)
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			result.finish(time.Since(start), err)
			blocked = err != nil && c.needed
		}
		report.add(result)
		options.Checked(result)
	}
	report.addPhases(s.boots)
	if !report.Passed {
		if err := s.saveLogs(ctx, options.ReportDir); err != nil {
			log.Printf("the node's logs cannot be fetched, so the console is all there is: %v", err)
		}
	}
	return report, report.write(options.ReportDir)
}

func (s *suite) powerOn(ctx context.Context) error {
	boot, err := s.machine.PowerOn(ctx)
	if err != nil {
		return err
	}
	s.Boot, s.boots = boot, append(s.boots, boot)
	return nil
}

func (s *suite) attempt(ctx context.Context, c check, timeout time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no success within %s (--timeout)", timeout))
	defer cancel()
	return c.run(ctx)
}

// eventually tries until it succeeds, time runs out, or the boot is doomed.
func (s *suite) eventually(ctx context.Context, try func(context.Context) error) error {
	ctx, release := s.While(ctx)
	defer release()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last: %w", context.Cause(ctx), last)
		case <-time.After(2 * time.Second):
		}
	}
}

func (s *suite) saveLogs(ctx context.Context, dir string) error {
	if !s.leftInitramfs() {
		return errors.New("the boot did not leave the initramfs")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for _, log := range nodeLogs {
		out, err := s.Run(ctx, "{ "+log.command+"; } 2>&1; true")
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, log.file), []byte(out), 0o644); err != nil {
			return err
		}
	}
	return nil
}

var nodeLogs = []struct{ file, command string }{
	{"status.log", "imgbuild-node status; systemctl --failed; ip address; ip route"},
	{"journal.log", "journalctl --merge --no-pager --output=short-monotonic"},
	{"pods.log", "tail -v -n 200 /var/log/pods/*/*/*.log"},
	{"cluster.log", "kubectl --request-timeout=30s get nodes,pods,events --all-namespaces --output=wide"},
}
