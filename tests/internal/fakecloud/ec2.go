package fakecloud

import (
	"cmp"
	"fmt"
	"html"
	"maps"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// AMI is one in some region.
type AMI struct {
	Region, Name, Description, State, Snapshot string
	// Registered holds the parameters that it, or its original, was registered with.
	Registered url.Values
	Tags       map[string]string
	SharedWith map[string]bool
	Created    time.Time

	missing, taking lasting
}

func ec2Error(status int, code string) reply {
	return reply{status, nil, "<Response><Errors><Error><Code>" + code + "</Code><Message>" + code + "</Message></Error></Errors></Response>"}
}

func ec2Reply(body string) reply { return reply{200, nil, "<Response>" + body + "</Response>"} }

func (a *AWS) handleEC2(region string, form url.Values) reply {
	handle, known := map[string]func(string, url.Values) reply{
		"DescribeSnapshots": a.describeSnapshots, "DeleteSnapshot": a.deleteSnapshot, "RegisterImage": a.registerImage, "CopyImage": a.copyImage,
		"DescribeImages": a.describeImages, "DeregisterImage": a.deregisterImage, "CreateTags": a.createTags, "ModifyImageAttribute": a.share,
	}[form.Get("Action")]
	if !known {
		return ec2Error(400, "InvalidAction")
	}
	return handle(region, form)
}

// list reads the values of a parameter such as Tag.%d.Key.
func list(form url.Values, pattern string) (values []string) {
	for i := 1; form.Has(fmt.Sprintf(pattern, i)); i++ {
		values = append(values, form.Get(fmt.Sprintf(pattern, i)))
	}
	return values
}

// selects applies an id, or else the owner and the one filter that is supported.
func selects(form url.Values, idParameter, id, filter, value string) bool {
	return form.Get(idParameter) == id || form.Get("Owner.1") == "self" &&
		(!form.Has("Filter.1.Name") || form.Get("Filter.1.Name") == filter && form.Get("Filter.1.Value.1") == value)
}

func (a *AWS) describeSnapshots(region string, form url.Values) reply {
	items := ""
	for id, s := range a.Snapshots {
		if selects(form, "SnapshotId.1", id, "description", s.Description) && a.findSnapshot(region, id) != nil {
			if s.completed && s.taking.over() {
				s.State = "completed"
			}
			items += fmt.Sprintf("<item><snapshotId>%s</snapshotId><status>%s</status></item>", id, s.State)
		}
	}
	if items == "" && form.Has("SnapshotId.1") {
		return ec2Error(400, "InvalidSnapshot.NotFound")
	}
	return ec2Reply("<snapshotSet>" + items + "</snapshotSet>")
}

func (a *AWS) deleteSnapshot(region string, form url.Values) reply {
	id := form.Get("SnapshotId")
	if a.findSnapshot(region, id) == nil {
		return ec2Error(400, "InvalidSnapshot.NotFound")
	}
	for _, image := range a.Images {
		if image.Snapshot == id {
			return ec2Error(400, "InvalidSnapshot.InUse")
		}
	}
	delete(a.Snapshots, id)
	return ec2Reply("<return>true</return>")
}

var amiName = regexp.MustCompile(`^[A-Za-z0-9 ()\[\]./'@_-]{3,128}$`)

func (a *AWS) addImage(image *AMI) reply {
	if !amiName.MatchString(image.Name) {
		return ec2Error(400, "InvalidAMIName.Malformed")
	}
	for _, other := range a.Images {
		if other.Region == image.Region && other.Name == image.Name {
			return ec2Error(400, "InvalidAMIName.Duplicate")
		}
	}
	id := a.newID("ami")
	image.State, image.SharedWith, image.missing, image.taking = "pending", map[string]bool{}, lasting(a.Slowness), lasting(a.Slowness)
	image.Created, a.Images[id] = a.nextTime(), image
	return ec2Reply("<imageId>" + id + "</imageId>")
}

func (a *AWS) registerImage(region string, form url.Values) reply {
	id := form.Get("BlockDeviceMapping.1.Ebs.SnapshotId")
	size, _ := strconv.ParseInt(form.Get("BlockDeviceMapping.1.Ebs.VolumeSize"), 10, 64) // it may be left out
	switch snapshot := a.findSnapshot(region, id); {
	case snapshot == nil:
		return ec2Error(400, "InvalidSnapshot.NotFound")
	case snapshot.State != "completed":
		return ec2Error(400, "IncorrectState")
	case form.Get("RootDeviceName") == "" || form.Get("RootDeviceName") != form.Get("BlockDeviceMapping.1.DeviceName") || size != 0 && size < snapshot.GiB:
		return ec2Error(400, "InvalidBlockDeviceMapping")
	case (form.Has("TpmSupport") || form.Has("UefiData")) && form.Get("BootMode") != "uefi":
		return ec2Error(400, "InvalidParameterCombination")
	}
	return a.addImage(&AMI{Region: region, Name: form.Get("Name"), Description: form.Get("Description"), Snapshot: id, Registered: form, Tags: map[string]string{}})
}

func (a *AWS) findImage(region, id string) *AMI {
	if image := a.Images[id]; image != nil && image.Region == region && image.missing.over() {
		return image
	}
	return nil
}

func (a *AWS) copyImage(region string, form url.Values) reply {
	source, key := a.findImage(form.Get("SourceRegion"), form.Get("SourceImageId")), form.Get("KmsKeyId")
	switch first, replayed := a.tokens[form.Get("ClientToken")]; {
	case replayed && first.input == form.Encode():
		return ec2Reply(first.id)
	case replayed:
		return ec2Error(400, "IdempotentParameterMismatch")
	case source == nil:
		return ec2Error(400, "InvalidAMIID.NotFound")
	case source.State != "available":
		return ec2Error(400, "IncorrectState")
	case key != "" && (form.Get("Encrypted") != "true" || !strings.Contains(key, ":"+region+":")):
		return ec2Error(400, "InvalidParameterValue")
	}
	image := &AMI{Region: region, Name: form.Get("Name"), Description: form.Get("Description"), Registered: source.Registered, Tags: map[string]string{}}
	if form.Get("CopyImageTags") == "true" {
		maps.Copy(image.Tags, source.Tags)
	}
	added := a.addImage(image)
	if added.status != 200 {
		return added
	}
	snapshot := *a.Snapshots[source.Snapshot]
	if snapshot.Region, snapshot.Tags = region, map[string]string{}; snapshot.Key != "" || form.Get("Encrypted") == "true" {
		snapshot.Key = cmp.Or(key, managedKey)
	}
	image.Snapshot = a.newID("snap")
	a.Snapshots[image.Snapshot] = &snapshot
	a.tokens[cmp.Or(form.Get("ClientToken"), image.Snapshot)] = replay{form.Encode(), strings.TrimSuffix(strings.TrimPrefix(added.body, "<Response>"), "</Response>")}
	return added
}

func (a *AWS) describeImages(region string, form url.Values) reply {
	items := ""
	for id, image := range a.Images {
		if !selects(form, "ImageId.1", id, "name", image.Name) || a.findImage(region, id) == nil {
			continue
		}
		if image.State == "pending" && image.taking.over() {
			image.State = "available"
		}
		mapping := fmt.Sprintf("<item><ebs><snapshotId>%s</snapshotId><encrypted>%t</encrypted></ebs></item>", image.Snapshot, a.Snapshots[image.Snapshot].Key != "")
		if image.State == "pending" && image.Snapshot != image.Registered.Get("BlockDeviceMapping.1.Ebs.SnapshotId") {
			mapping = "" // a copy does not name its snapshot at first
		}
		tags := ""
		for key, value := range image.Tags {
			tags += fmt.Sprintf("<item><key>%s</key><value>%s</value></item>", html.EscapeString(key), html.EscapeString(value))
		}
		items += fmt.Sprintf("<item><imageId>%s</imageId><imageState>%s</imageState><name>%s</name><description>%s</description><blockDeviceMapping>%s</blockDeviceMapping>"+
			"<creationDate>%s</creationDate><tagSet>%s</tagSet></item>",
			id, image.State, html.EscapeString(image.Name), html.EscapeString(image.Description), mapping, image.Created.Format("2006-01-02T15:04:05.000Z"), tags)
	}
	if items == "" && form.Has("ImageId.1") {
		return ec2Error(400, "InvalidAMIID.NotFound")
	}
	return ec2Reply("<imagesSet>" + items + "</imagesSet>")
}

// deregisterImage leaves the snapshot, as EC2 does.
func (a *AWS) deregisterImage(region string, form url.Values) reply {
	if a.findImage(region, form.Get("ImageId")) == nil {
		return ec2Error(400, "InvalidAMIID.NotFound")
	}
	delete(a.Images, form.Get("ImageId"))
	return ec2Reply("<return>true</return>")
}

func (a *AWS) createTags(region string, form url.Values) reply {
	for _, id := range list(form, "ResourceId.%d") {
		var tags map[string]string
		if image := a.findImage(region, id); image != nil {
			tags = image.Tags
		} else if snapshot := a.findSnapshot(region, id); snapshot != nil {
			tags = snapshot.Tags
		} else {
			return ec2Error(400, "InvalidAMIID.NotFound")
		}
		for i, key := range list(form, "Tag.%d.Key") {
			tags[key] = form.Get(fmt.Sprintf("Tag.%d.Value", i+1))
		}
	}
	return ec2Reply("<return>true</return>")
}

func (a *AWS) share(region string, form url.Values) reply {
	image := a.findImage(region, form.Get("ImageId"))
	switch {
	case image == nil:
		return ec2Error(400, "InvalidAMIID.NotFound")
	case image.State != "available":
		return ec2Error(400, "InvalidAMIID.Unavailable")
	case a.Snapshots[image.Snapshot].Key == managedKey:
		return ec2Error(400, "InvalidParameter")
	}
	for _, account := range list(form, "LaunchPermission.Add.%d.UserId") {
		image.SharedWith[account] = true
	}
	return ec2Reply("<return>true</return>")
}
