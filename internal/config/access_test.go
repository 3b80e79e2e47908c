package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

const (
	secret = "sk-MARKER-1"
	oneKey = "[keys.a]\nfile = 'a'\n"
	access = gemma + `aliases = "chat"
[gateway]
listen = "0.0.0.0:8000"
cors_origins = ["HTTPS://Chat.Example.com:443/", "https://chat.example.com", "http://[::1]:80", "http://localhost:3000", "app://obsidian.md", "*"]
objectives = { premium = 10, batch = -1 }
[keys."ann@example.com"]
file = "a"
priority = -1
models = ["chat", "gemma"]
max_concurrency = 4
tenant_header = "x-openwebui-user-id"
allow = ["Priority", "tenant", "worker"]
`
)

func TestKeysLetTheGatewayListenAnywhere(t *testing.T) {
	c, _ := load(t, files{"main.toml": access, "a": secret, "conf.d/b.toml": "keys.b.file = '../b'", "b": "12345678"})
	equal(t, c.Access, fleet.Access{
		Keys: []fleet.Key{{
			Name: "ann@example.com", Digest: sha256.Sum256([]byte(secret)), Priority: -1, Models: []string{"gemma"}, MaxConcurrency: 4,
			TenantHeader: "X-Openwebui-User-Id", MayRaisePriority: true, MayNameTenant: true, MayPinWorker: true,
		}, {Name: "b", Digest: sha256.Sum256([]byte("12345678"))}},
		Objectives: map[string]int{"premium": 10, "batch": -1},
		Origins:    []string{"https://chat.example.com", "http://[::1]", "http://localhost:3000", "app://obsidian.md", "*"},
	})
	if c.Access.Keys[1].Models != nil || len(c.Warnings) > 0 {
		t.Errorf("got %+v", c)
	}
}

func TestASecretReadsTheSameHoweverItWasSaved(t *testing.T) {
	utf16 := "\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00"
	for _, text := range []string{secret + "\n", "\ufeff" + secret + "\r\n", "\n \t" + secret + "\u00a0\n\n", utf16} {
		c, _ := load(t, files{"main.toml": oneKey, "a": text})
		equal(t, c.Access.Keys[0].Digest, sha256.Sum256([]byte(secret)))
	}
}

func TestABadSecretIsRefusedAndNeverQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"\n":                        "is empty",
		"MARKER7":                   "at least 8",
		secret + "\n" + secret:      "several lines",
		secret + " # Ann's":         "holds a space",
		secret + "\u200b":           "outside printable ASCII",
		`"` + secret + `"`:          "quotes",
		"OPENAI_API_KEY=" + secret:  "a variable's name",
		strings.Repeat(secret, 400): "at most 4096",
	} {
		refused(t, files{"main.toml": oneKey, "a": text}, ":2: keys.a.file: a … "+want)
	}
	refused(t, files{"main.toml": oneKey + "[keys.b]\nfile = 'b'", "a": secret, "b": secret + "\n"}, ":3: keys.b has the same secret as keys.a at main.toml:1")
	eachRefused(t, "", map[string]string{
		"keys.a.file = 'sk-MARKER'": "no such file … a relative one starts at",
		"keys.a = 'sk-MARKER'":      "must be a table",
		"keys = ['sk-MARKER']":      "must be a table",
		"[keys.a]":                  "has no secret",
	})
}

func TestASecretThatAllMayReadIsAWarning(t *testing.T) {
	dir := home(t, files{"main.toml": oneKey, "a": secret})
	if err := os.Chmod(dir+"/a", 0o644); err != nil {
		t.Fatal(err)
	}
	c, err := Load(dir + "/main.toml")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, Problems(c.Warnings), dir, ":2: … every user may read a")
}

func TestABadKeySaysWhatIsWanted(t *testing.T) {
	for text, want := range map[string]string{
		"priority = -1001":                 "from -1000 to 1000",
		"models = []":                      "is empty",
		"models = ['gema']":                `did you mean "gemma"?`,
		"models = 'gemma:fast'":            `write "gemma"`,
		"models = 'sql'":                   `write "gemma"`,
		"max_concurrency = 0":              "from 1 to",
		"tenant_header = 'X-User: MARKER'": "a header's name",
		"tenant_header = 'x-api-key'":      "credential",
		"allow = ['all']":                  `"priority" or "tenant" or "worker"`,
		"secret = 'MARKER'":                "unknown key",
		"[gateway]\nauth = 'none'":         `:7: gateway.auth is "none" … there is a key, "a"`,
		"[keys.'../b']\nfile = 'b'":        "cannot name a key",
		"[keys.ann.lee]\nfile = 'b'":       `write [keys."ann.lee"]`,
	} {
		refused(t, files{"main.toml": gemma + "args = '--lora-modules sql=/x'\n" + oneKey + text, "a": secret, "b": "12345678"}, want)
	}
	refused(t, files{"main.toml": oneKey, "conf.d/a.toml": oneKey, "a": secret}, "keys.a is already given at main.toml:1")
	eachRefused(t, "[gateway]\n", map[string]string{
		"listen = ':80'":        "`launcherctl key add NAME`",
		"objectives.a = 'high'": "whole number",
		"objectives.'a b' = 1":  "white space",
	})
}

func TestAnOriginThatNoBrowserWouldSendIsRefused(t *testing.T) {
	for _, origin := range []string{"", "null", "example.com", "localhost:3000", "https://*.example.com", "https://a.com/chat", "https://a.com?x",
		"https://u:MARKER@a.com", "https://a.com:70000", "https://a.com,https://b.com", "https://bücher.de"} {
		refused(t, files{"main.toml": "gateway.cors_origins = '" + origin + "'"}, "a list of origins")
	}
}

func TestABaseKeyForOtherModelsDoesNotBecomeAKeyForAll(t *testing.T) {
	dir := home(t, files{"main.toml": gemma + oneKey + "models = 'gemma'\n[plugins.p]\ncommand = 'p'", "a": secret})
	adhoc := Adhoc{Base: "main.toml", Model: "org/other", Listen: []string{":80"}, Dir: dir}
	c, err := adhoc.Load()
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Access.Keys[0].Models, []string{"gemma"})
	equal(t, c.Plugins, nil)

	adhoc.Auth = "none"
	_, err = adhoc.Load()
	expect(t, err, dir, `--auth is "none" … there is a key`)
}

func TestAccessLoadsBesideABrokenModelButNeverOpensByMistake(t *testing.T) {
	dir := home(t, files{"main.toml": gemma + "replicas = 0\n" + oneKey + "models = 'gemma'", "a": secret})
	if got, err := LoadAccess(dir + "/main.toml"); err != nil || len(got.Keys) != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, text := range []string{"[keys.a", "[key.a]\nfile = 'a'", "keys.a.file = 'gone'", "gateway.listen = ':80'"} {
		write(t, dir, files{"main.toml": text})
		if _, err := LoadAccess(dir + "/main.toml"); err == nil {
			t.Errorf("%s is taken", text)
		}
	}
	if _, err := LoadAccess(""); err == nil {
		t.Error("no file at all is taken")
	}
}

func BenchmarkLoadTheMostKeys(b *testing.B) {
	tree := files{}
	for i := range maxKeys {
		name := fmt.Sprintf("key%05d", i)
		tree[name] = name
		tree["main.toml"] += fmt.Sprintf("keys.%s.file = %[1]q\n", name)
	}
	dir := home(b, tree)
	for b.Loop() {
		if _, err := LoadAccess(dir + "/main.toml"); err != nil {
			b.Fatal(err)
		}
	}
}

func certificate(t *testing.T) (cert, key string) {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(nil)
	certDER, certErr := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certErr, err); err != nil {
		t.Fatal(err)
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", certDER), encode("PRIVATE KEY", keyDER)
}

func TestTLSNeedsAPairThatLoads(t *testing.T) {
	cert, key := certificate(t)
	_, other := certificate(t)
	c, dir := load(t, files{"main.toml": "gateway = { tls_cert = 'cert', tls_key = 'key' }", "cert": cert, "key": key})
	equal(t, []string{c.Gateway.TLSCert, c.Gateway.TLSKey}, []string{dir + "/cert", dir + "/key"})
	for keys, want := range map[string]string{
		"tls_cert = 'cert'":                     "set tls_key too",
		"tls_key = 'key'":                       "set tls_cert too",
		"tls_cert = 'cert', tls_key = 'other'":  "does not match",
		"tls_cert = 'key', tls_key = 'cert'":    "switched",
		"tls_cert = 'cert', tls_key = 'MARKER'": "gateway.tls_key cannot be read",
	} {
		refused(t, files{"main.toml": "gateway = {" + keys + "}", "cert": cert, "key": key, "other": other}, want)
	}
}
