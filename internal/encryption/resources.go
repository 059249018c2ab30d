package encryption

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Covers reports whether a list from the file has the resource. "*.apps" is a whole group, "*." the core group, and "*.*" all.
func Covers(list []string, resource string) bool {
	_, group, _ := strings.Cut(resource, ".")
	return slices.Contains(list, resource) || slices.Contains(list, "*.*") || slices.Contains(list, "*."+group)
}

// CheckResources refuses a list with which an API server would not start.
func CheckResources(list []string) error {
	name := regexp.MustCompile(`^(\*\.|\*\.\*|(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*)$`)
	never := regexp.MustCompile(`^(apiserveripinfo|serviceipallocations|servicenodeportallocations)$|^[^.]+\.(extensions|events\.k8s\.io)$`)
	if len(list) == 0 {
		return errors.New("it is empty")
	}
	for i, resource := range list {
		if !name.MatchString(resource) || never.MatchString(resource) {
			return fmt.Errorf("%q is no resource that can be encrypted", resource)
		}
		if Covers(slices.Concat(list[:i], list[i+1:]), resource) {
			return fmt.Errorf("%q is in the list twice, or under a wildcard in it", resource)
		}
	}
	return nil
}

// Builtin stands for the group of one of Kubernetes' own resources that is newer than the table below.
const Builtin = "k8s.io"

// Kubernetes' own resources lie in etcd without their group, and a few under an older name.
var (
	renamed = map[string]string{
		"minions": "nodes", "controllers": "replicationcontrollers", "ingress": "ingresses",
		"services/specs": "services", "services/endpoints": "endpoints",
	}
	groups = [][2]string{
		{"", "secrets configmaps pods events endpoints limitranges namespaces nodes persistentvolumeclaims persistentvolumes podtemplates " +
			"replicationcontrollers resourcequotas serviceaccounts services"},
		{".apps", "controllerrevisions daemonsets deployments replicasets statefulsets"},
		{".autoscaling", "horizontalpodautoscalers"},
		{".batch", "cronjobs jobs"},
		{".policy", "poddisruptionbudgets"},
		{".admissionregistration.k8s.io", "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations " +
			"validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations"},
		{".certificates.k8s.io", "certificatesigningrequests clustertrustbundles podcertificaterequests"},
		{".coordination.k8s.io", "leasecandidates leases"},
		{".discovery.k8s.io", "endpointslices"},
		{".flowcontrol.apiserver.k8s.io", "flowschemas prioritylevelconfigurations"},
		{".networking.k8s.io", "ingressclasses ingresses ipaddresses networkpolicies servicecidrs"},
		{".node.k8s.io", "runtimeclasses"},
		{".rbac.authorization.k8s.io", "clusterrolebindings clusterroles rolebindings roles"},
		{".resource.k8s.io", "deviceclasses resourceclaims resourceclaimtemplates resourceslices"},
		{".scheduling.k8s.io", "priorityclasses"},
		{".storage.k8s.io", "csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses"},
	}
	// internal are no objects of the API. The API servers write them anew by themselves.
	internal = []string{"health", "masterleases", "peerserverleases", "ranges"}
)

// Object is what a path in etcd stands for.
type Object struct {
	// Resource is as the file names it. Dir is the start of the path that all of its objects share.
	Resource, Dir string
	// Name has the namespace and a slash before it, if there is one.
	Name       string
	IsInternal bool
}

// ObjectAt takes a path without etcd's prefix, such as secrets/default/a.
func ObjectAt(path string) Object {
	dir, name, _ := strings.Cut(path, "/")
	second, rest, _ := strings.Cut(name, "/")
	if strings.Contains(dir, ".") {
		return Object{Resource: second + "." + dir, Dir: dir + "/" + second + "/", Name: rest}
	}
	if dir == "services" {
		dir, name = dir+"/"+second, rest
	}
	resource, group := cmp.Or(renamed[dir], dir), "."+Builtin
	for _, row := range groups {
		if strings.Contains(" "+row[1]+" ", " "+resource+" ") {
			group = row[0]
			break
		}
	}
	return Object{Resource: resource + group, Dir: dir + "/", Name: name, IsInternal: slices.Contains(internal, dir)}
}
