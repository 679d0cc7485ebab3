// Flanneld runs flannel's VXLAN back end with leases kept in Kubernetes and
// rules kept in nftables. Upstream's own main package also links every cloud
// back end. The flags here are a subset of theirs, so one manifest runs both.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/flannel-io/flannel/pkg/backend"
	_ "github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/ipmatch"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/flannel-io/flannel/pkg/subnet/kube"
	"github.com/flannel-io/flannel/pkg/trafficmngr/nftables"
	"github.com/flannel-io/flannel/pkg/version"
)

const (
	annotationPrefix = "flannel.alpha.coreos.com"
	configFile       = "/etc/kube-flannel/net-conf.json"
	subnetFile       = "/run/flannel/subnet.env"
)

var (
	printVersion = flag.Bool("version", false, "print the version and exit")
	kubeLeases   = flag.Bool("kube-subnet-mgr", false, "keep leases in Kubernetes (required)")
	masquerade   = flag.Bool("ip-masq", false, "masquerade traffic that leaves the pod network")
	iface        = flag.String("iface", "", "name or address of the interface that reaches other nodes")
	healthIP     = flag.String("healthz-ip", "127.0.0.1", "address of /readyz")
	healthPort   = flag.Int("healthz-port", 0, "port of /readyz")
)

func main() {
	flag.Parse()
	if *printVersion {
		fmt.Println(version.Version)
		return
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if !*kubeLeases {
		return errors.New("this build keeps leases in Kubernetes only: pass --kube-subnet-mgr")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()

	leases, err := kube.NewSubnetManager(ctx, "", "", annotationPrefix, configFile, true)
	if err != nil {
		return fmt.Errorf("watch nodes: %w", err)
	}
	config, err := leases.GetNetworkConfig(ctx)
	if err != nil {
		return fmt.Errorf("read %s: %w", configFile, err)
	}
	var workers sync.WaitGroup
	network, err := join(ctx, leases, config, &workers)
	if err != nil {
		return fmt.Errorf("join the pod network: %w", err)
	}
	own := network.Lease()
	if err := writeRules(ctx, config, own); err != nil {
		return fmt.Errorf("write nftables rules: %w", err)
	}
	if err := leases.HandleSubnetFile(subnetFile, config, *masquerade, own.Subnet, own.IPv6Subnet, network.MTU()); err != nil {
		return fmt.Errorf("write %s: %w", subnetFile, err)
	}
	workers.Go(func() { network.Run(ctx) })
	if err := leases.CompleteLease(ctx, own, &workers); err != nil {
		return fmt.Errorf("mark the node's network available: %w", err)
	}
	go reportReady()
	workers.Wait()
	return nil
}

func join(ctx context.Context, leases subnet.Manager, config *subnet.Config, workers *sync.WaitGroup) (backend.Network, error) {
	family, err := ipmatch.GetIPFamily(config.EnableIPv4, config.EnableIPv6)
	if err != nil {
		return nil, err
	}
	external, err := ipmatch.LookupExtIface(*iface, "", "", family, ipmatch.PublicIPOpts{})
	if err != nil {
		return nil, err
	}
	transport, err := backend.NewManager(ctx, leases, external).GetBackend(config.BackendType)
	if err != nil {
		return nil, err
	}
	return transport.RegisterNetwork(ctx, workers, config)
}

func writeRules(ctx context.Context, config *subnet.Config, own *lease.Lease) error {
	const noResync = 0 // only the iptables manager polls
	var rules nftables.NFTablesManager
	if err := rules.Init(ctx); err != nil {
		return err
	}
	rules.SetupAndEnsureForwardRules(ctx, config.Network, config.IPv6Network, noResync)
	if !*masquerade {
		return nil
	}
	return rules.SetupAndEnsureMasqRules(ctx, config.Network, ip.IP4Net{}, ip.IP4Net{},
		config.IPv6Network, ip.IP6Net{}, ip.IP6Net{}, own, noResync, false)
}

func reportReady() {
	if *healthPort == 0 {
		return
	}
	http.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	server := http.Server{Addr: fmt.Sprintf("%s:%d", *healthIP, *healthPort), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
