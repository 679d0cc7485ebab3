// Package cluster takes a booted node to a Ready cluster.
package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/joho/godotenv"

	"imgbuild/firstboot/internal/credentials"
	"imgbuild/firstboot/internal/host"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/node"
)

// Agent works on the machine whose files are below Root.
type Agent struct {
	Root   string
	Report func(node.Event)
}

// OnThisMachine is the agent of a real node.
func OnThisMachine() Agent { return Agent{Report: steps.Console} }

// self is the node as this boot found it.
type self struct {
	node.Cluster
	settings node.Settings
	name     string
	address  netip.Addr
}

// Prepare does all that must come before the kubelet.
func (a Agent) Prepare(ctx context.Context) error {
	return steps.Run(ctx, a.Report,
		steps.Step{Name: node.StepImages, Run: registerImages},
		steps.Step{Name: node.StepCertificates, Run: func(ctx context.Context, progress *steps.Progress) error {
			name, err := os.Hostname()
			if err != nil {
				return err
			}
			var address netip.Addr
			err = progress.Await(ctx, "a network address", func(context.Context) error {
				address, err = findAddress()
				return err
			})
			if err != nil {
				return err
			}
			progress.Note(fmt.Sprintf("%s at %s", name, address))
			return a.Become(ctx, strings.ToLower(name), address)
		}})
}

// Become sets the node up under a name and address, and starts etcd and the API server.
func (a Agent) Become(ctx context.Context, name string, address netip.Addr) error {
	environment := fmt.Sprintf("%s=%s\n%s=%s\n", node.NameVariable, name, node.AddressVariable, address)
	if err := host.WriteFile(a.Root+node.KubeletEnvironment, []byte(environment), 0o644); err != nil {
		return err
	}
	if err := a.Renew(ctx); err != nil {
		return err
	}
	me, err := a.self()
	if err != nil {
		return err
	}
	if err := a.deactivate(apiClients...); err != nil {
		return err
	}
	return a.activate(me, node.Etcd, node.APIServer)
}

// Renew issues whichever certificates are due.
func (a Agent) Renew(context.Context) error {
	me, err := a.self()
	if err != nil {
		return err
	}
	return credentials.Issuer{Root: a.Root, Cluster: me.Cluster, Name: me.name, Address: me.address, Now: time.Now()}.Issue()
}

func (a Agent) self() (me self, err error) {
	if me.Cluster, err = node.ReadCluster(a.Root); err != nil {
		return me, err
	}
	if me.settings, err = node.ReadSettings(a.Root); err != nil {
		return me, err
	}
	environment, err := godotenv.Read(a.Root + node.KubeletEnvironment)
	if err != nil {
		return me, err
	}
	me.name = environment[node.NameVariable]
	me.address, err = netip.ParseAddr(environment[node.AddressVariable])
	return me, err
}
