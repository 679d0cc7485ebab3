package credentials

import (
	"encoding/base64"
	"fmt"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/internal/node"
	"imgbuild/internal/pki"
)

const encryptionConfig = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [
  {"resources": ["secrets"], "providers": [{"secretbox": {"keys": [{"name": "key1", "secret": %q}]}}]}]}
`

// derivedFiles maps paths to what components need besides their own certificates.
func (i Issuer) derivedFiles(k keys) (map[string][]byte, error) {
	files := map[string][]byte{
		node.Etcd.Secret(node.EtcdCA):                         k.etcd.CertificatePEM(),
		node.APIServer.Secret(node.ClusterCA):                 k.cluster.CertificatePEM(),
		node.APIServer.Secret(node.EtcdCA):                    k.etcd.CertificatePEM(),
		node.APIServer.Secret(node.FrontProxyCA):              k.frontProxy.CertificatePEM(),
		node.APIServer.Secret(node.ServiceAccountKey):         k.serviceAccount,
		node.APIServer.Secret(node.EncryptionConfig):          fmt.Appendf(nil, encryptionConfig, base64.StdEncoding.EncodeToString(k.encryption)),
		node.ControllerManager.Secret(node.SigningKey):        k.cluster.KeyPEM(),
		node.ControllerManager.Secret(node.ServiceAccountKey): k.serviceAccount,
	}
	var err error
	for _, c := range []node.Component{node.ControllerManager, node.Scheduler, node.Kubelet} {
		files[c.Secret(node.ClusterCA)] = k.cluster.CertificatePEM()
		// By file name, since client-go then takes up a renewed certificate by itself.
		user := api.AuthInfo{ClientCertificate: node.Client, ClientKey: node.Client}
		if files[c.Secret(node.Kubeconfig)], err = i.kubeconfig(k, user); err != nil {
			return nil, err
		}
	}
	data, err := os.ReadFile(i.Root + node.Admin.Secret(node.Client))
	if err != nil {
		return nil, err
	}
	admin, err := pki.Parse(data)
	if err != nil {
		return nil, err
	}
	files[node.AdminKubeconfig], err = i.kubeconfig(k, api.AuthInfo{ClientCertificateData: admin.CertificatePEM(), ClientKeyData: admin.KeyPEM()})
	return files, err
}

func (i Issuer) kubeconfig(k keys, user api.AuthInfo) ([]byte, error) {
	name := i.Cluster.Name
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: node.LocalAPI, CertificateAuthorityData: k.cluster.CertificatePEM()}},
		AuthInfos:      map[string]*api.AuthInfo{name: &user},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
