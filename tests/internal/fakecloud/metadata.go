package fakecloud

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The addresses that a cloud's guests know. They may be served only in a network namespace with no way out.
const (
	MetadataAddress   = "169.254.169.254"
	WireServerAddress = "168.63.129.16"
	AWSTimeAddress    = "169.254.169.123"
)

// Guest is what a cloud tells one machine.
type Guest struct {
	Name, SSHKey string
	UserData     []byte
	// ScaleSet, on Azure, makes it instance 3 of that set. IsAttached makes it a VM on an attached disk, which has no OS profile.
	ScaleSet   string
	IsAttached bool
	// Denials is how many requests for Objects are refused first.
	Denials atomic.Int32
	// Objects are files by their paths, standing in for a private bucket.
	Objects map[string][]byte
	// ReportedReady is true once Azure's WireServer has taken a report.
	ReportedReady atomic.Bool

	tokens   sync.Map
	requests atomic.Int32
}

func listen(t *testing.T, address string, handler http.HandlerFunc) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address+":80")
	require.NoError(t, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { server.Close() })
}

// ServeAWS is IMDSv2 with tokens required, and the time service.
func (g *Guest) ServeAWS(t *testing.T) {
	t.Helper()
	serveTime(t)
	listen(t, MetadataAddress, func(w http.ResponseWriter, r *http.Request) {
		if object, found := g.Objects[r.URL.Path]; found && g.Denials.Add(-1) >= 0 {
			w.WriteHeader(http.StatusForbidden)
			return
		} else if found {
			_, _ = w.Write(object)
			return
		}
		if r.URL.Path == "/latest/api/token" {
			g.issueToken(w, r)
			return
		}
		if _, valid := g.tokens.Load(r.Header.Get("X-Aws-Ec2-Metadata-Token")); !valid {
			http.Error(w, "a token is required", http.StatusUnauthorized)
			return
		}
		_, path, _ := strings.Cut(r.URL.Path[1:], "/")
		answer := map[string]string{
			"user-data": string(g.UserData), "meta-data/hostname": g.Name, "dynamic/instance-identity/document": `{"region": "eu-west-1"}`,
			"meta-data/instance-id": "i-0123456789abcdef0", "meta-data/placement/availability-zone": "eu-west-1a",
			"meta-data/public-keys/": "0=launch", "meta-data/public-keys/0/openssh-key": g.SSHKey + "\n",
		}[path]
		if answer == "" || g.SSHKey == "" && strings.Contains(path, "public-keys") {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, answer)
	})
}

func (g *Guest) issueToken(w http.ResponseWriter, r *http.Request) {
	const ttlHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	if ttl, err := strconv.Atoi(r.Header.Get(ttlHeader)); r.Method != http.MethodPut || err != nil || ttl < 1 || ttl > 21600 {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	token := rand.Text()
	g.tokens.Store(token, true)
	w.Header().Set(ttlHeader, r.Header.Get(ttlHeader))
	fmt.Fprint(w, token)
}

// serveTime answers SNTP as a server of stratum 1.
func serveTime(t *testing.T) {
	t.Helper()
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", AWSTimeAddress+":123")
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 48); ; {
			_, client, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			const version4Server, secondsTo1970 = 0x24, 2208988800
			now := time.Now()
			stamp := binary.BigEndian.AppendUint64(nil, uint64(now.Unix()+secondsTo1970)<<32|uint64(now.Nanosecond())<<32/1e9)
			header := append([]byte{version4Server, 1, 6, 0xec}, make([]byte, 12)...)
			_, _ = conn.WriteTo(slices.Concat(header, stamp, packet[40:], stamp, stamp), client) // the client asks again
		}
	}()
}

// ServeAzure is IMDS, which throttles its first requests, and the WireServer.
func (g *Guest) ServeAzure(t *testing.T) {
	t.Helper()
	listen(t, WireServerAddress, g.wireServer)
	listen(t, MetadataAddress, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case r.Header.Get("Metadata") != "true" || r.Header.Get("X-Forwarded-For") != "" || !query.Has("api-version"):
			w.WriteHeader(http.StatusBadRequest)
		case g.requests.Add(1) <= 2:
			w.WriteHeader(http.StatusTooManyRequests)
		case r.URL.Path == "/metadata/instance/compute":
			fmt.Fprint(w, g.compute())
		case r.URL.Path == "/metadata/instance/compute/userData" && query.Get("format") == "text":
			fmt.Fprint(w, base64.StdEncoding.EncodeToString(g.UserData))
		default:
			http.NotFound(w, r)
		}
	})
}

func (g *Guest) compute() string {
	name, computer, id := g.Name, g.Name, "/virtualMachines/"+g.Name
	if g.ScaleSet != "" {
		name, computer, id = g.ScaleSet+"_3", g.ScaleSet+"000003", "/virtualMachineScaleSets/"+g.ScaleSet+"/virtualMachines/3"
	}
	if g.IsAttached {
		computer = ""
	}
	return fmt.Sprintf(`{"name": %q, "vmScaleSetName": %q, "osProfile": {"computerName": %q}, "resourceId": %q,
		"publicKeys": [{"keyData": %q, "path": "/home/core/.ssh/authorized_keys"}]}`,
		name, g.ScaleSet, computer, "/subscriptions/"+Subscription+"/resourceGroups/Nodes/providers/Microsoft.Compute"+id, g.SSHKey)
}

func (g *Guest) wireServer(w http.ResponseWriter, r *http.Request) {
	var health struct {
		XMLName              xml.Name `xml:"Health"`
		GoalStateIncarnation string
		Container            struct {
			ID   string `xml:"ContainerId"`
			Role struct {
				ID    string `xml:"InstanceId"`
				State string `xml:"Health>State"`
			} `xml:"RoleInstanceList>Role"`
		}
	}
	body, _ := io.ReadAll(r.Body) // one that is cut short does not parse
	switch request := r.Method + " " + r.URL.RequestURI(); {
	case r.Header.Get("X-Ms-Version") != "2012-11-30":
		w.WriteHeader(http.StatusBadRequest)
	case request == "GET /machine?comp=goalstate":
		fmt.Fprint(w, xml.Header+"<GoalState><Incarnation>7</Incarnation><Container><ContainerId>c-1</ContainerId>"+
			"<RoleInstanceList><RoleInstance><InstanceId>i-1._vm</InstanceId></RoleInstance></RoleInstanceList></Container></GoalState>")
	case request == "POST /machine?comp=health" && r.Header.Get("X-Ms-Agent-Name") != "" && r.Header.Get("Content-Type") == "text/xml;charset=utf-8" &&
		xml.Unmarshal(body, &health) == nil && health.GoalStateIncarnation == "7" && health.Container.ID == "c-1" &&
		health.Container.Role.ID == "i-1._vm" && health.Container.Role.State == "Ready":
		g.ReportedReady.Store(true)
	default:
		w.WriteHeader(http.StatusBadRequest)
	}
}
