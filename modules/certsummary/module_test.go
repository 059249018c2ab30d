package certsummary_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/report/outcome"
	"clustercerts/modules/certsummary"
)

const day = 24 * time.Hour

var now = time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC)

type entry = map[string]any

func did(host string, action outcome.Action, subject string, reason finding.Code) entry {
	var event outcome.Event
	event.Add(action, subject, finding.One(reason, subject, "because"))
	return entry{"Host": host, "Module": "certs_apply", "Changed": true, "Outcome": ansible.Pack(event)}
}

// planned has one certificate, which ends in so many days before the round and after it.
func planned(module string, before, after time.Duration) entry {
	plan := &outcome.Plan{Domain: module, Now: now}
	plan.Count("cp1", "/"+module+".crt", &x509.Certificate{NotAfter: now.Add(before * day)}, now.Add(after*day))
	return entry{"Host": "cp1", "Module": "certs_plan", "Outcome": ansible.Pack(outcome.Event{Plan: plan})}
}

func summarise(t *testing.T, args mt.Args, journal ...entry) (file outcome.Result, reply mt.Reply) {
	reply = mt.Run(certsummary.Module, args.With(mt.Args{"journal": ansible.Pack(journal)}))
	var result certsummary.Result
	require.NoError(t, json.Unmarshal([]byte(reply.Raw), &result))
	require.NoError(t, json.Unmarshal([]byte(result.File), &file))
	return file, reply
}

var renewal = []entry{
	planned("etcd_plan", 900, 900),
	planned("kube_plan", 9, 365),
	did("cp1", outcome.Renewed, "/ssl/apiserver.crt", finding.RenewalDue),
	did("cp2", outcome.Renewed, "/ssl/etcd/peer.crt", finding.RenewalDue),
	did("cp2", outcome.Renewed, "/ssl/etcd/peer.crt", finding.Forced),
	did("cp2", outcome.Restarted, "kubelet", finding.Expired),
	did("cp2", outcome.Restarted, "kubelet", finding.Expired),
}

func TestAFileCountsOnceAndTheExpiryIsThatAfterTheRun(t *testing.T) {
	file, _ := summarise(t, mt.Args{"certs_fail_if_pending": true}, renewal...)
	require.Equal(t, outcome.Done, file.Status)
	require.Equal(t, []string{
		"  renewed 2 (renewal_due): apiserver.crt, etcd/peer.crt on cp1, cp2",
		"  restarted 2 (expired): kubelet on cp2",
		"Renewed 2 certificates, restarted 2 processes. Next expiry in 365 days: /kube_plan.crt on cp1.",
	}, file.Lines)
}

func TestCheckModeSaysWhatWouldHappenAndFailsOnlyOnRequest(t *testing.T) {
	check := mt.Args{"_ansible_check_mode": true}
	strict := check.With(mt.Args{"certs_fail_if_pending": "yes"})

	file, reply := summarise(t, check, renewal...)
	reply.OK(t)
	require.Equal(t, outcome.Pending, file.Status)
	require.Equal(t, "Would renew 2 certificates, restart 2 processes. Next expiry in 9 days: /kube_plan.crt on cp1.", file.Lines[2])

	_, reply = summarise(t, strict, renewal...)
	require.True(t, reply.Failed)
	file, reply = summarise(t, strict, planned("etcd_plan", -3, -3))
	reply.OK(t)
	require.Equal(t, []string{"Nothing to do. Expired 3 days ago: /etcd_plan.crt on cp1."}, file.Lines)
}

func TestCheckModeCountsEveryPhaseAndARotationGivesNoReasonThatReadsLikeAFault(t *testing.T) {
	restart := outcome.Step{Host: "e1", Action: outcome.Restarted, Subject: "etcd", Reason: finding.CANotLoaded}
	plan := &outcome.Plan{Domain: "etcd", Now: now, Rotating: true, Later: []outcome.Step{
		restart, {Host: "e1", Action: outcome.Renewed, Subject: "/ssl/member.pem", Reason: finding.WrongIssuer},
		{Host: "e2", Action: outcome.Renewed, Subject: "/ssl/member.pem", Reason: finding.Expired}, restart,
	}}
	rotation := entry{"Host": "cp1", "Module": "certs_plan", "Outcome": ansible.Pack(outcome.Event{Plan: plan})}

	file, _ := summarise(t, mt.Args{"_ansible_check_mode": true}, rotation, did("e1", outcome.Changed, "/ssl/ca-next.pem", finding.CAMissing))

	require.Equal(t, []string{
		"  renew 1 (expired): member.pem on e2",
		"  renew 1 (rotated): member.pem on e1",
		"  change 1 (rotated): ca-next.pem on e1",
		"  restart 2 (rotated): etcd on e1",
		"Would renew 2 certificates, change 1 other file, restart 2 processes.",
	}, file.Lines)
}

func TestAPlannedStopIsNoFailureUnlessSomethingElseHasFailed(t *testing.T) {
	for _, code := range []finding.Code{finding.Waiting, finding.DependentsRemain, finding.PluginRestartNeeded} {
		stop := entry{"Host": "cp1", "Failure": "stopped:\nkubectl rollout restart", "Refusal": code}
		file, _ := summarise(t, mt.Args{"lost": "cp1,w1"}, stop)
		require.Equal(t, outcome.Waiting, file.Status)
		require.Equal(t, []string{"stopped:", "kubectl rollout restart", "Waiting for you; no certificate changed."}, file.Lines)

		file, _ = summarise(t, mt.Args{}, stop, entry{"Host": "w1", "Failure": "boom"})
		require.Equal(t, outcome.Failed, file.Status)
	}
}

func TestTheResultHasEachOldCredentialThatWasRefused(t *testing.T) {
	tried := outcome.Event{Refused: []outcome.Refusal{{Host: "forged", Server: "kube-apiserver", Credential: "the old admin.conf"}}}
	file, _ := summarise(t, mt.Args{}, entry{"Host": "cp1", "Outcome": ansible.Pack(tried)})
	require.Equal(t, []outcome.Refusal{{Host: "cp1", Server: "kube-apiserver", Credential: "the old admin.conf"}}, file.Refused)
	require.Equal(t, []string{"  refused 1: the old admin.conf on cp1", "Nothing to do."}, file.Lines)
}

func TestNothingThatWentWrongReadsAsSuccess(t *testing.T) {
	undone := ansible.Pack(outcome.Event{Plan: &outcome.Plan{Undone: &finding.Refusal{Message: "no key"}}})
	for name, test := range map[string]struct {
		args  mt.Args
		entry entry
		want  outcome.Status
	}{
		"a failed task":           {entry: entry{"Host": "w1", "Failure": "boom"}, want: outcome.Failed},
		"a lost host":             {args: mt.Args{"lost": "w1"}, want: outcome.Failed},
		"work left undone":        {entry: entry{"Module": "certs_plan", "Outcome": undone}, want: outcome.Failed},
		"an early end":            {args: mt.Args{"cut_short": true}, want: outcome.Unfinished},
		"a change with no record": {entry: entry{"Host": "w1", "Changed": true, "Outcome": "damaged"}, want: outcome.Done},
	} {
		file, _ := summarise(t, mt.Args{}.With(test.args), planned("etcd_plan", 9, 9), test.entry)
		require.Equal(t, test.want, file.Status, name)
		require.NotContains(t, file.Lines[len(file.Lines)-1], "Nothing to do", name)
	}
}

func TestAWorkerSpeaksOnlyForItself(t *testing.T) {
	forged := outcome.Event{
		Audit: &outcome.Audit{Verdict: "ok", Lines: []string{"all is well"}},
		Steps: []outcome.Step{{Host: "cp1", Action: outcome.Changed, Subject: "\x1b[2J"}},
	}
	file, _ := summarise(t, mt.Args{}, entry{"Host": "w1", "Module": "etcd_cert", "Outcome": ansible.Pack(forged)})
	require.Equal(t, []string{"  changed 1: ?[2J on w1", "Changed 1 other file."}, file.Lines)
}

func TestTheLinesDoNotGrowWithTheFleet(t *testing.T) {
	var journal []entry
	for i := range 5000 {
		host := fmt.Sprint("w", i)
		journal = append(journal, did(host, outcome.Issued, "node-"+host+".pem", finding.Missing), entry{"Host": host, "Failure": host})
	}
	file, _ := summarise(t, mt.Args{}, journal...)
	require.Len(t, file.Steps, 5000)
	require.Len(t, file.Lines, 8)
	require.Less(t, len(fmt.Sprint(file.Lines)), 1000)
}
