package live

import (
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
)

// writtenSince also counts an edit, as a subject may be added to a binding of long standing.
func (m metadata) writtenSince(began time.Time) bool {
	return !m.CreationTimestamp.Before(began) ||
		slices.ContainsFunc(m.ManagedFields, func(write struct{ Time time.Time }) bool { return !write.Time.Before(began) })
}

type signingRequest struct {
	Metadata metadata
	Spec     struct{ Username string }
	Status   struct {
		Certificate []byte
		Conditions  []struct{ Type string }
	}
}

// mayGetIn is true for a request that waits for approval too.
func (r signingRequest) mayGetIn(began time.Time, retired pki.Certs) bool {
	certs, _ := pki.ParseCerts(r.Status.Certificate)
	if len(certs) == 0 {
		return !slices.ContainsFunc(r.Status.Conditions, func(c struct{ Type string }) bool { return c.Type != "Approved" })
	}
	return r.Metadata.writtenSince(began) && !pki.SignedBy(certs.Leaf(), retired.Leaf())
}

type container struct{ SecurityContext struct{ Privileged bool } }

type podPowers struct {
	Metadata metadata
	Spec     struct {
		HostPID                                         bool
		Containers, InitContainers, EphemeralContainers []container
		Volumes                                         []volume
	}
}

type volume struct{ HostPath *struct{} }

func (p podPowers) reachesItsHost() bool {
	containers := slices.Concat(p.Spec.Containers, p.Spec.InitContainers, p.Spec.EphemeralContainers)
	return p.Spec.HostPID || slices.ContainsFunc(p.Spec.Volumes, func(v volume) bool { return v.HostPath != nil }) ||
		slices.ContainsFunc(containers, func(c container) bool { return c.SecurityContext.Privileged })
}

// name is the owner's where it has one, so that a DaemonSet is one entry on any number of nodes.
func (p podPowers) name() string {
	for _, owner := range p.Metadata.OwnerReferences {
		if owner.Kind != "Node" {
			return path.Join(p.Metadata.Namespace, strings.ToLower(owner.Kind), owner.Name)
		}
	}
	return path.Join(p.Metadata.Namespace, "pod", p.Metadata.Name)
}

// MadeSince lists the ways in that an old login could have made since a job began. retired is the cluster's old CA.
func (a API) MadeSince(began time.Time, retired pki.Certs) (made []outcome.Remnant, err error) {
	add := func(kind outcome.RemnantKind, name string) {
		made = append(made, outcome.Remnant{Kind: kind, Name: name})
	}
	err = each(a, "/apis/certificates.k8s.io/v1/certificatesigningrequests", "", func(r signingRequest) {
		if r.mayGetIn(began, retired) {
			add(outcome.Certificate, r.Metadata.Name+" by "+r.Spec.Username)
		}
	})
	for _, kind := range []string{"clusterrolebinding", "rolebinding"} {
		err = errors.Join(err, each(a, "/apis/rbac.authorization.k8s.io/v1/"+kind+"s", "", func(binding struct{ Metadata metadata }) {
			if binding.Metadata.writtenSince(began) {
				add(outcome.RoleBinding, path.Join(binding.Metadata.Namespace, kind, binding.Metadata.Name))
			}
		}))
	}
	err = errors.Join(err, each(a, "/api/v1/pods", "", func(p podPowers) {
		isNew := !p.Metadata.CreationTimestamp.Before(began) || len(p.Spec.EphemeralContainers) > 0
		if isNew && p.reachesItsHost() {
			add(outcome.PrivilegedPod, p.name())
		}
	}))
	return made, err
}
