package cloud

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestCloudsNamesBecomeNodeNames(t *testing.T) {
	for given, want := range map[string]string{
		"ip-10-0-0-5.eu-west-1.compute.internal": "ip-10-0-0-5.eu-west-1.compute.internal", "ip-10-0-0-5.a.test b.test": "ip-10-0-0-5.a.test",
		"Pool_12": "pool-12", "ip-10-0-0-5." + strings.Repeat("a", 60): "ip-10-0-0-5", "": "",
	} {
		require.Equal(t, want, hostName(given))
	}
}

func TestDataDisksNames(t *testing.T) {
	for padded, want := range map[string]string{"sdf" + strings.Repeat(" ", 29): "sdf", "/dev/xvdba": "xvdba", "/dev/sda1  ": "sda1", "": "", "../x": ""} {
		identity := make([]byte, 4096)
		copy(identity[3072:], padded)
		name, err := ebsName(identity)
		require.Equal(t, want, name)
		require.Equal(t, want == "", err != nil)
	}
	for namespace, want := range map[string]string{"1": "", "2": "0", "17": "15"} {
		lun, _ := azureNVMeLUN(namespace)
		require.Equal(t, want, lun)
	}
	require.Equal(t, "12", azureSCSILUN("/sys/devices/LNXSYSTM:00/VMBUS:00/host1/target1:0:0/1:0:0:12"))
	require.EqualValues(t, 72, unsafe.Sizeof(adminCommand{}), "the size is part of the ioctl's number")
}
