package certstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Owner is a user and group. -1 leaves either to the running user.
type Owner struct{ UID, GID int }

// Self is the running user.
var Self = Owner{UID: -1, GID: -1}

// LookupOwner resolves names or numbers. With an error, it still returns an
// owner to use: the running user stands in for whatever could not be had.
func LookupOwner(userName, groupName string) (Owner, error) {
	uid, userErr := lookupID(userName, user.Lookup, func(found *user.User) string { return found.Uid })
	gid, groupErr := lookupID(groupName, user.LookupGroup, func(found *user.Group) string { return found.Gid })
	if os.Geteuid() != 0 && (uid != os.Geteuid() || gid != os.Getegid()) {
		return Self, fmt.Errorf("only root can give files to %s:%s", userName, groupName)
	}
	return Owner{UID: uid, GID: gid}, errors.Join(userErr, groupErr)
}

func lookupID[Entry any](name string, lookup func(string) (Entry, error), idOf func(Entry) string) (int, error) {
	if id, err := strconv.Atoi(name); err == nil {
		return id, nil
	}
	found, err := lookup(name)
	if err != nil {
		return -1, err
	}
	return strconv.Atoi(idOf(found))
}

// inherit gives file the owner, mode, SELinux label and ACL of model, or else owner and mode.
func inherit(file *os.File, model string, owner Owner, mode fs.FileMode) error {
	info, err := os.Stat(model)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ELOOP) {
		return err
	}
	if err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			owner, mode = Owner{UID: int(stat.Uid), GID: int(stat.Gid)}, info.Mode().Perm()
		}
		for _, attribute := range []string{"security.selinux", "system.posix_acl_access"} {
			value := make([]byte, 4096)
			if size, err := unix.Getxattr(model, attribute, value); err == nil {
				if err := unix.Fsetxattr(int(file.Fd()), attribute, value[:size], 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
					return fmt.Errorf("cannot keep %s of %s: %w", attribute, model, err)
				}
			}
		}
	}
	return errors.Join(file.Chown(owner.UID, owner.GID), file.Chmod(mode))
}
