// Package secretscan finds private keys and machine identities. An image must hold none, since every node would share them.
package secretscan

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/base64"
	"errors"
	"io"
	"path"
	"regexp"
	"slices"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/build/imageref"
)

// Kind is a kind of secret.
type Kind string

// The kinds.
const (
	MachineID  Kind = "a machine id"
	HostKey    Kind = "an SSH host key"
	PrivateKey Kind = "a private key"
)

// Finding is a file that holds a secret.
type Finding struct {
	Path string `json:"path"`
	Kind Kind   `json:"kind"`
}

const (
	window = 1 << 20
	// overlap is longer than any match, so that none is lost between two windows.
	overlap = 4096
)

var (
	// textKey needs key data after the PEM header, since documentation mentions the header alone. The gap between the two
	// allows for PEM's own fields, indentation and JSON's \n.
	textKey = regexp.MustCompile(`(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----[^<>{}]{1,200}?[A-Za-z0-9+/]{40}`)
	// encodedPEM is "-----BEGIN " in base64, as in a kubeconfig or a Secret.
	encodedPEM = regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/]{80,}`)
	machineID  = regexp.MustCompile(`^\s*[0-9a-fA-F]{32}\s*$`)
)

// File returns the kind of secret in a file, or "". It skips ELF files, since libraries carry keys for their self-tests.
func File(name string, content io.Reader) (Kind, error) {
	source := bufio.NewReaderSize(content, min(window, sizeHint(content)))
	for first := true; ; first = false {
		data, err := source.Peek(source.Size())
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		if first {
			if kind := classifyWholeFile(name, data); kind != "" || bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
				return kind, nil
			}
		}
		if holdsKey(data) {
			return PrivateKey, nil
		}
		if err != nil {
			return "", nil
		}
		if _, err := source.Discard(len(data) - overlap); err != nil {
			return "", err
		}
	}
}

// sizeHint returns a buffer size, which is smaller for a small file.
func sizeHint(content io.Reader) int {
	if sized, is := content.(interface{ Size() int64 }); is {
		return int(min(sized.Size(), window)) + 2*overlap
	}
	return window
}

func classifyWholeFile(name string, data []byte) Kind {
	isHostKey, _ := path.Match("ssh_host_*_key", path.Base(name)) // the pattern is valid
	switch {
	case isHostKey && len(data) > 0:
		return HostKey
	case path.Base(name) == "machine-id" && machineID.Match(data):
		return MachineID
	case bytes.HasPrefix(data, []byte("PuTTY-User-Key-File-")) || isDERKey(data):
		return PrivateKey
	}
	return ""
}

func isDERKey(data []byte) bool {
	const sequence, largestKey = 0x30, 16 << 10
	if len(data) == 0 || data[0] != sequence || len(data) > largestKey {
		return false
	}
	_, pkcs8 := x509.ParsePKCS8PrivateKey(data)
	_, pkcs1 := x509.ParsePKCS1PrivateKey(data)
	_, sec1 := x509.ParseECPrivateKey(data)
	return pkcs8 == nil || pkcs1 == nil || sec1 == nil
}

func holdsKey(data []byte) bool {
	if bytes.Contains(data, []byte("PRIVATE KEY")) && textKey.Match(data) {
		return true
	}
	return slices.ContainsFunc(encodedPEM.FindAll(data, -1), func(encoded []byte) bool {
		decoded, _ := base64.StdEncoding.AppendDecode(nil, encoded[:len(encoded)/4*4]) // the pattern matches only valid base64
		return textKey.Match(decoded)
	})
}

// Allowed is a file that may hold a secret: in the container image Image, or on the node if that is zero.
type Allowed struct {
	Path  string
	Image imageref.Ref
}

// Refuse reports the findings that are not allowed. image is the container image that they are in, or zero for the node.
func Refuse(allowed []Allowed, image imageref.Ref, findings []Finding) (problems fault.Problems) {
	for _, found := range findings {
		switch {
		case slices.Contains(allowed, Allowed{Path: found.Path, Image: image}):
		case image == imageref.Ref{}:
			problems.Addf(fault.Position{}, "%s holds %s, which every node and whoever gets the image would share; "+
				"move it to the node config (`imgbuild config --merge`), or list that path under allowSecrets", found.Path, found.Kind)
		case found.Kind != MachineID: // a container's machine id does not identify the node
			problems.Addf(fault.Position{}, "%s in %s holds %s; if it is no secret, list {image: %q, path: %q} under allowSecrets",
				found.Path, image, found.Kind, image, found.Path)
		}
	}
	return problems
}
