package timer

import (
	"path/filepath"
	"strings"
)

// The units. Kubespray's reset.yml knows none of them, so the last two remove all four once it has taken the home away.
const (
	timerUnit   = "clustercerts-renew.timer"
	serviceUnit = "clustercerts-renew.service"
	watchUnit   = "clustercerts-renew-cleanup.path"
	cleanupUnit = "clustercerts-renew-cleanup.service"
)

var unitNames = []string{timerUnit, serviceUnit, watchUnit, cleanupUnit}

var units = map[string]string{
	timerUnit: `[Unit]
Description=Renew this host's etcd and Kubernetes certificates, on a schedule and at boot

[Timer]
OnCalendar=@SCHEDULE@
# The later two are for a clock, or peers, that were not there yet.
OnBootSec=10s
OnBootSec=10min
OnBootSec=1h
OnClockChange=true
AccuracySec=1s

[Install]
WantedBy=timers.target
`,
	serviceUnit: `[Unit]
Description=Renew this host's etcd and Kubernetes certificates
# Not after etcd or the kubelet, which cannot come up with certificates that have expired.
Wants=network-online.target
After=network-online.target time-sync.target
RequiresMountsFor=@HOME@

[Service]
Type=oneshot
ExecStart=@HOME@/clustercerts renew --unattended
TimeoutStartSec=2h
`,
	watchUnit: `[Unit]
Description=Notice that a reset has removed the certificate renewal timer's program

[Path]
PathChanged=@MARK@

[Install]
WantedBy=paths.target
`,
	cleanupUnit: `[Unit]
Description=Remove what a reset leaves of the certificate renewal timer
ConditionPathExists=!@MARK@

[Service]
Type=oneshot
ExecStart=/bin/sh -c '@CLEANUP@'
`,
}

func (h Host) unitFiles(schedule, metricsFile string) []file {
	fill := strings.NewReplacer(
		"@SCHEDULE@", schedule, "@HOME@", string(h.home()), "@MARK@", h.home().path(markFile), "@CLEANUP@", h.cleanup(metricsFile),
	)
	var files []file
	for _, name := range unitNames {
		files = append(files, file{filepath.Join(h.UnitDir, name), []byte("# Written by timer.yml.\n" + fill.Replace(units[name])), 0o644})
	}
	return files
}

// cleanup is a shell script, because after a reset this program is gone. Each step may have nothing left to do.
func (h Host) cleanup(metricsFile string) string {
	return strings.Join([]string{
		"systemctl disable --now " + timerUnit,
		"systemctl disable --now " + watchUnit,
		"systemctl stop " + serviceUnit,
		"systemctl reset-failed " + serviceUnit,
		"rm -f " + metricsFile + " " + h.KubesprayMark + " " + strings.Join(h.unitPaths(), " "),
		"rmdir " + ownMetricsDir,
		"find " + h.command() + " -maxdepth 0 -lname " + h.home().path(programFile) + " -delete",
		"rm -rf " + string(h.home()),
		"systemctl daemon-reload",
	}, "; ")
}

func (h Host) unitPaths() []string {
	var paths []string
	for _, name := range unitNames {
		paths = append(paths, filepath.Join(h.UnitDir, name))
	}
	return paths
}

// command is a link to the program, for people.
func (h Host) command() string { return filepath.Join(h.BinDir, programFile) }
