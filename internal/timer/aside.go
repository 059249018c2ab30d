package timer

import (
	"os"
	"time"

	"clustercerts/internal/audit"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
)

const (
	kubespraysTimer = "k8s-certs-renew.timer"
	moveOver        = "set auto_renew_certificates: false, and run `systemctl disable --now " + kubespraysTimer + "` on the control planes"
	// markLasts is how long a run of Kubespray counts as being at work after its last sign.
	markLasts = 4 * time.Hour
)

func checkAloneIn(vars inventory.Kube) error {
	if vars.KubeadmRenews {
		return finding.Refuse(finding.OtherTimer, moveOver, "refusing to install the timer: auto_renew_certificates is set, "+
			"and Kubespray's timer restarts the control plane with no lock and no gate")
	}
	return nil
}

// checkAlone refuses where Kubespray's timer can fire, now or after the next boot.
func (h Host) checkAlone() error {
	if timer := h.machine.unit(kubespraysTimer); (timer.active || timer.enabled) && !h.machine.unit(kubeplan.KubesprayRenewal).masked {
		return finding.Refuse(finding.OtherTimer, moveOver,
			"refusing to run beside %s, which restarts the control plane with no lock and no gate", kubespraysTimer)
	}
	return nil
}

// checkOthers refuses to work beside Kubespray. A person is only stopped by a renewal of Kubespray's that runs right now.
func (r *run) checkOthers() error {
	// A mark from the future lapses too, or a clock that was set back would make it last.
	if mark, err := os.Stat(r.KubesprayMark); err == nil && time.Since(mark.ModTime()).Abs() < markLasts {
		return finding.Refuse(finding.KubesprayAtWork, "wait for it; if it was killed or has failed, run `rm "+r.KubesprayMark+"`",
			"standing aside: Kubespray was at work on this cluster on %s, and has not ended", pki.Date(mark.ModTime()))
	}
	if r.Unattended {
		return r.checkAlone()
	}
	if r.machine.unit(kubeplan.KubesprayRenewal).active {
		return finding.Refuse(finding.OtherTimer, "wait for it to end", "standing aside: %s is running", kubeplan.KubesprayRenewal)
	}
	return nil
}

// checkNoRotation lets a rotation by that has retired its old CA: from then on there is only one to sign with.
func (r *run) checkNoRotation(seen audit.Observation) error {
	refuse := func(playbook, what string) error {
		return finding.Refuse(finding.RotationOpen, "finish it with "+playbook+"; until then renew.yml renews what is due",
			"standing aside: a rotation of %s is under way", what)
	}
	if seen.Etcd != nil && seen.Etcd.Dir.Next.Cert.Exists {
		if !(etcdplan.Cluster{Hosts: []etcdplan.Host{r.ownEtcd(seen)}, Controller: time.Now()}).Audit().Retiring() {
			return refuse("rotate_etcd_ca.yml", "etcd's CA")
		}
		r.warn("the rotation of etcd's CA is not finished; run rotate_etcd_ca.yml")
	}
	if seen.Kube != nil && seen.Kube.Materials[kubeplan.RotationFile].Rotation != nil {
		if !(kubeplan.Node{Variables: r.vars.Kube, Observed: seen.Kube}).HasRetired() {
			return refuse("rotate_kube_ca.yml", "Kubernetes' CAs")
		}
		r.warn("the rotation of Kubernetes' CAs is not finished; run rotate_kube_ca.yml")
	}
	return nil
}
