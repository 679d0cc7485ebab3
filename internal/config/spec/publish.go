package spec

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/build/fault"
)

// Publish holds the settings of `imgbuild publish`. None affects the image, and each has a flag.
type Publish struct {
	AWS   AWSImage   `yaml:"aws"`
	Azure AzureImage `yaml:"azure"`
}

// AWSImage describes an AMI.
type AWSImage struct {
	Name      string            `yaml:"name"`
	Region    string            `yaml:"region"`
	CopyTo    []string          `yaml:"copyTo"`
	ShareWith []string          `yaml:"shareWith"`
	Tags      map[string]string `yaml:"tags"`
	Encrypted bool              `yaml:"encrypted"`
	// KMSKeys are ARNs, at most one in each region.
	KMSKeys []string `yaml:"kmsKeys"`
	DiskGiB int      `yaml:"diskGiB"`
}

// AzureImage describes an image version in a Compute Gallery.
type AzureImage struct {
	// Cloud is public, government, china, or the URL of a Resource Manager.
	Cloud         string            `yaml:"cloud"`
	Subscription  string            `yaml:"subscription"`
	ResourceGroup string            `yaml:"resourceGroup"`
	Location      string            `yaml:"location"`
	Gallery       string            `yaml:"gallery"`
	Definition    string            `yaml:"definition"`
	Version       string            `yaml:"version"`
	Publisher     string            `yaml:"publisher"`
	Offer         string            `yaml:"offer"`
	SKU           string            `yaml:"sku"`
	ReplicateTo   []string          `yaml:"replicateTo"`
	Replicas      int               `yaml:"replicas"`
	Tags          map[string]string `yaml:"tags"`
	DiskGiB       int               `yaml:"diskGiB"`
}

// Check validates the settings again, after command-line flags have changed them.
func (p Publish) Check() fault.Problems {
	c := checker{Spec: &Spec{Publish: p}}
	c.checkPublish()
	return c.problems
}

var (
	amiName      = regexp.MustCompile(`^[A-Za-z0-9 ()\[\]./'@_-]{3,128}$`)
	awsRegion    = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+$`)
	awsAccount   = regexp.MustCompile(`^\d{12}$`)
	kmsKey       = regexp.MustCompile(`^arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:(key|alias)/\S+$`)
	subscription = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)
	azureGroup   = regexp.MustCompile(`^[\pL\pN_().-]{0,89}[\pL\pN_()-]$`)
	azureRegion  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9 ]+$`)
	azureCloud   = regexp.MustCompile(`^(public|government|china|https://\S+)$`)
	galleryName  = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.]{0,78}[A-Za-z0-9])?$`)
	definition   = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]{0,78}[A-Za-z0-9])?$`)
	publisher    = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,127}[A-Za-z0-9_-]$`)
	offer        = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,63}[A-Za-z0-9_-]$`)
	awsTag       = regexp.MustCompile(`^.{1,128}\n.{0,256}$`)
	azureTag     = regexp.MustCompile(`^[^<>%&\\?/\n]{1,512}\n.{0,256}$`)
)

func (c *checker) checkPublish() {
	aws, azure := c.Publish.AWS, c.Publish.Azure
	for _, setting := range []struct {
		key, value string
		pattern    *regexp.Regexp
		what       string
	}{
		{"aws.name", aws.Name, amiName, "AMI name, which takes 3 to 128 letters, digits, spaces and ()[]./-'@_"},
		{"aws.region", aws.Region, awsRegion, "region such as eu-west-1"},
		{"azure.cloud", azure.Cloud, azureCloud, "cloud: use public, government, china or the https URL of a Resource Manager"},
		{"azure.subscription", azure.Subscription, subscription, "subscription id"},
		{"azure.resourceGroup", azure.ResourceGroup, azureGroup, "resource group's name"},
		{"azure.location", azure.Location, azureRegion, "region such as westeurope"},
		{"azure.gallery", azure.Gallery, galleryName, "gallery name, which takes up to 80 letters, digits and inner _ or . but no dash"},
		{"azure.definition", azure.Definition, definition, "definition name, which takes up to 80 letters, digits and inner _ . or -"},
		{"azure.publisher", azure.Publisher, publisher, "publisher, which takes up to 128 letters, digits and _ . -"},
		{"azure.offer", azure.Offer, offer, "offer, which takes up to 64 letters, digits and _ . -"},
		{"azure.sku", azure.SKU, offer, "SKU, which takes up to 64 letters, digits and _ . -"},
	} {
		if setting.value != "" && !setting.pattern.MatchString(setting.value) {
			c.failf("publish."+setting.key, "%q is no %s", setting.value, setting.what)
		}
	}
	c.checkEach("publish.aws.copyTo", aws.CopyTo, awsRegion, "region such as eu-west-1")
	c.checkEach("publish.aws.shareWith", aws.ShareWith, awsAccount, "account id of 12 digits")
	c.checkEach("publish.aws.kmsKeys", aws.KMSKeys, kmsKey, "ARN of a KMS key")
	c.checkEach("publish.azure.replicateTo", azure.ReplicateTo, azureRegion, "region such as westeurope")
	c.checkTags("publish.aws.tags", aws.Tags, awsTag, "aws:")
	c.checkTags("publish.azure.tags", azure.Tags, azureTag, "microsoft")
	if azure.Version != "" && !isGalleryVersion(azure.Version) {
		c.failf("publish.azure.version", "%q is not three whole numbers below 2147483648, such as 1.36.0, with no suffix", azure.Version)
	}
	c.checkRange("publish.aws.diskGiB", aws.DiskGiB, 16384)
	c.checkRange("publish.azure.diskGiB", azure.DiskGiB, 2048)
	c.checkRange("publish.azure.replicas", azure.Replicas, 100)
}

// checkRange accepts 1 to most, and 0, which stands for the default.
func (c *checker) checkRange(key string, value, most int) {
	if value < 0 || value > most {
		c.failf(key, "%d is not between 1 and %d", value, most)
	}
}

func (c *checker) checkTags(key string, tags map[string]string, pattern *regexp.Regexp, reserved string) {
	const maxTags = 48 // of 50, since imgbuild adds two
	if len(tags) > maxTags {
		c.failf(key, "has %d tags, and there is room for %d", len(tags), maxTags)
	}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		if lower := strings.ToLower(name); strings.HasPrefix(lower, reserved) || strings.HasPrefix(lower, "imgbuild-") {
			c.failf(key+"."+name, "names that start with %s or imgbuild- are reserved", reserved)
		} else if !pattern.MatchString(name + "\n" + tags[name]) {
			c.failf(key+"."+name, "the name or the value is too long, or has a character that the cloud refuses")
		}
	}
}

func isGalleryVersion(version string) bool {
	parts := strings.Split(version, ".")
	return len(parts) == 3 && !slices.ContainsFunc(parts, func(part string) bool {
		number, err := strconv.ParseUint(part, 10, 31)
		return err != nil || strconv.FormatUint(number, 10) != part
	})
}
