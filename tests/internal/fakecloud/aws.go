package fakecloud

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

var awsCredentials = aws.Credentials{AccessKeyID: "AKIAFAKE", SecretAccessKey: "fake"}

// AWS is the EBS direct APIs and EC2 of one account, in every region.
type AWS struct {
	service
	// EncryptsByDefault forces the AWS-managed key on every snapshot that names no other.
	EncryptsByDefault bool
	Snapshots         map[string]*Snapshot
	Images            map[string]*AMI

	server *httptest.Server
	tokens map[string]replay
	ids    int
}

// replay is the first use of a client token.
type replay struct{ input, id string }

// NewAWS runs until the test ends.
func NewAWS(tb testing.TB) *AWS {
	tb.Helper()
	a := &AWS{Snapshots: map[string]*Snapshot{}, Images: map[string]*AMI{}, tokens: map[string]replay{}}
	a.init(tb)
	a.server = a.start(httptest.NewServer(a))
	return a
}

// Environment points the SDK here.
func (a *AWS) Environment() []string { return AWSEnvironment(a.server.URL) }

// AWSEnvironment gives the SDK an endpoint and fixed credentials, and keeps it from looking for any others.
func AWSEnvironment(endpoint string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_ACCESS_KEY_ID=" + awsCredentials.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + awsCredentials.SecretAccessKey,
		"AWS_SESSION_TOKEN=", "AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_PROFILE=", "AWS_REGION=", "AWS_DEFAULT_REGION=",
	}
}

// Billable lists the ids of all that exists.
func (a *AWS) Billable() (ids []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Concat(slices.Sorted(maps.Keys(a.Images)), slices.Sorted(maps.Keys(a.Snapshots)))
}

func (a *AWS) newID(prefix string) string {
	a.ids++
	return fmt.Sprintf("%s-%017x", prefix, a.ids)
}

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=\w+/\d+/([a-z0-9-]+)/(ebs|ec2)/aws4_request, SignedHeaders=([^,]+),`)

// authenticate signs the request again, and returns the region and the service that it was signed for.
func authenticate(r *http.Request, body []byte) (region, service string, ok bool) {
	parts := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	signedAt, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if parts == nil || err != nil {
		return "", "", false
	}
	again := &http.Request{Method: r.Method, Host: r.Host, URL: r.URL, Header: http.Header{}}
	for name := range strings.SplitSeq(parts[3], ";") {
		if name == "content-length" {
			again.ContentLength = r.ContentLength
		} else if name != "host" {
			again.Header[http.CanonicalHeaderKey(name)] = r.Header.Values(name)
		}
	}
	payload := r.Header.Get("X-Amz-Content-Sha256")
	if payload != "UNSIGNED-PAYLOAD" {
		sum := sha256.Sum256(body)
		payload = hex.EncodeToString(sum[:])
	}
	err = v4.NewSigner().SignHTTP(r.Context(), awsCredentials, again, payload, parts[2], parts[1], signedAt)
	return parts[1], parts[2], err == nil && again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

func (a *AWS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, whole := readBody(r)
	region, service, authentic := authenticate(r, body)
	switch {
	case !whole:
	case !authentic:
		a.tb.Errorf("a request to %s is not signed with the test's credentials", r.URL.Path)
		w.WriteHeader(http.StatusForbidden)
	case service == "ebs":
		a.serveEBS(w, r, region, body)
	default:
		form, _ := url.ParseQuery(string(body)) // one that is malformed has no action
		a.serve(w, form.Get("Action"), func() reply { return a.handleEC2(region, form) }, func(fault Fault) reply {
			return map[Fault]reply{
				Throttle: ec2Error(503, "RequestLimitExceeded"), ServerError: ec2Error(500, "InternalError"), Deny: ec2Error(403, "UnauthorizedOperation"),
			}[fault]
		})
	}
}
