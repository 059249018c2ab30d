// Package kubeconfig reads and edits the credentials in a kubeconfig. It does no I/O.
//
// Whatever it is not asked to change survives an edit, and it writes kubeadm's indentation,
// on which Kubespray's line edits depend. No error quotes the file, since that holds a key.
package kubeconfig

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"slices"

	"clustercerts/internal/files/certstore"

	"go.yaml.in/yaml/v3"
)

// File is a parsed kubeconfig.
type File struct{ document yaml.Node }

// Context is a cluster and a user of one File. Its setters edit that File.
type Context struct {
	Name, ClusterName, UserName string
	cluster, user               *yaml.Node
}

// Source is PEM data that a kubeconfig embeds, or else the path that it names. Both may be empty.
type Source struct {
	Data []byte
	Path string
}

// Given reports whether the kubeconfig has the field at all.
func (s Source) Given() bool { return s.Data != nil || s.Path != "" }

// Content is what a kubeconfig in dir embeds or names. A file that cannot be read is empty.
func (s Source) Content(dir string) []byte {
	if s.Path == "" {
		return s.Data
	}
	data, _, _ := certstore.Read(s.PathFrom(dir))
	return data
}

// PathFrom is Path for a kubeconfig that lies in dir.
func (s Source) PathFrom(dir string) string {
	if path.IsAbs(s.Path) {
		return path.Clean(s.Path)
	}
	return path.Join(dir, s.Path)
}

const (
	caField   = "certificate-authority"
	certField = "client-certificate"
	keyField  = "client-key"
	embedded  = "-data"
)

// Parse reads a kubeconfig in YAML or JSON.
func Parse(data []byte) (*File, error) {
	file := &File{}
	if yaml.Unmarshal(data, &file.document) != nil {
		return nil, errors.New("it is not valid YAML")
	}
	if len(file.document.Content) == 0 {
		return nil, errors.New("it is empty")
	}
	return file, nil
}

// ParseCurrent is Parse and Current, for reading.
func ParseCurrent(data []byte) (Context, error) { return ParseContext(data, "") }

// ParseContext is Parse and Context, for reading.
func ParseContext(data []byte, name string) (Context, error) {
	file, err := Parse(data)
	if err != nil {
		return Context{}, err
	}
	return file.Context(name)
}

// New returns a kubeconfig with one context and no credentials.
func New(server, user string) (*File, error) {
	return Parse(fmt.Appendf(nil, `apiVersion: v1
clusters:
- cluster:
    server: %[1]s
  name: kubernetes
contexts:
- context:
    cluster: kubernetes
    user: %[2]s
  name: %[3]s
current-context: %[3]s
kind: Config
users:
- name: %[2]s
  user: {}
`, quoted(server), quoted(user), quoted(user+"@kubernetes")))
}

// quoted is the text as one YAML value, with quotes only where it needs them.
func quoted(text string) []byte {
	encoded, _ := yaml.Marshal(text) // Any string can be encoded.
	return bytes.TrimSpace(encoded)
}

// Current returns the context that a program uses when it is given this file.
func (f *File) Current() (Context, error) { return f.Context("") }

// Context finds one by its name. "" is the current one.
func (f *File) Context(name string) (Context, error) {
	context, ok := f.resolve(cmp.Or(name, text(f.document.Content[0], "current-context")))
	if !ok {
		return Context{}, errors.New("its current-context does not lead to a cluster and a user")
	}
	return context, nil
}

// Contexts returns every context that has both its cluster and its user, the current one first.
func (f *File) Contexts() []Context {
	var all []Context
	for _, item := range child(f.document.Content[0], "contexts").Content {
		if context, ok := f.resolve(text(item, "name")); ok && context.Name == text(f.document.Content[0], "current-context") {
			all = slices.Insert(all, 0, context)
		} else if ok {
			all = append(all, context)
		}
	}
	return all
}

// Clusters returns each cluster as a context with no user. The kubeconfig by which nodes find a cluster has nothing else.
func (f *File) Clusters() []Context {
	var all []Context
	for _, item := range child(f.document.Content[0], "clusters").Content {
		if cluster := child(item, "cluster"); cluster.Kind == yaml.MappingNode {
			all = append(all, Context{cluster: cluster, user: &yaml.Node{}})
		}
	}
	return all
}

// Bytes returns the file with its edits.
func (f *File) Bytes() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if errors.Join(encoder.Encode(&f.document), encoder.Close()) != nil {
		return nil, errors.New("it cannot be written back as YAML")
	}
	return out.Bytes(), nil
}

func (f *File) resolve(name string) (Context, bool) {
	root := f.document.Content[0]
	names := entry(root, "context", name)
	context := Context{Name: name, ClusterName: text(names, "cluster"), UserName: text(names, "user")}
	context.cluster, context.user = entry(root, "cluster", context.ClusterName), entry(root, "user", context.UserName)
	return context, context.cluster.Kind == yaml.MappingNode && context.user.Kind == yaml.MappingNode
}

// Server is the API server's URL.
func (c Context) Server() string { return text(c.cluster, "server") }

// TLSServerName, if set, is the name to expect in the server's certificate, whatever its address.
func (c Context) TLSServerName() string { return text(c.cluster, "tls-server-name") }

// CA is what the client verifies the server with.
func (c Context) CA() Source { return source(c.cluster, caField) }

// Cert is the client's certificate.
func (c Context) Cert() Source { return source(c.user, certField) }

// Key is the client's private key.
func (c Context) Key() Source { return source(c.user, keyField) }

// Login is the pair, for a kubeconfig that lies in dir.
func (c Context) Login(dir string) (tls.Certificate, error) {
	return tls.X509KeyPair(c.Cert().Content(dir), c.Key().Content(dir))
}

// Token is the bearer token that the client logs in with, if it embeds one.
func (c Context) Token() string { return text(c.user, "token") }

// SetServer replaces the API server's URL.
func (c Context) SetServer(url string) { set(c.cluster, "server", Source{Path: url}) }

// SetCA replaces the CA.
func (c Context) SetCA(ca Source) { set(c.cluster, caField, ca) }

// SetClient replaces the client's certificate and key.
func (c Context) SetClient(cert, key Source) {
	set(c.user, certField, cert)
	set(c.user, keyField, key)
}

func source(mapping *yaml.Node, field string) Source {
	encoded := text(mapping, field+embedded)
	if encoded == "" {
		return Source{Path: text(mapping, field)}
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		data = []byte("damaged") // still embedded, and no PEM reader will accept it
	}
	return Source{Data: data}
}

// set puts the new value where the field was, in either of its two forms.
func set(mapping *yaml.Node, field string, value Source) {
	name, content := field, value.Path
	if value.Data != nil {
		name, content = field+embedded, base64.StdEncoding.EncodeToString(value.Data)
	}
	if len(mapping.Content) == 0 {
		mapping.Style = 0 // "{}" would keep everything on one line
	}
	position := len(mapping.Content)
	for i := position - 2; i >= 0; i -= 2 {
		if key := mapping.Content[i].Value; key == field || key == field+embedded {
			mapping.Content, position = slices.Delete(mapping.Content, i, i+2), i
		}
	}
	mapping.Content = slices.Insert(mapping.Content, position, scalar(name), scalar(content))
}

func scalar(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// entry finds the cluster, context or user of a name. Like child, it never returns nil.
func entry(root *yaml.Node, kind, name string) *yaml.Node {
	for _, item := range child(root, kind+"s").Content {
		if text(item, "name") == name {
			return child(item, kind)
		}
	}
	return &yaml.Node{}
}

func text(mapping *yaml.Node, key string) string {
	if node := child(mapping, key); node.Tag != "!!null" {
		return node.Value
	}
	return ""
}

func child(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if value := mapping.Content[i+1]; mapping.Content[i].Value == key {
			if value.Alias != nil {
				return value.Alias
			}
			return value
		}
	}
	return &yaml.Node{}
}
