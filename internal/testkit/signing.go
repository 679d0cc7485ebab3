package testkit

import (
	"path/filepath"
	"testing"
)

// SigningKey makes NAME.key and NAME.crt in dir as the manual says to, and returns the spec's line for them.
func SigningKey(t *testing.T, dir, name string) string {
	t.Helper()
	Outside(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "3650", "-subj", "/CN="+name,
		"-keyout", filepath.Join(dir, name+".key"), "-out", filepath.Join(dir, name+".crt"))
	return "secureBoot: {key: " + name + ".key, certificate: " + name + ".crt}\n"
}
