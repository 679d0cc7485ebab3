package publish

import (
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"imgbuild/internal/build/fault"
)

// Version is one image that imgbuild published, in every region that was looked at.
type Version struct {
	// Name is the AMI's name, or the gallery version's number.
	Name string `json:"name"`
	// Image is the spec's name on AWS, and the definition's on Azure.
	Image   string        `json:"image"`
	Digest  digest.Digest `json:"digest"`
	Created time.Time     `json:"created"`
	// IDs are by region. On Azure they are all the same.
	IDs map[string]string `json:"ids"`
}

// SortVersions puts the oldest first.
func SortVersions(versions []Version) {
	slices.SortStableFunc(versions, func(a, b Version) int { return a.Created.Compare(b.Created) })
}

// Selection says which versions to remove: those with the Names, or else all of Image but the newest Keep.
type Selection struct {
	Names []string
	Image string
	Keep  int
}

// From picks among versions that are sorted. A name that is not among them is an error.
func (s Selection) From(versions []Version) ([]Version, error) {
	switch {
	case (len(s.Names) == 0) == (s.Keep == 0) || s.Keep < 0:
		return nil, fault.Inputf("either name the versions to remove, or give --keep with 1 or more")
	case s.Keep > 0 && s.Image == "":
		return nil, fault.Inputf("--keep counts the versions of one image; name its spec with -f")
	case s.Keep > 0:
		own := slices.DeleteFunc(slices.Clone(versions), func(v Version) bool { return v.Image != s.Image })
		return own[:max(0, len(own)-s.Keep)], nil
	}
	for _, name := range s.Names {
		if !slices.ContainsFunc(versions, func(v Version) bool { return v.Name == name }) {
			return nil, fault.Inputf("imgbuild has published no %q here, so nothing was removed; `imgbuild publish list` shows what it has", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(versions), func(v Version) bool { return !slices.Contains(s.Names, v.Name) }), nil
}
