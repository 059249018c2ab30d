package observe

import (
	"encoding/binary"
	"math"
	"net"
	"syscall"

	"clustercerts/internal/inventory"
)

// DefaultAddresses finds what Ansible's network facts would, without the cost of gathering them.
func DefaultAddresses() inventory.DefaultAddresses {
	return inventory.DefaultAddresses{V4: defaultSource(syscall.AF_INET), V6: defaultSource(syscall.AF_INET6)}
}

func defaultSource(family int) string {
	const prefixLength, table = 1, 4 // Offsets in struct rtmsg.
	dump, _ := syscall.NetlinkRIB(syscall.RTM_GETROUTE, family)
	messages, _ := syscall.ParseNetlinkMessage(dump)
	source, lowest := "", uint64(math.MaxUint64)
	for _, message := range messages {
		if message.Header.Type != syscall.RTM_NEWROUTE || len(message.Data) < syscall.SizeofRtMsg ||
			message.Data[prefixLength] != 0 || message.Data[table] != syscall.RT_TABLE_MAIN {
			continue
		}
		attributes, _ := syscall.ParseNetlinkRouteAttr(&message)
		if address, metric := routeSource(attributes, family); address != nil && metric < lowest {
			source, lowest = address.String(), metric
		}
	}
	return source
}

// routeSource picks as the kernel does: the route's own source, else the
// device's address on the gateway's network, else its first.
func routeSource(attributes []syscall.NetlinkRouteAttr, family int) (source net.IP, metric uint64) {
	var gateway net.IP
	var addresses []net.Addr
	for _, attribute := range attributes {
		switch attribute.Attr.Type {
		case syscall.RTA_PREFSRC:
			source = attribute.Value
		case syscall.RTA_GATEWAY:
			gateway = attribute.Value
		case syscall.RTA_PRIORITY:
			metric = uint64(binary.NativeEndian.Uint32(attribute.Value))
		case syscall.RTA_OIF:
			if device, err := net.InterfaceByIndex(int(binary.NativeEndian.Uint32(attribute.Value))); err == nil {
				addresses, _ = device.Addrs()
			}
		}
	}
	if source != nil {
		return source, metric
	}
	for _, address := range addresses {
		network, ok := address.(*net.IPNet)
		if !ok || !network.IP.IsGlobalUnicast() || (network.IP.To4() != nil) != (family == syscall.AF_INET) {
			continue
		}
		if network.Contains(gateway) {
			return network.IP, metric
		}
		if source == nil {
			source = network.IP
		}
	}
	return source, metric
}
