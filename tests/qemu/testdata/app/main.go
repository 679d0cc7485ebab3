// App is the workload in the boot tests. It keeps a journal of its starts and stops, and serves any file of its container.
package main

import (
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	switch os.Args[1] {
	case "serve":
		stop := make(chan os.Signal, 1)
		signal.Notify(stop, syscall.SIGTERM)
		record("started " + os.Args[2])
		go func() { log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(serveFile))) }()
		<-stop
		time.Sleep(5 * time.Second) // only a graceful stop waits for this
		record("stopped")
	case "get":
		answer, err := http.Get(os.Args[2])
		if err != nil || answer.StatusCode != http.StatusOK {
			log.Fatal(answer, err)
		}
	default:
		log.Fatal("no such command: ", os.Args[1])
	}
}

func serveFile(w http.ResponseWriter, r *http.Request) {
	text, err := os.ReadFile(r.URL.Path)
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
	}
	w.Write(text)
}

func record(line string) {
	journal, err := os.OpenFile("/data/journal", os.O_CREATE|os.O_WRONLY|os.O_APPEND|os.O_SYNC, 0o644)
	if err == nil {
		_, err = io.WriteString(journal, line+"\n")
	}
	if err = errors.Join(err, journal.Close()); err != nil {
		log.Fatal(err)
	}
}
