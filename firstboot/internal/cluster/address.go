package cluster

import (
	"errors"
	"net"
	"net/netip"
	"path/filepath"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"imgbuild/firstboot/internal/host"
)

// findAddress prefers the interface with the default route. A closed network
// may have none, and then the first hardware interface with an address serves.
func findAddress() (netip.Addr, error) {
	if ip, err := utilnet.ChooseHostInterface(); err == nil && ip.To4() != nil {
		return netip.AddrFrom4([4]byte(ip.To4())), nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return netip.Addr{}, err
	}
	for _, link := range interfaces {
		if !isUplink(link.Name) {
			continue
		}
		addresses, err := link.Addrs()
		if err != nil {
			return netip.Addr{}, err
		}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().Is4() && prefix.Addr().IsGlobalUnicast() {
				return prefix.Addr(), nil
			}
		}
	}
	return netip.Addr{}, errors.New("no interface has an IPv4 address; the node asks for one by DHCP")
}

// isUplink is true of hardware, and of bonds and VLANs on it.
func isUplink(name string) bool {
	lower, _ := filepath.Glob("/sys/class/net/" + name + "/lower_*/device") // a bad pattern finds nothing
	return len(lower) > 0 || host.Exists("/sys/class/net/"+name+"/device")
}
