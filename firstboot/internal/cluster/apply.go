package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"imgbuild/firstboot/internal/staticpods"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/kube"
	"imgbuild/internal/contract/status"
)

func (b *bootstrap) apply(ctx context.Context, progress *steps.Progress, step status.Step) error {
	if b.record.supersedes(b.me.Cluster.Addons) {
		progress.Note(status.Note{Kind: status.NoteSuperseded})
		return nil
	}
	// kube-proxy may be no newer than the version that the API server emulates.
	if step == status.StepKubeProxy && b.me.HeldAt != "" {
		progress.Note(status.Note{Kind: status.NoteHeld, Name: b.me.HeldAt})
		return nil
	}
	for _, object := range b.objects[step] {
		if b.me.Settings.SlowMachine && step != status.StepManifests {
			if err := kube.EditPodSpec(object, func(pod *corev1.PodSpec) error { staticpods.AdaptToSlowMachine(pod); return nil }); err != nil {
				return err
			}
		}
		annotate(object, b.me.Cluster.Addons)
	}
	pending := b.objects[step]
	err := progress.Await(ctx, "the API server to accept an object", func(ctx context.Context) (err error) {
		if pending, err = b.applyRound(ctx, progress, pending); err != nil {
			return err
		}
		return b.applyDefaults(ctx, step)
	})
	if err != nil {
		return err
	}
	progress.Note(status.Note{Kind: status.NoteApplied, Count: len(b.objects[step])})
	if step != status.AddonSteps[len(status.AddonSteps)-1] {
		return nil
	}
	return progress.Await(ctx, "the removal of dropped objects", func(ctx context.Context) error { return b.prune(ctx, progress) })
}

// errHookFailed and an object that is invalid in itself are refusals that no later round will change.
var errHookFailed = errors.New("it has failed; delete it to run it again")

func isFinal(err error) bool {
	// A webhook's refusal may be reported as invalid too, and may end once the webhook is ready.
	isInvalid := (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) && !strings.Contains(err.Error(), "admission webhook")
	return isInvalid || errors.Is(err, errHookFailed) || strings.Contains(err.Error(), "failed to create typed patch object")
}

// applyRound tries each object, and returns those that are still to do. One that is refused holds back no other, except
// around a chart's hooks.
func (b *bootstrap) applyRound(ctx context.Context, progress *steps.Progress, objects []*kube.Object) (pending []*kube.Object, err error) {
	var refusals []error
	hasPending, hasPendingHook := map[string]bool{}, map[string]bool{}
	for i, object := range objects {
		annotations := object.GetAnnotations()
		release, isHook := annotations[kube.ReleaseAnnotation], annotations[kube.HookAnnotation] != ""
		if release == "" || !hasPendingHook[release] && (!isHook || !hasPending[release]) {
			err := b.applyObject(ctx, progress, object, isHook)
			if err == nil {
				continue
			}
			if kube.IsUnreachable(err) {
				return append(pending, objects[i:]...), err
			}
			refusals = append(refusals, err)
		}
		pending, hasPending[release], hasPendingHook[release] = append(pending, object), true, hasPendingHook[release] || isHook
	}
	if err = errors.Join(refusals...); err != nil && !slices.ContainsFunc(refusals, func(err error) bool { return !isFinal(err) }) {
		err = steps.Permanent(err)
	}
	return pending, err
}

func (b *bootstrap) applyObject(ctx context.Context, progress *steps.Progress, object *kube.Object, isHook bool) error {
	kind := object.GroupVersionKind().GroupKind().String()
	if kind == "Pod" {
		if err := b.replace(ctx, progress, object, planRestart); err != nil {
			return err
		}
	}
	if isHook && (kind == "Job.batch" || kind == "Pod") {
		return b.runHook(ctx, progress, object)
	}
	err := b.client.Apply(ctx, object)
	// If it would be taken as a new object, it differs from the live one in a field that cannot change.
	if apierrors.IsInvalid(err) && apierrors.IsAlreadyExists(b.client.TryCreate(ctx, object)) {
		return cmp.Or(b.replace(ctx, progress, object, planPrune), err)
	}
	return err
}

// replace deletes the live object if the plan says so, and returns an error until it is gone.
func (b *bootstrap) replace(ctx context.Context, progress *steps.Progress, object *kube.Object, plan planner) error {
	live, err := b.client.Read(ctx, object)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if live.GetDeletionTimestamp() == nil {
		claims, err := kube.Get[corev1.PersistentVolumeClaimList](ctx, b.client, "/api/v1/persistentvolumeclaims")
		if err != nil || plan(live, b.me.Cluster.Addons, claims.Items) != deleteObject {
			return err
		}
		progress.Note(status.Note{Kind: status.NoteReplaced, Name: kube.Describe(live)})
		if err := b.client.Delete(ctx, live); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s is being replaced", kube.Describe(object))
}

// runHook runs a Job or a Pod once for each image, and is nil once that has succeeded.
func (b *bootstrap) runHook(ctx context.Context, progress *steps.Progress, hook *kube.Object) error {
	if err := b.replace(ctx, progress, hook, planPrune); err != nil {
		return err
	}
	if err := b.client.Apply(ctx, hook); err != nil {
		return err
	}
	live, err := b.client.Read(ctx, hook)
	if err != nil {
		return err
	}
	run, err := kube.As[hookRun](live)
	switch {
	case err != nil:
	case run.has(batchv1.JobFailed) || run.Status.Phase == corev1.PodFailed:
		err = errHookFailed
	case run.has(batchv1.JobComplete) || run.Status.Phase == corev1.PodSucceeded:
		return nil
	default:
		err = errors.New("it has not finished")
	}
	return fmt.Errorf("the hook %s: %w", kube.Describe(hook), err)
}

// hookRun is the part of a Job or a Pod that says how it ended.
type hookRun struct {
	Status struct {
		Phase      corev1.PodPhase        `json:"phase"`
		Conditions []batchv1.JobCondition `json:"conditions"`
	} `json:"status"`
}

func (r hookRun) has(kind batchv1.JobConditionType) bool {
	return slices.ContainsFunc(r.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
}
