package live

import (
	"fmt"
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"

	"clustercerts/internal/service"
)

// Instance is a running etcd, with the settings that it really has.
type Instance struct {
	service.Process
	Settings Settings
	// overriding are the settings that no env file can change: the flags, or the configuration file.
	overriding Settings
}

// Running lists the etcd processes on this host's network.
func Running() []Instance {
	var instances []Instance
	for _, process := range service.Named("etcd") {
		if process.SharesNetwork() {
			instances = append(instances, ask(process))
		}
	}
	return instances
}

func ask(process service.Process) Instance {
	settings, overriding := etcdsOwn(environment(process)), ParseFlags(process.Args)
	maps.Copy(settings, overriding)
	// With a configuration file, etcd ignores its flags and its environment.
	if path := settings["ETCD_CONFIG_FILE"]; path != "" {
		maps.DeleteFunc(settings, func(name, _ string) bool { return strings.HasPrefix(name, "ETCD_") })
		overriding = parseConfigFile(process.ReadFile(path))
		maps.Copy(settings, overriding)
	}
	return Instance{Process: process, Settings: settings, overriding: overriding}
}

// parseConfigFile gives the options of etcd's YAML file their environment names.
func parseConfigFile(data []byte) Settings {
	var options map[string]any
	_ = yaml.Unmarshal(data, &options) // A file that no longer parses leaves the process unaccounted for.
	settings := Settings{}
	for name, value := range options {
		section, _ := value.(map[string]any)
		prefix := strings.TrimPrefix(strings.TrimSuffix(name, "transport-security"), "client-")
		for inner, value := range section {
			if strings.HasPrefix(inner, "allowed-") {
				inner = strings.TrimSuffix(name, "transport-security") + "cert-" + inner
				settings.setOption(inner, value)
			} else {
				settings.setOption(prefix+inner, value)
			}
		}
		if section == nil {
			settings.setOption(name, value)
		}
	}
	return settings
}

func (s Settings) setOption(name string, value any) {
	if value != nil {
		s[envName(name)] = strings.Trim(fmt.Sprint(value), "[]") // Lists may be separated by spaces.
	}
}

// over returns the settings to judge a member by. The process knows of flags and drop-ins, so it is right,
// except that an env file written since it started says what the next start will use.
func (i Instance) over(declared Settings, edited bool) Settings {
	settings := maps.Clone(i.Settings)
	for name, value := range declared {
		_, known := settings[name]
		if !known || edited {
			settings[name] = value
		}
	}
	maps.Copy(settings, i.overriding)
	return settings
}
