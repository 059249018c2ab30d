package roll

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/handshake"
	kubeapply "clustercerts/internal/kube/apply"
	"clustercerts/internal/kube/atrest"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/state"
)

// checkFit refuses to restart a program into files with which it would not work. In check mode those have yet to be repaired.
func (r restart) checkFit(running bool) error {
	if r.CheckMode && r.WillChange {
		return nil
	}
	name := r.component.Name
	seen, err := observe.KubeFiles(r.Paths, name)
	if err != nil {
		return err
	}
	if faults := seen.Unfit(name, time.Now()); len(faults) > 0 {
		return finding.Refuse(finding.WouldNotStart, "run renew.yml, or put that file back",
			"refusing to restart %s, which would not start and work: %s", name, faults[0])
	}
	if err := r.checkEncryption(seen, running); err != nil {
		return err
	}
	if !running || r.Recover {
		return nil
	}
	// While this host's API server is down, no login can be tried, and none is of use to the old process.
	server := kubelive.Component{Name: kubeplan.APIServer, Paths: r.Paths}
	err = kubelive.Await(r.patience(peerTime), func() error {
		if err := cmp.Or(kubeapply.TryBeforeRestart(seen, name, r.Paths), r.tryEtcd()); err != nil &&
			(!server.Installed() || server.Ready() == nil) {
			return err
		}
		return nil
	})
	if err != nil {
		return finding.Refuse(finding.WouldNotStart, "correct that file, or bring its server back; then run again",
			"refusing to restart %s, which would not work: %v", name, err)
	}
	return nil
}

// checkEncryption keeps the keys that only the running API server still has. A caller that names the file has seen to the other servers.
func (r restart) checkEncryption(seen kubeplan.Host, running bool) error {
	if r.component.Name != kubeplan.APIServer || !running {
		return nil
	}
	file, err := atrest.Look(context.Background(), r.Paths, seen, atrest.Loaded)
	if file == nil || err != nil {
		return err
	}
	faults := file.Hazards(r.isAlone())
	isDown := func() bool { return r.component.Ready() != nil }
	if faults == nil || file.Unreadable() == nil && (slices.Contains(r.Files, file.Path) || isDown()) {
		return nil
	}
	return finding.Refuse(finding.WouldNotStart, kubeplan.EncryptionHint, "refusing to restart %s: %s", r.component.Name, faults[0])
}

func (r restart) kubeletCanStart() bool {
	seen, err := observe.KubeFiles(r.Paths, kubeplan.Kubelet)
	return err == nil && len(seen.Unfit(kubeplan.Kubelet, time.Now())) == 0
}

// tryEtcd finds that the members which answer would turn the API server's files away, or it theirs.
func (r restart) tryEtcd() (fault error) {
	process, _ := r.component.Find()
	client := r.etcdOf(process)
	pair, unusable := tls.LoadX509KeyPair(client.CertFile, client.KeyFile)
	if unusable != nil {
		return nil //nolint:nilerr // It is no API server, or logs in without a certificate.
	}
	var members []state.Endpoint
	for _, url := range client.Endpoints {
		members = append(members, state.Endpoint{Address: strings.TrimPrefix(url, "https://")})
	}
	ca, _ := observe.Cert(client.CAFile)
	for _, answer := range handshake.Try(context.Background(), members, pair, ca.Certs) {
		if answer.Verdict == handshake.Admitted {
			return nil
		} else if answer.Verdict != handshake.Unreachable {
			fault = fmt.Errorf("with %s and %s it cannot connect to etcd: %w", client.CertFile, client.CAFile, answer.Err)
		}
	}
	return fault
}
