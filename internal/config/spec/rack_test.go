package spec_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imgbuild/internal/config/spec"
	"imgbuild/internal/testkit"
)

const oneController = "cluster: {endpoint: k8s.test}\nnodes:\n  - {name: cp1, role: controller, address: 192.0.2.11/24, mac: '02:00:00:00:00:01'}\n"

func TestWrongNetworksAreRefused(t *testing.T) {
	const ports, bond = "ethernets: {a: {}, b: {}}, ", "bonds: {bond0: {interfaces: [a, b], dhcp4: true, parameters: {mode: 802.3ad}}}"
	onA := func(keys string) string { return "ethernets: {a: {" + keys + "}}" }
	bonded := func(keys string) string { return ports + "bonds: {bond0: {dhcp4: true, " + keys + "}}" }
	var many strings.Builder
	for i := range 257 {
		fmt.Fprintf(&many, "eth%d: {dhcp4: true}, ", i)
	}
	for links, want := range map[string]string{
		"ethernets: {" + many.String() + "}":                                                             "the limit is 256",
		onA(""):                                                                                          "network: no interface has an IPv4 address",
		onA("addresses: [192.0.2.5]"):                                                                    "addresses.0: .* is not an address range",
		onA("addresses: [192.0.2.0/24]"):                                                                 "is no address of a machine",
		onA("addresses: [10.244.0.5/24]"):                                                                "inside kubernetes.podCIDR",
		onA("addresses: [192.0.2.11/24]"):                                                                "192.0.2.11 is also that of nodes.0",
		onA("dhcp4: true, mtu: 90000"):                                                                   "mtu: 90000 is not between",
		onA("dhcp4: true, set-name: lan"):                                                                "set-name: unknown key",
		onA("dhcp4: true, match: {name: 'a b'}"):                                                         "is no interface name",
		onA("dhcp4: true, match: {macaddress: 02-00-00-00-00-01}"):                                       "is also that of nodes.0",
		onA("dhcp4: true, nameservers: {search: [\"a\\nDHCP=no\"]}"):                                     "is no domain",
		onA("dhcp4: true, routes: [{to: default}]"):                                                      "a default route needs a gateway",
		onA("dhcp4: true, routes: [{to: 198.51.100.7/24}]"):                                              "did you mean 198.51.100.0/24",
		onA("dhcp4: true, routes: [{to: 198.51.100.0/24, via: '2001:db8::1'}]"):                          "is no gateway for",
		onA("addresses: [192.0.2.5/24], routes: [{to: default, via: 192.0.3.1}]"):                        "on-link: true",
		onA("addresses: [192.0.2.5/24], dhcp4-overrides: {use-dns: false}"):                              "goes with `dhcp4: true`",
		onA("addresses: [192.0.2.5/24], gateway4: 192.0.2.1, routes: [{to: 0.0.0.0/0, via: 192.0.2.2}]"): "gateway4: a route to 0.0.0.0/0 with the metric 0 is also in",
		"ethernets: {bond0.100: {dhcp4: true}}":                                                          "is no port",
		"ethernets: {a: {dhcp4: true, match: {name: 'en*'}}, eno1: {}}":                                  "matches the same port as a",
		"ethernets: {'../a': {dhcp4: true, match: {name: a}}}":                                           "is no name",
		"ethernets: {a: {dhcp4: true}, b: {}}, " + bond:                                                  "ethernets.a: is in bond0",
		"ethernets: {a: {mtu: 9000}, b: {}}, " + bond:                                                    "gives its ports its own MTU",
		"ethernets: {a: {}}, " + bond:                                                                    "b is not under ethernets",
		bonded("parameters: {mode: 802.3ad}"):                                                            "interfaces: missing",
		bonded("interfaces: [a, b]"):                                                                     "mode: missing",
		bonded("interfaces: [a, a], parameters: {mode: 802.3ad}"):                                        "the port a is also in",
		bonded("interfaces: [a], parameters: {mode: balance-rr}"):                                        "is not known",
		bonded("interfaces: [a], parameters: {mode: 802.3ad, primary: a}"):                               "goes with the mode active-backup",
		bonded("interfaces: [a], parameters: {mode: active-backup, primary: b}"):                         `primary: "b" is not known`,
		bonded("interfaces: [a], parameters: {mode: active-backup, lacp-rate: fast}"):                    "goes with the mode 802.3ad",
		bonded("interfaces: [a], parameters: {mode: 802.3ad, mii-monitor-interval: 0}"):                  "takes 1 to",
		ports + bond + ", vlans: {v: {id: 4095, link: bond0}}":                                           "a tag from 1 to 4094",
		ports + bond + ", vlans: {v: {id: 1, link: bond1}}":                                              "not under ethernets or bonds",
		ports + bond + ", vlans: {v: {id: 1, link: a}}":                                                  "put the VLAN on the bond",
		ports + bond + ", vlans: {v: {id: 1, link: bond0, mtu: 9000}}":                                   "more than the 1500 of bond0",
		ports + bond + ", vlans: {v: {id: 1, link: bond0}, w: {id: 1, link: bond0}}":                     "VLAN 1 on bond0 is also in",
		ports + bond + ", vlans: {bond0: {id: 1, link: bond0}}":                                          "the name bond0 is also in",
	} {
		require.Regexp(t, `^s.yaml:6:\d+: nodes.1.*`+want+".*$", problemsIn(t, testkit.SpecHead+oneController+"  - {name: w, network: {"+links+"}}"), links)
	}
}

func TestWrongRacksAreRefused(t *testing.T) {
	const static, controller = "network: {ethernets: {a: {addresses: [192.0.2.5/24]}}}", "\nnodes: [{name: cp1, role: controller, address: 192.0.2.11/24}]"
	for text, want := range map[string]string{
		oneController + "  - {name: w, address: 192.0.2.5/24, interface: bond0.100}":       "describe a bond or a VLAN under `network`",
		oneController + "  - {name: w, address: 192.0.2.5/24, " + static + "}":             "without its prefix length",
		oneController + "  - {name: w, address: 192.0.2.6, " + static + "}":                "no interface under `network` has 192.0.2.6",
		oneController + "  - {name: w, gateway: 192.0.2.1, " + static + "}":                "cannot stand beside `network`",
		oneController + "  - {name: w, pool: gpu}":                                         "a name under `pools`",
		oneController + "  - {name: w, labels: {node-role.kubernetes.io/control-plane: }}": "follows from the node's role",
		oneController + "  - {name: w, taints: ['a=b:NoSchedule', 'a=c:NoSchedule']}":      "has the key and effect of",
		oneController + "pools: [a, a]":                                                    "listed twice",
		oneController + "pools: [{name: a, " + static + "}]":                               "no static address",
		oneController + "pools: [{name: a, labels: {node-restriction.kubernetes.io/x: }}]": "any worker can claim a pool",
		"pools: [a]": "has no meaning without",
		"cluster: {sharedAddress: 192.0.2.11}" + controller:                                 "is also that of cp1",
		"cluster: {sharedAddress: 192.0.3.10}" + controller:                                 "is outside 192.0.2.0/24",
		"cluster: {sharedAddress: 192.0.2.10, endpoint: '192.0.2.10:443'}" + controller:     "answers on port 6443",
		"platforms: [aws]\ncluster: {sharedAddress: 192.0.2.10}" + controller:               "moves by ARP",
		"cluster: {endpoint: a, registries: [{host: r.test, username: u}]}" + controller:    "needs a username with a passwordFile",
		"cluster: {endpoint: a, registries: [{host: r.test/team, ca: a.crt}]}" + controller: "is no host name",
		"os: {modules: {keep: [../gpu]}}":                                                   "is no folder of kernel modules",
	} {
		require.Regexp(t, "^.*"+want+".*$", problemsIn(t, testkit.SpecHead+text), text)
	}
}

func TestRacksDefaults(t *testing.T) {
	s := testkit.Spec(t, t.TempDir(), `
cluster: {sharedAddress: 192.0.2.10}
pools: [{name: gpu, labels: {a: pool, b: pool}, taints: ["t=pool:NoSchedule"], butane: [pool.bu], network: {ethernets: {eno1: {dhcp4: true}}}}]
nodes:
  - {name: cp1, role: controller, network: {version: 2, renderer: networkd, ethernets: {eno1: {addresses: [192.0.2.11/24, "2001:db8::11/64"]}}}}
  - {name: w1, pool: gpu, labels: {a: node}, taints: ["t=node:NoSchedule"], butane: [node.bu]}
`)
	require.Equal(t, "192.0.2.10:6443", s.Cluster.Endpoint.String())
	require.Equal(t, netip.MustParseAddr("192.0.2.11"), s.Controllers()[0].Address)
	require.Equal(t, spec.Profile{
		Labels: map[string]string{"a": "node", "b": "pool"}, Taints: s.Nodes[1].Taints, Butane: []string{"pool.bu", "node.bu"}, Network: s.Pools[0].Network,
	}, s.ProfileOf(s.Nodes[1]))
}
