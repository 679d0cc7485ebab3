package spec

import "imgbuild/internal/config/catalog"

func (c *checker) checkAddons() {
	k := c.Kubernetes
	if c.Addons.MetricsServer && !k.Aggregation {
		c.failf("addons.metricsServer", "is an extension API server, and needs kubernetes.aggregation")
	}
	if c.Addons.MetricsServer && c.Release.Minor == 24 {
		c.warnf(c.At("addons.metricsServer"), "upstream does not list metrics-server %s with Kubernetes 1.24", catalog.MetricsServer)
	}
	if c.Addons.LoadBalancer && k.CloudProvider.External {
		c.failf("addons.loadBalancer", "would fight the cloud's controller over each Service; drop it, or kubernetes.cloudProvider")
	}
	// Calico enforces policies itself, and two enforcers would only cost.
	c.Addons.NetworkPolicy = c.Addons.NetworkPolicy && !c.Network.Provider.UsesCalico()
}
