package approval

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/kube"
	"imgbuild/internal/contract/nodeconf"
	"imgbuild/internal/contract/pki"
)

type request = certificatesv1.CertificateSigningRequest

// rules decide for the cluster of a controller, with its nodes as they are now.
type rules struct {
	controller identity.Node
	nodes      []corev1.Node
}

// isOurs is true of a request for a kubelet's certificate from a node or a holder of the join token. Others are left to other approvers.
func isOurs(r request) bool {
	forKubelet := r.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName || r.Spec.SignerName == certificatesv1.KubeletServingSignerName
	return forKubelet && (slices.Contains(r.Spec.Groups, nodeconf.JoinGroup) || slices.Contains(r.Spec.Groups, components.NodesGroup))
}

// judge returns the node that a request is for, and the reason to deny it, if any.
func (r rules) judge(csr request) (name string, objection error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return "", errors.New("the request is not in PEM format")
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return "", err
	}
	name, isNode := strings.CutPrefix(asked.Subject.CommonName, components.NodeUserPrefix)
	switch {
	case !isNode || !slices.Equal(asked.Subject.Organization, []string{components.NodesGroup}) || len(asked.EmailAddresses)+len(asked.URIs) > 0:
		return name, errors.New("it does not ask for a node's identity alone")
	case validation.IsDNS1123Subdomain(name) != nil || r.isReserved(name):
		return name, fmt.Errorf("a worker cannot be called %q; give it another host name", name)
	case csr.Spec.Username != asked.Subject.CommonName:
		return name, r.judgeJoining(csr, name, asked)
	case csr.Spec.SignerName == certificatesv1.KubeletServingSignerName:
		return name, r.judgeServing(name, asked)
	}
	return name, nil // a renewal
}

func (r rules) find(name string) (corev1.Node, bool) {
	i := slices.IndexFunc(r.nodes, func(n corev1.Node) bool { return n.Name == name })
	if i < 0 {
		return corev1.Node{}, false
	}
	return r.nodes[i], true
}

// judgeJoining keeps the token, which all workers share, from claiming the name of a node that exists.
func (r rules) judgeJoining(csr request, name string, asked *x509.CertificateRequest) error {
	if !slices.Contains(csr.Spec.Groups, nodeconf.JoinGroup) || csr.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName {
		return fmt.Errorf("%s may not ask for this on behalf of %s", csr.Spec.Username, name)
	}
	if holder, taken := r.find(name); taken && holder.Annotations[nodeconf.KeyAnnotation] != pki.Fingerprint(asked.RawSubjectPublicKeyInfo) {
		return fmt.Errorf("another machine is the node %s; if this one replaces it, run `kubectl delete node %[1]s`", name)
	}
	return nil
}

// judgeServing does not go by the node's status alone, since the node writes that itself.
func (r rules) judgeServing(name string, asked *x509.CertificateRequest) error {
	requester, _ := r.find(name)
	names := slices.Clone(asked.DNSNames)
	for _, address := range asked.IPAddresses {
		names = append(names, address.String())
	}
	for _, wanted := range names {
		if wanted != name && !reports(requester, wanted) {
			return fmt.Errorf("%s is no name or address of the node %s", wanted, name)
		}
		if r.isReserved(wanted) {
			return fmt.Errorf("%s belongs to the cluster itself", wanted)
		}
		for _, other := range r.nodes {
			// The address of a node that is gone may be handed out again.
			if other.Name != name && wanted != name && (other.Name == wanted || reports(other, wanted) && kube.NodeReady(other) == nil) {
				return fmt.Errorf("%s belongs to the node %s", wanted, other.Name)
			}
		}
	}
	return nil
}

func reports(n corev1.Node, address string) bool {
	return slices.ContainsFunc(n.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == address })
}

// isReserved is true of whatever would let a worker pass for an API server, a controller or a Service.
func (r rules) isReserved(name string) bool {
	cluster := r.controller.Cluster
	reserved := append(r.controller.APINames(), "*.svc", "*."+cluster.Domain)
	for _, controller := range r.controller.Membership.Controllers {
		reserved = append(reserved, controller.Name, controller.Address.String())
	}
	if address, err := netip.ParseAddr(name); err == nil {
		if !address.IsGlobalUnicast() || cluster.ServiceCIDR.Contains(address) {
			return true
		}
	} else if validation.IsDNS1123Subdomain(name) != nil {
		return true // such as a wildcard, or another letter case
	}
	return slices.ContainsFunc(reserved, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // the spec has checked the patterns
		return matches
	})
}
