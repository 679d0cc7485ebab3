package fakecloud

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/stretchr/testify/require"
)

// The one subscription and resource group that exist.
const (
	Subscription  = "00000000-0000-0000-0000-000000000001"
	ResourceGroup = "images"

	tenant      = "00000000-0000-0000-0000-000000000002"
	accessToken = "fake-token"
	provider    = "/subscriptions/" + Subscription + "/resourceGroups/" + ResourceGroup + "/providers/Microsoft.Compute"
)

// Azure is Entra ID, Resource Manager's disks, images and galleries, and the disks' blobs. Its maps go by the end of an id, such as /galleries/g.
type Azure struct {
	service
	URL string
	// Blobs, if set, keeps the disks' blobs elsewhere.
	Blobs       BlobStore
	Galleries   map[string]*armcompute.Gallery
	Definitions map[string]*armcompute.GalleryImage
	Versions    map[string]*Version
	Disks       map[string]*Disk
	Images      map[string]*Image

	operations []*operation
}

// operation is a long one. Its effect comes with its last poll, whether of itself or of its resource.
type operation struct {
	resource string
	left     lasting
	finish   func() reply
	result   *reply
}

// NewAzure runs until the test ends.
func NewAzure(tb testing.TB) *Azure {
	tb.Helper()
	a := &Azure{
		Galleries: map[string]*armcompute.Gallery{}, Definitions: map[string]*armcompute.GalleryImage{}, Versions: map[string]*Version{}, Disks: map[string]*Disk{},
		Images: map[string]*Image{},
	}
	a.init(tb)
	server := httptest.NewUnstartedServer(a)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	a.URL = a.start(server).URL
	require.NoError(tb, os.WriteFile(a.certificateFile(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	return a
}

func (a *Azure) certificateFile() string { return filepath.Join(a.dir, "certificate.pem") }

// Environment gives the SDK fixed credentials, and keeps it from looking for any others.
func (a *Azure) Environment() []string {
	return []string{
		"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential", "AZURE_AUTHORITY_HOST=" + a.URL, "AZURE_TENANT_ID=" + tenant, "AZURE_CLIENT_ID=client",
		"AZURE_CLIENT_SECRET=fake", "AZURE_SUBSCRIPTION_ID=" + Subscription, "AZURE_REGIONAL_AUTHORITY_NAME=", "SSL_CERT_FILE=" + a.certificateFile(),
	}
}

// Billable lists the ids of all disks, managed images and versions.
func (a *Azure) Billable() (ids []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range slices.Concat(slices.Sorted(maps.Keys(a.Disks)), slices.Sorted(maps.Keys(a.Images)), slices.Sorted(maps.Keys(a.Versions))) {
		ids = append(ids, provider+id)
	}
	return ids
}

func armError(status int, code string) reply {
	return reply{status, nil, fmt.Sprintf(`{"error": {"code": %q, "message": "the fake refuses"}}`, code)}
}

func asJSON[T any](status int, value T) reply {
	data, _ := json.Marshal(value) // the SDK's models always encode
	return reply{status, nil, string(data)}
}

var resourcePath = regexp.MustCompile(`^/(?:disks/[^/]+(?:/(beginGetAccess|endGetAccess))?|images/[^/]+|galleries/[^/]+(/images/[^/]+(/versions(/[^/]+)?)?)?)$`)

// apiVersions are those with the fields in use, as in a sovereign cloud that has had none since 2023.
var apiVersions = map[string][]string{
	"disks":     {"2019-07-01", "2020-12-01", "2022-07-02", "2023-04-02"},
	"images":    {"2020-06-01", "2021-07-01", "2022-08-01", "2023-03-01"},
	"galleries": {"2022-08-03", "2023-07-03"},
}

func (a *Azure) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, whole := readBody(r)
	if !whole {
		return
	}
	operation, handle := a.route(r, body)
	a.serve(w, operation, handle, func(fault Fault) reply {
		answer := map[Fault]reply{Throttle: armError(429, "TooManyRequests"), ServerError: armError(503, "ServerBusy"), Deny: armError(403, "AuthorizationFailed")}[fault]
		if fault == Throttle {
			answer.header = http.Header{"Retry-After-Ms": {"5"}}
		}
		return answer
	})
}

// route names an operation by its method and kind, such as "PUT version".
func (a *Azure) route(r *http.Request, body []byte) (string, func() reply) {
	refuse := func(status int, code string) (string, func() reply) {
		return "refused", func() reply { return armError(status, code) }
	}
	id, inGroup := strings.CutPrefix(r.URL.Path, provider)
	parts := resourcePath.FindStringSubmatch(id)
	switch {
	case strings.HasPrefix(r.URL.Path, "/"+tenant+"/"):
		return "login", func() reply { return a.login(r, body) }
	case strings.HasPrefix(r.URL.Path, "/blobs/"):
		return "PUT page", a.preparePage(r, body)
	case r.Header.Get("Authorization") != "Bearer "+accessToken:
		return refuse(401, "InvalidAuthenticationToken")
	case strings.HasPrefix(r.URL.Path, "/operations/"):
		return "poll", func() reply { return a.poll(r) }
	case !r.URL.Query().Has("api-version"):
		return refuse(400, "MissingApiVersionParameter")
	case !inGroup:
		return refuse(404, "ResourceGroupNotFound")
	case parts == nil:
		return refuse(400, "InvalidResourceType")
	case !slices.Contains(apiVersions[strings.Split(id, "/")[1]], r.URL.Query().Get("api-version")):
		return refuse(400, "NoRegisteredProviderFound")
	}
	kind, handle := "gallery", a.handleGallery
	switch {
	case parts[1] != "":
		id, kind, handle = filepath.Dir(id), parts[1], map[string]func(string, string, []byte) reply{"beginGetAccess": a.grantAccess, "endGetAccess": a.revokeAccess}[parts[1]]
	case strings.HasPrefix(id, "/disks/"):
		kind, handle = "disk", a.handleDisk
	case strings.HasPrefix(id, "/images/"):
		kind, handle = "image", a.handleImage
	case parts[3] != "" && parts[4] == "":
		return r.Method + " versions", func() reply { return a.listVersions(filepath.Dir(id), r.URL) }
	case parts[3] != "":
		kind, handle = "version", a.handleVersion
	case parts[2] != "":
		kind, handle = "definition", a.handleDefinition
	}
	return r.Method + " " + kind, func() reply {
		for _, o := range a.operations {
			if o.resource == id && r.Method == http.MethodGet {
				o.advance()
			}
		}
		return handle(r.Method, id, body)
	}
}

func (a *Azure) login(r *http.Request, body []byte) reply {
	base := a.URL + "/" + tenant
	if strings.HasSuffix(r.URL.Path, "/openid-configuration") {
		return reply{200, nil, fmt.Sprintf(`{"issuer": "%s/v2.0", "token_endpoint": "%[1]s/oauth2/v2.0/token", "authorization_endpoint": "%[1]s/oauth2/v2.0/authorize"}`, base)}
	}
	if !strings.Contains(string(body), "client_secret=fake") {
		return reply{401, nil, `{"error": "invalid_client"}`}
	}
	return reply{200, nil, fmt.Sprintf(`{"access_token": %q, "token_type": "Bearer", "expires_in": 86400}`, accessToken)}
}

// begin answers with the headers of a long operation.
func (a *Azure) begin(resource string, first reply, finish func() reply) reply {
	a.operations = append(a.operations, &operation{resource: resource, left: lasting(a.Slowness), finish: finish})
	url := fmt.Sprintf("%s/operations/%d", a.URL, len(a.operations)-1)
	first.header = http.Header{"Azure-Asyncoperation": {url}, "Retry-After-Ms": {"5"}}
	if first.status == http.StatusAccepted {
		first.header.Set("Location", url+"?result")
	}
	return first
}

func (o *operation) advance() {
	if o.result == nil && o.left.over() {
		o.result = new(o.finish())
	}
}

func (a *Azure) isBusy(resource string) bool {
	return slices.ContainsFunc(a.operations, func(o *operation) bool { return o.resource == resource && o.result == nil })
}

func (a *Azure) poll(r *http.Request) reply {
	var index int
	if _, err := fmt.Sscanf(r.URL.Path, "/operations/%d", &index); err != nil || index >= len(a.operations) {
		return armError(404, "NotFound")
	}
	o := a.operations[index]
	// Time passes for all that was begun before it, too.
	for _, earlier := range a.operations[:index+1] {
		earlier.advance()
	}
	switch wantsResult := r.URL.Query().Has("result"); {
	case o.result == nil:
		return reply{map[bool]int{true: 202, false: 200}[wantsResult], http.Header{"Retry-After-Ms": {"5"}}, `{"status": "InProgress"}`}
	case wantsResult:
		return *o.result
	case o.result.status >= http.StatusBadRequest:
		return reply{200, nil, `{"status": "Failed", ` + o.result.body[1:]}
	}
	return reply{200, nil, `{"status": "Succeeded"}`}
}

var done = reply{200, nil, "{}"}
