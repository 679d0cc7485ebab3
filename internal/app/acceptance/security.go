package acceptance

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"imgbuild/internal/contract/kube"
)

const (
	ordinaryNamespace = "imgbuild-test-ordinary"
	ordinaryUser      = "imgbuild-test-user"
)

func (s *suite) podSecurity(ctx context.Context) error {
	mayEdit := &rbacv1.RoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "RoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: ordinaryUser, Namespace: ordinaryNamespace},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "edit"},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: ordinaryUser}},
	}
	if err := s.apply(ctx, namespace(ordinaryNamespace, nil), mayEdit); err != nil {
		return err
	}
	user, err := kube.Connect(s.kubeconfig, func(config *rest.Config) { config.Impersonate.UserName = ordinaryUser })
	if err != nil {
		return err
	}
	create := func(ctx context.Context, pod *corev1.Pod) error {
		object, err := kube.From(pod)
		if err != nil {
			return err
		}
		return user.Create(ctx, object)
	}
	// The plain pod goes first, so that a refusal cannot be for want of a role or a service account.
	if err := s.eventually(ctx, func(ctx context.Context) error { return create(ctx, s.plainPod(ordinaryNamespace, "plain")) }); err != nil {
		return err
	}
	privileged := s.plainPod(ordinaryNamespace, "privileged")
	privileged.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	refusal := "violates PodSecurity "
	if s.image.PodSecurityPolicy {
		refusal = "PodSecurityPolicy: unable to admit pod"
	}
	switch err := create(ctx, privileged); {
	case err == nil:
		return errors.New("the privileged pod was admitted")
	case !strings.Contains(err.Error(), refusal):
		return fmt.Errorf("the privileged pod was refused for another reason: %w", err)
	}
	_, err = s.awaitPod(ctx, ordinaryNamespace, "plain")
	return err
}
