package timer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"clustercerts/internal/audit"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/host"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

const toleratedSkew = 5 * time.Minute

// witness is a port of another host. Every HTTP answer has the sender's time, even a refusal.
type witness struct {
	url   string
	cas   pki.Certs
	login host.Home
}

func (r *run) witnesses(seen audit.Observation) []witness {
	var all []witness
	if seen.Kube != nil {
		for _, peer := range r.peers {
			all = append(all, witness{url: "https://" + peer, cas: seen.Kube.Authorities[kubepki.ClusterCA].Cert.Certs})
		}
	}
	if seen.Etcd != nil {
		all = append(all, memberWitnesses(*seen.Etcd)...)
	}
	return all
}

func memberWitnesses(report etcdpki.Report) []witness {
	var all []witness
	for _, process := range report.Processes {
		// The live list is empty just when it matters: etcd's peers seem to have expired.
		urls, port := slices.Clone(process.Founders), process.Peer
		for _, member := range process.Cluster.Members {
			urls = append(urls, member.PeerURLs...)
		}
		for _, peer := range slices.Compact(slices.Sorted(slices.Values(urls))) {
			if !state.Overlap([]string{peer}, process.PeerURLs) {
				all = append(all, witness{url: peer, cas: port.CA.Certs, login: host.Home{Cert: port.Pair.Cert.Path, Key: port.Pair.Key.Path}})
			}
		}
	}
	return all
}

// skew is how far the witness's clock is ahead of this host's.
func (w witness) skew() (time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.url+"/version", nil)
	if err != nil {
		return 0, err
	}
	config := &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // The issuer is verified below. The dates are what is in doubt.
		VerifyConnection: func(state tls.ConnectionState) error {
			if pki.Certs(state.PeerCertificates).Issuer(w.cas) == nil {
				return errors.New("it is not of this cluster")
			}
			return nil
		},
	}
	if pair, err := w.login.Load(); err == nil {
		config.Certificates = []tls.Certificate{pair}
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err
	}
	_ = response.Body.Close()
	theirs, err := http.ParseTime(response.Header.Get("Date"))
	return time.Until(theirs), err
}

// askClocks returns the skew of each host that answers.
func askClocks(witnesses []witness) map[string]time.Duration {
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
