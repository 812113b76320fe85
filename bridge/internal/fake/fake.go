// Package fake has what the fakes of all clouds share. A fake is a process of its own, so that it outlives a sidecar that
// a test kills. The test reads a Setup from it, and then steers it, with one line each way:
//
//	hold	   holds every create and delete half way
//	release	lets them go on
//	held	   gives the number that are held
//	resources  gives the names of all that the cloud would bill
package fake

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os"
	"sync"
)

var (
	sandbox = flag.String("sandbox", "", "The endpoint of the sandbox's cloud, which plays the kubelets")
	// Folder is for the files that the sidecar needs.
	Folder = flag.String("folder", "", "A folder for the sidecar's files")
	// Kubeconfig is for a cloud whose API is Kubernetes.
	Kubeconfig = flag.String("kubeconfig-of-cloud", "", "The kubeconfig of an API server that the fake may use")
)

// Object is any JSON object.
type Object = map[string]any

// Setup tells the test how to reach the fake. The objects are merge patches to the providerSpec of the cloud's example.
type Setup struct {
	Args   []string          `json:"args,omitempty"`
	Env    map[string]string `json:"env,omitempty"`
	Secret map[string]string `json:"secret,omitempty"`
	// Class is applied before each of the others.
	Class   Object `json:"class"`
	Bad     Object `json:"bad"`
	Foreign Object `json:"foreign"`
	// Moves make the class look in another place.
	Moves []Object `json:"moves,omitempty"`
	// SoldOut makes the class ask for what the cloud has no capacity for.
	SoldOut Object `json:"soldOut,omitempty"`
}

var gate struct {
	sync.Mutex
	// Closed at the release, and nil while nothing is to be held.
	released chan struct{}
	held     int
}

// HalfWay waits while the test holds the cloud.
func HalfWay(ctx context.Context) {
	gate.Lock()
	released := gate.released
	if released != nil {
		gate.held++
	}
	gate.Unlock()
	if released != nil {
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
}

// Run takes the test's commands until its end.
func Run(setup Setup, resources func() []string) {
	out := json.NewEncoder(os.Stdout)
	Check(out.Encode(setup))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if lines.Text() == "resources" {
			Check(out.Encode(append([]string{}, resources()...)))
			continue
		}
		gate.Lock()
		switch lines.Text() {
		case "hold":
			gate.released, gate.held = make(chan struct{}), 0
		case "release":
			close(gate.released)
			gate.released = nil
		}
		Check(out.Encode(gate.held))
		gate.Unlock()
	}
}

// Boot starts a kubelet with this name. Each call starts one more.
func Boot(name string) { tell("CreateMachine", name) }

// Halt stops it for good.
func Halt(name string) { tell("DeleteMachine", name) }

func tell(call, name string) {
	named := Object{"metadata": Object{"name": name}}
	body := Must(json.Marshal(Object{"machine": named, "machineClass": named}))
	Must(http.Post(*sandbox+"/v1/"+call, "application/json", bytes.NewReader(body))).Body.Close()
}

// Check ends the fake at an error, and with it the test.
func Check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Must gives the value, or ends the fake.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}
