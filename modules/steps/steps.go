// Package steps has the private modules that only our roles call, but for the planners, the timer's and the summary.
// Their options change with the roles.
package steps

import "clustercerts/internal/ansible"

// The steps. The action plugin fills a field named Inventory with the host's variables, and moves a report into a survey.
var (
	SurveyEtcd        = ansible.Step("certs_survey", "etcd", surveyEtcd)
	SurveyKube        = ansible.Step("certs_survey", "kube", surveyKube)
	SurveyBoth        = ansible.Step("certs_survey", "both", surveyBoth)
	SurveyKubeconfigs = ansible.Step("certs_survey", "kubeconfigs", surveyKubeconfigs)
	SurveyAudit       = ansible.Step("certs_survey", "audit", surveyAudit)
	SurveyDrift       = ansible.Step("certs_survey", "drift", surveyDrift)
	SurveyUpgrade     = ansible.Step("certs_survey", "upgrade", surveyUpgrade)
	SurveyPurge       = ansible.Step("certs_survey", "purge", surveyOpenJob)
	PlanAudit         = ansible.Step("certs_plan", "audit", judge)
	Apply             = ansible.Step("certs_apply", "", apply)
	ApplyKubeadm      = ansible.Step("certs_apply", "kubeadm", replaceJoinSecrets)
	ApplyBackups      = ansible.Step("certs_apply", "backups", removeLiveBackups)
	ApplyPurge        = ansible.Step("certs_apply", "purge", purgeHost)
	Sign              = ansible.Step("certs_sign", "", sign)
	Revive            = ansible.Step("certs_revive", "", revive)
	Check             = ansible.Step("certs_check", "", check)
	CheckRetired      = ansible.Step("certs_check", "retired", checkRetired)
	CheckSnapshots    = ansible.Step("certs_check", "snapshots", checkSnapshots)

	All = []ansible.Module{
		SurveyEtcd, SurveyKube, SurveyBoth, SurveyKubeconfigs, SurveyAudit, SurveyDrift, SurveyUpgrade, SurveyPurge,
		PlanAudit, Apply, ApplyKubeadm, ApplyBackups, ApplyPurge, Sign, Revive, Check, CheckRetired, CheckSnapshots,
	}
)
