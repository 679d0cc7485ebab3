package acceptance

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
)

// exec runs a command in a probe pod as `kubectl exec` does: through the API server, which verifies the kubelet.
func (s *suite) exec(ctx context.Context, pod string, command ...string) (string, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(s.kubeconfig)
	if err != nil {
		return "", err
	}
	query := url.Values{"command": command, "stdout": {"true"}, "stderr": {"true"}}
	address, err := url.Parse(config.Host + "/api/v1/namespaces/" + probeNamespace + "/pods/" + pod + "/exec?" + query.Encode())
	if err != nil {
		return "", err
	}
	executor, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, address)
	if err != nil {
		return "", err
	}
	var stdout, stderr bytes.Buffer
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil {
		if ctx.Err() != nil {
			return "", err // the streams may still be written to
		}
		return "", fmt.Errorf("%s: %w", strings.TrimSpace(stderr.String()), err)
	}
	return stdout.String(), nil
}
