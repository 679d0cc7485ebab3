// Package imageref reads image names as Docker and containerd do.
package imageref

import (
	"fmt"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// Ref is a full image name. It has a tag, a digest or both.
type Ref struct {
	Repository string
	Tag        string
	Digest     digest.Digest
}

// Parse fills in Docker's defaults: nginx is docker.io/library/nginx:latest.
func Parse(text string) (Ref, error) {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return Ref{}, fmt.Errorf("%q is no image name: %w", text, err)
	}
	ref := Ref{Repository: named.Name()}
	named = reference.TagNameOnly(named)
	if tagged, is := named.(reference.Tagged); is {
		ref.Tag = tagged.Tag()
	}
	if digested, is := named.(reference.Digested); is {
		ref.Digest = digested.Digest()
	}
	return ref, nil
}

func (r Ref) String() string {
	text := r.Repository
	if r.Tag != "" {
		text += ":" + r.Tag
	}
	if r.Digest != "" {
		text += "@" + r.Digest.String()
	}
	return text
}

// Names lists the image's names on a node: by tag, if it has one, and by its resolved digest.
func (r Ref) Names(resolved digest.Digest) []string {
	byDigest := Ref{Repository: r.Repository, Digest: resolved}.String()
	if r.Tag == "" {
		return []string{byDigest}
	}
	return []string{Ref{Repository: r.Repository, Tag: r.Tag}.String(), byDigest}
}

// MarshalText implements encoding.TextMarshaler.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Ref) UnmarshalText(text []byte) (err error) {
	*r, err = Parse(string(text))
	return err
}
