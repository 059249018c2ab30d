package live

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
)

type metadata struct {
	Namespace, Name, UID, ResourceVersion string
	Labels                                map[string]string
	CreationTimestamp, DeletionTimestamp  time.Time
	OwnerReferences                       []struct{ APIVersion, Kind, Name string }
	ManagedFields                         []struct{ Time time.Time }
}

type configMap struct {
	Metadata metadata
	Data     map[string]string
}

// Objects reads who relies on the CAs and the service account key. It keeps no token, only the name of its key.
func (a API) Objects(host kubeplan.Host, pluginDirs []string) (kubeplan.Objects, error) {
	objects, secretsErr := a.Holders(host)
	objects.Nodes, objects.Published = map[string]bool{}, map[kubeplan.Publication]pki.Certs{}
	nodesErr := each(a, "/api/v1/nodes", "", func(node struct{ Metadata metadata }) {
		_, objects.Nodes[node.Metadata.Name] = node.Metadata.Labels["node-role.kubernetes.io/control-plane"]
	})
	var workloadsErr, rootsErr error
	objects.Workloads, workloadsErr = a.workloads(objects.Secrets, pluginDirs)
	objects.RootCAs, rootsErr = a.rootCAs()
	return objects, errors.Join(nodesErr, secretsErr, workloadsErr, rootsErr, a.readPublished(objects.Published))
}

func (a API) rootCAs() ([]kubeplan.RootCA, error) {
	var roots []kubeplan.RootCA
	index := map[string]int{}
	err := each(a, "/api/v1/configmaps", "metadata.name=kube-root-ca.crt", func(found configMap) {
		text, changed := found.Data["ca.crt"], time.Time{}
		if _, known := index[text]; !known {
			certs, _ := pki.ParseCerts([]byte(text))
			index[text], roots = len(roots), append(roots, kubeplan.RootCA{Certs: certs, Changed: map[string]time.Time{}})
		}
		for _, write := range found.Metadata.ManagedFields {
			if write.Time.After(changed) && write.Time.After(found.Metadata.CreationTimestamp) {
				changed = write.Time
			}
		}
		roots[index[text]].Changed[found.Metadata.Namespace] = changed
	})
	return roots, err
}

// locate returns the path of the entry's ConfigMap, and its key there.
func locate(entry kubeplan.Publication) (string, string) {
	parts := strings.Split(string(entry), "/")
	return "/api/v1/namespaces/" + parts[0] + "/configmaps/" + parts[1], parts[2]
}

func (a API) readPublished(published map[kubeplan.Publication]pki.Certs) error {
	for _, entry := range kubeplan.Publications {
		var found configMap
		path, key := locate(entry)
		if err := a.get(path, &found); err != nil && !errors.Is(err, statusError(http.StatusNotFound)) {
			return err
		}
		data := []byte(found.Data[key])
		if entry == kubeplan.ClusterInfo {
			data = DiscoveryCA(data)
		}
		if len(data) > 0 {
			published[entry], _ = pki.ParseCerts(data)
		}
	}
	return nil
}

// Publish puts the CAs into a ConfigMap's entry. A write by someone else in between fails it.
func (a API) Publish(entry kubeplan.Publication, cas pki.Certs) error {
	var found configMap
	path, key := locate(entry)
	err := a.get(path, &found)
	data := cas.PEM()
	if err == nil && entry == kubeplan.ClusterInfo {
		data, err = withDiscoveryCA([]byte(found.Data[key]), cas)
	}
	if err == nil {
		version := map[string]string{"resourceVersion": found.Metadata.ResourceVersion}
		err = a.call(http.MethodPatch, path, map[string]any{"metadata": version, "data": map[string]string{key: string(data)}}, nil)
	}
	if err != nil {
		return fmt.Errorf("cannot write the ConfigMap %s: %w\nhint: run again", entry, err)
	}
	return nil
}

// DiscoveryCA is what the kubeconfig of cluster-info embeds.
func DiscoveryCA(data []byte) []byte {
	file, err := kubeconfig.Parse(data)
	if err != nil || len(file.Clusters()) == 0 {
		return nil
	}
	return file.Clusters()[0].CA().Data
}

// SetDiscoveryCA gives that kubeconfig other CAs.
func SetDiscoveryCA(file *kubeconfig.File, cas pki.Certs) {
	for _, cluster := range file.Clusters() {
		cluster.SetCA(kubeconfig.Source{Data: cas.PEM()})
	}
}

func withDiscoveryCA(data []byte, cas pki.Certs) ([]byte, error) {
	file, err := kubeconfig.Parse(data)
	if err != nil {
		return nil, err
	}
	SetDiscoveryCA(file, cas)
	return file.Bytes()
}
