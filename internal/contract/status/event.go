// Package status holds the events in which a node reports its boot.
package status

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Step is a stage of a boot.
type Step string

// The steps, in order. Those from StepAPIAccess to StepManifests each apply one file of objects.
const (
	StepRoot         Step = "root"
	StepState        Step = "state"
	StepIgnition     Step = "ignition"
	StepImages       Step = "images"
	StepCertificates Step = "certificates"
	StepEtcdDisk     Step = "etcd-disk"
	StepEtcd         Step = "etcd"
	StepAPIServer    Step = "api-server"
	StepAPIAccess    Step = "api-access"
	StepPodSecurity  Step = "pod-security"
	StepKubeProxy    Step = "kube-proxy"
	StepNetwork      Step = "network"
	StepDNS          Step = "dns"
	StepManifests    Step = "manifests"
	StepReady        Step = "ready"
)

// StepNetboot comes first on a boot from the network or an ISO.
const StepNetboot Step = "netboot"

// StepAzureReady runs beside the others, on Azure only.
const StepAzureReady Step = "azure-ready"

// AddonSteps apply objects, in this order.
var AddonSteps = []Step{StepAPIAccess, StepPodSecurity, StepKubeProxy, StepNetwork, StepDNS, StepManifests}

// WorkerSteps lists a worker's boot.
var WorkerSteps = []Step{StepRoot, StepState, StepIgnition, StepImages, StepCertificates, StepReady}

// Steps lists a controller's boot.
var Steps = slices.Concat(
	[]Step{StepRoot, StepState, StepIgnition, StepImages, StepCertificates, StepEtcdDisk, StepEtcd, StepAPIServer}, AddonSteps, []Step{StepReady})

// ObjectsFile holds what the step applies.
func (s Step) ObjectsFile() string { return "/etc/imgbuild/addons/" + string(s) + ".yaml" }

// State is how far a step has come.
type State string

// The states. A failed step has stopped the boot; a waiting one goes on trying.
const (
	Started State = "started"
	Waiting State = "waiting"
	Done    State = "done"
	Failed  State = "failed"
)

// Event is one line on the console.
type Event struct {
	Step   Step   `json:"step"`
	State  State  `json:"state"`
	Detail string `json:"detail,omitempty"`
}

// IgnitionSkipped is in the detail of StepIgnition on every boot of an image but its first.
const IgnitionSkipped = "already applied"

func (e Event) String() string {
	return strings.TrimSpace(fmt.Sprintf("imgbuild: %s: %s %s", e.Step, e.State, strings.Join(strings.Fields(e.Detail), " ")))
}

var eventLine = regexp.MustCompile(`imgbuild: ([a-z-]+): (started|waiting|done|failed)(.*)`)

// ParseEvent finds an event in a console line.
func ParseEvent(line string) (Event, bool) {
	parts := eventLine.FindStringSubmatch(line)
	if parts == nil {
		return Event{}, false
	}
	return Event{Step(parts[1]), State(parts[2]), strings.TrimSpace(parts[3])}, true
}
