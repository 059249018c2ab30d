package live

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"clustercerts/internal/encryption"
)

// EncryptionHash is the SHA-256 of the file for encryption at rest that the server has loaded. It is "" where it does not say.
func (a API) EncryptionHash() (hash string) {
	_ = a.get("/metrics", func(page io.Reader) error {
		for lines := bufio.NewScanner(page); hash == "" && lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "apiserver_encryption_config_controller_last_config_info{") {
				_, hash, _ = strings.Cut(lines.Text(), `,hash="sha256:`)
				hash, _, _ = strings.Cut(hash, `"`)
			}
		}
		return nil
	})
	return hash
}

// Rewriter has the API server store objects anew. It is safe for many callers at once.
type Rewriter struct {
	api   API
	mutex sync.Mutex
	homes map[string]home
}

// home is the path of a resource's API version, or why there is none.
type home struct {
	path string
	err  error
}

// Rewriter keeps up to so many connections open, until Close.
func (a API) Rewriter(connections int) *Rewriter {
	a.pool = &http.Transport{TLSClientConfig: a.config, MaxIdleConnsPerHost: connections, DisableCompression: true}
	return &Rewriter{api: a, homes: map[string]home{}}
}

// Close ends the connections.
func (r *Rewriter) Close() { r.api.pool.CloseIdleConnections() }

// Rewrite sends an empty patch. That changes no field, so it loses nobody's write, and it stores only what is under an old key.
func (r *Rewriter) Rewrite(object encryption.Object) error {
	path, err := r.find(object.Resource)
	if err != nil {
		return err
	}
	name := object.Name
	if namespace, rest, has := strings.Cut(name, "/"); has {
		path, name = path+"/namespaces/"+url.PathEscape(namespace), rest
	}
	resource, _, _ := strings.Cut(object.Resource, ".")
	for try := 1; ; try++ {
		err = r.api.call(http.MethodPatch, path+"/"+resource+"/"+url.PathEscape(name), struct{}{}, nil)
		status, answered := errors.AsType[statusError](err)
		mayPass := !answered || status == http.StatusConflict || status == http.StatusTooManyRequests || status > http.StatusInternalServerError
		switch {
		case status == http.StatusNotFound:
			return nil // It was deleted meanwhile. If not, the next look at etcd finds it.
		case err == nil || !mayPass || try == 4:
			return err
		}
		time.Sleep(time.Duration(try) * time.Second)
	}
}

func (r *Rewriter) find(resource string) (string, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	found, known := r.homes[resource]
	if !known {
		found.path, found.err = r.api.discover(resource)
		r.homes[resource] = found
	}
	return found.path, found.err
}

func (a API) discover(resource string) (string, error) {
	name, group, _ := strings.Cut(resource, ".")
	if group == "" {
		return "/api/v1", nil
	}
	var served struct {
		Groups []struct {
			Name     string
			Versions []struct{ GroupVersion string }
		}
	}
	if err := a.get("/apis", &served); err != nil {
		return "", err
	}
	for _, candidate := range served.Groups {
		if candidate.Name != group && (group != encryption.Builtin || !strings.HasSuffix(candidate.Name, "."+group)) {
			continue
		}
		for _, version := range candidate.Versions {
			var list struct{ Resources []struct{ Name string } }
			if a.get("/apis/"+version.GroupVersion, &list) == nil && slices.Contains(list.Resources, struct{ Name string }{name}) {
				return "/apis/" + version.GroupVersion, nil
			}
		}
	}
	return "", fmt.Errorf("the API does not serve %s", resource)
}
