package fstree

import (
	"os"
	"strconv"
	"time"

	"imgbuild/internal/build/fault"
)

// sourceDateEpoch is read at startup, because the disk writer later sets the variable for go-diskfs.
var sourceDateEpoch = os.Getenv("SOURCE_DATE_EPOCH")

// SourceDate returns the timestamp for a finished image: SOURCE_DATE_EPOCH, or else Epoch.
func SourceDate() (time.Time, error) {
	if sourceDateEpoch == "" {
		return Epoch, nil
	}
	seconds, err := strconv.ParseUint(sourceDateEpoch, 10, 32)
	if err != nil {
		return time.Time{}, fault.Inputf("SOURCE_DATE_EPOCH is %q; set it to the seconds since 1970, or unset it", sourceDateEpoch)
	}
	return time.Unix(int64(seconds), 0).UTC(), nil
}
