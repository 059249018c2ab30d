package audit

import (
	"context"
	"os"
	"path/filepath"
	"time"

	etcdapply "clustercerts/internal/etcd/apply"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/kube/atrest"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/report/history"
	"clustercerts/internal/state"
)

// Observation is all that one host says about itself. It holds no private key.
type Observation struct {
	Clock time.Time
	// Etcd and Kube are nil where they do not apply or could not be seen.
	Etcd *etcdplan.Report `json:",omitempty"`
	Kube *kubeplan.Host   `json:",omitempty"`
	// Problems say what could not be seen.
	Problems []string `json:",omitempty"`
	// Entries is every file in the certificate directories, whether policy knows it or not.
	Entries []state.CertFile `json:",omitempty"`
	// History is the end of the host's record.
	History []history.Entry `json:",omitempty"`
	// Timer is what is wrong with the host's renewal timer.
	Timer []finding.Finding `json:",omitempty"`
}

// Gather observes this host, and changes nothing. A half that fails leaves the other.
func Gather(ctx context.Context, s Settings) Observation {
	var o Observation
	dirs := []string{s.Etcd.CalicoCertDir, s.Etcd.CiliumCertDir}
	if s.Etcd.Managed() {
		dirs = append(dirs, s.Etcd.CertDir)
		if report, err := etcdapply.Survey(ctx, s.Etcd); err != nil {
			o.Problems = append(o.Problems, "etcd's certificates could not be inspected: "+err.Error())
		} else {
			o.Etcd = &report
		}
	}
	paths := s.Kube.Paths()
	_, running := kubelive.Component{Name: kubeplan.Kubelet, Paths: paths}.Find()
	switch _, absent := os.Stat(paths.ConfigDir); {
	case !s.Kube.InCluster():
	case os.IsNotExist(absent) && !running:
		o.Kube = &kubeplan.Host{}
	default:
		if host, err := observe.Kube(paths); err != nil {
			o.Problems = append(o.Problems, "Kubernetes' certificates could not be inspected: "+err.Error())
		} else {
			o.Kube = &host
			o.lookAtEncryption(ctx, s, atrest.Changed)
			dirs = append(dirs, paths.CertDir, filepath.Join(paths.CertDir, "etcd"), filepath.Dir(host.Kubelet.Current.Cert.Path))
		}
	}
	for _, dir := range dirs {
		o.Entries = append(o.Entries, entries(dir)...)
	}
	if s.Etcd.BinDir != "" {
		all, _ := history.Read(history.Path(s.Etcd.BinDir))
		o.History = newest(all)
	}
	o.Clock = time.Now()
	return o
}

// entries passes over errors: the surveys have read, or failed on, every file that matters.
func entries(dir string) []state.CertFile {
	var all []state.CertFile
	names, _ := certstore.List(dir)
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			file, _ := observe.Cert(path)
			file.Path, file.Exists, file.Problem = path, true, ""
			all = append(all, file)
		}
	}
	return all
}

// WithStoredValues compares the file for encryption at rest with what etcd holds, even where that file has not changed.
func (o Observation) WithStoredValues(ctx context.Context, s Settings) Observation {
	if o.Kube != nil && o.Kube.Encryption != nil && o.Kube.Encryption.Stored == nil {
		o.lookAtEncryption(ctx, s, atrest.Everything)
		o.Clock = time.Now()
	}
	return o
}

func (o *Observation) lookAtEncryption(ctx context.Context, s Settings, depth atrest.Depth) {
	var err error
	if o.Kube.Encryption, err = atrest.Look(ctx, s.Kube.Paths(), *o.Kube, depth); err != nil {
		o.Problems = append(o.Problems, "encryption at rest could not be inspected: "+err.Error())
	}
}

// WithObjects adds what the API holds, if this host's API server works.
func (o Observation) WithObjects(s Settings) Observation {
	if o.Kube != nil && o.Kube.Components[kubeplan.APIServer].PID != 0 && o.Kube.Components[kubeplan.APIServer].Fault == "" {
		o.Kube.Use.Objects = observe.Holders(s.Kube.Paths(), *o.Kube)
		o.Clock = time.Now()
	}
	return o
}
