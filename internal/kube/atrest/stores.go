package atrest

import (
	"cmp"
	"context"
	"path"
	"strings"

	"clustercerts/internal/encryption"
	etcdlive "clustercerts/internal/etcd/live"
	kubelive "clustercerts/internal/kube/live"
)

// serversDir has a path for each API server that is at work.
const serversDir = "masterleases/"

// EtcdOf is how an API server with this command line reaches etcd.
func EtcdOf(args []string) etcdlive.Client {
	return etcdlive.Client{
		Endpoints: strings.FieldsFunc(kubelive.Flag(args, "etcd-servers"), func(r rune) bool { return r == ',' }),
		CAFile:    kubelive.Flag(args, "etcd-cafile"), CertFile: kubelive.Flag(args, "etcd-certfile"),
		KeyFile: kubelive.Flag(args, "etcd-keyfile"),
	}
}

// stores are an API server's etcd clusters.
type stores struct {
	prefix string
	// clusters has the main one first. apart has the index of each resource that lies in another, such as events.
	clusters []etcdlive.Client
	apart    map[string]int
}

func storesOf(server kubelive.Component) stores {
	args := server.Pod().ArgsOnHost(server.Args())
	s := stores{clusters: []etcdlive.Client{EtcdOf(args)}, apart: map[string]int{}}
	s.prefix = strings.TrimSuffix(path.Join("/", cmp.Or(kubelive.Flag(server.Args(), "etcd-prefix"), "registry")), "/") + "/"
	for override := range strings.SplitSeq(kubelive.Flag(server.Args(), "etcd-servers-overrides"), ",") {
		if resource, servers, isOne := strings.Cut(override, "#"); isOne {
			group, name, _ := strings.Cut(resource, "/")
			cluster := s.clusters[0]
			cluster.Endpoints = strings.Split(servers, ";")
			s.apart[strings.TrimSuffix(name+"."+group, ".")], s.clusters = len(s.clusters), append(s.clusters, cluster)
		}
	}
	return s
}

// value is one of etcd's, without its content.
type value struct {
	encryption.Object
	path string
	key  encryption.Key
	// counts is false for what nobody asked to encrypt, and for what the API server reads from another cluster.
	counts bool
}

func (s stores) valueAt(cluster int, ring encryption.Keyring, matters func(string) bool, path, content []byte) value {
	v := value{path: string(path), key: ring.KeyOf(path, content)}
	v.Object = encryption.ObjectAt(strings.TrimPrefix(v.path, s.prefix))
	v.counts = s.apart[v.Resource] == cluster && (v.key != encryption.Plain || matters(v.Resource) && !v.IsInternal)
	return v
}

// walk reads the resources that matter whole. Of any other it reads a page, and the rest if that shows it to have been encrypted.
func (s stores) walk(ctx context.Context, ring encryption.Keyring, atOnce bool, matters func(string) bool, visit func(value) error) error {
	for i, cluster := range s.clusters {
		whole := map[string]bool{serversDir: true}
		err := cluster.Walk(ctx, s.prefix, atOnce, func(path, content []byte) (skip string, err error) {
			v := s.valueAt(i, ring, matters, path, content)
			if whole[v.Dir] = whole[v.Dir] || v.counts; !whole[v.Dir] && v.Name != "" {
				skip = s.prefix + v.Dir
			}
			return skip, visit(v)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
