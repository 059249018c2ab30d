package live

import (
	"cmp"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	"clustercerts/internal/service"
)

// Pod is a static pod's first container.
type Pod struct {
	// Files are its manifests. The kubelet reads every file that is not hidden, and the last one for a pod wins.
	Files   []string
	Image   string
	Command []string
	// Program is what it runs, as far as its command or its image tells.
	Program string
	// Mounts has the host's path for each of the container's.
	Mounts map[string]string
	name   string
}

// Pods lists the host's static pods.
func Pods(paths inventory.KubePaths) []Pod {
	var pods []Pod
	names, _ := certstore.List(paths.Manifest(""))
	for _, name := range slices.Sorted(slices.Values(names)) {
		pod, isOne := parsePod(read(paths.Manifest(name)))
		if !isOne || strings.HasPrefix(name, ".") {
			continue
		}
		if i := slices.IndexFunc(pods, func(other Pod) bool { return other.name == pod.name }); i >= 0 {
			pod.Files = pods[i].Files
			pods = slices.Delete(pods, i, i+1)
		}
		pod.Files = append(pod.Files, paths.Manifest(name))
		pods = append(pods, pod)
	}
	return pods
}

func parsePod(data []byte) (Pod, bool) {
	var manifest struct {
		Metadata struct{ Namespace, Name string }
		Spec     struct {
			Containers []struct {
				Image         string
				Command, Args []string
				Mounts        []struct {
					Name string
					At   string `yaml:"mountPath"`
					Part string `yaml:"subPath"`
				} `yaml:"volumeMounts"`
			}
			Volumes []struct {
				Name string
				From struct{ Path string } `yaml:"hostPath"`
			}
		}
	}
	if decode(data, &manifest) != nil || len(manifest.Spec.Containers) == 0 {
		return Pod{}, false
	}
	container := manifest.Spec.Containers[0]
	pod := Pod{Image: container.Image, Command: slices.Concat(container.Command, container.Args), Mounts: map[string]string{}}
	pod.name = cmp.Or(manifest.Metadata.Namespace, "default") + "_" + manifest.Metadata.Name
	words := strings.FieldsFunc(path.Base(append(container.Command, container.Image)[0]), func(r rune) bool { return r == ':' || r == '@' })
	pod.Program = append(words, "")[0]
	for _, mount := range container.Mounts {
		for _, volume := range manifest.Spec.Volumes {
			if volume.Name == mount.Name && volume.From.Path != "" {
				pod.Mounts[path.Clean(mount.At)] = path.Join(volume.From.Path, mount.Part)
			}
		}
	}
	return pod, true
}

// OnHost is the host's name for one of the container's files, or "" for one of its image's.
// isPinned says that the file is mounted by itself.
func (p Pod) OnHost(file string) (onHost string, isPinned bool) {
	if len(p.Mounts) == 0 {
		return file, false
	}
	for dir := path.Clean(file); dir != "/" && dir != "."; dir = path.Dir(dir) {
		if from, mounted := p.Mounts[dir]; mounted {
			return path.Join(from, strings.TrimPrefix(path.Clean(file), dir)), dir == path.Clean(file)
		}
	}
	return "", false
}

// ArgsOnHost is a command line with the host's name for each mounted file.
func (p Pod) ArgsOnHost(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		start := strings.Index(arg, "=") + 1
		if onHost, _ := p.OnHost(arg[start:]); path.IsAbs(onHost) {
			args[i] = arg[:start] + onHost
		}
	}
	return args
}

// Runs reports a process with exactly the pod's command line.
func (p Pod) Runs(process service.Process) bool {
	return len(p.Command) > 1 && slices.Equal(process.Args, p.Command)
}

// Uses reports a file of the host that the pod mounts by itself, or names.
func (p Pod) Uses(file string) bool {
	return slices.ContainsFunc(slices.AppendSeq(p.ArgsOnHost(p.Command), maps.Values(p.Mounts)), func(word string) bool {
		word = word[strings.Index(word, "=")+1:]
		return path.IsAbs(word) && certstore.Resolved(word) == certstore.Resolved(file)
	})
}

// log is the end of what its newest container with any output has written, or "".
func (p Pod) log() string {
	const lines, bytes = 15, 16 << 10
	files, _ := filepath.Glob("/var/log/pods/" + p.name + "-*/*/*.log")
	var newest os.FileInfo
	var name string
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.Size() > 0 && (newest == nil || info.ModTime().After(newest.ModTime())) {
			newest, name = info, file
		}
	}
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	end, _ := io.ReadAll(io.NewSectionReader(file, max(0, newest.Size()-bytes), bytes))
	all := strings.Split(strings.TrimSpace(string(end)), "\n")
	return "the end of " + name + ":\n" + strings.Join(all[max(0, len(all)-lines):], "\n")
}
