package artifacts

import (
	"imgbuild/artifacts/internal/oci"
)

// CacheImage is a place in a registry for a cache's entries.
type CacheImage = oci.CacheImage

// ParseCacheImage reads an image name, which may start with http://.
func ParseCacheImage(name string) (CacheImage, error) { return oci.ParseCacheImage(name) }
