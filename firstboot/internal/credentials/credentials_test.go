package credentials

import (
	"crypto/x509"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/internal/config/secrets"
	"imgbuild/internal/contract/clusterconf"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/paths"
	"imgbuild/internal/contract/pki"
	"imgbuild/internal/testkit"
)

// listed makes the node a controller of a cluster whose secrets an operator made.
func listed(t *testing.T) func(*Issuer) {
	t.Helper()
	made, _, err := secrets.New("demo", time.Now())
	require.NoError(t, err)
	return func(i *Issuer) {
		i.Membership = nodeconf.Membership{Role: nodeconf.ControllerRole, Endpoint: "api.test:443", Keys: &made.Keys}
	}
}

func issued(t *testing.T, changes ...func(*Issuer)) Issuer {
	t.Helper()
	issuer := Issuer{Root: t.TempDir(), Now: time.Now(), OtherAddresses: []netip.Addr{netip.MustParseAddr("198.51.100.7")}, Node: identity.Node{
		Name: "one", Address: netip.MustParseAddr("192.0.2.7"),
		Cluster: clusterconf.Cluster{Name: "demo", Domain: "example.test", ServiceCIDR: netip.MustParsePrefix("10.32.0.0/24"), APIServerNames: []string{"extra.test", "203.0.113.9"}},
	}}
	for _, change := range changes {
		change(&issuer)
	}
	require.NoError(t, issuer.Issue())
	return issuer
}

func verify(t *testing.T, i Issuer, file, authority, name string) error {
	t.Helper()
	pair, err := pki.Parse([]byte(testkit.Read(t, i.Root, file)))
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(testkit.Read(t, i.Root, components.APIServer.Secret(authority)))))
	_, err = pair.Certificate.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: i.Now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	return err
}

func TestAPIServerAnswersToAllItsNames(t *testing.T) {
	issuer := issued(t, listed(t))
	for _, name := range []string{
		"api.test", "one", "192.0.2.7", "198.51.100.7", "127.0.0.1", "10.32.0.1", "kubernetes.default", "kubernetes.default.svc.example.test", "extra.test", "203.0.113.9",
	} {
		require.NoError(t, verify(t, issuer, components.APIServer.Secret(components.Serving), components.ClusterCA, name))
	}
}

func TestEachAuthorityVouchesOnlyForItsOwn(t *testing.T) {
	owners := map[string]string{components.Client: components.ClusterCA, components.EtcdClient: components.EtcdCA, components.FrontProxyClient: components.FrontProxyCA}
	for _, issuer := range []Issuer{issued(t), issued(t, listed(t))} {
		for file, owner := range owners {
			for _, authority := range owners {
				require.Equal(t, authority == owner, verify(t, issuer, components.APIServer.Secret(file), authority, "") == nil, "%s, %s", file, authority)
			}
		}
	}
}

func TestCertificatesAreReplacedOnlyWhenDue(t *testing.T) {
	issuer, serving := issued(t), components.Kubelet.Secret(components.Serving)
	authority := testkit.Read(t, issuer.Root, components.Kubelet.Secret(components.ClusterCA))
	replaced := func(days int, address string) bool {
		before := testkit.Read(t, issuer.Root, serving)
		issuer.Now, issuer.Address = issuer.Now.AddDate(0, 0, days), netip.MustParseAddr(address)
		require.NoError(t, issuer.Issue())
		require.NoError(t, verify(t, issuer, serving, components.ClusterCA, address))
		return testkit.Read(t, issuer.Root, serving) != before
	}
	require.False(t, replaced(100, "192.0.2.7"))
	require.True(t, replaced(50, "192.0.2.7"), "past a third of its life")
	require.True(t, replaced(800, "192.0.2.7"), "past its expiry")
	require.True(t, replaced(0, "192.0.2.8"), "a new address")
	require.Equal(t, authority, testkit.Read(t, issuer.Root, components.Kubelet.Secret(components.ClusterCA)))
}

func TestNoNewKeysAreMadeOverAnExistingCluster(t *testing.T) {
	issuer := issued(t)
	testkit.Write(t, issuer.Root, paths.EtcdDir+"/member/snap/db", "data")
	require.NoError(t, os.RemoveAll(issuer.Root+paths.SecretsDir))
	require.ErrorContains(t, issuer.Issue(), "its keys are gone")
}
