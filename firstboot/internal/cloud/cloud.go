// Package cloud does what AWS and Azure ask of a machine, and reads what they tell it.
package cloud

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/contract/platforms"
)

const metadataService = "http://169.254.169.254"

// Detect goes by the DMI strings.
func Detect() platforms.Platform {
	const azureAssetTag = "7783-7084-3265-9085-8269-3286-77"
	switch vendor := host.ReadLine("/sys/class/dmi/id/sys_vendor"); {
	case vendor == "Amazon EC2":
		return platforms.AWS
	case host.ReadLine("/sys/class/dmi/id/chassis_asset_tag") == azureAssetTag:
		return platforms.Azure
	case vendor == "QEMU":
		return platforms.QEMU
	}
	return platforms.Metal
}

// Launch is what a machine was given when it was created.
type Launch struct {
	HostName string
	SSHKeys  []string
	// HasUserData is set on Azure only.
	HasUserData bool
}

// ReadLaunch asks the metadata service of a cloud.
func ReadLaunch(ctx context.Context, platform platforms.Platform) (launch Launch, err error) {
	if platform == platforms.AWS {
		launch, err = readAWS(ctx)
	} else {
		launch, err = readAzure(ctx)
	}
	launch.HostName = hostName(launch.HostName)
	return launch, err
}

var notInHostName = regexp.MustCompile(`[^a-z0-9.]+`)

// hostName makes a node's name of a cloud's, which may be several, too long, or have a scale set's underscore.
func hostName(given string) string {
	const longest = 63
	name, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(given)), " ")
	if len(name) > longest {
		name, _, _ = strings.Cut(name, ".")
	}
	name = notInHostName.ReplaceAllString(name, "-")
	return strings.Trim(name[:min(len(name), longest)], "-.")
}

// TimeServer is the cloud's own, if the platform is one.
func TimeServer(platform platforms.Platform) string {
	return map[platforms.Platform]string{platforms.AWS: "169.254.169.123", platforms.Azure: "time.windows.com"}[platform]
}

var errNotFound = errors.New("404 Not Found")

// request never goes through a proxy.
func request(ctx context.Context, method, url string, header http.Header, body string) (string, error) {
	prepared, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	prepared.Header = header
	client := http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(prepared)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		answer, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
		return string(answer), err
	case http.StatusNotFound:
		return "", fmt.Errorf("%s: %w", url, errNotFound)
	}
	return "", fmt.Errorf("%s: %s", url, response.Status)
}
