//go:build long

package native

import "testing"

func TestEveryNetworkOn137(t *testing.T) { tryEveryNetwork(t, kubernetes137) }
