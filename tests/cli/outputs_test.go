package cli

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/tests/internal/harness"
)

func newCluster(t *testing.T, more string) harness.Project {
	t.Helper()
	p := harness.NewProject(t, flannelSpec+fiveControllers()+more)
	p.Succeed(t, "secrets", "init")
	return p
}

func TestNoCommandReplacesAnInputOrAKey(t *testing.T) {
	p := newCluster(t, "butane: [site.bu]\nmanifests: [k8s]\n")
	p.Succeed(t, "secrets", "init", "--secrets", "another")
	p.Write(t, "imgbuild.lock", "version: 1\n")
	p.Write(t, "site.bu", "variant: fcos\nversion: 1.6.0\nstorage: {files: [{path: /etc/motd, contents: {local: motd}}]}")
	p.Write(t, "motd", "mine")
	p.Write(t, "k8s/manifest.json", `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}`)
	p.Write(t, "web/manifest.json", `{"name": "not an input"}`)
	p.Succeed(t, "config", "w1", "-o", "w1.ign")
	requireSpared := func(file, want string, args ...string) {
		before := p.Read(t, file)
		require.Contains(t, p.Fail(t, 2, args...), want, args)
		require.Equal(t, before, p.Read(t, file))
	}
	for _, command := range []string{"config w1 -o", "kubeconfig -o", "embed node.raw w1.ign -o", "cache export", "serve --listen 127.0.0.1:0 --state"} {
		for _, file := range []string{
			"imgbuild.yaml", "imgbuild.lock", "site.bu", "motd", "k8s/manifest.json", "secrets/secrets.json", "secrets/root-ca.pem", "another/secrets.json", "another/root-ca.pem",
		} {
			requireSpared(file, "name another output", append(strings.Fields(command), file)...)
		}
	}
	requireSpared("w1.ign", "would replace the input", "embed", "node.raw", "w1.ign", "-o", "w1.ign")
	requireSpared("k8s/manifest.json", "would replace the input", "build", "-o", "k8s")
	requireSpared("web/manifest.json", "was not written by a build", "build", "-o", "web")
	requireSpared("motd", "motd is no folder", "build", "-o", "motd")
	p.Succeed(t, "config", controllerName, "-o", "w1.ign")
	p.Succeed(t, "config", "w1", "-o", "w1.ign")
}

func TestDashMeansStandardOutput(t *testing.T) {
	p := newCluster(t, "")
	config := p.Succeed(t, "config", "w1")
	require.Equal(t, config, p.Succeed(t, "config", "w1", "-o", "-", "--json"))
	require.NoFileExists(t, p.Path("-"))
	p.Write(t, "log", "earlier\n")
	require.Zero(t, p.Exec(t, "sh", "-c", `"$0" config w1 -o /dev/stdout >>log`, harness.Binary).Code)
	require.Equal(t, "earlier\n"+config, p.Read(t, "log"))
	require.Contains(t, p.Fail(t, 2, "build", "-o", "-"), "- is no folder")
}

func TestSecretsStayWhereTheirLinksLead(t *testing.T) {
	p := harness.NewProject(t, flannelSpec+fiveControllers())
	require.NoError(t, os.Symlink("vault", p.Path("secrets")))
	require.Contains(t, p.Fail(t, 2, "secrets", "init"), "is a link to vault, which is not there")
	require.NoError(t, os.MkdirAll(p.Path("vault/lost+found"), 0o755))
	p.Succeed(t, "secrets", "init")
	first := p.Read(t, "vault/secrets.json")

	require.NoError(t, errors.Join(os.Mkdir(p.Path("linked"), 0o700), os.Symlink("../vault/secrets.json", p.Path("linked/secrets.json"))))
	p.Succeed(t, "secrets", "replace-token", "--offline", "--secrets", "linked")
	require.NotEqual(t, first, p.Read(t, "vault/secrets.json"))
	require.Equal(t, "vault\n../vault/secrets.json\n", p.Exec(t, "readlink", "secrets", "linked/secrets.json").Stdout)
}

func TestNodeIsGivenNoOtherIdentity(t *testing.T) {
	p := newCluster(t, "")
	p.Succeed(t, "config", controllerName, "-o", "controller.ign")
	p.Succeed(t, "config", controllerName, "--pointer", "s3://bucket/controller.ign", "-o", "pointer.ign")
	require.Contains(t, p.Fail(t, 2, "config", "w1", "--merge", "controller.ign"), "would replace this node's role and keys")
	require.Contains(t, p.Fail(t, 2, "config", "w1", "--merge", "pointer.ign"), "would discard the node's own config")

	require.Empty(t, p.Exec(t, harness.Binary, "config", "w1").Stderr)
	p.Write(t, "staging.yaml", strings.Replace(p.Read(t, "imgbuild.yaml"), "name: demo", "name: staging", 1))
	require.Contains(t, p.Exec(t, harness.Binary, "config", "w1", "-f", "staging.yaml").Stderr, "holds the secrets of the cluster demo")
}

func TestPointerMustNameAFile(t *testing.T) {
	p := newCluster(t, "")
	for _, url := range []string{"https://files.test", "arn:aws:s3:::bucket/a.ign", "s3://bucket/a/b.ign?versionId=1"} {
		p.Succeed(t, "config", "w1", "--pointer", url)
	}
	for _, url := range []string{"s3:///a.ign", "s3://bucket", "s3://bucket/", "https:/files.test/a.ign", "http://:80/a", "arn:aws:s3:::/a.ign", "arn:aws:s3:::bucket/"} {
		require.Contains(t, p.Fail(t, 2, "config", "w1", "--pointer", url), "is no place to fetch a config from")
	}
}
