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

// A condition on the service holds the timer. Kubespray would start a timer that was only stopped.
const timerDropIn = "/etc/systemd/system/" + kubeplan.KubesprayRenewal + ".d/clustercerts-rotation.conf"

// ObserveKubesprayTimer finds nothing on a host without systemd.
func ObserveKubesprayTimer(ctx context.Context) kubeplan.KubesprayTimer {
	shown := service.Unit{Name: kubeplan.KubesprayRenewal}.Show(ctx, "LoadState,DropInPaths")
	return kubeplan.KubesprayTimer{
		Installed: shown["LoadState"] == "loaded", Held: strings.Contains(shown["DropInPaths"], timerDropIn), DropIn: certstore.Exists(timerDropIn),
	}
}

// HoldKubesprayTimer keeps Kubespray's renewal from starting while the rotation's files exist.
func HoldKubesprayTimer(ctx context.Context, certDir string) error {
	text := "# From clustercerts, until its rotation is finished.\n[Unit]\n"
	for _, file := range []string{kubeplan.RotationFile, kubeplan.CrossFile} {
		text += fmt.Sprintf("ConditionPathExists=!%s\n", strings.ReplaceAll(filepath.Join(certDir, file), "%", "%%"))
	}
	if err := certstore.Replace(timerDropIn, []byte(text), 0o644); err != nil {
		return err
	}
	return service.Unit{}.Reload(ctx)
}

// ReleaseKubesprayTimer leaves the timer as it was found.
func ReleaseKubesprayTimer(ctx context.Context) error {
	if err := os.Remove(timerDropIn); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Dir(timerDropIn)) // It stays if the operator has files there.
	return service.Unit{}.Reload(ctx)
}
