package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"machine-controller-manager/bridge/internal/fake"
)

const (
	vmType   = "microsoft.compute/virtualmachines"
	diskType = "microsoft.compute/disks"
	nicType  = "microsoft.network/networkinterfaces"
)

// An ID in lower case, such as /subscriptions/S/resourcegroups/G/providers/microsoft.compute/disks/NAME.
type resourceID string

func (id resourceID) part(index int) string { return strings.Split(string(id), "/")[index] }
func (id resourceID) group() string         { return id.part(4) }
func (id resourceID) kind() string          { return id.part(6) + "/" + id.part(7) }
func (id resourceID) name() string          { return id.part(8) }

func (id resourceID) sibling(kind, suffix string) resourceID {
	return resourceID(path.Join("/subscriptions", id.part(2), "resourcegroups", id.group(), "providers", kind, id.name()+suffix))
}

// resourceManager keeps VMs, disks and interfaces. As in Azure, a VM is found from the start of its creation to the end
// of its deletion, and both go on without their caller.
type resourceManager struct {
	sync.Mutex
	resources map[resourceID]fake.Object
	// By VM, the end of its latest operation.
	latest     map[resourceID]chan struct{}
	operations []chan struct{}
}

func newResourceManager() *resourceManager {
	return &resourceManager{resources: map[resourceID]fake.Object{}, latest: map[resourceID]chan struct{}{}}
}

func (m *resourceManager) names() (names []string) {
	m.Lock()
	defer m.Unlock()
	for id := range m.resources {
		names = append(names, id.name())
	}
	return names
}

func (m *resourceManager) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body fake.Object
	_ = json.NewDecoder(r.Body).Decode(&body) // Most requests have none.
	m.Lock()
	defer m.Unlock()
	id, operation := resourceID(strings.ToLower(r.URL.Path)), 0
	_, notOperation := fmt.Sscanf(r.URL.Path, "/operations/%d", &operation)
	switch {
	case r.Header.Get("Authorization") != "Bearer "+accessToken:
		refuse(w, http.StatusUnauthorized, "InvalidAuthenticationToken")
	case notOperation == nil:
		m.poll(w, operation)
	case id == "/providers/microsoft.resourcegraph/resources":
		m.query(w, body["query"].(string))
	case r.Method == http.MethodHead:
		w.WriteHeader(http.StatusNoContent)
	case strings.Contains(string(id), "/subnets/"):
		send(w, http.StatusOK, fake.Object{"id": id})
	case r.Method == http.MethodPut:
		m.put(w, id, body)
	case r.Method == http.MethodDelete:
		m.delete(w, id)
	case m.resources[id] == nil:
		refuse(w, http.StatusNotFound, "ResourceNotFound")
	default:
		send(w, http.StatusOK, m.resources[id])
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("x-ms-error-code", code)
	send(w, status, fake.Object{"error": fake.Object{"code": code}})
}

func setState(resource fake.Object, state string) {
	resource["properties"].(fake.Object)["provisioningState"] = state
}

func (m *resourceManager) put(w http.ResponseWriter, id resourceID, resource fake.Object) {
	if existing := m.resources[id]; existing != nil {
		m.begin(w, id, http.StatusOK, existing, func() {})
		return
	}
	if hardware, _ := resource["properties"].(fake.Object)["hardwareProfile"].(fake.Object); hardware["vmSize"] == soldOutSize {
		refuse(w, http.StatusConflict, "ZonalAllocationFailed")
		return
	}
	resource["id"], resource["name"] = id, id.name()
	setState(resource, "Succeeded")
	m.resources[id] = resource
	if id.kind() != vmType {
		send(w, http.StatusOK, resource)
		return
	}
	setState(resource, "Creating")
	m.resources[id.sibling(diskType, "-os-disk")] = fake.Object{"tags": resource["tags"]}
	m.begin(w, id, http.StatusCreated, resource, func() {
		fake.HalfWay(context.Background())
		fake.Boot(id.name())
		m.Lock()
		defer m.Unlock()
		setState(resource, "Succeeded")
	})
}

func (m *resourceManager) delete(w http.ResponseWriter, id resourceID) {
	switch {
	case id.kind() == vmType && m.resources[id] != nil:
		m.begin(w, id, http.StatusAccepted, nil, func() {
			fake.HalfWay(context.Background())
			fake.Halt(id.name())
			m.Lock()
			defer m.Unlock()
			for _, part := range []resourceID{id, id.sibling(diskType, "-os-disk"), id.sibling(nicType, "-nic")} {
				delete(m.resources, part)
			}
		})
	default:
		delete(m.resources, id)
		w.WriteHeader(http.StatusNoContent)
	}
}

// begin answers with an operation to poll. It does its work after the VM's earlier ones.
func (m *resourceManager) begin(w http.ResponseWriter, id resourceID, status int, body fake.Object, work func()) {
	earlier, done := m.latest[id], make(chan struct{})
	m.latest[id], m.operations = done, append(m.operations, done)
	go func() {
		if earlier != nil {
			<-earlier
		}
		work()
		close(done)
	}()
	w.Header().Set("Azure-AsyncOperation", fmt.Sprintf("https://%s/operations/%d", managementHost, len(m.operations)-1))
	w.Header().Set("Retry-After", "1")
	send(w, status, body)
}

func (m *resourceManager) poll(w http.ResponseWriter, operation int) {
	select {
	case <-m.operations[operation]:
		send(w, http.StatusOK, fake.Object{"status": "Succeeded"})
	default:
		w.Header().Set("Retry-After", "1")
		send(w, http.StatusOK, fake.Object{"status": "InProgress"})
	}
}

var condition = regexp.MustCompile(`(\w+) (?:=~|has) ['"]([^'"]*)['"]`)

// query knows the conditions of Resource Graph that the driver and the profile use.
func (m *resourceManager) query(w http.ResponseWriter, query string) {
	wanted := map[string][]string{}
	for _, match := range condition.FindAllStringSubmatch(query, -1) {
		wanted[match[1]] = append(wanted[match[1]], match[2])
	}
	isWanted := func(column, value string) bool {
		return wanted[column] == nil || slices.ContainsFunc(wanted[column], func(it string) bool { return strings.EqualFold(it, value) })
	}
	rows := []fake.Object{}
	for _, id := range slices.Sorted(maps.Keys(m.resources)) {
		tags, _ := m.resources[id]["tags"].(fake.Object)
		lacksTag := slices.ContainsFunc(wanted["tagKeys"], func(key string) bool { return tags[key] == nil })
		if isWanted("type", id.kind()) && isWanted("resourceGroup", id.group()) && isWanted("name", id.name()) && !lacksTag {
			rows = append(rows, fake.Object{"type": id.kind(), "name": id.name(), "resourceGroup": id.group(), "tags": tags})
		}
	}
	send(w, http.StatusOK, fake.Object{"totalRecords": len(rows), "count": len(rows), "data": rows})
}
