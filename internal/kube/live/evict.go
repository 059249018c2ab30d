package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"clustercerts/internal/finding"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/rules"
)

// At most so many workloads move at once, each with a tenth of its pods, up to podsAtOnce. A StatefulSet's go singly.
const workloadsAtOnce, podsAtOnce = 5, 10

// Patience bounds the waits of an eviction.
type Patience struct {
	// Budget is for the API to allow an eviction, and Ready for a successor, on top of the old pod's grace period.
	Budget, Ready time.Duration
	// Steady is how long a successor must have been Ready: one that crashes at its start is so for a moment, and proxies lag.
	Steady time.Duration
}

// UsualPatience is a run's.
var UsualPatience = Patience{Budget: 20 * time.Second, Ready: 5 * time.Minute, Steady: 2 * time.Second}

// heldError is why a workload keeps some old pods. Nothing is broken, so the others go on.
type heldError struct{ error }

type evictor struct {
	API
	Patience
	// services has those of each pod, and turns lets one workload at a time move the pods behind a service.
	services map[string][]string
	turns    map[string]*sync.Mutex
	evicted  atomic.Int64
}

// Evict replaces the pods of the workloads, tier by tier. It returns how many it replaced, and why it left others.
// A successor that does not get Ready ends it.
func (a API) Evict(workloads []kubeplan.Workload, patience Patience) (evicted int, left []string, err error) {
	e := &evictor{API: a, Patience: patience, services: map[string][]string{}, turns: map[string]*sync.Mutex{}}
	err = a.eachEndpoint(func(service string, at endpoint) {
		pod := at.TargetRef.Namespace + "/" + at.TargetRef.Name
		e.services[pod], e.turns[service] = append(e.services[pod], service), new(sync.Mutex)
	})
	if err != nil {
		return 0, nil, fmt.Errorf("cannot read the services' endpoints: %w\nhint: run again", err)
	}
	for tier := kubeplan.NetworkTier; tier <= kubeplan.OtherTier && err == nil; tier++ {
		var held map[string]error
		held, err = e.moveAll(rules.Filter(workloads, func(w kubeplan.Workload) bool { return w.Tier() == tier }))
		for _, name := range slices.Sorted(maps.Keys(held)) {
			left = append(left, fmt.Sprintf("%s: %v", name, held[name]))
		}
	}
	return int(e.evicted.Load()), left, err
}

// EvictEtcdUsers replaces every pod that mounts a network plugin's files for etcd. It fails unless all the old ones have ended.
func (a API) EvictEtcdUsers(pluginDirs []string, patience Patience) (int, error) {
	stop := func(why any) error {
		return finding.Refuse(finding.PluginRestartNeeded, "restart the plugin's pods yourself, then run this playbook again",
			"stopped, because the network plugin must load etcd's new files, and not all its pods could be evicted: %v", why)
	}
	all, err := a.workloads(nil, pluginDirs)
	users := rules.Filter(all, func(w kubeplan.Workload) bool { return w.UsesEtcd && !w.OfJob })
	if err != nil || len(users) == 0 {
		return 0, stop(cmp.Or(err, errors.New("none mounts "+strings.Join(pluginDirs, " or "))))
	}
	stays := func(w kubeplan.Workload) bool { return w.Stays() != "" }
	evicted, left, err := a.Evict(slices.DeleteFunc(slices.Clone(users), stays), patience)
	for _, w := range rules.Filter(users, stays) {
		left = append(left, w.String()+": "+w.Stays())
	}
	if err != nil || len(left) > 0 {
		return evicted, cmp.Or(err, stop(finding.Some(left)))
	}
	err = Await(patience.Ready, func() (ending error) {
		err := each(a, "/api/v1/pods", livePods+",metadata.namespace="+users[0].Namespace, func(p pod) {
			if !p.Metadata.DeletionTimestamp.IsZero() && p.workload(nil, pluginDirs).UsesEtcd {
				ending = stop(p.Metadata.Name + " does not end")
			}
		})
		return cmp.Or(err, ending)
	})
	return evicted, err
}

// moveAll tries again for as long as any pod moves, since workloads may share a budget.
func (e *evictor) moveAll(workloads []kubeplan.Workload) (held map[string]error, err error) {
	for before := int64(-1); len(workloads) > 0 && err == nil && before < e.evicted.Load(); {
		var lock sync.Mutex
		before, held = e.evicted.Load(), map[string]error{}
		group, stop := errgroup.WithContext(context.Background())
		group.SetLimit(workloadsAtOnce)
		for _, w := range workloads {
			group.Go(func() error {
				err := e.move(stop, w)
				if _, isHeld := errors.AsType[heldError](err); !isHeld {
					return err
				}
				lock.Lock()
				defer lock.Unlock()
				held[w.String()] = err
				return nil
			})
		}
		err = group.Wait()
		workloads = rules.Filter(workloads, func(w kubeplan.Workload) bool { return held[w.String()] != nil })
	}
	return held, err
}

// move begins with a single pod, so that a workload which cannot start any more loses only that.
func (e *evictor) move(stop context.Context, w kubeplan.Workload) error {
	var services []string
	for _, pod := range w.Pods {
		services = append(services, e.services[w.Namespace+"/"+pod.Name]...)
	}
	for _, service := range slices.Compact(slices.Sorted(slices.Values(services))) {
		e.turns[service].Lock()
		defer e.turns[service].Unlock()
	}
	for size := 1; stop.Err() == nil; {
		now, err := e.look(w, e.Budget, func(s standing) error { return s.checkFit() })
		switch unready := now.newUnready(); {
		case err != nil && unready != "" && w.Tier() != kubeplan.OtherTier:
			return notReady(w, err)
		case err != nil:
			return heldError{err}
		case len(now.old) == 0:
			return nil
		}
		if err := e.replace(w, now, now.next(size), len(services) > 0); err != nil {
			return err
		}
		if w.Kind != kubeplan.StatefulSet {
			size = min(max(1, now.ready()/10), podsAtOnce)
		}
	}
	return nil
}

func notReady(w kubeplan.Workload, why error) error {
	return finding.Refuse(finding.PodsUnready, fmt.Sprintf("see `kubectl -n %s describe %s/%s` and its pods, then run again", w.Namespace,
		w.Kind, w.Name), "stopped evicting, because %s has not come back: %v", w, why)
}

// replace evicts the pods, and waits until the workload has as many again, and as many that are Ready.
func (e *evictor) replace(w kubeplan.Workload, before standing, pods []pod, serves bool) (held error) {
	surges, gone := serves && before.canSurge(), map[string]bool{}
	for _, p := range pods {
		err := Await(e.Budget, func() error { return e.evict(p, surges) })
		if err == nil && surges {
			err = e.rollOut(w)
		}
		if err != nil {
			held = heldError{err}
			break
		}
		gone[p.Metadata.UID] = true
	}
	if len(gone) == 0 {
		return held
	}
	e.evicted.Add(int64(len(gone)))
	var since time.Time
	_, err := e.look(w, e.Ready+time.Duration(pods[0].Spec.TerminationGracePeriodSeconds)*time.Second, func(now standing) error {
		if surges && slices.ContainsFunc(now.fresh, pod.isUnschedulable) {
			surges = e.evict(pods[0], false) != nil // The old pod holds what the new one needs, such as a port.
		}
		if err := now.checkRecovered(before, gone); err != nil {
			since = time.Time{}
			return err
		}
		if since = cmp.Or(since, time.Now()); time.Since(since) < e.Steady {
			return errors.New("its new pods do not stay Ready")
		}
		return nil
	})
	if err != nil {
		return notReady(w, err)
	}
	return held
}

func (p pod) isUnschedulable() bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c condition) bool { return c.Reason == "Unschedulable" })
}

// evict takes a pod that is gone, or has a successor under its name, for evicted.
func (a API) evict(p pod, onlyAsk bool) error {
	options := map[string]any{"preconditions": map[string]string{"uid": p.Metadata.UID}}
	at := "/api/v1/namespaces/" + p.Metadata.Namespace + "/pods/" + p.Metadata.Name
	if onlyAsk {
		options["dryRun"] = []string{"All"}
	}
	err := a.call(http.MethodPost, at+"/eviction", map[string]any{
		"apiVersion": "policy/v1", "kind": "Eviction", "metadata": map[string]string{"name": p.Metadata.Name}, "deleteOptions": options,
	}, nil)
	var now pod
	switch status, _ := errors.AsType[statusError](err); {
	case status == http.StatusNotFound, status == http.StatusConflict && a.get(at, &now) == nil && now.Metadata.UID != p.Metadata.UID:
		return nil
	case status == http.StatusTooManyRequests:
		return fmt.Errorf("its disruption budget does not let %s go", p.Metadata.Name)
	default:
		return err
	}
}

func ownerPath(w kubeplan.Workload) string {
	return "/apis/apps/v1/namespaces/" + w.Namespace + "/" + w.Kind + "s/" + url.PathEscape(w.Name)
}

// rollOut is kubectl's rollout restart.
func (a API) rollOut(w kubeplan.Workload) error {
	var patch any = time.Now().Format(time.RFC3339)
	for _, key := range []string{"kubectl.kubernetes.io/restartedAt", "annotations", "metadata", "template", "spec"} {
		patch = map[string]any{key: patch}
	}
	return a.call(http.MethodPatch, ownerPath(w), patch, nil)
}

// standing is a workload as it is now, without the pods that are ending. The old ones are in the order in which they go.
type standing struct {
	owner      owner
	isGone     bool
	old, fresh []pod
}

// look waits until the workload passes the check.
func (a API) look(w kubeplan.Workload, limit time.Duration, check func(standing) error) (s standing, err error) {
	listed := map[string]time.Time{}
	for _, pod := range w.Pods {
		listed[pod.Name] = pod.Start
	}
	err = Await(limit, func() error {
		s = standing{}
		err := a.get(ownerPath(w), &s.owner)
		if s.isGone = errors.Is(err, statusError(http.StatusNotFound)); s.isGone {
			return check(s)
		}
		if err == nil {
			err = a.readPods(w, listed, &s)
		}
		if err != nil {
			return err
		}
		return check(s)
	})
	return s, err
}

func (a API) readPods(w kubeplan.Workload, listed map[string]time.Time, s *standing) error {
	var labels []string
	for key, value := range s.owner.Spec.Selector.MatchLabels {
		labels = append(labels, key+"="+value)
	}
	query := url.Values{"fieldSelector": {livePods}, "labelSelector": {strings.Join(labels, ",")}}
	err := eachOf(a, "/api/v1/namespaces/"+w.Namespace+"/pods", query, func(p pod) {
		switch start, isListed := listed[p.Metadata.Name]; {
		case p.owner().String() != w.String(), !p.Metadata.DeletionTimestamp.IsZero():
		case isListed && start.Equal(p.Status.StartTime):
			s.old = append(s.old, p)
		default:
			s.fresh = append(s.fresh, p)
		}
	})
	// One that is unready may be on a broken node, so it goes last. But a StatefulSet makes no pod while a lower one
	// is unready, and a workload's only Ready pod waits for company.
	slices.Reverse(s.old)
	unreadyFirst := w.Kind == kubeplan.StatefulSet || s.ready() == 1
	isFirst := func(p pod) bool { return p.isReady() != unreadyFirst }
	s.old = slices.Concat(rules.Filter(s.old, isFirst), rules.Filter(s.old, func(p pod) bool { return !isFirst(p) }))
	return err
}

func (s standing) ready() int { return len(rules.Filter(slices.Concat(s.old, s.fresh), pod.isReady)) }

func (s standing) next(size int) []pod {
	alike := rules.Filter(s.old, func(p pod) bool { return p.isReady() == s.old[0].isReady() })
	return alike[:min(size, len(alike))]
}

func (s standing) newUnready() string {
	var names []string
	for _, p := range rules.Filter(s.fresh, func(p pod) bool { return !p.isReady() }) {
		names = append(names, p.Metadata.Name)
	}
	return finding.Some(names)
}

// checkFit keeps a run that is repeated from taking one more working pod each time.
func (s standing) checkFit() error {
	switch {
	case s.isGone:
		return errors.New("it does not exist, so nothing would make its pods again")
	case len(s.old) == 0 || !s.old[0].isReady():
		return nil
	case s.newUnready() != "":
		return errors.New("not Ready: " + s.newUnready())
	case len(s.old)+len(s.fresh) < s.owner.wants():
		return fmt.Errorf("it has only %d of its %d pods", len(s.old)+len(s.fresh), s.owner.wants())
	default:
		return nil
	}
}

// checkRecovered allows for a workload that was scaled down or deleted meanwhile.
func (s standing) checkRecovered(before standing, gone map[string]bool) error {
	count := func(s standing) int { return len(s.old) + len(s.fresh) }
	switch shrunk := max(0, before.owner.wants()-s.owner.wants()); {
	case s.isGone:
		return nil
	case s.ready() < before.ready()-shrunk, count(s) < min(count(before), s.owner.wants()),
		slices.ContainsFunc(s.old, func(p pod) bool { return gone[p.Metadata.UID] }):
		return errors.New("not Ready: " + cmp.Or(s.newUnready(), "a pod that is yet to be made"))
	default:
		return nil
	}
}

// canSurge reports a Deployment's only pod, whose successor can start first. An eviction would leave its service without an endpoint.
func (s standing) canSurge() bool {
	if len(s.old) != 1 || len(s.fresh) > 0 || !s.old[0].isReady() || s.owner.Spec.Strategy.Type != "RollingUpdate" || s.owner.Spec.Paused {
		return false
	}
	for _, volume := range s.old[0].Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			return false // It may attach to one node at a time.
		}
	}
	return true
}
