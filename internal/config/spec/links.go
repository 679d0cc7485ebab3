package spec

import (
	"maps"
	"net/netip"
	"slices"
)

// Links is a machine's own network, in netplan's words. The maps go by an interface's id.
type Links struct {
	// Version and Renderer let a netplan file be pasted in.
	Version   int                 `yaml:"version"`
	Renderer  string              `yaml:"renderer"`
	Ethernets map[string]Ethernet `yaml:"ethernets"`
	Bonds     map[string]Bond     `yaml:"bonds"`
	VLANs     map[string]VLAN     `yaml:"vlans"`
}

// Link is what every kind of interface has.
type Link struct {
	MTU            int            `yaml:"mtu"`
	Optional       bool           `yaml:"optional"`
	DHCP4          bool           `yaml:"dhcp4"`
	DHCP6          bool           `yaml:"dhcp6"`
	DHCP4Overrides DHCPOverrides  `yaml:"dhcp4-overrides"`
	Addresses      []netip.Prefix `yaml:"addresses"`
	Routes         []Route        `yaml:"routes"`
	// Gateway4 is the older way to write a default route. Load turns it into one.
	Gateway4    netip.Addr  `yaml:"gateway4"`
	Nameservers Nameservers `yaml:"nameservers"`
}

// DHCPOverrides says what to take from a lease. Load sets the switches that are not written.
type DHCPOverrides struct {
	UseRoutes   bool `yaml:"use-routes"`
	UseDNS      bool `yaml:"use-dns"`
	RouteMetric int  `yaml:"route-metric"`
}

// Nameservers are an interface's DNS servers and search domains.
type Nameservers struct {
	Addresses []netip.Addr `yaml:"addresses"`
	Search    []string     `yaml:"search"`
}

// Route is a static route. Without Via, its destination is on the link.
type Route struct {
	To     Destination `yaml:"to"`
	Via    netip.Addr  `yaml:"via"`
	Metric int         `yaml:"metric"`
	OnLink bool        `yaml:"on-link"`
}

// Destination is an address range, one address, or "default".
type Destination struct{ netip.Prefix }

var defaultRoute = Destination{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Destination) UnmarshalText(text []byte) error {
	if address, err := netip.ParseAddr(string(text)); err == nil {
		d.Prefix = netip.PrefixFrom(address, address.BitLen())
		return nil
	}
	if string(text) == "default" {
		*d = defaultRoute
		return nil
	}
	return d.Prefix.UnmarshalText(text)
}

// Ethernet is a port. Load sets Match.Name to its id if Match is empty.
type Ethernet struct {
	Match PortMatch `yaml:"match"`
	Link  `yaml:",inline"`
}

// PortMatch chooses ports by all that is set. Name may have wildcards.
type PortMatch struct {
	MAC  MAC    `yaml:"macaddress"`
	Name string `yaml:"name"`
}

// Bond joins ports. Its id is its name on the node.
type Bond struct {
	Interfaces []string       `yaml:"interfaces"`
	MAC        MAC            `yaml:"macaddress"`
	Parameters BondParameters `yaml:"parameters"`
	Link       `yaml:",inline"`
}

// BondMode is how a bond uses its ports.
type BondMode string

// The modes of a bond.
const (
	LACP         BondMode = "802.3ad"
	ActiveBackup BondMode = "active-backup"
)

// BondParameters are the kernel's settings for a bond.
type BondParameters struct {
	Mode BondMode `yaml:"mode"`
	// MonitorInterval is in milliseconds.
	MonitorInterval int `yaml:"mii-monitor-interval"`
	// LACPRate and HashPolicy go with LACP, and Primary with ActiveBackup.
	LACPRate   string `yaml:"lacp-rate"`
	HashPolicy string `yaml:"transmit-hash-policy"`
	Primary    string `yaml:"primary"`
}

// VLAN is a tagged network on a port or a bond. Its id in Links is its name on the node.
type VLAN struct {
	ID     int    `yaml:"id"`
	Parent string `yaml:"link"`
	Link   `yaml:",inline"`
}

// IsEmpty is true if no interface is described.
func (l Links) IsEmpty() bool { return len(l.Ethernets)+len(l.Bonds)+len(l.VLANs) == 0 }

// BondOf returns the id of the bond that a port is in, or "".
func (l Links) BondOf(port string) string {
	for _, id := range sortedKeys(l.Bonds) {
		if slices.Contains(l.Bonds[id].Interfaces, port) {
			return id
		}
	}
	return ""
}

// StaticAddresses lists those of every interface.
func (l Links) StaticAddresses() (addresses []netip.Prefix) {
	for _, link := range l.all() {
		addresses = append(addresses, link.Addresses...)
	}
	return addresses
}

// MACs lists the hardware addresses that are named, each once.
func (l Links) MACs() (macs []MAC) {
	for _, port := range l.Ethernets {
		macs = append(macs, port.Match.MAC)
	}
	for _, bond := range l.Bonds {
		macs = append(macs, bond.MAC)
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(macs, func(mac MAC) bool { return mac == "" }))))
}

func (l Links) usesDHCP() bool {
	return slices.ContainsFunc(l.all(), func(link Link) bool { return link.DHCP4 })
}

func (l Links) all() (links []Link) {
	for _, id := range sortedKeys(l.Ethernets) {
		links = append(links, l.Ethernets[id].Link)
	}
	for _, id := range sortedKeys(l.Bonds) {
		links = append(links, l.Bonds[id].Link)
	}
	for _, id := range sortedKeys(l.VLANs) {
		links = append(links, l.VLANs[id].Link)
	}
	return links
}

func sortedKeys[T any](entries map[string]T) []string { return slices.Sorted(maps.Keys(entries)) }
