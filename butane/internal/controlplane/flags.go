package controlplane

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"imgbuild/internal/kube"
	"imgbuild/internal/node"
	"imgbuild/internal/spec"
)

const admissionPlugins = "enable-admission-plugins"

var loopback = node.Loopback.String()

// variable is filled in on the node.
func variable(name string) string { return "$(" + name + ")" }

// flags maps a program's flags, without their dashes, to their values.
type flags map[string]string

// with lays the user's flags over f. Admission plugins add up, since dropping ours would open the cluster.
func (f flags) with(users map[string]string) (arguments []string) {
	for name, value := range users {
		if value = kube.Literal(value); name == admissionPlugins {
			value = f[name] + "," + value
		}
		f[name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(f)) {
		arguments = append(arguments, "--"+name+"="+f[name])
	}
	return arguments
}

func etcdFlags() flags {
	pair, ca := node.Etcd.Secret(node.Serving), node.Etcd.Secret(node.EtcdCA)
	memberURL := func(port int) string { return fmt.Sprintf("https://%s:%d", variable(node.MemberAddressVariable), port) }
	return flags{
		"name":                        variable(node.NameVariable),
		"data-dir":                    node.EtcdDir,
		"listen-client-urls":          variable(node.ListenURLsVariable),
		"advertise-client-urls":       memberURL(node.EtcdClientPort),
		"listen-peer-urls":            memberURL(node.EtcdPeerPort),
		"initial-advertise-peer-urls": memberURL(node.EtcdPeerPort),
		"initial-cluster":             variable(node.MembersVariable),
		"initial-cluster-state":       variable(node.ClusterStateVariable),
		"initial-cluster-token":       variable(node.ClusterTokenVariable),
		"cert-file":                   pair,
		"key-file":                    pair,
		"trusted-ca-file":             ca,
		"client-cert-auth":            "true",
		"peer-cert-file":              pair,
		"peer-key-file":               pair,
		"peer-trusted-ca-file":        ca,
		"peer-client-cert-auth":       "true",
	}
}

func apiServerFlags(s *spec.Spec) flags {
	secret := node.APIServer.Secret
	f := flags{
		"advertise-address":           variable(node.AddressVariable),
		"service-cluster-ip-range":    s.Kubernetes.ServiceCIDR.String(),
		"tls-cert-file":               secret(node.Serving),
		"tls-private-key-file":        secret(node.Serving),
		"client-ca-file":              secret(node.ClusterCA),
		"authorization-mode":          "Node,RBAC",
		admissionPlugins:              "NodeRestriction",
		"enable-bootstrap-token-auth": "true",
		"allow-privileged":            "true",
		"profiling":                   "false",

		"etcd-servers":               node.URL(node.Loopback, node.EtcdClientPort),
		"etcd-cafile":                secret(node.EtcdCA),
		"etcd-certfile":              secret(node.EtcdClient),
		"etcd-keyfile":               secret(node.EtcdClient),
		"encryption-provider-config": secret(node.EncryptionConfig),

		"kubelet-certificate-authority":   secret(node.ClusterCA),
		"kubelet-client-certificate":      secret(node.Client),
		"kubelet-client-key":              secret(node.Client),
		"kubelet-preferred-address-types": "InternalIP",

		"service-account-issuer":           "https://kubernetes.default.svc." + s.Kubernetes.DNS.Domain,
		"service-account-key-file":         secret(node.ServiceAccountKey),
		"service-account-signing-key-file": secret(node.ServiceAccountKey),

		"requestheader-client-ca-file":       secret(node.FrontProxyCA),
		"requestheader-allowed-names":        node.FrontProxyUser,
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
	}
	if s.Release.HasPodSecurityPolicy() {
		f[admissionPlugins] += ",PodSecurityPolicy"
	} else {
		f["admission-control-config-file"] = node.AdmissionConfig
	}
	if s.Kubernetes.Aggregation {
		f["proxy-client-cert-file"], f["proxy-client-key-file"] = secret(node.FrontProxyClient), secret(node.FrontProxyClient)
		f["enable-aggregator-routing"] = "true"
	}
	return f
}

// clientFlags are shared by the controller manager and the scheduler.
func clientFlags(c node.Component) flags {
	return flags{
		"kubeconfig":                c.Secret(node.Kubeconfig),
		"authentication-kubeconfig": c.Secret(node.Kubeconfig),
		"authorization-kubeconfig":  c.Secret(node.Kubeconfig),
		"bind-address":              loopback,
		"tls-cert-file":             c.Secret(node.Serving),
		"tls-private-key-file":      c.Secret(node.Serving),
		"profiling":                 "false",
		"leader-elect":              variable(node.ElectVariable),
	}
}

func schedulerFlags() flags {
	f := clientFlags(node.Scheduler)
	f["config"] = node.SchedulerConfig
	return f
}

func controllerManagerFlags(s *spec.Spec) flags {
	secret := node.ControllerManager.Secret
	f := clientFlags(node.ControllerManager)
	maps.Copy(f, flags{
		"cluster-name":                     s.Name,
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     s.Kubernetes.PodCIDR.String(),
		"service-cluster-ip-range":         s.Kubernetes.ServiceCIDR.String(),
		"root-ca-file":                     secret(node.ClusterCA),
		"cluster-signing-cert-file":        secret(node.ClusterCA),
		"cluster-signing-key-file":         secret(node.SigningKey),
		"service-account-private-key-file": secret(node.ServiceAccountKey),
		"use-service-account-credentials":  "true",
		"node-cidr-mask-size":              strconv.Itoa(s.Kubernetes.NodeMaskSize),
	})
	if s.Kubernetes.CloudProvider.External {
		f["cloud-provider"] = "external"
	}
	return f
}
