package addons

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"imgbuild/internal/build/fault"
	"imgbuild/internal/config/catalog"
	"imgbuild/internal/config/yamlfile"
	"imgbuild/internal/contract/kube"
	"imgbuild/internal/contract/status"
)

// UserObjects are the objects in the user's manifests.
type UserObjects struct {
	// Policies are applied with pod security, before the network. Manifests are applied last.
	Policies, Manifests []*kube.Object
}

// ListedPath is a file or folder of manifests, and where the spec lists it.
type ListedPath struct {
	Path string
	Key  string
	At   fault.Position
}

// Load reads manifests, checks them against the release, and returns their objects in the order to apply them.
func Load(release catalog.Kubernetes, listed []ListedPath) (objects []*kube.Object, problems fault.Problems) {
	for _, entry := range listed {
		files, err := ManifestFiles(entry.Path)
		if err != nil {
			problems.Addf(entry.At, "%s: %v; paths are relative to the spec", entry.Key, err)
		}
		for _, file := range files {
			objects = append(objects, loadFile(release, file, &problems)...)
		}
	}
	return definitionsFirst(objects), problems
}

// ManifestFiles returns the file itself, or the files in a folder that `kubectl apply -f` would read.
func ManifestFiles(path string) (files []string, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if err == nil && files == nil {
		err = fmt.Errorf("%s holds no .yaml, .yml or .json file", path)
	}
	return files, err
}

func loadFile(release catalog.Kubernetes, file string, problems *fault.Problems) (objects []*kube.Object) {
	data, err := yamlfile.Read(file)
	if err != nil {
		problems.Addf(fault.Position{}, "%v", err)
		return nil
	}
	documents, found := yamlfile.Parse(file, data)
	for _, document := range documents {
		inDocument, err := decodeDocument(yamlfile.Flatten(file, document, &found))
		if err != nil {
			found.Addf(yamlfile.At(file, document), "%v", err)
		}
		for _, object := range inDocument {
			_, err := Images(object)
			// On a copy, so that the user's object is applied as written.
			if err = cmp.Or(err, refuseRemovedKind(release, object), kube.EditPodSpec(object.DeepCopy(), refuseWritesToUsr)); err != nil {
				found.Addf(yamlfile.At(file, document), "%v", err)
			}
		}
		objects = append(objects, inDocument...)
	}
	// An empty file is probably a mistake, and would make the node prune every object that the file used to hold.
	if found == nil && objects == nil {
		found.Addf(fault.Position{File: file}, "holds no object; remove it if that is meant")
	}
	*problems = append(*problems, found...)
	return objects
}

// decodeDocument re-encodes the YAML and decodes it with Kubernetes' own decoder, so that values mean what they do to kubectl.
func decodeDocument(document *yaml.Node) ([]*kube.Object, error) {
	text, err := yaml.Marshal(document)
	if err != nil {
		return nil, err
	}
	objects, err := kube.Decode(text)
	return objects, cmp.Or(errors.Unwrap(err), err) // unwrapped to drop the document number, which is always 1 here
}

func refuseRemovedKind(release catalog.Kubernetes, o *kube.Object) error {
	if o.GetKind() == "PodSecurityPolicy" && release.Version != "" && !release.HasPodSecurityPolicy() {
		return fmt.Errorf("%s: Kubernetes %s has no such kind; Pod Security Admission replaces it: label namespaces with pod-security.kubernetes.io/enforce",
			kube.Describe(o), release.Version)
	}
	return nil
}

// definitionsFirst puts what other objects need ahead of them, and webhooks, which
// would refuse everything until their pods run, last. Otherwise the order is kept.
func definitionsFirst(objects []*kube.Object) []*kube.Object {
	rank := func(o *kube.Object) int {
		switch o.GetKind() {
		case "Namespace", "CustomResourceDefinition":
			return 0
		case "ServiceAccount", "PriorityClass", "RuntimeClass", "PodSecurityPolicy":
			return 1
		case "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
			return 3
		}
		return 2
	}
	slices.SortStableFunc(objects, func(a, b *kube.Object) int { return rank(a) - rank(b) })
	return objects
}

// refuseDuplicates refuses an object that is defined twice: the two would overwrite each other on every boot.
func refuseDuplicates(steps Steps) error {
	var problems fault.Problems
	seen := map[string]status.Step{}
	for _, step := range status.AddonSteps {
		for _, object := range steps[step] {
			id := object.GroupVersionKind().Group + " " + kube.Describe(object)
			if first, repeated := seen[id]; repeated {
				problems.Addf(fault.Position{}, "%s is defined twice, in the steps %s and %s; keep one, or rename it", kube.Describe(object), first, step)
			}
			seen[id] = step
		}
	}
	return problems.Err()
}
