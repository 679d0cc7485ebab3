package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/opencontainers/go-digest"

	"imgbuild/artifacts/internal/download"
	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/imageref"
)

type registry struct {
	repository name.Repository
	ref        imageref.Ref
	puller     *remote.Puller
}

// Registry reads ref from a repository, which may start with http:// or
// https://. Credentials come from Docker's and Podman's files.
func Registry(repository string, ref imageref.Ref) (Source, error) {
	return openRegistry(repository, ref)
}

func openRegistry(repository string, ref imageref.Ref) (registry, error) {
	var options []name.Option
	repository, plain := strings.CutPrefix(strings.TrimPrefix(repository, "https://"), "http://")
	if plain {
		options = append(options, name.Insecure)
	}
	parsed, err := name.NewRepository(repository, options...)
	if err != nil {
		return registry{}, fault.Inputf("image %s: %v; check `mirrors`", ref, err)
	}
	puller, err := remote.NewPuller(
		remote.WithTransport(download.Transport()),
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithRetryBackoff(remote.Backoff{Duration: 250 * time.Millisecond, Factor: 3, Jitter: 0.1, Steps: 4}))
	return registry{parsed, ref, puller}, err
}

func (r registry) Resolve(ctx context.Context) (digest.Digest, error) {
	if r.ref.Digest != "" {
		return r.ref.Digest, nil
	}
	found, err := r.puller.Get(ctx, r.repository.Tag(r.ref.Tag))
	if err != nil {
		return "", r.withRemedy(err)
	}
	return toDigest(found.Digest), nil
}

func (r registry) Manifest(ctx context.Context, d digest.Digest) (io.ReadCloser, error) {
	found, err := r.puller.Get(ctx, r.repository.Digest(d.String()))
	if err != nil {
		return nil, r.withRemedy(err)
	}
	return io.NopCloser(bytes.NewReader(found.Manifest)), nil
}

func (r registry) Blob(ctx context.Context, d digest.Digest) (io.ReadCloser, error) {
	layer, err := r.puller.Layer(ctx, r.repository.Digest(d.String()))
	if err != nil {
		return nil, r.withRemedy(err)
	}
	body, err := layer.Compressed()
	if err != nil {
		return nil, r.withRemedy(err)
	}
	return verifiedBody{body, r}, nil
}

// verifiedBody adds advice for the user to the library's checksum error, which comes at the end of a read.
type verifiedBody struct {
	io.ReadCloser
	from registry
}

func (b verifiedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w; %s sent a damaged blob: try again, or use another mirror", err, b.from.repository.RegistryStr())
	}
	return n, err
}

func (r registry) withRemedy(err error) error {
	remedy := "check the network, or map the registry to a mirror or folder under `mirrors`"
	if refusal, is := errors.AsType[*transport.Error](err); is {
		switch refusal.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			remedy = "check the name, and log in with `docker login " + r.repository.RegistryStr() + "`"
		case http.StatusNotFound:
			remedy = "check the name and tag; if the pinned digest is gone, run `imgbuild lock --update`"
		}
	}
	return fmt.Errorf("%w; %s", err, remedy)
}
