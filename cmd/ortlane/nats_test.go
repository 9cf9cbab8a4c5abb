package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
)

func serverWithJetStream(t *testing.T) *server.Options {
	return &server.Options{JetStream: true, StoreDir: t.TempDir()}
}

// startNATSServer starts a server on loopback, and returns its URL.
func startNATSServer(t *testing.T, options *server.Options) string {
	return runNATSServer(t, options).ClientURL()
}

func runNATSServer(t *testing.T, options *server.Options) *server.Server {
	options.Host, options.Port, options.NoSigs, options.NoLog = "127.0.0.1", server.RANDOM_PORT, true, true
	options.AuthTimeout, options.TLSTimeout = 60, 60
	s, err := server.NewServer(options)
	stopOn(t, err)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return s
}

func writeSecret(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "secret")
	stopOn(t, os.WriteFile(path, content, 0o600))
	return path
}

// selfSigned returns the files of a certificate that is its own authority, for both ends.
func selfSigned(t *testing.T) (cert, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	stopOn(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certBytes, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	stopOn(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(private)
	stopOn(t, err)
	return writeSecret(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certBytes})),
		writeSecret(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}))
}

func newNKey(t *testing.T, kind nkeys.PrefixByte) (pair nkeys.KeyPair, public string, seed []byte) {
	pair, err := nkeys.CreatePair(kind)
	stopOn(t, err)
	public, err = pair.PublicKey()
	stopOn(t, err)
	seed, err = pair.Seed()
	stopOn(t, err)
	return pair, public, seed
}

// trustOperator makes the server ask for a JWT, and returns a user's credentials file.
func trustOperator(t *testing.T, options *server.Options) string {
	operator, operatorID, _ := newNKey(t, nkeys.PrefixByteOperator)
	resolver := new(server.MemAccResolver)
	addAccount := func(limits jwt.JetStreamLimits) (nkeys.KeyPair, string) {
		account, id, _ := newNKey(t, nkeys.PrefixByteAccount)
		claims := jwt.NewAccountClaims(id)
		claims.Limits.JetStreamLimits = limits
		token, err := claims.Encode(operator)
		stopOn(t, err)
		stopOn(t, resolver.Store(id, token))
		return account, id
	}
	_, options.SystemAccount = addAccount(jwt.JetStreamLimits{})
	options.TrustedKeys, options.AccountResolver = []string{operatorID}, resolver

	account, _ := addAccount(jwt.JetStreamLimits{DiskStorage: -1, Streams: -1, Consumer: -1})
	_, userID, seed := newNKey(t, nkeys.PrefixByteUser)
	token, err := jwt.NewUserClaims(userID).Encode(account)
	stopOn(t, err)
	creds, err := jwt.FormatUserConfig(token, seed)
	stopOn(t, err)
	return writeSecret(t, creds)
}

func TestNATSCredentialsAndTLS(t *testing.T) {
	path := writeSqrtModel(t)
	cert, key := selfSigned(t)
	for name, secure := range map[string]func(*testing.T, *server.Options) (flags []string){
		"password": func(_ *testing.T, o *server.Options) []string {
			o.Username, o.Password = "ann", "p@ss word"
			return []string{"--user", o.Username, "--password", o.Password}
		},
		"token": func(_ *testing.T, o *server.Options) []string {
			o.Authorization = "sesame"
			return []string{"--token", o.Authorization}
		},
		"nkey": func(t *testing.T, o *server.Options) []string {
			_, public, seed := newNKey(t, nkeys.PrefixByteUser)
			o.Nkeys = []*server.NkeyUser{{Nkey: public}}
			return []string{"--nkey", writeSecret(t, seed)}
		},
		"creds": func(t *testing.T, o *server.Options) []string { return []string{"--creds", trustOperator(t, o)} },
		"TLS": func(t *testing.T, o *server.Options) []string {
			config, err := server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true})
			stopOn(t, err)
			o.TLSConfig, o.TLSVerify, o.TLSHandshakeFirst = config, true, true
			return []string{"--tlscert", cert, "--tlskey", key, "--tlsca", cert, "--tlsfirst"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			options := serverWithJetStream(t)
			flags := secure(t, options)
			target := []string{"--nats", startNATSServer(t, options)}
			startWorkerProcess(t, append(append([]string{path}, target...), flags...)...)
			wantSqrt(t, append(append([]string{"model"}, target...), flags...)...)
			if name == "TLS" {
				wantRefusal(t, exitFailure, "certificate", append([]string{"run", "model", "--tlsfirst"}, target...)...)
			} else {
				wantRefusal(t, exitFailure, "check --creds", append([]string{"run", "model"}, target...)...)
			}
		})
	}
}

func TestNATSSecretsAreNeverShown(t *testing.T) {
	const token = "sesame"
	options := serverWithJetStream(t)
	options.Authorization = token
	address := startNATSServer(t, options)
	w := startWorkerProcess(t, writeSqrtModel(t), "--nats", strings.Replace(address, "//", "//"+token+"@", 1))

	t.Setenv("NATS_TOKEN", token)
	wantSqrt(t, "model", "--nats", address)
	_, help, _ := runOnText(t, "", "worker", "--help")
	shown := help + w.log.String() +
		wantRefusal(t, exitFailure, "check --creds", "run", "model", "--nats", address, "--token", "wrong") +
		wantRefusal(t, exitUsage, "percent-encoded", "run", "model", "--nats", strings.Replace(address, "//", "//ann:"+token+"%zz@", 1))
	if strings.Contains(shown, token) {
		t.Errorf("the token is in:\n%s", shown)
	}
}
