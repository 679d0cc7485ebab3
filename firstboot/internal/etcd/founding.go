package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"

	"imgbuild/firstboot/internal/staticpods"
	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/components"
	"imgbuild/internal/contract/endpoints"
	"imgbuild/internal/contract/nodeconf"
)

var (
	founding = corev1.EnvVar{Name: components.ClusterStateVariable, Value: "new"}
	joining  = corev1.EnvVar{Name: components.ClusterStateVariable, Value: "existing"}
)

func peerURL(c nodeconf.Controller) string { return endpoints.URL(c.Address, endpoints.EtcdPeerPort) }

// entry is a member as etcd's initial-cluster flag lists it.
func entry(c nodeconf.Controller) string { return c.Name + "=" + peerURL(c) }

func (m *Member) start(clusterState corev1.EnvVar, members ...string) error {
	listen := endpoints.URL(endpoints.Loopback, endpoints.EtcdClientPort)
	if !m.IsAlone() {
		listen += "," + endpoints.URL(m.Address, endpoints.EtcdClientPort)
	}
	slices.Sort(members)
	return staticpods.Activate(m.Node, components.Etcd, clusterState,
		corev1.EnvVar{Name: components.MembersVariable, Value: strings.Join(members, ",")},
		corev1.EnvVar{Name: components.ClusterTokenVariable, Value: m.token},
		corev1.EnvVar{Name: components.MemberAddressVariable, Value: m.Member().Address.String()},
		corev1.EnvVar{Name: components.ListenURLsVariable, Value: listen})
}

// startResuming gives flags that etcd passes over while it has data, and with which it founds nothing.
func (m *Member) startResuming() error {
	members := []string{entry(m.Member())}
	for _, peer := range m.Peers() {
		members = append(members, entry(peer))
	}
	return m.start(joining, members...)
}

// foundOrJoin starts etcd on a controller without data, once that is safe. Only the first
// of the listed controllers ever founds, alone, so there is no race between founders.
func (m *Member) foundOrJoin(ctx context.Context, progress *steps.Progress) error {
	if staticpods.HasVariable(components.Etcd, founding) {
		return nil
	}
	peers := m.ask(ctx, m.Peers(), http.MethodGet, statusPath)
	if restorers := peers.in(restoring); len(restorers) > 0 {
		return restorers.allBlank()
	}
	if holders := peers.in(holding); len(holders) > 0 {
		return m.joinAny(ctx, progress, holders)
	}
	if err := peers.allBlank(); err != nil {
		return fmt.Errorf("this controller is blank, and founds nothing unless all are: %w", err)
	}
	for _, peer := range peers {
		if !slices.Equal(peer.Controllers, m.Membership.Controllers) {
			return fmt.Errorf("%s lists the controllers %v, and this one %v; give all the same", peer.from.Name, peer.Controllers, m.Membership.Controllers)
		}
	}
	if len(peers) > 0 && m.Membership.Controllers[0] != m.Member() {
		// The cluster that this one was about to join may have been lost.
		return errors.Join(fmt.Errorf("all are blank, and %s is to found the cluster", m.Membership.Controllers[0].Name), staticpods.Deactivate(components.Etcd))
	}
	progress.Note("founded")
	return m.start(founding, entry(m.Member()))
}

func (m *Member) joinAny(ctx context.Context, progress *steps.Progress, holders answers) error {
	var problems []error
	for _, holder := range holders {
		err := m.with(ctx, holder.from.Address, func(ctx context.Context, cluster *clientv3.Client) error { return m.join(ctx, progress, cluster) })
		if err == nil {
			return nil
		}
		problems = append(problems, fmt.Errorf("%s holds data, but takes no member: %w", holder.from.Name, err))
	}
	return errors.Join(problems...)
}

// acceptCluster is also the test of a quorum, since it reads through one.
func (m *Member) acceptCluster(ctx context.Context, cluster *clientv3.Client) error {
	stored, err := cluster.Get(ctx, originKey)
	if err != nil {
		return fmt.Errorf("it has no quorum; if most controllers have lost their data for good, restore a snapshot: %w", err)
	}
	if len(stored.Kvs) == 0 {
		return nil
	}
	return m.accept("the cluster's data", stored.Kvs[0].Value)
}

// takeTurn keeps two controllers from asking to join at once. etcd would refuse the second,
// but only after logging the request, and members that replay that log call a peer that never was.
func takeTurn(ctx context.Context, cluster *clientv3.Client) (release func(), err error) {
	const turnKey = "/imgbuild/joining"
	lease, err := cluster.Grant(ctx, int64(requestTimeout.Seconds()))
	if err != nil {
		return nil, err
	}
	release = func() { _, _ = cluster.Revoke(ctx, lease.ID) } // or else it runs out
	taken, err := cluster.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(turnKey), "=", 0)).Then(clientv3.OpPut(turnKey, "", clientv3.WithLease(lease.ID))).Commit()
	if err == nil && !taken.Succeeded {
		err = errors.New("another controller is joining")
	}
	if err != nil {
		release()
	}
	return release, err
}

// join takes the place of this controller's old member, as a learner, which has no vote until it has caught up.
func (m *Member) join(ctx context.Context, progress *steps.Progress, cluster *clientv3.Client) error {
	if err := m.acceptCluster(ctx, cluster); err != nil {
		return err
	}
	release, err := takeTurn(ctx, cluster)
	if err != nil {
		return err
	}
	defer release()
	listed, err := cluster.MemberList(ctx)
	if err != nil || hasData() { // the pod may have started meanwhile, and then the member is no old one
		return err
	}
	members := listed.Members
	isOurs := func(member *etcdserverpb.Member) bool {
		return member.Name == m.Name || slices.Contains(member.PeerURLs, peerURL(m.Member()))
	}
	i := slices.IndexFunc(members, isOurs)
	if i >= 0 && (members[i].Name != "" || !members[i].IsLearner) {
		if _, err := cluster.MemberRemove(ctx, members[i].ID); err != nil {
			return fmt.Errorf("remove this controller's old member: %w", err)
		}
		progress.Note("old member removed")
		i = -1
	}
	if i < 0 {
		if other := slices.IndexFunc(members, func(member *etcdserverpb.Member) bool { return member.IsLearner && !isOurs(member) }); other >= 0 {
			return fmt.Errorf("the controller at %s is still a learner, and etcd takes one at a time", members[other].PeerURLs[0])
		}
		added, err := cluster.MemberAddAsLearner(ctx, []string{peerURL(m.Member())})
		if err != nil {
			return err
		}
		progress.Note("joined as a learner")
		members = added.Members
	}
	entries := []string{entry(m.Member())}
	for _, member := range slices.DeleteFunc(members, isOurs) {
		entries = append(entries, member.Name+"="+member.PeerURLs[0])
	}
	return m.start(joining, entries...)
}
