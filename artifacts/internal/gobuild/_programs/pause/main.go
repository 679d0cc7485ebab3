// Pause holds a pod's namespaces open.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

var pauseVersion string // set by the linker

func main() {
	if len(os.Args) > 1 && os.Args[1] == "-v" {
		fmt.Println("imgbuild pause", pauseVersion)
		return
	}
	// With SIGCHLD ignored the kernel reaps the orphans of a shared PID namespace.
	signal.Ignore(syscall.SIGCHLD)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}
