package cluster

import (
	"context"
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/kube"
	"imgbuild/internal/node"
)

type bootstrap struct {
	me     self
	client *kube.Client
	// objects is what this image ships.
	objects map[node.Step][]*kube.Object
	// record is the cluster's, and outdated is true if it is of a newer image than this.
	record   record
	outdated bool
}

// Bootstrap applies the addons in order and returns when the node is ready.
// Nothing before the last step waits for a Ready node: that takes the network
// addon, which takes the pod security settings.
func Bootstrap(ctx context.Context) error {
	b := &bootstrap{}
	all := []steps.Step{{Name: node.StepAPIServer, Run: b.awaitAPIServer}}
	for _, name := range node.AddonSteps {
		all = append(all, steps.Step{Name: name, Run: func(ctx context.Context, progress *steps.Progress) error {
			return b.apply(ctx, progress, name)
		}})
	}
	return steps.Run(ctx, steps.Console, append(all, steps.Step{Name: node.StepReady, Run: b.awaitReady})...)
}

func (b *bootstrap) awaitAPIServer(ctx context.Context, progress *steps.Progress) (err error) {
	if b.me, err = readSelf(); err != nil {
		return err
	}
	kubeconfig, err := os.ReadFile(node.AdminKubeconfig)
	if err != nil {
		return err
	}
	if b.client, err = kube.Connect(kubeconfig); err != nil {
		return err
	}
	err = progress.Await(ctx, "the API server", func(ctx context.Context) error {
		body, err := b.client.Raw(ctx, "/readyz")
		for line := range strings.Lines(string(body)) {
			if strings.HasPrefix(line, "[-]") {
				return fmt.Errorf("its check %s", line[len("[-]"):])
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := activate(b.me, apiClients...); err != nil {
		return err
	}
	if err := b.readObjects(); err != nil {
		return err
	}
	return progress.Await(ctx, "the cluster's record of its addons", b.claim)
}

func (b *bootstrap) readObjects() error {
	b.objects = map[node.Step][]*kube.Object{}
	for _, step := range node.AddonSteps {
		data, err := os.ReadFile(step.ObjectsFile())
		if err != nil {
			return err
		}
		if b.objects[step], err = kube.Decode(data); err != nil {
			return fmt.Errorf("%s: %w", step.ObjectsFile(), err)
		}
	}
	return nil
}

func (b *bootstrap) apply(ctx context.Context, progress *steps.Progress, step node.Step) error {
	if b.outdated {
		progress.Note("skipped: the cluster has a newer image's addons; to apply these, build with a higher `revision`")
		return nil
	}
	for _, object := range b.objects[step] {
		if b.me.settings.SlowMachine && step != node.StepManifests {
			if err := kube.EditPodSpec(object, func(pod *corev1.PodSpec) error { adaptToSlowMachine(pod); return nil }); err != nil {
				return err
			}
		}
		stamp(object, b.me.Addons)
		err := progress.Await(ctx, "the API server to accept an object", func(ctx context.Context) error { return b.client.Apply(ctx, object) })
		if err != nil {
			return err
		}
	}
	progress.Note(fmt.Sprintf("%d applied", len(b.objects[step])))
	if step != node.AddonSteps[len(node.AddonSteps)-1] {
		return nil
	}
	return progress.Await(ctx, "the removal of dropped objects", func(ctx context.Context) error { return b.prune(ctx, progress) })
}
