package networkd_test

import (
	"strings"
	"testing"

	"imgbuild/internal/config/networkd"
	"imgbuild/internal/testkit"
)

const rack = `
cluster: {endpoint: k8s.test}
nodes:
  - name: cp1
    role: controller
    network:
      ethernets:
        left: {match: {macaddress: 02-00-00-00-00-0A}}
        eno2:
        eno3: {dhcp4: yes, optional: true, dhcp4-overrides: {use-routes: false}}
      bonds:
        bond0: {interfaces: [left, eno2], mtu: 9000, parameters: {mode: 802.3ad, lacp-rate: fast, transmit-hash-policy: layer3+4}}
      vlans:
        bond0.100:
          id: 100
          link: bond0
          addresses: [192.0.2.11/24]
          nameservers: {addresses: [192.0.2.1], search: [a.test, b.test]}
          routes: [{to: default, via: 192.0.2.1}, {to: 198.51.100.0/24, via: 203.0.113.1, on-link: true, metric: 50}]
`

func joined(files []networkd.File) string {
	var text strings.Builder
	for _, file := range files {
		text.WriteString("#### " + file.Path + "\n" + file.Text)
	}
	return text.String()
}

func TestBondWithAVLAN(t *testing.T) {
	links := testkit.Spec(t, t.TempDir(), rack).Nodes[0].Network
	testkit.Golden(t, "node.txt", joined(networkd.ForNode(links)))
	testkit.Golden(t, "netboot.txt", joined(networkd.ForNetboot(links)))
}
