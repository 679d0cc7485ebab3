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
	Agent
	me     self
	client *kube.Client
}

// Bootstrap applies the addons in order and returns when the node is ready.
// Nothing before the last step waits for a Ready node: that takes the network
// addon, which takes the pod security settings.
func (a Agent) Bootstrap(ctx context.Context) error {
	b := &bootstrap{Agent: a}
	all := []steps.Step{{Name: node.StepAPIServer, Run: b.awaitAPIServer}}
	for _, name := range node.AddonSteps {
		all = append(all, steps.Step{Name: name, Run: func(ctx context.Context, progress *steps.Progress) error {
			return b.apply(ctx, progress, name)
		}})
	}
	return steps.Run(ctx, a.Report, append(all, steps.Step{Name: node.StepReady, Run: b.awaitReady})...)
}

func (b *bootstrap) awaitAPIServer(ctx context.Context, progress *steps.Progress) (err error) {
	if b.me, err = b.self(); err != nil {
		return err
	}
	kubeconfig, err := os.ReadFile(b.Root + node.AdminKubeconfig)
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
	return b.activate(b.me, apiClients...)
}

func (b *bootstrap) objects(step node.Step) ([]*kube.Object, error) {
	data, err := os.ReadFile(b.Root + step.ObjectsFile())
	if err != nil {
		return nil, err
	}
	return kube.Decode(data)
}

func (b *bootstrap) apply(ctx context.Context, progress *steps.Progress, step node.Step) error {
	objects, err := b.objects(step)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if b.me.settings.SlowMachine && step != node.StepManifests {
			if err := kube.EditPodSpec(object, func(pod *corev1.PodSpec) error { adaptToSlowMachine(pod); return nil }); err != nil {
				return err
			}
		}
		err := progress.Await(ctx, "the API server to accept an object", func(ctx context.Context) error { return b.client.Apply(ctx, object) })
		if err != nil {
			return err
		}
	}
	progress.Note(fmt.Sprintf("%d objects", len(objects)))
	return nil
}
