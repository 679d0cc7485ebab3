package fstree

import (
	"os"
	"strconv"
	"time"

	"imgbuild/internal/build/fault"
)

// Read at the start, because writing a disk sets the variable for a library.
var sourceDateEpoch = os.Getenv("SOURCE_DATE_EPOCH")

// SourceDate is the time that a finished image shows: SOURCE_DATE_EPOCH, or else Epoch.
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
