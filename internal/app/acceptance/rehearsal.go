package acceptance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/images"
	"imgbuild/images/publish"
	"imgbuild/internal/app/operate"
	"imgbuild/internal/app/rollout"
	"imgbuild/internal/app/vm"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/outfile"
	"imgbuild/internal/build/progress"
	"imgbuild/internal/contract/kube"
)

const (
	// keptNamespace holds what must last through a rehearsal, and keptFile is its like on each node.
	keptNamespace, keptFile = "imgbuild-test-kept", "/var/lib/imgbuild-test-kept"
	trialLogFile            = "trial.log"
)

// Rehearsal is the part of a Report on an upgrade from another image.
type Rehearsal struct {
	// From is the old image's id.
	From string `json:"from"`
	// Reimaged is true if that has no slots, so that the new one was written over it.
	Reimaged bool `json:"reimaged,omitempty"`
	// BytesSent and the seconds are those of the first upgrade.
	BytesSent          int64   `json:"bytesSent"`
	APIAwaySeconds     float64 `json:"apiAwaySeconds"`
	ServiceAwaySeconds float64 `json:"serviceAwaySeconds"`
	// RolledBack names a node on which the new image failed its trial, and Reason says why.
	RolledBack string `json:"rolledBack,omitempty"`
	Reason     string `json:"reason,omitempty"`
}

func (r Rehearsal) String() string {
	return fmt.Sprintf("The upgrade from %s sent %s. The API was away for %.0f s, and a Service for %.0f s.", r.From, progress.Size(r.BytesSent), r.APIAwaySeconds, r.ServiceAwaySeconds)
}

// rehearsal starts with the suite's machines on the old image.
type rehearsal struct {
	*suite
	Options
	old, next *images.Inspection
	source    *rollout.File
	log       *progress.Log
	result    Rehearsal
	// isHeld is true after an upgrade that awaits its commit.
	isHeld bool
}

func newRehearsal(ctx context.Context, next *images.Inspection, options Options, log *progress.Log) (r *rehearsal, err error) {
	r = &rehearsal{Options: options, old: options.From, next: next, log: log, result: Rehearsal{From: options.From.ID, Reimaged: !options.From.HasSlots}}
	switch {
	case r.old.ID == next.ID:
		return nil, fault.Inputf("--from names the same image")
	case r.old.HasSlots && r.old.NoNodeAPI:
		return nil, fault.Inputf("%s has `nodeAPI: false`, and so takes no upgrade", r.old.Path)
	}
	if r.old.HasSlots {
		r.source, err = rollout.Open(ctx, next.Path, publish.Gate{AllowUntested: true})
	}
	return r, err
}

func (r *rehearsal) close() {
	if r.source != nil {
		r.source.Close()
	}
}

func (r *rehearsal) checks() []check {
	checks := []check{
		{"boot", "every node boots the old image, offline, to ready", r.reachReady, true},
		{"store", "an object and a file on each node are stored, and a Service answers", r.store, true},
	}
	if !r.old.HasSlots {
		return slices.Concat(checks, []check{{"re-image", "the new image is written over each node's disk, and boots", r.measured(r.reimage), true}}, r.checksOn("new", r.next))
	}
	checks = slices.Concat(checks, []check{{"upgrade", "the new image passes its trial", r.measured(r.upgrade), true}}, r.checksOn("new", r.next),
		[]check{{"rollback", "the old image comes back", r.rollBack, true}}, r.checksOn("old", r.old))
	if semver.MajorMinor(r.old.Kubernetes) == semver.MajorMinor(r.next.Kubernetes) {
		return checks
	}
	// Only now do the workers and the new kubelet run.
	return slices.Concat(checks, []check{{"commit", "the new minor is committed, after which going back is refused", r.commit, true}}, r.checksOn("committed", r.next))
}

// checksOn lists an image's usual checks, less those that need a first boot or a power cut.
func (r *rehearsal) checksOn(phase string, image *images.Inspection) []check {
	skipped := []string{"boot", "policies-first", "power-cut", "ignition-once", "ready-again", "policy-again"}
	usual := slices.DeleteFunc(r.checksFor(image), func(c check) bool { return slices.Contains(skipped, c.name) })
	checks := slices.Concat([]check{{"data", "what was stored is there", r.storedDataIsThere, false}}, usual)
	for i := range checks {
		checks[i].name = phase + "/" + checks[i].name
	}
	return checks
}

func (r *rehearsal) store(ctx context.Context) error {
	for _, boot := range r.running() {
		if _, err := boot.Run(ctx, "echo "+r.old.ID+" >"+keptFile+" && sync"); err != nil {
			return err
		}
	}
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Name: "kept", Namespace: keptNamespace},
		Data: map[string][]byte{"image": []byte(r.old.ID)},
	}
	if err := r.apply(ctx, namespace(keptNamespace, mayMountHost), secret); err != nil {
		return err
	}
	return r.startSteadyService(ctx)
}

func (r *rehearsal) storedDataIsThere(ctx context.Context) error {
	secret, err := kube.Get[corev1.Secret](ctx, r.cluster, "/api/v1/namespaces/"+keptNamespace+"/secrets/kept")
	if err == nil && string(secret.Data["image"]) != r.old.ID {
		err = errors.New("the object has changed")
	}
	for _, boot := range r.running() {
		if _, fileErr := boot.Run(ctx, "grep "+r.old.ID+" "+keptFile); fileErr != nil {
			err = errors.Join(err, fmt.Errorf("the file on %s: %w", boot.Name, fileErr))
		}
	}
	return err
}

// measured times the outages while move runs.
func (r *rehearsal) measured(move func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		api, service := timeOutages(ctx, answersWithin(r.cluster)), timeOutages(ctx, r.steadyServiceAnswers)
		err := move(ctx)
		if err == nil {
			err = r.bounded(ctx, func(ctx context.Context) error { return r.eventually(ctx, r.steadyServiceAnswers) })
		}
		r.result.APIAwaySeconds, r.result.ServiceAwaySeconds = seconds(api()), seconds(service())
		return err
	}
}

func (r *rehearsal) bounded(ctx context.Context, run func(context.Context) error) error {
	return r.attempt(ctx, check{run: run}, r.Timeout)
}

// settle waits until the nodes answer on an image, which the checks then go by.
func (r *rehearsal) settle(ctx context.Context, image *images.Inspection) error {
	if r.image, r.kubeletVersion = image, image.Kubernetes; r.isHeld {
		r.kubeletVersion = r.old.Kubernetes
	}
	if r.old.HasSlots {
		r.carried = slices.Concat(r.old.Images, r.next.Images)
	}
	return r.bounded(ctx, r.readyAgain)
}

func (r *rehearsal) reimage(ctx context.Context) error {
	for i, boot := range r.running() {
		boot.CutPower()
		if err := boot.WriteOver(ctx, r.next); err != nil {
			return err
		}
		again, err := boot.PowerOn(ctx)
		if err != nil {
			return err
		}
		if i == 0 {
			r.Boot, r.boots = again, append(r.boots, again)
		} else {
			r.workers[i-1] = again
		}
		if err := r.bounded(ctx, func(ctx context.Context) error { return vm.AwaitReady(ctx, again) }); err != nil {
			return err
		}
	}
	return r.settle(ctx, r.next)
}

// roll runs a rollout as an operator would, with nothing but the kubeconfig.
func (r *rehearsal) roll(ctx context.Context, commit bool, work func(rollout.Fleet, rollout.Options) error) error {
	if err := r.bounded(ctx, r.clearUp); err != nil {
		return err
	}
	file, err := r.SaveKubeconfig(ctx, r.workers...)
	if err != nil {
		return err
	}
	kubeconfig, err := operate.LoadKubeconfig(file, "")
	if err != nil {
		return err
	}
	cluster, err := operate.Open(ctx, kubeconfig, func(string) []operate.Node { return nil }, r.log)
	if err != nil {
		return err
	}
	if err := cluster.NeedAPI(); err != nil {
		return err
	}
	// The cluster is a throwaway, so a plain Pod from the image's manifests may go.
	fleet := cluster.Fleet(nil, operate.Care{Timeout: r.Timeout, Force: true}, r.Trial)
	for _, boot := range r.running() {
		defer boot.ExpectFailures()()
	}
	r.isHeld = false
	return work(fleet, rollout.Options{Parallel: 1, Commit: commit, Report: r.note})
}

func (r *rehearsal) note(event rollout.Event) {
	r.log.Printf("%s", operate.Printable(event.String()))
	switch {
	case event.Kind == rollout.Planned && r.result.BytesSent == 0:
		r.result.BytesSent = event.Plan.Bytes
	case event.Kind == rollout.Held:
		r.isHeld = true
	case event.Kind == rollout.WentBack:
		r.result.RolledBack, r.result.Reason = event.Node, event.Detail
		if err := outfile.Write(filepath.Join(r.reportDir, trialLogFile), []byte(event.Log+"\n"), outfile.Public); err != nil {
			r.log.Warnf("the trial's log was not saved: %v", err)
		}
	}
}

func (r *rehearsal) forward(ctx context.Context, commit bool) error {
	err := r.roll(ctx, commit, func(fleet rollout.Fleet, options rollout.Options) error {
		return rollout.Upgrade(ctx, fleet, r.source, options)
	})
	if err != nil {
		return err
	}
	return r.settle(ctx, r.next)
}

func (r *rehearsal) upgrade(ctx context.Context) error { return r.forward(ctx, false) }

func (r *rehearsal) backward(ctx context.Context) error {
	return r.roll(ctx, false, func(fleet rollout.Fleet, options rollout.Options) error { return rollout.Rollback(ctx, fleet, options) })
}

func (r *rehearsal) rollBack(ctx context.Context) error {
	if err := r.backward(ctx); err != nil {
		return err
	}
	return r.settle(ctx, r.old)
}

func (r *rehearsal) commit(ctx context.Context) error {
	if err := r.forward(ctx, true); err != nil {
		return err
	}
	if err := r.backward(ctx); err == nil || !strings.Contains(err.Error(), "was committed") {
		return errors.Join(errors.New("a rollback was not refused"), err)
	}
	return nil
}

// clearUp deletes what the checks have made, so that they can run again.
func (r *rehearsal) clearUp(ctx context.Context) error {
	leftovers := r.checkJobs
	for _, name := range []string{probeNamespace, ordinaryNamespace} {
		object, err := kube.From(namespace(name, nil))
		if err != nil {
			return err
		}
		leftovers = append(leftovers, object)
	}
	r.checkJobs = nil
	return r.eventually(ctx, func(ctx context.Context) (pending error) {
		for _, object := range leftovers {
			live, err := r.cluster.Read(ctx, object)
			if err == nil && live.GetDeletionTimestamp() == nil {
				err = r.cluster.Delete(ctx, live)
			}
			if !apierrors.IsNotFound(err) {
				pending = cmp.Or(err, fmt.Errorf("%s is still there", kube.Describe(object)))
			}
		}
		return pending
	})
}

// hasOwnLimits is true of a check that takes many boots, and limits each.
func hasOwnLimits(c check) bool {
	return slices.Contains([]string{"re-image", "upgrade", "rollback", "commit"}, c.name)
}
