package signer

import (
	"cmp"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/pki"
)

// directory signs through a person: NAME.csr goes out, and a later run finds NAME.crt.
type directory string

func (d directory) ask(order Order, request []byte, now time.Time) (pki.Certs, error) {
	stem := filepath.Join(string(d), filepath.Base(order.Label))
	answer, found, err := certstore.Read(stem + ".crt")
	if err != nil {
		return nil, err
	}
	isOut := order.isOut(stem + ".csr")
	if certs, _ := pki.ParseCerts(answer); found != nil && !order.isSpent(certs, now) {
		// While another request is out, an answer that does not fit is that one's.
		if certs, err := order.judge(answer, now); err == nil || isOut {
			return certs, err
		}
	}
	if err := os.Rename(stem+".crt", stem+".crt.old"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if !isOut {
		return nil, cmp.Or(certstore.Replace(stem+".csr", request, 0o644), errWaiting)
	}
	return nil, errWaiting
}

// isOut reports whether the file holds a request like the order's. Its bytes differ from run to run, as signatures do.
func (o Order) isOut(path string) bool {
	data, _, _ := certstore.Read(path)
	block, _ := pem.Decode(data)
	if block == nil || pki.CheckRequest(block.Bytes, o.Identity) != nil {
		return false
	}
	theirs, err := pki.RequestedKey(block.Bytes)
	ours, _ := o.key()
	return err == nil && pki.KeyIDOf(theirs) == pki.KeyIDOf(ours)
}
