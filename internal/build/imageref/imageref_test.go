package imageref

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNamesAreReadAsDockerReadsThem(t *testing.T) {
	pin := "@sha256:" + strings.Repeat("a", 64)
	for written, want := range map[string]string{
		"nginx": "docker.io/library/nginx:latest", "docker.io/library/nginx:1.27": "docker.io/library/nginx:1.27", "team/app:1": "docker.io/team/app:1",
		"index.docker.io/nginx": "docker.io/library/nginx:latest", "nginx:1.27" + pin: "docker.io/library/nginx:1.27" + pin, "nginx" + pin: "docker.io/library/nginx" + pin,
		"registry.test:5000/a/b": "registry.test:5000/a/b:latest", "localhost/a:1": "localhost/a:1",
	} {
		ref, err := Parse(written)
		require.NoError(t, err)
		require.Equal(t, want, ref.String())
	}
	for _, written := range []string{"", "Nginx", "a:b:c", "a@sha256:short", "https://a/b"} {
		_, err := Parse(written)
		require.ErrorContains(t, err, "is no image name")
	}
}
