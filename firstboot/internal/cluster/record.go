package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"golang.org/x/mod/semver"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/firstboot/internal/steps"
	"imgbuild/internal/contract/clusterconf"
	"imgbuild/internal/contract/kube"
	"imgbuild/internal/contract/status"
)

const (
	recordVersion = 1
	recordName    = "imgbuild-addons"
	recordKey     = "record.json"
	// editionAnnotation marks an object as applied by imgbuild, and says from which image.
	editionAnnotation = "imgbuild/addons"
)

// record is the cluster's memory of what images have applied to it.
type record struct {
	Version int `json:"version"`
	// Editions ends with the one in force.
	Editions []clusterconf.AddonsVersion `json:"editions"`
	Objects  []reference                 `json:"objects"`

	// resourceVersion makes a write fail if another controller's came between.
	resourceVersion string
}

type reference struct {
	Step       status.Step `json:"step"`
	APIVersion string      `json:"apiVersion"`
	Kind       string      `json:"kind"`
	Namespace  string      `json:"namespace,omitempty"`
	Name       string      `json:"name"`
}

func (r reference) object() *kube.Object {
	o := &kube.Object{}
	o.SetAPIVersion(r.APIVersion)
	o.SetKind(r.Kind)
	o.SetNamespace(r.Namespace)
	o.SetName(r.Name)
	return o
}

// supersedes is true if the cluster has moved on from an edition. Builds carry no
// date, so between equal versions the one that the cluster saw first is the older.
func (r record) supersedes(edition clusterconf.AddonsVersion) bool {
	if len(r.Editions) == 0 {
		return false
	}
	current := r.Editions[len(r.Editions)-1]
	order := cmp.Or(cmp.Compare(edition.Revision, current.Revision), semver.Compare(edition.Kubernetes, current.Kubernetes))
	return order < 0 || edition != current && slices.Contains(r.Editions, edition)
}

func stamp(object *kube.Object, edition clusterconf.AddonsVersion) {
	meta := metav1.ObjectMeta{Annotations: object.GetAnnotations()}
	metav1.SetMetaDataAnnotation(&meta, editionAnnotation, edition.Hash)
	object.SetAnnotations(meta.Annotations)
}

func (b *bootstrap) shipped() (references []reference) {
	for _, step := range status.AddonSteps {
		for _, o := range b.objects[step] {
			references = append(references, reference{step, o.GetAPIVersion(), o.GetKind(), o.GetNamespace(), o.GetName()})
		}
	}
	return references
}

func (b *bootstrap) readRecord(ctx context.Context) error {
	stored, err := kube.Get[corev1.ConfigMap](ctx, b.client, "/api/v1/namespaces/kube-system/configmaps/"+recordName)
	b.record = record{Version: recordVersion, resourceVersion: stored.ResourceVersion}
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal([]byte(stored.Data[recordKey]), &b.record)
	}
	return err
}

// isOutdated is true if the cluster's record is of a newer image than this.
func (b *bootstrap) isOutdated() bool {
	return b.record.Version > recordVersion || b.record.supersedes(b.me.Cluster.Addons)
}

func (b *bootstrap) writeRecord(ctx context.Context) error {
	text, err := json.Marshal(b.record)
	if err != nil {
		return err
	}
	object, err := kube.From(&corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: recordName, Namespace: metav1.NamespaceSystem, ResourceVersion: b.record.resourceVersion},
		Data:       map[string]string{recordKey: string(text)},
	})
	if err != nil {
		return err
	}
	return b.client.Apply(ctx, object)
}

// claim records this image's objects before any is applied, so that none is
// forgotten if the bootstrap is cut short and another image comes next.
func (b *bootstrap) claim(ctx context.Context) error {
	if err := b.readRecord(ctx); err != nil || b.isOutdated() {
		return err
	}
	if !slices.Contains(b.record.Editions, b.me.Cluster.Addons) {
		b.record.Editions = append(b.record.Editions, b.me.Cluster.Addons)
	}
	for _, shipped := range b.shipped() {
		if !slices.Contains(b.record.Objects, shipped) {
			b.record.Objects = append(b.record.Objects, shipped)
		}
	}
	return b.writeRecord(ctx)
}

// holdsUsersData lists kinds whose removal would take users' own objects or volumes with it.
var holdsUsersData = []string{"Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim"}

// prune removes what an earlier image applied and this one does not ship.
func (b *bootstrap) prune(ctx context.Context, progress *steps.Progress) error {
	if err := b.readRecord(ctx); err != nil || b.isOutdated() {
		return err
	}
	shipped := b.shipped()
	for _, old := range slices.Backward(b.record.Objects) {
		if slices.Contains(shipped, old) || slices.Contains(holdsUsersData, old.Kind) {
			continue
		}
		live, err := b.client.Read(ctx, old.object())
		if _, unknown := errors.AsType[*kube.UnknownKindError](err); unknown || apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		// Without a mark it is now a user's. With this image's, it is shipped under another spelling.
		if mark := live.GetAnnotations()[editionAnnotation]; mark == "" || mark == b.me.Cluster.Addons.Hash {
			continue
		}
		if err := b.client.Delete(ctx, live); err != nil {
			return err
		}
		progress.Note("removed " + kube.Describe(live))
	}
	b.record.Objects = shipped
	return b.writeRecord(ctx)
}
