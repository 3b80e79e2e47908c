package config

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// maxAddresses leaves room for the control socket within the unit's FileDescriptorStoreMax. Beyond that, systemd drops a socket without a word.
const maxAddresses = 60

func (v value) addresses() (addresses []fleet.Address) {
	items := v.items()
	if len(items) == 0 {
		v.mustBe(`at least one address, such as "127.0.0.1:8000"`)
	} else if len(items) > maxAddresses {
		v.errorf(`%s has %d addresses, and the limit is %d: ":PORT" listens on all of the host's`, v.name(), len(items), maxAddresses)
	}
	for _, item := range items {
		address, err := parseAddress(item.trimmed(), v.dir)
		switch {
		case err != nil:
			v.errorf("%s: %v", v.name(), err)
		case slices.Contains(addresses, address) && !strings.HasSuffix(address.Addr, ":0"):
			v.errorf("%s has %s twice: remove one", v.name(), address.Addr)
		default:
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func parseAddress(text, dir string) (fleet.Address, error) {
	if path, ok := strings.CutPrefix(text, "unix:"); ok && path != "" {
		return fleet.Address{Network: "unix", Addr: absolute(path, dir)}, nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = "127.0.0.1", text
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || host != "" && !isHost(host) {
		return fleet.Address{}, fmt.Errorf(`%q is not an address: write "127.0.0.1:8000", "[::1]:8000" or "unix:PATH", with a port up to 65535`, text)
	}
	return fleet.Address{Network: "tcp", Addr: net.JoinHostPort(host, strconv.FormatUint(number, 10))}, nil
}

var hostName = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || hostName.MatchString(text)
}

func (v value) host() string {
	host := strings.Trim(v.trimmed(), "[]")
	if !isHost(host) {
		v.mustBe(`an IP address or a host name with no port, such as "0.0.0.0"`)
	}
	return host
}

// isLocal reports whether only this machine can reach an address. Names are
// not looked up, so that a check gives the same answer everywhere.
func isLocal(address fleet.Address) bool {
	if address.Network == "unix" {
		return true
	}
	host, _, _ := net.SplitHostPort(address.Addr)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func (n *node) readAuth(v value) {
	if strings.EqualFold(v.trimmed(), "none") {
		n.open = v
	} else {
		v.mustBe(`"none", or left out: keys are checked whenever there are any`)
	}
}

func (n *node) checkListeners() {
	if !n.listen.given() {
		return
	}
	protect, consent := "make one with `launcherctl key add NAME`", `set auth = "none" in [gateway]`
	if n.listen.file == "" {
		protect, consent = protect+" and name its file with --config", "add --auth none"
	}
	for _, address := range n.Gateway.Listen {
		if address.Addr == n.ControlSocket {
			n.listen.errorf("%s: %s is the control socket: give the gateway another path", n.listen.name(), address.Addr)
		}
		needsKeys := !isLocal(address) && !n.open.given()
		if n.needsKeys = n.needsKeys || needsKeys; needsKeys && len(n.keyTables) == 0 && !n.incomplete {
			n.listen.errorf("%s: anyone who can reach %s could use the models with no key: %s, listen on 127.0.0.1, or %s to accept that",
				n.listen.name(), address.Addr, protect, consent)
		}
	}
}
