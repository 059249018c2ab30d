package timer

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"clustercerts/internal/audit"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files"
	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

const toleratedSkew = 5 * time.Minute

// witness is a port of another host. Every HTTP answer has the sender's time, even a refusal.
type witness struct {
	url   string
	cas   pki.Certs
	login files.Home
}

func (r *run) witnesses(seen audit.Observation) []witness {
	var all []witness
	if seen.Kube != nil {
		for _, peer := range r.peerAddresses() {
			all = append(all, witness{url: "https://" + peer, cas: seen.Kube.Authorities[kubeplan.ClusterCA].Cert.Certs})
		}
	}
	if seen.Etcd != nil {
		all = append(all, memberWitnesses(*seen.Etcd)...)
	}
	return all
}

func memberWitnesses(report etcdplan.Report) []witness {
	var all []witness
	for _, process := range report.Processes {
		// The live list is empty just when it matters: etcd's peers seem to have expired.
		urls, port := slices.Clone(process.Founders), process.Peer
		for _, member := range process.Cluster.Members {
			urls = append(urls, member.PeerURLs...)
		}
		for _, peer := range slices.Compact(slices.Sorted(slices.Values(urls))) {
			if !state.Overlap([]string{peer}, process.PeerURLs) {
				all = append(all, witness{url: peer, cas: port.CA.Certs, login: files.Home{Cert: port.Pair.Cert.Path, Key: port.Pair.Key.Path}})
			}
		}
	}
	return all
}

// skew is how far the witness's clock is ahead of this host's. Only its issuer is verified, since the dates are what is in doubt.
func (w witness) skew() (time.Duration, error) {
	var client handshake.Client
	client.Login, _ = w.login.Load()
	reply, err := client.Get(client.Config(nil), w.url+"/version", nil)
	if err != nil || reply.TLS != nil && pki.Certs(reply.TLS.PeerCertificates).Issuer(w.cas) == nil {
		return 0, cmp.Or(err, errors.New("it is not of this cluster"))
	}
	theirs, err := http.ParseTime(reply.Header.Get("Date"))
	return time.Until(theirs), err
}

// askClocks returns the skew of each host that answers.
func (thisMachine) askClocks(witnesses []witness) map[string]time.Duration {
	skews := map[string]time.Duration{}
	var all sync.WaitGroup
	var mutex sync.Mutex
	for _, w := range witnesses {
		all.Go(func() {
			address, unparsed := url.Parse(w.url)
			if skew, err := w.skew(); err == nil && unparsed == nil {
				mutex.Lock()
				defer mutex.Unlock()
				skews[address.Hostname()] = skew
			}
		})
	}
	all.Wait()
	return skews
}

// checkClock needs this host on the side of the majority. Where nobody answers it goes on, or a cluster could not come back.
func checkClock(skews map[string]time.Duration) error {
	var others []string
	for _, name := range slices.Sorted(maps.Keys(skews)) {
		if skews[name].Abs() > toleratedSkew {
			others = append(others, fmt.Sprintf("%s by %s", name, skews[name].Abs().Round(time.Minute)))
		}
	}
	if agreeing := 1 + len(skews) - len(others); agreeing > len(others) {
		return nil
	}
	return finding.Refuse(finding.ClockSkew, "set the clock that is wrong",
		"standing aside: this host's clock differs from that of %s", strings.Join(others, ", and of "))
}

// replaced has, for each file that was renewed here, when the certificate before it began. A clock that is earlier than
// the present certificate and later than that one was ahead at the renewal. One that is earlier than both is behind now.
type replaced map[string]time.Time

func (h Home) replaced() replaced {
	starts := replaced{}
	data, _ := os.ReadFile(h.path(replacedFile))
	_ = json.Unmarshal(data, &starts) // Without it, only the peers can vouch for the clock.
	return starts
}

// note keeps the earlier start where the old certificate is outside its dates, since the clock may have jumped twice.
func (starts replaced) note(path string, old *x509.Certificate, now time.Time) {
	if _, known := starts[path]; old != nil && (!known || pki.ValidAt(old, now)) {
		starts[path] = old.NotBefore
	}
}

// coverKubelet lets the API server's certificate speak for the kubelet's own, which that makes under the same clock.
func (starts replaced) coverKubelet(seen kubeplan.Host) {
	server := seen.Credentials[kubeplan.APIServerCert]
	start, known := starts[server.Cert.Path]
	if !known && server.Leaf() != nil {
		start, known = server.Leaf().NotBefore, true
	}
	for _, name := range []string{kubeplan.KubeletConf, kubeplan.KubeletCert} {
		if path := seen.Credentials[name].Cert.Path; known && path != "" && starts[path].IsZero() {
			starts[path] = start
		}
	}
}

func (starts replaced) wasAhead(path string, now time.Time) bool {
	start, known := starts[path]
	return known && !now.Before(start)
}

// keepReplaced comes before the renewals. A full disk must not hold those up.
func (r *run) keepReplaced() {
	if r.installed {
		encoded, _ := json.Marshal(r.replaced) //nolint:errchkjson // A certificate's date always fits.
		if _, err := update([]file{{r.home().path(replacedFile), encoded, 0o600}}, false); err != nil {
			r.warn("%v", err)
		}
	}
}
