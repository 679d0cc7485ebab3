//go:build qemu || long

package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"imgbuild/internal/kube"
	"imgbuild/internal/node"
)

// kubelet stands in for the real one, which cannot run containers here. It runs
// the static pods' commands, and with the node's own credentials registers the
// node and reports its pods as running. As in a real cluster, the node is Ready
// only once a network addon's pod has been admitted.
type kubelet struct {
	cluster
	version string
	started map[string]bool
}

func (k *kubelet) run() {
	k.started = map[string]bool{}
	for ctx := k.t.Context(); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		if err := errors.Join(k.startStaticPods(ctx), k.report(ctx)); err != nil {
			_ = os.WriteFile("/run/kubelet.log", []byte(err.Error()+"\n"), 0o644) // shown if the test fails
		}
	}
}

func (k *kubelet) startStaticPods(ctx context.Context) error {
	files, _ := filepath.Glob(node.StaticPodDir + "/*.yaml")
	for _, file := range files {
		if k.started[file] {
			continue
		}
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		var pod corev1.Pod
		if err := yaml.UnmarshalStrict(data, &pod); err != nil {
			return err
		}
		container := pod.Spec.Containers[0]
		variables := []string{"$$", "$"}
		for _, v := range container.Env {
			variables = append(variables, "$("+v.Name+")", v.Value)
		}
		cmd := exec.CommandContext(ctx, program(container.Command[0]))
		for _, argument := range container.Command[1:] {
			cmd.Args = append(cmd.Args, strings.NewReplacer(variables...).Replace(argument))
		}
		if cmd.Stderr, err = os.Create("/run/" + pod.Name + ".log"); err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		k.started[file] = true
	}
	return nil
}

func (k *kubelet) report(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", node.Kubelet.Secret(node.Kubeconfig))
	if err != nil {
		return err
	}
	config.QPS = -1
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	nodes, pods := api.Resource(corev1.SchemeGroupVersion.WithResource("nodes")), api.Resource(corev1.SchemeGroupVersion.WithResource("pods"))
	if _, err := nodes.Get(ctx, nodeName, metav1.GetOptions{}); err != nil {
		return k.register(ctx, nodes)
	}
	own, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
	if err != nil {
		return err
	}
	ready, now := corev1.ConditionFalse, time.Now().UTC().Format(time.RFC3339)
	for _, listed := range own.Items {
		pod, err := kube.As[corev1.Pod](&listed)
		if err != nil {
			return err
		}
		if pod.Spec.HostNetwork && pod.Labels["k8s-app"] != "kube-proxy" {
			ready = corev1.ConditionTrue
		}
		if pod.DeletionTimestamp != nil {
			err = pods.Namespace(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
		} else if kube.PodReady(pod) != nil {
			const running = `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`
			_, err = pods.Namespace(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, []byte(running), metav1.PatchOptions{}, "status")
		}
		if err != nil {
			return err
		}
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	status := fmt.Appendf(nil, `{"status": {"nodeInfo": {"bootID": %q, "kubeletVersion": %q}, "capacity": {"cpu": "8", "memory": "8Gi", "pods": "110"},
		"conditions": [{"type": "Ready", "status": %q, "lastHeartbeatTime": %q}]}}`, strings.TrimSpace(string(bootID)), k.version, ready, now)
	_, err = nodes.Patch(ctx, nodeName, types.MergePatchType, status, metav1.PatchOptions{}, "status")
	return err
}

func (k *kubelet) register(ctx context.Context, nodes dynamic.ResourceInterface) error {
	data, err := os.ReadFile(node.KubeletConfig)
	if err != nil {
		return err
	}
	var config struct{ RegisterWithTaints []corev1.Taint }
	if err := yaml.Unmarshal(data, &config); err != nil {
		return err
	}
	me, err := kube.From(&corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: nodeName, Labels: map[string]string{corev1.LabelOSStable: "linux"}},
		Spec:       corev1.NodeSpec{Taints: config.RegisterWithTaints},
	})
	if err != nil {
		return err
	}
	_, err = nodes.Create(ctx, me, metav1.CreateOptions{})
	return err
}
