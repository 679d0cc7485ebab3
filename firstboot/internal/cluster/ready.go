package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/kube"
	"imgbuild/internal/node"
)

// awaitReady trusts only what was reported in this boot: after a power cut the
// API still says that everything is ready.
func (b *bootstrap) awaitReady(ctx context.Context, progress *steps.Progress) error {
	if err := progress.Await(ctx, "the node", b.nodeReady); err != nil {
		return err
	}
	if err := progress.Await(ctx, "the node's role label", b.labelNode); err != nil {
		return err
	}
	for _, step := range []node.Step{node.StepKubeProxy, node.StepNetwork, node.StepDNS} {
		objects, err := b.objects(step)
		if err != nil {
			return err
		}
		for _, object := range objects {
			if kind := object.GetKind(); kind != "DaemonSet" && kind != "Deployment" {
				continue
			}
			err := progress.Await(ctx, kube.Describe(object), func(ctx context.Context) error { return b.workloadReady(ctx, object) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bootstrap) nodeReady(ctx context.Context) error {
	me, err := kube.Get[corev1.Node](ctx, b.client, "/api/v1/nodes/"+b.me.name)
	if err != nil {
		return err
	}
	if me.Status.NodeInfo.BootID != host.ReadLine("/proc/sys/kernel/random/boot_id") {
		return errors.New("the kubelet has not reported since this boot")
	}
	return kube.NodeReady(me)
}

// labelNode sets what NodeRestriction forbids the kubelet to.
func (b *bootstrap) labelNode(ctx context.Context) error {
	me := &kube.Object{}
	me.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Node"))
	me.SetName(b.me.name)
	me.SetLabels(map[string]string{"node-role.kubernetes.io/control-plane": ""})
	return b.client.Apply(ctx, me)
}

// workloadReady wants a DaemonSet's pod on this node, or any one of a Deployment's.
func (b *bootstrap) workloadReady(ctx context.Context, object *kube.Object) error {
	workload, err := kube.As[appsv1.DaemonSet](object) // a Deployment's selector is in the same place
	if err != nil {
		return err
	}
	query := url.Values{"labelSelector": {metav1.FormatLabelSelector(workload.Spec.Selector)}}
	if object.GetKind() == "DaemonSet" {
		query.Set("fieldSelector", "spec.nodeName="+b.me.name)
	}
	pods, err := kube.Get[corev1.PodList](ctx, b.client, "/api/v1/namespaces/"+workload.Namespace+"/pods?"+query.Encode())
	if err != nil {
		return err
	}
	err = errors.New("it has no pod yet")
	for _, pod := range pods.Items {
		if err = kube.PodReady(pod); err == nil && pod.Spec.NodeName == b.me.name {
			err = startedThisBoot(pod)
		}
		if err == nil {
			break
		}
	}
	return err
}

func startedThisBoot(pod corev1.Pod) error {
	var info syscall.Sysinfo_t
	if err := syscall.Sysinfo(&info); err != nil {
		return err
	}
	booted := time.Now().Add(-time.Duration(info.Uptime) * time.Second)
	for _, container := range pod.Status.ContainerStatuses {
		if running := container.State.Running; running == nil || running.StartedAt.Time.Before(booted) {
			return fmt.Errorf("pod %s has not started since this boot", pod.Name)
		}
	}
	return nil
}
