package observe

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"

	"clustercerts/internal/inventory"
)

// Ansible's facts look up the routes to these. Under ECMP or policy routing, others could give another answer.
var (
	faraway4 = netip.MustParseAddr("8.8.8.8")
	faraway6 = netip.MustParseAddr("2404:6800:400a:800::1012")
)

// DefaultAddresses finds what Ansible's network facts would, without the cost of gathering them. It sends no packet.
func DefaultAddresses() inventory.DefaultAddresses {
	return inventory.DefaultAddresses{V4: sourceTowards(syscall.AF_INET, faraway4), V6: sourceTowards(syscall.AF_INET6, faraway6)}
}

// sourceTowards asks the kernel as `ip route get` does. It is empty where there is no route.
func sourceTowards(family uint8, destination netip.Addr) string {
	messages, _ := syscall.ParseNetlinkMessage(askKernel(routeQuery(family, destination)))
	for _, message := range messages {
		if message.Header.Type != syscall.RTM_NEWROUTE {
			continue
		}
		attributes, _ := syscall.ParseNetlinkRouteAttr(&message)
		for _, attribute := range attributes {
			source, _ := netip.AddrFromSlice(attribute.Value)
			if attribute.Attr.Type == syscall.RTA_PREFSRC && (source.Is4() || source.IsGlobalUnicast()) {
				return source.String()
			}
		}
	}
	return ""
}

func routeQuery(family uint8, destination netip.Addr) []byte {
	address := destination.AsSlice()
	query := struct {
		Header      syscall.NlMsghdr
		Route       syscall.RtMsg
		Destination syscall.RtAttr
	}{
		syscall.NlMsghdr{Type: syscall.RTM_GETROUTE, Flags: syscall.NLM_F_REQUEST},
		syscall.RtMsg{Family: family, Dst_len: uint8(destination.BitLen())},
		syscall.RtAttr{Type: syscall.RTA_DST, Len: uint16(syscall.SizeofRtAttr + len(address))},
	}
	query.Header.Len = uint32(binary.Size(query) + len(address))
	encoded, _ := binary.Append(nil, binary.NativeEndian, query)
	return append(encoded, address...)
}

func askKernel(query []byte) []byte {
	socket, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC, syscall.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(socket), "netlink")
	defer file.Close()
	if _, err := file.Write(query); err != nil {
		return nil
	}
	reply := make([]byte, os.Getpagesize())
	size, _ := file.Read(reply)
	return reply[:size]
}
