// Package credentials keeps a controller's keys and gives each component its own.
package credentials

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/node"
	"imgbuild/internal/pki"
)

// keysDir holds what is made once. Everything beside it is derived and can be deleted.
const keysDir = node.SecretsDir + "/keys"

// Issuer writes credentials for one node.
type Issuer struct {
	// Root is prefixed to every path.
	Root    string
	Cluster node.Cluster
	Name    string
	Address netip.Addr
	Now     time.Time
}

type keys struct {
	cluster, etcd, frontProxy  pki.Pair
	serviceAccount, encryption []byte
}

func (i Issuer) loadKeys() (k keys, err error) {
	// New keys would lock the cluster out of its own secrets.
	if host.Exists(i.Root+node.EtcdDir+"/member") && !host.Exists(i.Root+keysDir+"/encryption.key") {
		return k, fmt.Errorf("%s holds a cluster, but its keys are gone from %s; restore them", node.EtcdDir, keysDir)
	}
	for name, authority := range map[string]*pki.Pair{"cluster": &k.cluster, "etcd": &k.etcd, "front-proxy": &k.frontProxy} {
		file := i.Root + keysDir + "/" + name + "-ca.pem"
		data, err := host.Keep(file, func() ([]byte, error) {
			pair, err := pki.NewAuthority(i.Cluster.Name+" "+name+" CA", i.Now)
			if err != nil {
				return nil, err
			}
			return pair.PEM(), nil
		})
		if err != nil {
			return k, err
		}
		if *authority, err = pki.Parse(data); err != nil {
			return k, fmt.Errorf("%s: %w", file, err)
		}
	}
	if k.serviceAccount, err = host.Keep(i.Root+keysDir+"/service-account.key", pki.NewKey); err != nil {
		return k, err
	}
	k.encryption, err = host.Keep(i.Root+keysDir+"/encryption.key", func() ([]byte, error) {
		key := make([]byte, 32)
		_, err := rand.Read(key)
		return key, err
	})
	return k, err
}

// Issue makes the keys if there are none, and replaces each certificate that is
// missing, no longer fits the node, or has used two thirds of its life.
func (i Issuer) Issue() error {
	if err := errors.Join(os.MkdirAll(i.Root+node.StateDir, 0o755), os.MkdirAll(i.Root+node.SecretsDir, 0o700)); err != nil {
		return err
	}
	k, err := i.loadKeys()
	if err != nil {
		return err
	}
	for _, c := range i.certificates(k) {
		if err := i.ensure(c); err != nil {
			return fmt.Errorf("%s: %w", c.file, err)
		}
	}
	files, err := i.derivedFiles(k)
	if err != nil {
		return err
	}
	for file, data := range files {
		if current, err := os.ReadFile(i.Root + file); err == nil && bytes.Equal(current, data) {
			continue
		}
		if err := host.WriteFile(i.Root+file, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

type certificate struct {
	file   string
	issuer pki.Pair
	id     pki.Identity
}

func (i Issuer) certificates(k keys) []certificate {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	server := func(name node.Component, names ...string) pki.Identity {
		return pki.Identity{
			Name: string(name), DNSNames: append([]string{i.Name, "localhost"}, names...), Addresses: []netip.Addr{i.Address, loopback},
		}
	}
	client := func(name string, groups ...string) pki.Identity {
		return pki.Identity{Name: name, Groups: groups, Client: true}
	}
	api := server(node.APIServer, "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+i.Cluster.Domain)
	api.Addresses = append(api.Addresses, i.Cluster.APIAddress())
	member := server(node.Etcd)
	member.Client = true // to its peers
	return []certificate{
		{node.Etcd.Secret(node.Serving), k.etcd, member},
		{node.APIServer.Secret(node.Serving), k.cluster, api},
		{node.APIServer.Secret(node.Client), k.cluster, client(node.APIServerUser)},
		{node.APIServer.Secret(node.EtcdClient), k.etcd, client(node.APIServerUser)},
		{node.APIServer.Secret(node.FrontProxyClient), k.frontProxy, client(node.FrontProxyUser)},
		{node.ControllerManager.Secret(node.Serving), k.cluster, server(node.ControllerManager)},
		{node.ControllerManager.Secret(node.Client), k.cluster, client("system:kube-controller-manager")},
		{node.Scheduler.Secret(node.Serving), k.cluster, server(node.Scheduler)},
		{node.Scheduler.Secret(node.Client), k.cluster, client("system:kube-scheduler")},
		{node.Kubelet.Secret(node.Serving), k.cluster, server(node.Kubelet)},
		{node.Kubelet.Secret(node.Client), k.cluster, client("system:node:"+i.Name, "system:nodes")},
		{node.Admin.Secret(node.Client), k.cluster, client("imgbuild-admin", "system:masters")},
	}
}

func (i Issuer) ensure(c certificate) error {
	wanted, err := c.issuer.Issue(c.id, i.Now)
	if err != nil {
		return err
	}
	data, _ := os.ReadFile(i.Root + c.file) // one that cannot be read is replaced
	if current, err := pki.Parse(data); err == nil && i.stillServes(current.Certificate, wanted.Certificate, c.issuer) {
		return nil
	}
	return host.WriteFile(i.Root+c.file, wanted.PEM(), 0o600)
}

func (i Issuer) stillServes(current, wanted *x509.Certificate, issuer pki.Pair) bool {
	return i.Now.After(current.NotBefore) && current.NotAfter.Sub(i.Now) > pki.LeafLifetime/3 &&
		current.CheckSignatureFrom(issuer.Certificate) == nil && bytes.Equal(current.RawSubject, wanted.RawSubject) &&
		slices.Equal(current.DNSNames, wanted.DNSNames) && slices.EqualFunc(current.IPAddresses, wanted.IPAddresses, net.IP.Equal)
}
