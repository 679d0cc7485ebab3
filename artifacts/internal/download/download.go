// Package download pins and fetches files by URL, through the spec's mirrors.
package download

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/opencontainers/go-digest"

	"imgbuild/internal/build/cache"
	"imgbuild/internal/config/catalog"
	"imgbuild/internal/config/spec"
	"imgbuild/internal/config/yamlfile"
)

// Client downloads into the cache.
type Client struct {
	Mirrors spec.Mirrors
	// SpecFile is the file that a mirror's folder is relative to.
	SpecFile string
	Store    *cache.Store
}

// Resolve returns the digest that upstream publishes, or else that of the file as it is now.
func (c Client) Resolve(ctx context.Context, file catalog.Download) (digest.Digest, error) {
	if file.ChecksumURL == "" {
		blob, err := c.Fetch(ctx, file.URL, "")
		return blob.Digest, err
	}
	blob, err := c.Fetch(ctx, file.ChecksumURL, "")
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(blob.Path)
	if err != nil {
		return "", err
	}
	hex, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	published := digest.NewDigestFromEncoded(digest.SHA256, hex)
	if published.Validate() != nil {
		return "", fmt.Errorf("%s holds no SHA-256; check the mirror for it", file.ChecksumURL)
	}
	return published, nil
}

// Fetch returns the file, verified against want unless that is empty.
func (c Client) Fetch(ctx context.Context, address string, want digest.Digest) (cache.Blob, error) {
	blob, err := c.Store.Fetch(want, func() (io.ReadCloser, error) { return c.open(ctx, address) })
	if err != nil {
		return blob, fmt.Errorf("download %s: %w", address, err)
	}
	return blob, nil
}

func (c Client) open(ctx context.Context, address string) (io.ReadCloser, error) {
	mirror, rest, mirrored := c.Mirrors.Find(address)
	if mirrored && mirror.IsFolder() {
		file, err := os.Open(yamlfile.PathIn(c.SpecFile, mirror.To+rest))
		if err != nil {
			return nil, fmt.Errorf("%w; put the file there, or change the mirror for %s", err, mirror.From)
		}
		return file, nil
	}
	if mirrored {
		address = strings.TrimSuffix(mirror.To, "/") + rest
	}
	body, err := get(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("%w; check the network, or map the URL to a mirror or folder under `mirrors`", err)
	}
	return body, nil
}

func get(ctx context.Context, address string) (io.ReadCloser, error) {
	client := retryablehttp.NewClient()
	client.Logger, client.RetryMax, client.RetryWaitMin = nil, 3, 250*time.Millisecond
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler
	client.HTTPClient.Transport = Transport()
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, &url.Error{Op: "Get", URL: request.URL.Redacted(), Err: fmt.Errorf("the server answered %s", response.Status)}
	}
	return cache.Download{ReadCloser: response.Body, Name: path.Base(request.URL.Path), Size: response.ContentLength}, nil
}
