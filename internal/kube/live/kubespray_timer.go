package live

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/service"
)

// TimerDropIn holds the timer by a condition on its service. Kubespray would start a timer that was only stopped.
const TimerDropIn = "/etc/systemd/system/" + kubeplan.KubesprayRenewal + ".d/clustercerts-rotation.conf"

// ObserveKubesprayTimer finds nothing on a host without systemd.
func ObserveKubesprayTimer(ctx context.Context) kubeplan.KubesprayTimer {
	shown := service.Unit{Name: kubeplan.KubesprayRenewal}.Show(ctx, "LoadState,DropInPaths")
	return kubeplan.KubesprayTimer{
		Installed: shown["LoadState"] == "loaded", Held: strings.Contains(shown["DropInPaths"], TimerDropIn),
		DropIn: certstore.Exists(TimerDropIn),
	}
}

// HoldKubesprayTimer keeps Kubespray's renewal from starting while the rotation's files exist.
func HoldKubesprayTimer(ctx context.Context, certDir string) error {
	text := "# From clustercerts, until its rotation is finished.\n[Unit]\n"
	for _, file := range []string{kubeplan.RotationFile, kubeplan.CrossFile} {
		text += fmt.Sprintf("ConditionPathExists=!%s\n", strings.ReplaceAll(filepath.Join(certDir, file), "%", "%%"))
	}
	if err := certstore.Replace(TimerDropIn, []byte(text), 0o644); err != nil {
		return err
	}
	return service.Unit{}.Reload(ctx)
}

// ReleaseKubesprayTimer leaves the timer as it was found.
func ReleaseKubesprayTimer(ctx context.Context) error {
	if err := os.Remove(TimerDropIn); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Dir(TimerDropIn)) // It stays if the operator has files there.
	return service.Unit{}.Reload(ctx)
}
