package credentials

import (
	"encoding/base64"
	"fmt"
	"os"

	"k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/firstboot/internal/host"
	"imgbuild/internal/kube"
	"imgbuild/internal/node"
	"imgbuild/internal/pki"
)

const encryptionConfig = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [
  {"resources": ["secrets"], "providers": [{"secretbox": {"keys": [{"name": "key1", "secret": %q}]}}]}]}
`

// byFileName lets client-go take up a renewed certificate by itself.
var byFileName = api.AuthInfo{ClientCertificate: node.Client, ClientKey: node.Client}

// derivedFiles maps paths to what components need besides their own certificates.
func (i Issuer) derivedFiles(k *pki.Keys) (map[string][]byte, error) {
	ca := k.Cluster.CertificatePEM()
	files := map[string][]byte{
		node.Etcd.Secret(node.EtcdCA):                         k.Etcd.CertificatePEM(),
		node.APIServer.Secret(node.ClusterCA):                 ca,
		node.APIServer.Secret(node.EtcdCA):                    k.Etcd.CertificatePEM(),
		node.APIServer.Secret(node.FrontProxyCA):              k.FrontProxy.CertificatePEM(),
		node.APIServer.Secret(node.ServiceAccountKey):         []byte(k.ServiceAccount),
		node.APIServer.Secret(node.EncryptionConfig):          fmt.Appendf(nil, encryptionConfig, base64.StdEncoding.EncodeToString(k.Encryption)),
		node.ControllerManager.Secret(node.ClusterCA):         ca,
		node.ControllerManager.Secret(node.SigningKey):        k.Cluster.KeyPEM(),
		node.ControllerManager.Secret(node.ServiceAccountKey): []byte(k.ServiceAccount),
		node.Scheduler.Secret(node.ClusterCA):                 ca,
		node.Kubelet.Secret(node.ClusterCA):                   ca,
	}
	data, err := os.ReadFile(i.Root + node.Admin.Secret(node.Client))
	if err != nil {
		return nil, err
	}
	admin, err := pki.Parse(data)
	if err != nil {
		return nil, err
	}
	for _, config := range []struct {
		file, server string
		user         api.AuthInfo
	}{
		// These two must never meet an older API server, so they do not fail over.
		{node.ControllerManager.Secret(node.Kubeconfig), node.LocalAPI, byFileName},
		{node.Scheduler.Secret(node.Kubeconfig), node.LocalAPI, byFileName},
		{node.Kubelet.Secret(node.Kubeconfig), node.ProxiedAPI, byFileName},
		{node.Admin.Secret(node.AgentKubeconfig), node.LocalAPI, byFileName},
		{node.AdminKubeconfig, node.LocalAPI, api.AuthInfo{ClientCertificateData: admin.CertificatePEM(), ClientKeyData: admin.KeyPEM()}},
	} {
		if files[config.file], err = kube.Kubeconfig(i.Cluster.Name, api.Cluster{Server: config.server, CertificateAuthorityData: ca}, config.user); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func writeAll(root string, files map[string][]byte) error {
	for file, data := range files {
		if err := host.Update(root+file, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}
