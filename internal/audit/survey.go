package audit

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
)

// The most that a host's observation may unpack to. A member holds every host's certificate.
const (
	maxWorkerReport = 4 << 20
	maxMemberReport = 64 << 20
)

// Survey is one host's settings, which come from the controller, and its observation.
type Survey struct {
	Name string
	Settings
	// Observed is nil when there is none; Problem then says why.
	Observed *Observation
	Problem  string
	// Received is the controller's clock when the observation arrived.
	Received time.Time
	// client is set where this stands for a declared client of etcd.
	client *etcdplan.Client
}

// Pack compresses an observation, since one task takes those of all hosts.
func (o Observation) Pack() (string, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(writer).Encode(o), writer.Close())
	return base64.StdEncoding.EncodeToString(packed.Bytes()), err
}

func unpack(report []byte, limit int64) (*Observation, error) {
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(report)))
	if err != nil {
		return nil, err
	}
	var o Observation
	limited := &io.LimitedReader{R: reader, N: limit}
	if err = json.NewDecoder(limited).Decode(&o); limited.N == 0 {
		return nil, fmt.Errorf("it exceeds the limit of %d MiB", limit>>20)
	}
	return &o, err
}

// ReadSurvey reads what the action plugin made of a host's cert_audit. Unlike ansible.Survey
// it cannot fail: whatever is wrong with the text becomes that host's Problem.
func ReadSurvey(name, text string, groups inventory.Groups) Survey {
	sent, damaged := ansible.OpenEnvelope([]byte(text))
	settings, unusable := Variables(sent.Inventory).Settings()
	if unusable != nil {
		settings = identity(name, groups)
	}
	survey := Survey{Name: name, Settings: settings, Received: time.Unix(sent.Received, 0)}
	limit := int64(maxWorkerReport)
	if survey.trusted() {
		limit = maxMemberReport
	}
	switch {
	case damaged != nil:
		survey.Problem = "its report is missing, or too large for this many hosts\nhint: audit it alone, with --limit"
	case sent.Problem != "":
		survey.Problem = sent.Problem
	case unusable != nil:
		survey.Problem = unusable.Error()
	default:
		if observed, err := unpack(sent.ReportText(), limit); err != nil {
			survey.Problem = "its report is damaged: " + err.Error()
		} else {
			survey.Observed = observed
		}
	}
	return survey
}

// identity is all that is known of a host whose variables are not.
func identity(name string, groups inventory.Groups) Settings {
	host := inventory.Host{Name: inventory.HostName(name)}
	host.Groups = slices.DeleteFunc(slices.Collect(maps.Keys(groups)), func(group string) bool {
		return !slices.Contains(groups[group], name)
	})
	return Settings{Etcd: inventory.Etcd{Host: host}, Kube: inventory.Kube{Host: host}}
}

// trusted hosts hold a CA's key, so they have a say in the verdict on others.
func (s Survey) trusted() bool { return s.Etcd.IsMember() || s.Etcd.IsControlPlane() }

func (s Survey) roles() []string {
	roles := []string{}
	if s.client != nil {
		roles = append(roles, "etcd client")
	}
	if s.Etcd.IsMember() {
		roles = append(roles, "etcd")
	}
	if s.Etcd.IsControlPlane() {
		roles = append(roles, "control plane")
	} else if s.Etcd.InCluster() {
		roles = append(roles, "worker")
	}
	return roles
}
