package acceptance

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestEverySystemProbeMustHaveSucceeded(t *testing.T) {
	probed := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", LivenessProbe: &corev1.Probe{}}}}
	pods := []corev1.Pod{
		{Spec: probed, ObjectMeta: metav1.ObjectMeta{Name: "coredns-1", UID: "dns", Labels: map[string]string{"k8s-app": "kube-dns"}}},
		{Spec: probed, ObjectMeta: metav1.ObjectMeta{Name: "a-users-own", UID: "own"}},
		{Spec: probed, ObjectMeta: metav1.ObjectMeta{
			Name: "kube-scheduler-a", UID: "mirror", Labels: map[string]string{"tier": "control-plane"},
			Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "static"},
		}},
	}
	count := func(uid, kind, result string) string {
		return fmt.Sprintf("prober_probe_total{container=\"main\",namespace=\"kube-system\",pod=\"x\",pod_uid=%q,probe_type=%q,result=%q} 2\n", uid, kind, result)
	}
	const head = "# TYPE prober_probe_total counter\n"
	scheduler := head + count("static", "Liveness", "successful")

	require.NoError(t, requireProbesPassed(pods, []byte(scheduler+count("dns", "Liveness", "failed")+count("dns", "Liveness", "successful"))))
	for metrics, want := range map[string]string{
		"": "pod coredns-1 has never succeeded",
		scheduler + count("dns", "Liveness", "failed"):      "the Liveness probe of container main in pod coredns-1",
		scheduler + count("dns", "Readiness", "successful"): "the Liveness probe of container main in pod coredns-1",
		head + count("dns", "Liveness", "successful"):       "pod kube-scheduler-a has never succeeded",
		"<html>": "the kubelet's probe metrics",
	} {
		require.ErrorContains(t, requireProbesPassed(pods, []byte(metrics)), want)
	}
}
