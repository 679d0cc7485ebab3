package netboot

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"imgbuild/internal/config/spec"
)

// bootServerPort is where UEFI firmware asks again once it has taken an offer.
const bootServerPort = 4011

// proxyDHCP names a file to boot, and leaves addresses to the network's own server.
type proxyDHCP struct {
	*Server
	// http is this server's address, with its HTTP port.
	http netip.AddrPort
}

func (p proxyDHCP) serve(conn net.PacketConn, expected dhcpv4.MessageType) error {
	for packet := make([]byte, 1<<16); ; {
		size, peer, err := conn.ReadFrom(packet)
		if err != nil {
			return err
		}
		reply := p.answer(packet[:size], expected)
		if reply == nil {
			continue
		}
		if relay := reply.GatewayIPAddr; expected == dhcpv4.MessageTypeDiscover && !relay.IsUnspecified() {
			peer = &net.UDPAddr{IP: relay, Port: dhcpv4.ServerPort}
		} else if expected == dhcpv4.MessageTypeDiscover {
			peer = &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort}
		}
		_, _ = conn.WriteTo(reply.ToBytes(), peer) // the machine asks again
	}
}

// answer is nil for whatever is malformed, is no request to boot, or is from a machine that gets nothing.
func (p proxyDHCP) answer(packet []byte, expected dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	request, err := dhcpv4.FromBytes(packet)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || request.MessageType() != expected || len(request.ClientHWAddr) != 6 {
		return nil
	}
	class, _, _ := strings.Cut(request.ClassIdentifier(), ":")
	file := p.fileFor(request)
	if class != "PXEClient" && class != "HTTPClient" || file == "" || !p.offer(identify(request)) {
		return nil
	}
	kind := dhcpv4.MessageTypeOffer
	if expected == dhcpv4.MessageTypeRequest {
		kind = dhcpv4.MessageTypeAck
	}
	self := net.IP(p.http.Addr().AsSlice())
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind), dhcpv4.WithServerIP(self),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(self)), dhcpv4.WithOption(dhcpv4.OptClassIdentifier(class)),
		dhcpv4.WithOptionCopied(request, dhcpv4.OptionClientMachineIdentifier), dhcpv4.WithClientIP(request.ClientIPAddr))
	if err != nil {
		return nil
	}
	reply.BootFileName = file
	if class == "HTTPClient" {
		reply.UpdateOption(dhcpv4.OptBootFileName(file))
	}
	// Tells a BIOS to take the file as it is. UEFI firmware fails on it.
	if request.ClientArch()[0] == iana.INTEL_X86PC {
		const discoveryControl, useThisFile = 6, 8
		reply.UpdateOption(dhcpv4.OptGeneric(dhcpv4.OptionVendorSpecificInformation, []byte{discoveryControl, 1, useThisFile, 255}))
	}
	return reply
}

func identify(request *dhcpv4.DHCPv4) identity {
	who := identity{mac: spec.MAC(request.ClientHWAddr.String())}
	if id, isUUID := bytes.CutPrefix(request.GetOneOption(dhcpv4.OptionClientMachineIdentifier), []byte{0}); isUUID && len(id) == len(who.uuid) {
		who.uuid = uuid.UUID(id)
	}
	return who
}

// fileFor is empty for a processor that the image does not run on.
func (p proxyDHCP) fileFor(request *dhcpv4.DHCPv4) string {
	architectures, base := request.ClientArch(), "http://"+p.http.String()
	if len(architectures) == 0 {
		return ""
	}
	const byBIOS, byUEFI, byUEFIAsTheRFCHasIt, byHTTP = 0, 7, 9, 16
	loader := map[iana.Arch]string{byBIOS: BIOSLoader, byUEFI: UEFILoader, byUEFIAsTheRFCHasIt: UEFILoader, byHTTP: base + filesPath + "/" + UEFILoader}[architectures[0]]
	if loader != "" && isCapableIPXE(request) {
		return base + "/" + ScriptFile
	}
	return loader
}

// isCapableIPXE ends the chain: ours always is. A card's own ROM may be an iPXE that lacks HTTP or Linux's format, and then gets ours.
func isCapableIPXE(request *dhcpv4.DHCPv4) bool {
	const encapsulated, hasHTTP, hasBzImage, hasEFI = 175, 19, 24, 36
	features := dhcpv4.Options{}
	_ = features.FromBytes(request.GetOneOption(dhcpv4.GenericOptionCode(encapsulated))) // what was read of a malformed list serves
	has := func(feature uint8) bool { return len(features[feature]) > 0 }
	return slices.Contains(request.UserClass(), "iPXE") && (len(features) == 0 || has(hasHTTP) && (has(hasBzImage) || has(hasEFI)))
}
