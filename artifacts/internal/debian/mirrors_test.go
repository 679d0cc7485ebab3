package debian

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOtherVendorsArchivesAreNotTakenForDebians(t *testing.T) {
	require.Equal(t, Mirrors{"http://near.example/debian/", "http://near.example/security/"}, pickMirrors(`
http://vendor.example/ bookworm main
http://near.example/debian/ bookworm main
http://near.example/debian/ bookworm-updates main
http://near.example/security/ bookworm-security main
`))
	require.Zero(t, pickMirrors("http://other.example/ noble main\nhttp://other.example/ noble-security main\n"))
}
