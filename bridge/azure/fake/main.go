// Command fake plays Azure for the tests. A class cannot name an endpoint, so the sidecar is given this as its proxy,
// which answers every request itself.
package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"flag"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"machine-controller-manager/bridge/internal/fake"
)

const (
	loginHost      = "login.microsoftonline.com"
	managementHost = "management.azure.com"
	identityToken  = "token-of-the-service-account"
	accessToken    = "token-of-azure"
	soldOutSize    = "Standard_SoldOut"
)

func main() {
	flag.Parse()
	certificate, authority := selfSigned()
	caFile, tokenFile := filepath.Join(*fake.Folder, "ca.crt"), filepath.Join(*fake.Folder, "token")
	fake.Check(os.WriteFile(caFile, authority, 0o600))
	fake.Check(os.WriteFile(tokenFile, []byte(identityToken), 0o600))

	manager, routes := newResourceManager(), http.NewServeMux()
	routes.HandleFunc(loginHost+"/", logIn)
	routes.Handle(managementHost+"/", manager)
	azure := httptest.NewUnstartedServer(routes)
	azure.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	azure.StartTLS()

	fake.Run(fake.Setup{
		Env:     map[string]string{"HTTPS_PROXY": httptest.NewServer(tunnelTo(azure.Listener.Addr())).URL, "SSL_CERT_FILE": caFile},
		Secret:  map[string]string{"workloadIdentityTokenFile": tokenFile},
		Class:   fake.Object{},
		Bad:     fake.Object{"subnetInfo": nil},
		Foreign: fake.Object{"resourceGroup": "theirs", "tags": fake.Object{"kubernetes.io-cluster-EXAMPLE": nil, "kubernetes.io-cluster-theirs": "1"}},
		Moves:   []fake.Object{{"location": "northeurope"}, {"resourceGroup": "another"}},
		SoldOut: fake.Object{"properties": fake.Object{"hardwareProfile": fake.Object{"vmSize": soldOutSize}}},
	}, manager.names)
}

func selfSigned() (tls.Certificate, []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	fake.Check(err)
	template := &x509.Certificate{DNSNames: []string{loginHost, managementHost}, NotAfter: time.Now().Add(24 * time.Hour)}
	der := fake.Must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// tunnelTo connects every CONNECT to this address, whichever host it names.
func tunnelTo(address net.Addr) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		client, _, err := http.NewResponseController(w).Hijack()
		fake.Check(err)
		defer client.Close()
		server := fake.Must(net.Dial("tcp", address.String()))
		defer server.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}
}

// logIn takes workload identity only.
func logIn(w http.ResponseWriter, r *http.Request) {
	tenant := "https://" + loginHost + "/" + strings.Split(r.URL.Path, "/")[1]
	switch {
	case strings.HasSuffix(r.URL.Path, "/openid-configuration"):
		send(w, http.StatusOK, fake.Object{
			"issuer":                 tenant + "/v2.0",
			"authorization_endpoint": tenant + "/oauth2/v2.0/authorize",
			"token_endpoint":         tenant + "/oauth2/v2.0/token",
		})
	case strings.HasSuffix(r.URL.Path, "/discovery/instance"):
		send(w, http.StatusOK, fake.Object{"tenant_discovery_endpoint": tenant + "/v2.0/.well-known/openid-configuration"})
	case r.FormValue("client_assertion") == identityToken:
		send(w, http.StatusOK, fake.Object{"access_token": accessToken, "token_type": "Bearer", "expires_in": 3600})
	default:
		send(w, http.StatusUnauthorized, fake.Object{"error": "invalid_client"})
	}
}

func send(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
