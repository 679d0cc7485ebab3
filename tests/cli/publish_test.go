package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/images"
	"imgbuild/images/publish/azure"
	"imgbuild/internal/build/cache"
	"imgbuild/internal/testkit"
	"imgbuild/tests/internal/fakecloud"
	"imgbuild/tests/internal/harness"
)

const publishSettings = `
publish:
  aws: {region: eu-west-1, name: from-the-spec, tags: {team: a}}
  azure: {resourceGroup: images, location: westeurope, gallery: nodes, version: 1.0.0, cloud: %q}
`

func TestPublishing(t *testing.T) {
	t.Parallel()
	aws, az := fakecloud.NewAWS(t), fakecloud.NewAzure(t)
	p := harness.NewProject(t, flannelSpec+newMirror(t).Spec()+fmt.Sprintf(publishSettings, az.URL))
	p.Lock(t)
	p.Succeed(t, "build", "--format", "raw,vhd,qcow2")
	p.Succeed(t, "build", "--format", "vhd", "-o", "again")
	p.Env = append(aws.Environment(), az.Environment()...)
	built := harness.Decode[images.Manifest](t, p.Read(t, "out/manifest.json")).Files
	raw, vhd := built[0], built[2]
	report := func(digest fmt.Stringer, passed bool) {
		p.Write(t, "out/demo.raw.test-report/report.json", fmt.Sprintf(`{"version": 1, "digest": %q, "passed": %t}`, digest, passed))
	}

	t.Run("qemu-img finds the VHD identical to the raw disk", func(t *testing.T) {
		require.Contains(t, testkit.Outside(t, "qemu-img", "compare", "-f", "raw", "-F", "vpc", p.Path("out/demo.raw"), p.Path("out/demo.vhd")), "Images are identical")
		require.Contains(t, testkit.Outside(t, "qemu-img", "info", "-f", "vpc", p.Path("out/demo.vhd")), fmt.Sprintf("(%d bytes)", raw.Size))
		require.Contains(t, p.Read(t, "again/SHA256SUMS"), vhd.Digest.Encoded())
	})

	t.Run("each refusal has its own override", func(t *testing.T) {
		p.Write(t, "node.ign", `{"ignition": {"version": "3.4.0"}}`)
		p.Succeed(t, "embed", "out/demo.raw", "node.ign", "-o", "stamped.raw")
		for _, cloud := range []string{"aws", "azure"} {
			require.NotContains(t, p.Fail(t, 2, "publish", cloud, "stamped.raw", "--allow-untested"), "test report")
			require.NotContains(t, p.Fail(t, 2, "publish", cloud, "stamped.raw", "--allow-node-config"), "embedded node config")
			p.Succeed(t, "publish", cloud, "stamped.raw", "--allow-node-config", "--allow-untested", "--dry-run")
		}
		report(vhd.Digest, true)
		require.Contains(t, p.Fail(t, 2, "publish", "aws", "out/demo.raw"), "is on another file")
		report(raw.Digest, false)
		require.Contains(t, p.Fail(t, 2, "publish", "aws", "out/demo.raw"), "says that it failed")
		for args, want := range map[string]string{
			"aws x --name a+b": "is no AMI name", "aws x --share-with 123": "is no account id", "azure x --gallery my-nodes": "but no dash",
			"azure x --version 1.2.3-rc1": "with no suffix", "azure x --tag a/b=c": "a character that the cloud refuses", "aws x --parallel 0": "--parallel takes",
		} {
			require.Contains(t, p.Fail(t, 2, strings.Fields("publish "+args)...), want)
		}
		require.Empty(t, append(aws.Billable(), az.Billable()...))
	})

	report(raw.Digest, true)
	t.Run("any format puts up the tested disk", func(t *testing.T) {
		ids := harness.Decode[map[string]string](t, p.Succeed(t, "publish", "aws", "out/demo.qcow2", "--report", "out/demo.raw.test-report", "--name", "by-flag", "--tag", "b=c", "--json"))
		image := aws.Images[ids["eu-west-1"]]
		require.Equal(t, []string{"by-flag", "a", "c"}, []string{image.Name, image.Tags["team"], image.Tags["b"]})
		uploaded, err := cache.HashFile(aws.Disk(aws.Snapshots[image.Snapshot], raw.Size))
		require.NoError(t, err)
		require.Equal(t, raw.Digest, uploaded.Digest)
		require.Equal(t, "eu-west-1 "+ids["eu-west-1"]+"\n", p.Succeed(t, "publish", "aws", "out/demo.raw", "--name", "by-flag"))

		result := harness.Decode[azure.Result](t, p.Succeed(t, "publish", "azure", "out/demo.vhd", "--report", "out/demo.raw.test-report", "--json"))
		require.Equal(t, []string{result.ID}, az.Billable())
		uploaded, err = cache.HashFile(az.Versions["/galleries/nodes/images/demo/versions/1.0.0"].VHD)
		require.NoError(t, err)
		require.Equal(t, vhd.Digest, uploaded.Digest)
	})

	t.Run("what was published is listed and removed", func(t *testing.T) {
		for cloud, name := range map[string]string{"aws": "by-flag", "azure": "1.0.0"} {
			require.Regexp(t, `^2026-\S+ \S+  sha256:\w{12}  `+name+"  \\S+\n$", p.Succeed(t, "publish", "list", cloud))
			require.Equal(t, "[]\n", p.Succeed(t, "publish", "remove", cloud, "--keep", "1", "--json"))
			require.Contains(t, p.Succeed(t, "publish", "remove", cloud, name), name)
		}
		require.Empty(t, append(aws.Billable(), az.Billable()...))
	})

	t.Run("Ctrl-C lists what is left", func(t *testing.T) { checkInterruption(t, p, aws) })
	t.Run("memory does not grow with the image", func(t *testing.T) { checkMemory(t, p) })
}

func checkInterruption(t *testing.T, p harness.Project, aws *fakecloud.AWS) {
	t.Helper()
	var stderr bytes.Buffer
	cmd, before, uploading := p.Command(t, harness.Binary, "publish", "aws", "out/demo.raw"), aws.Billable(), make(chan struct{})
	began := sync.OnceFunc(func() { close(uploading) })
	aws.SetFaults(func(operation string, _ int) fakecloud.Fault {
		if operation == "PutSnapshotBlock" {
			began()
		}
		return map[string]fakecloud.Fault{"PutSnapshotBlock": fakecloud.Throttle, "DeleteSnapshot": fakecloud.Deny}[operation]
	})
	defer aws.SetFaults(nil)
	cmd.Stderr = &stderr
	require.NoError(t, cmd.Start())
	<-uploading
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Error(t, cmd.Wait())
	left := aws.Billable()[len(before):]
	require.Len(t, left, 1)
	require.Regexp(t, `imgbuild: interrupted\n.*may be billed.*\n  the snapshot `+left[0]+` in eu-west-1`, stderr.String())
}

// The root's partition is stretched with zeros, which go up as any other blocks do. The image loses its
// checksums, and so is taken as one of the first release.
func checkMemory(t *testing.T, p harness.Project) {
	t.Helper()
	image, err := os.OpenFile(p.Path("stamped.raw"), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = image.WriteAt(make([]byte, 4<<10), 28<<10)
	require.NoError(t, errors.Join(err, image.Truncate(1<<30+1<<20), image.Close()))
	testkit.Outside(t, "sgdisk", "--move-second-header", "--delete=3", fmt.Sprintf("--new=3:130M:%d", 1<<30/512-1), p.Path("stamped.raw"))
	for _, args := range []string{"aws --name large", "azure --version 2.0.0"} {
		cmd := p.Command(t, harness.Binary, strings.Fields("publish "+args+" stamped.raw --allow-node-config --allow-untested --parallel 128")...)
		said, peak := harness.RunMeasured(t, cmd)
		require.Contains(t, said, "upload: 1025 MiB")
		t.Logf("%s: %d MB", args, peak/1e6)
		require.Less(t, peak, int64(256e6))
	}
}
