package steps

import (
	"context"
	"errors"
	"strings"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	kubeapply "clustercerts/internal/kube/apply"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/retired"
)

type retiredArgs struct {
	Etcd *ansible.Survey[inventory.Etcd, etcdplan.Report] `json:"etcd_survey"`
	Kube *kubeapply.Survey                                `json:"kube_survey"`
	// Record is what the job has retired. Without it, there is nothing to try.
	Record ansible.Packed[*job.Record] `json:"record"`
	// First is set on the one control plane that reads the API.
	First bool `json:"first" default:"false"`
	// Inventories and Playbook are this run's, for the command of a second pass.
	Inventories []string `json:"inventories"`
	Playbook    string   `json:"playbook"`
}

type refused struct {
	Refused []string `json:"refused"`
}

// checkRetired fails if a credential from before a rotation gets in, if one of today does not, or if there is none to try.
func checkRetired(task *ansible.Task, args retiredArgs) (refused, error) {
	result := refused{Refused: []string{}}
	if args.Record.Value == nil || task.CheckMode {
		return result, nil
	}
	ctx, proof := context.Background(), retired.Proof{Job: *args.Record.Value}
	var etcdErr, kubeErr error
	if survey := args.Etcd; survey != nil && survey.Report != nil {
		etcdErr = proof.Etcd(ctx, survey.Variables.CertDir, *survey.Report)
	}
	if survey := args.Kube; survey != nil && survey.Report != nil && survey.Variables.IsControlPlane() {
		kubeErr = errors.Join(proof.Kube(ctx, survey.Variables.Paths(), *survey.Report), noteWhatStillWorks(task, args))
	}
	for _, why := range proof.Untried {
		task.Warn("nothing was tried on %s", why)
	}
	for _, refusal := range proof.Refused {
		result.Refused = append(result.Refused, refusal.Server+" refuses "+refusal.Credential)
	}
	task.Outcome.Refused = proof.Refused
	return result, errors.Join(etcdErr, kubeErr)
}

// noteWhatStillWorks is for a control plane.
func noteWhatStillWorks(task *ansible.Task, args retiredArgs) error {
	record, paths := args.Record.Value, args.Kube.Variables.Paths()
	server := kubelive.Component{Name: kubeplan.APIServer, Paths: paths}
	if file := kubelive.Flag(server.Args(), "token-auth-file"); file != "" {
		task.Outcome.StillWorks = append(task.Outcome.StillWorks, outcome.Remnant{Kind: outcome.StaticTokens, Name: file})
	}
	if !args.First {
		return nil
	}
	var made []outcome.Remnant
	api, err := kubelive.LocalAPI(paths)
	if err == nil {
		made, err = api.MadeSince(record.Began, record.CAs[kubeplan.ClusterCA])
	}
	if err != nil {
		return finding.Refuse(finding.CannotProbe, "the keys are replaced; see that admin.conf may read these, and run again",
			"cannot list what was made since the job began: %v", err)
	}
	task.Outcome.StillWorks, task.Outcome.SecondPass = append(task.Outcome.StillWorks, made...), args.secondPass()
	return nil
}

// secondPass repeats this run's consents, for the CA that is in use now.
func (a retiredArgs) secondPass() string {
	words := []string{"ansible-playbook", "-b"}
	for _, source := range a.Inventories {
		words = append(words, "-i", finding.ShellWord(source))
	}
	ca := kubeplan.AuthorityOf(a.Kube.Report.Authorities[kubeplan.ClusterCA], "", a.Kube.Report.Now).Cert
	words = append(words, finding.ShellWord(a.Playbook), "-e kube_certs_rotate_from="+pki.Fingerprint(ca))
	if a.Kube.Variables.AllowOutage {
		words = append(words, "-e kube_certs_allow_outage=true")
	}
	if a.Kube.Variables.RestartPods {
		words = append(words, "-e kube_certs_restart_pods=true")
	}
	if a.Etcd != nil && a.Etcd.Variables.AllowOutage {
		words = append(words, "-e etcd_certs_allow_outage=true")
	}
	return strings.Join(words, " ")
}
