package pki

import (
	"bytes"
	"encoding/pem"
	"slices"
)

// SpliceCerts gives PEM text these certificates, in this order. Those that stay keep their bytes, as does all other text.
func SpliceCerts(data []byte, certs Certs) []byte {
	var blocks [][]byte
	for _, cert := range certs {
		blocks = append(blocks, Certs{cert}.PEM())
	}
	return splice(data, blocks, func(text []byte) string {
		held, _ := ParseCerts(text)
		return string(held.PEM())
	})
}

// SplicePublicKeys is SpliceCerts for the keys that ParsePublicKeys finds.
func SplicePublicKeys(data []byte, blocks [][]byte) []byte {
	return splice(data, blocks, func(text []byte) string {
		if keys := ParsePublicKeys(text); len(keys) > 0 {
			return string(KeyIDOf(keys[0]))
		}
		return ""
	})
}

// SpliceKey is SpliceCerts for the private key.
func SpliceKey(data, block []byte) []byte {
	return splice(data, [][]byte{block}, func(text []byte) string {
		if key, err := ParseKey(text); err == nil {
			return string(KeyIDOf(key.Public()))
		}
		return ""
	})
}

// splice leaves alone the blocks to which identify gives no name.
func splice(data []byte, wanted [][]byte, identify func(block []byte) string) []byte {
	type piece struct {
		text []byte
		id   string
	}
	var pieces []piece
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(data) {
		end := len(data) - len(rest)
		start := bytes.LastIndex(data[:end], []byte("-----BEGIN"))
		pieces, data = append(pieces, piece{text: data[:start]}, piece{data[start:end], identify(data[start:end])}), rest
	}
	var out []byte
	write := func(blocks ...[]byte) {
		for _, block := range blocks {
			if len(out) > 0 && !bytes.HasSuffix(out, []byte("\n")) {
				out = append(out, '\n')
			}
			out = append(out, block...)
		}
	}
	isHeld := func(block []byte) bool {
		return slices.ContainsFunc(pieces, func(p piece) bool { return p.id == identify(block) })
	}
	for _, p := range append(pieces, piece{text: data}) {
		switch i := slices.IndexFunc(wanted, func(block []byte) bool { return p.id != "" && identify(block) == p.id }); {
		case p.id == "":
			out = append(out, p.text...)
		case i >= 0:
			write(append(wanted[:i:i], p.text)...)
			wanted = wanted[i+1:]
		default:
			for ; len(wanted) > 0 && !isHeld(wanted[0]); wanted = wanted[1:] {
				write(wanted[0])
			}
		}
	}
	write(wanted...)
	return out
}
