// Package live observes running members and restarts them safely. It speaks
// gRPC over the standard library, which works with RBAC on and the gateway off
// and keeps the binary small. Every wait has a deadline, and no proxy is used.
package live

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// Settings are etcd's options under their environment names, such as ETCD_CERT_FILE.
type Settings map[string]string

var (
	continuations = strings.NewReplacer("\ufeff", "", "\\\r\n", "", "\\\n", "")
	assignment    = regexp.MustCompile(`^\s*(?:export\s+)?([A-Za-z_]\w*)\s*=(.*)`)
)

// ParseEnv reads etcd's variables from a systemd environment file.
func ParseEnv(text []byte) Settings { return etcdsOwn(assignments(envLines(text))) }

func envLines(text []byte) []string { return strings.Split(continuations.Replace(string(text)), "\n") }

func assignments(lines []string) map[string]string {
	values := map[string]string{}
	for _, line := range lines {
		if match := assignment.FindStringSubmatch(line); match != nil {
			values[match[1]] = strings.Trim(strings.TrimSpace(match[2]), `"'`)
		}
	}
	return values
}

func etcdsOwn(variables map[string]string) Settings {
	maps.DeleteFunc(variables, func(name, _ string) bool { return !strings.HasPrefix(name, "ETCD") })
	return variables
}

// ParseFlags reads a command line.
func ParseFlags(args []string) Settings {
	settings := Settings{}
	for name, value := range service.Flags(args) {
		settings[envName(name)] = value
	}
	return settings
}

func envName(option string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(option, "-", "_"))
}

func (s Settings) list(name string) []string {
	return strings.FieldsFunc(s[name], func(r rune) bool { return r == ',' || r == ' ' })
}

// listener is one port and the files behind it. Its address is "" when it does not use TLS.
type listener struct {
	address                   string
	caFile, certFile, keyFile string
	options                   state.TLSOptions
}

// Config is how to reach one member.
type Config struct {
	Service   string
	OfKubeadm bool
	// PID is the process that held the ports when the settings were loaded, or 0.
	PID int
	Settings
	envFile      string
	client, peer listener
}

// NewConfig finds a member's ports and files in its settings.
func NewConfig(service string, settings Settings) (Config, error) {
	client, err := newListener(settings, "ETCD_LISTEN_CLIENT_URLS", "ETCD_", "ETCD_CLIENT_CERT_ALLOWED_")
	if err != nil {
		return Config{}, err
	}
	peer, err := newListener(settings, "ETCD_LISTEN_PEER_URLS", "ETCD_PEER_", "ETCD_PEER_CERT_ALLOWED_")
	if err == nil && client.address == "" {
		err = fmt.Errorf("%s has no https URL in ETCD_LISTEN_CLIENT_URLS", service)
	}
	return Config{Service: service, Settings: settings, client: client, peer: peer}, err
}

func newListener(settings Settings, urls, prefix, allowed string) (listener, error) {
	for _, text := range settings.list(urls) {
		parsed, err := url.Parse(text)
		if err != nil || parsed.Scheme == "https" && parsed.Port() == "" {
			return listener{}, fmt.Errorf("%s: %q is not a URL with a port", urls, text)
		}
		if parsed.Scheme != "https" {
			continue
		}
		host := parsed.Hostname()
		if ip, err := netip.ParseAddr(cmp.Or(host, "0.0.0.0")); host == "localhost" || err == nil && ip.IsUnspecified() {
			host = "127.0.0.1"
		}
		return listener{
			address: net.JoinHostPort(host, parsed.Port()),
			options: state.TLSOptions{
				AllowedNames: settings.list(allowed + "HOSTNAME"), CipherSuites: settings.list("ETCD_CIPHER_SUITES"),
				AllowedCNs: strings.FieldsFunc(settings[allowed+"CN"], func(r rune) bool { return r == ',' }),
				MinVersion: settings["ETCD_TLS_MIN_VERSION"], MaxVersion: settings["ETCD_TLS_MAX_VERSION"],
			},
			caFile: settings[prefix+"TRUSTED_CA_FILE"], certFile: settings[prefix+"CERT_FILE"], keyFile: settings[prefix+"KEY_FILE"],
		}, nil
	}
	return listener{}, nil
}

// Files are the paths that the settings name.
func (s Settings) Files() []string {
	var files []string
	for name, value := range s {
		if strings.HasSuffix(name, "_FILE") || name == "ETCDCTL_CERT" || name == "ETCDCTL_KEY" {
			files = append(files, value)
		}
	}
	return files
}

// Pairs are the certificates and keys that the settings name.
func (s Settings) Pairs() []etcdplan.PairInUse {
	var pairs []etcdplan.PairInUse
	for _, prefix := range []string{"ETCD_", "ETCD_CLIENT_", "ETCD_PEER_", "ETCD_PEER_CLIENT_"} {
		ca := s[strings.TrimSuffix(prefix, "CLIENT_")+"TRUSTED_CA_FILE"]
		pairs = append(pairs, etcdplan.PairInUse{Role: etcdplan.MemberCert, Cert: s[prefix+"CERT_FILE"], Key: s[prefix+"KEY_FILE"], CA: ca})
	}
	pairs = append(pairs, etcdplan.PairInUse{Role: etcdplan.AdminCert, Cert: s["ETCDCTL_CERT"], Key: s["ETCDCTL_KEY"]})
	return slices.DeleteFunc(pairs, func(pair etcdplan.PairInUse) bool { return pair.Cert == "" || pair.Key == "" })
}
