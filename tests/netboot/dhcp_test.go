package netboot

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/pin/tftp/v3"
	"github.com/stretchr/testify/require"

	"imgbuild/tests/internal/harness"
	"imgbuild/tests/internal/lan"
)

func discover(t *testing.T, mac, class string, architecture iana.Arch, options ...dhcpv4.Option) *dhcpv4.DHCPv4 {
	t.Helper()
	address, err := net.ParseMAC(mac)
	require.NoError(t, err)
	packet, err := dhcpv4.NewDiscovery(address, dhcpv4.WithBroadcast(true))
	require.NoError(t, err)
	for _, option := range append(options, dhcpv4.OptClassIdentifier(class+":Arch:0"), dhcpv4.OptClientArch(architecture)) {
		packet.UpdateOption(option)
	}
	return packet
}

// wire is the DHCP socket of a machine that has no address yet.
type wire struct {
	net.PacketConn
	t *testing.T
}

func (w wire) broadcast(packet []byte) {
	_, err := w.WriteTo(packet, &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ServerPort})
	require.NoError(w.t, err)
}

func (w wire) next() *dhcpv4.DHCPv4 {
	packet := make([]byte, 1500)
	require.NoError(w.t, w.SetReadDeadline(time.Now().Add(time.Minute)))
	size, _, err := w.ReadFrom(packet)
	require.NoError(w.t, err)
	reply, err := dhcpv4.FromBytes(packet[:size])
	require.NoError(w.t, err)
	return reply
}

// ask sends a request and requires the next reply to match it, which shows that earlier packets got no reply.
func (w wire) ask(request *dhcpv4.DHCPv4) *dhcpv4.DHCPv4 {
	w.t.Helper()
	w.broadcast(request.ToBytes())
	reply := w.next()
	require.Equal(w.t, request.TransactionID, reply.TransactionID)
	return reply
}

func TestProxyDHCPAndTFTP(t *testing.T) {
	harness.Closed(t, func() string { return newRack(t, "").Dir }, func() {
		lan.Create(t)
		server := harness.Project{Dir: harness.Prepared()}.Serve(t, "--interface", lan.Interface)
		conn, err := nclient4.NewRawUDPConn(lan.FarEnd, dhcpv4.ClientPort)
		require.NoError(t, err)
		defer conn.Close()
		w, script := wire{conn, t}, server.URL+"/machine.ipxe?mac="+controllerMAC

		checkUnicastOpensNoBoot(t, w)
		require.Equal(t, http.StatusNotFound, statusOf(t, script), "no offer was made")
		checkOffers(t, w, server.URL)
		require.Equal(t, http.StatusNoContent, report(t, get(t, script), "configured"))
		require.Equal(t, http.StatusNotFound, statusOf(t, script), "the offer was used up")

		for _, unanswered := range []*dhcpv4.DHCPv4{
			discover(t, strangerMAC, "PXEClient", iana.EFI_X86_64), discover(t, controllerMAC, "PXEClient", iana.EFI_ARM64), discover(t, controllerMAC, "dhcpcd", 0),
		} {
			w.broadcast(unanswered.ToBytes())
		}
		w.ask(discover(t, controllerMAC, "PXEClient", iana.EFI_X86_64))
		sendMalformed(t)
		checkTFTP(t)
		w.ask(discover(t, controllerMAC, "PXEClient", iana.EFI_X86_64))
	})
}

// A pod, or any program on a machine that has an address, can send only such packets.
func checkUnicastOpensNoBoot(t *testing.T, w wire) {
	t.Helper()
	packet := discover(t, controllerMAC, "PXEClient", iana.EFI_X86_64)
	for _, c := range []struct {
		port string
		kind dhcpv4.MessageType
	}{{"4011", dhcpv4.MessageTypeRequest}, {"67", dhcpv4.MessageTypeDiscover}} {
		conn, err := new(net.Dialer).DialContext(t.Context(), "udp", lan.Address+":"+c.port)
		require.NoError(t, err)
		packet.UpdateOption(dhcpv4.OptMessageType(c.kind))
		_, err = conn.Write(packet.ToBytes())
		require.NoError(t, errors.Join(err, conn.Close()))
	}
	// Its reply shows that the server has read on.
	id := uuid.MustParse(workerUUID)
	w.ask(discover(t, strangerMAC, "PXEClient", 7, dhcpv4.OptGeneric(dhcpv4.OptionClientMachineIdentifier, slices.Concat([]byte{0}, id[:]))))
}

func checkOffers(t *testing.T, w wire, url string) {
	t.Helper()
	iPXE := func(features ...byte) []dhcpv4.Option {
		return []dhcpv4.Option{dhcpv4.OptUserClass("iPXE"), dhcpv4.OptGeneric(dhcpv4.GenericOptionCode(175), features)}
	}
	for _, c := range []struct {
		class        string
		architecture iana.Arch
		options      []dhcpv4.Option
		file         string
	}{
		{"PXEClient", 0, nil, "undionly.kpxe"}, {"PXEClient", 7, nil, "ipxe.efi"}, {"PXEClient", 9, nil, "ipxe.efi"}, {"HTTPClient", 16, nil, url + "/files/ipxe.efi"},
		{"PXEClient", 7, iPXE(19, 1, 1, 36, 1, 1), url + "/boot.ipxe"}, {"PXEClient", 0, iPXE(19, 1, 1, 24, 1, 1), url + "/boot.ipxe"},
		{"PXEClient", 0, iPXE(21, 1, 1), "undionly.kpxe"},
	} {
		offer := w.ask(discover(t, controllerMAC, c.class, c.architecture, c.options...))
		require.Equal(t, []string{"OFFER", c.class, c.file, "0.0.0.0", lan.Address, lan.Address}, []string{
			offer.MessageType().String(), offer.ClassIdentifier(), offer.BootFileName, offer.YourIPAddr.String(), offer.ServerIPAddr.String(), offer.ServerIdentifier().String(),
		})
		require.Equal(t, c.architecture == 0, offer.Options.Has(dhcpv4.OptionVendorSpecificInformation))
	}
	id := uuid.MustParse(workerUUID)
	byUUID := dhcpv4.OptGeneric(dhcpv4.OptionClientMachineIdentifier, slices.Concat([]byte{0}, id[:]))
	require.Equal(t, byUUID.Value.ToBytes(), w.ask(discover(t, strangerMAC, "PXEClient", 7, byUUID)).GetOneOption(byUUID.Code))
}

// sendMalformed sends truncated and corrupted copies of valid packets.
func sendMalformed(t *testing.T) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	request := discover(t, strangerMAC, "PXEClient", 7, dhcpv4.OptUserClass("iPXE"), dhcpv4.OptGeneric(dhcpv4.GenericOptionCode(175), []byte{19, 1, 1}))
	for port, sound := range map[string][]byte{"67": request.ToBytes(), "4011": request.ToBytes(), "69": []byte("\x00\x01ipxe.efi\x00octet\x00blksize\x001400\x00tsize\x000\x00")} {
		conn, err := new(net.Dialer).DialContext(t.Context(), "udp", lan.Address+":"+port)
		require.NoError(t, err)
		for length := range len(sound) + 200 {
			packet := slices.Clone(sound[:min(length, len(sound))])
			for range min(length, 3) {
				packet[len(packet)-1-random.IntN(min(len(packet), 64))] = byte(random.Uint32())
			}
			_, err := conn.Write(packet)
			require.NoError(t, err)
			time.Sleep(time.Millisecond) // so that the socket's buffer drops none
		}
		require.NoError(t, conn.Close())
	}
}

func checkTFTP(t *testing.T) {
	t.Helper()
	client, err := tftp.NewClient(lan.Address + ":69")
	require.NoError(t, err)
	client.RequestTSize(true)
	transfer, err := client.Receive("/ipxe.efi", "octet")
	require.NoError(t, err)
	size, _ := transfer.(tftp.IncomingTransfer).Size()
	var received strings.Builder
	_, err = transfer.WriteTo(&received)
	require.NoError(t, err)
	require.Equal(t, "ipxe.efi"+loader, received.String())
	require.EqualValues(t, received.Len(), size)
	for _, name := range []string{"../../secrets/secrets.json", "root.img"} {
		_, err = client.Receive(name, "octet")
		require.ErrorContains(t, err, "does not exist")
	}
	_, err = client.Send("ipxe.efi", "octet")
	require.Error(t, err)
}
