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

// self is the node as this boot found it.
type self struct {
	node.Cluster
	settings node.Settings
	name     string
	address  netip.Addr
}

func readSelf() (me self, err error) {
	if me.Cluster, err = node.ReadCluster(""); err != nil {
		return me, err
	}
	if me.settings, err = node.ReadSettings(); err != nil {
		return me, err
	}
	environment, err := godotenv.Read(node.KubeletEnvironment)
	if err != nil {
		return me, err
	}
	me.name = environment[node.NameVariable]
	me.address, err = netip.ParseAddr(environment[node.AddressVariable])
	return me, err
}

func (me self) issueCertificates() error {
	return credentials.Issuer{Cluster: me.Cluster, Name: me.name, Address: me.address, Now: time.Now()}.Issue()
}

// IssueCertificates settles the node's name and address for this boot, and readies etcd and the API server.
func IssueCertificates(ctx context.Context) error {
	return steps.Run(ctx, steps.Console, steps.Step{Name: node.StepCertificates, Run: func(ctx context.Context, progress *steps.Progress) error {
		if err := recordIdentity(ctx, progress); err != nil {
			return err
		}
		me, err := readSelf()
		if err != nil {
			return err
		}
		progress.Note(fmt.Sprintf("%s at %s", me.name, me.address))
		if err := me.issueCertificates(); err != nil {
			return err
		}
		if err := deactivate(apiClients...); err != nil {
			return err
		}
		return activate(me, node.Etcd, node.APIServer)
	}})
}

func recordIdentity(ctx context.Context, progress *steps.Progress) error {
	cluster, err := node.ReadCluster("")
	if err != nil {
		return err
	}
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	var address netip.Addr
	err = progress.Await(ctx, "a network address", func(context.Context) error {
		address, err = findAddress(cluster)
		return err
	})
	if err != nil {
		return err
	}
	environment := fmt.Sprintf("%s=%s\n%s=%s\n", node.NameVariable, strings.ToLower(name), node.AddressVariable, address)
	return host.WriteFile(node.KubeletEnvironment, []byte(environment), 0o644)
}

// Renew issues whichever certificates are due.
func Renew(context.Context) error {
	me, err := readSelf()
	if err != nil {
		return err
	}
	return me.issueCertificates()
}
