package plan

import (
	"cmp"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// wantedLeaf keeps the subject, names and usages of a control plane's certificate, if the cluster's CA vouches for them.
func (c *hostCheck) wantedLeaf(kind Kind, credential state.Credential, issuers pki.Certs) rules.Leaf {
	want := rules.Leaf{Identity: pki.Identity{
		CommonName: cmp.Or(kind.CommonName, c.want.NodeName), Organization: kind.Organization, Usages: kind.Usages, Validity: c.want.Validity,
	}}
	switch {
	case kind.Name == APIServerCert:
		want.Required = c.want.APIServerNames
	case kind.Component == KubeadmEtcd:
		want.Required = c.want.EtcdNames
	case kind.Name == KubeletClientCert && c.host.Kubeadm.bindsKubeletClient():
		want.Identity.Organization = nil
	}
	leaf := credential.Leaf()
	if !c.want.ControlPlane || credential.Cert.Certs.Issuer(issuers) == nil {
		courtesy := c.namesInUse(kind)
		want.Identity.Names = want.Required.With(courtesy.Without(courtesy.ForbiddenBy(issuers.Leaf())))
		return want
	}
	want = want.Renewing(pki.Certs{leaf}, nil)
	want.Identity.Names = pki.NamesOf(leaf).With(want.Required)
	for _, usage := range leaf.ExtKeyUsage {
		if !slices.Contains(kind.Usages, usage) {
			want.Identity.Usages = append(slices.Clone(want.Identity.Usages), usage)
		}
	}
	if kind.Name == APIServerCert && c.want.Prune {
		return c.pruned(want, credential.Path())
	}
	return want
}

// bindsKubeletClient reports a release whose kubeadm gives KubeletClientCert a role of its own, and no group.
func (k Kubeadm) bindsKubeletClient() bool {
	var minor, patch int
	if _, err := fmt.Sscanf(strings.TrimPrefix(k.Version, "v"), "1.%d.%d", &minor, &patch); err != nil {
		return false
	}
	first, backported := map[int]int{34: 11, 35: 8, 36: 4}[minor]
	return minor > 36 || backported && patch >= first
}

// namesInUse are for a certificate that has no predecessor to take names from.
func (c *hostCheck) namesInUse(kind Kind) pki.Names {
	switch {
	case kind.Component == KubeadmEtcd:
		return ValidNames(c.want.NodeName, "::1").With(c.host.Kubeadm.Names[kind.Name])
	case kind.Name != APIServerCert:
		return nil
	}
	names := c.want.names.With(pki.Names{"::1"}, c.host.Kubeadm.Names[kind.Name])
	for _, other := range Kinds {
		if config := c.host.Credentials[other.Name].Config; config != nil {
			names = names.With(config.ServerName)
		}
	}
	return names
}

// ValidNames passes over what cannot be in a certificate. It is for names that are a courtesy, and no one's request.
func ValidNames(texts ...string) pki.Names {
	var names pki.Names
	for _, text := range texts {
		name, _ := pki.ParseNames(text)
		names = append(names, name...)
	}
	return pki.Names{}.With(names)
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(strings.ToLower(name), ".")
	return label
}

// checkSubject only reports, and a renewal keeps the subject: the operator may have bound a role to it.
func (c *hostCheck) checkSubject(kind Kind, credential state.Credential, issuers pki.Certs) {
	if credential.Cert.Certs.Issuer(issuers) == nil {
		return
	}
	if subject := credential.Leaf().Subject; !kind.Fits(subject) && kind.At == "" {
		c.warn(finding.New(finding.WrongIdentity, credential.Path(),
			"it logs in as %q, where kubeadm gives %s; empty the file to have it made anew",
			subject, kind.CommonName))
	}
}

// Fits reports whether the roles that kubeadm binds let this subject do the credential's job.
func (k Kind) Fits(subject pkix.Name) bool {
	user, groups := subject.CommonName, subject.Organization
	isMaster := slices.Contains(groups, kubeMasters[0])
	isAdmin := isMaster || slices.Contains(groups, kubeAdmins[0])
	switch {
	case k.Verifier == "", k.CA == EtcdCA:
		return true // Nothing looks at their subjects.
	case k.Name == SuperAdminConf:
		return isMaster
	case k.Name == AdminConf:
		return isAdmin
	case k.Name == KubeletClientCert:
		return isAdmin || user == k.CommonName
	default:
		return user == k.CommonName
	}
}

// servingNames returns what a kubelet's next certificate from the cluster's CA keeps. Certificates are public, so a
// worker could show any. It keeps a name only if the certificate is no other host's, and the name is seen to be its own.
func (c *hostCheck) servingNames(serving state.Credential) pki.Names {
	names := pki.NamesOf(serving.Leaf())
	owner := strings.TrimPrefix(serving.Leaf().Subject.CommonName, nodeUserPrefix)
	switch {
	case c.want.ControlPlane:
		return names
	case owner == KindNamed(APIServerCert).CommonName, owner != c.want.NodeName && c.want.nodeNames[owner]:
		return nil
	}
	own := []string{firstLabel(c.want.NodeName), firstLabel(c.host.Hostname), "localhost"}
	return slices.DeleteFunc(names, func(name string) bool {
		if pki.IsAddress(name) {
			return !slices.Contains(c.host.Kubelet.LocalAddresses, name)
		}
		return !slices.Contains(own, firstLabel(name))
	})
}
