package live

import (
	"cmp"
	"maps"

	"clustercerts/internal/observe"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// Target is the options by which a module finds a member.
type Target struct {
	Service string `json:"service" default:"etcd" validate:"excludesall=/ " doc:"The systemd unit, such as etcd or etcd-events."`
	EnvFile string `json:"env_file" validate:"omitempty,abspath" doc:"The file with the member's ETCD_* settings. By default, /etc/<service>.env."`

	ClientURL string `json:"client_url" doc:"The https URL on which it listens for clients, where there is no env_file."`
	PeerURL   string `json:"peer_url" doc:"The same for peers."`
	CAFile    string `json:"ca_file" validate:"omitempty,abspath" doc:"The CA file of both ports, where there is no env_file."`
	CertFile  string `json:"cert_file" validate:"omitempty,abspath" doc:"The certificate of both ports, where there is no env_file."`
	KeyFile   string `json:"key_file" validate:"omitempty,abspath" doc:"Its key."`

	RestartCommand string `json:"restart_command" doc:"A shell command to use in place of systemctl. It finds the service's name in $ETCD_SERVICE."`
	Timeout        int    `json:"timeout" default:"180" validate:"min=1,max=86400" doc:"Seconds for the member to come back and catch up."`
}

// Path is the env file in use.
func (t Target) Path() string { return cmp.Or(t.EnvFile, "/etc/"+t.Service+".env") }

// Load reads the member's settings from its env file and its process. Without either, etcd is not installed.
func (t Target) Load() (config Config, installed bool, err error) { return t.load(true) }

// LoadAsRunning is Load for an env file that is about to be written again, and may hold a mistake until then.
func (t Target) LoadAsRunning() (config Config, installed bool, err error) { return t.load(false) }

func (t Target) load(withEdits bool) (config Config, installed bool, err error) {
	file, content, err := observe.File(t.Path())
	if err != nil || !file.Exists && t.ClientURL == "" {
		return Config{}, false, err
	}
	declared := ParseEnv(content)
	stopped := declared
	if path := declared["ETCD_CONFIG_FILE"]; path != "" {
		_, options, _ := observe.File(path)
		stopped = parseConfigFile(options)
	}
	config, err = t.config(stopped)
	process, isRunning := config.process()
	if isRunning {
		edited := withEdits && state.ChangedSince(file.Modified, process.Started)
		config, err = t.config(ask(process).over(declared, edited))
	}
	config.PID, config.envFile = process.PID, t.Path()
	return config, true, err
}

// config lays the module's options over the settings.
func (t Target) config(base Settings) (Config, error) {
	settings := Settings{}
	maps.Copy(settings, base)
	for name, given := range map[string]string{
		"ETCD_LISTEN_CLIENT_URLS": t.ClientURL, "ETCD_LISTEN_PEER_URLS": t.PeerURL,
		"ETCD_TRUSTED_CA_FILE": t.CAFile, "ETCD_PEER_TRUSTED_CA_FILE": t.CAFile,
		"ETCD_CERT_FILE": t.CertFile, "ETCD_PEER_CERT_FILE": t.CertFile, "ETCD_KEY_FILE": t.KeyFile, "ETCD_PEER_KEY_FILE": t.KeyFile,
	} {
		if given != "" {
			settings[name] = given
		}
	}
	return NewConfig(t.Service, settings)
}

// Unit is what restarts the member.
func (t Target) Unit() service.Unit {
	return service.Unit{Name: t.Service, Command: t.RestartCommand, Env: []string{"ETCD_SERVICE=" + t.Service}}
}
