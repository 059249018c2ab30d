package audit

import (
	"reflect"

	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
)

// Variables are a host's inventory variables for both halves of the audit.
type Variables ansible.Variables

// Parts are the structs that Variables fills. The action plugin reads the options of each.
func (Variables) Parts() []reflect.Type {
	return []reflect.Type{reflect.TypeFor[inventory.Etcd](), reflect.TypeFor[inventory.Kube]()}
}

// Settings are Variables, checked.
type Settings struct {
	Etcd inventory.Etcd
	Kube inventory.Kube
	// ByHand is set where the operator provides etcd's certificates. They are audited all the same.
	ByHand bool
}

// Settings drops the variables that ask for a change: a forced renewal is no fault.
func (v Variables) Settings() (Settings, error) {
	var s Settings
	if err := ansible.Variables(v).Fill(&s.Etcd); err != nil {
		return s, err
	}
	err := ansible.Variables(v).Fill(&s.Kube)
	s.ByHand, s.Etcd.CertManagement = s.Etcd.CertManagement == "none", "script"
	s.Etcd.Force, s.Kube.Force = false, false
	return s, err
}
