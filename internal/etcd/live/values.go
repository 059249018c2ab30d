package live

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// pageBytes is what a page of values should come to, and maxPage what one may.
	pageBytes = 4 << 20
	maxPage   = 32 << 20
	pageTime  = time.Minute
)

var errTooLarge = errors.New("etcd's reply is too large")

func (c Client) connect() *api {
	files := listener{caFile: c.CAFile, certFile: c.CertFile, keyFile: c.KeyFile}
	return &api{clients: newClient(files, files, true)}
}

// stream makes a gRPC call that may take long, and visits each message of the reply.
func (a *api) stream(ctx context.Context, endpoint, method string, payload []byte, visit func(message) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint+"/etcdserverpb."+method, bytes.NewReader(framed(payload)))
	if err != nil {
		return err
	}
	request.Header = grpcHeader()
	response, err := a.clients.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	for {
		var header [5]byte
		if _, err := io.ReadFull(response.Body, header[:]); errors.Is(err, io.EOF) {
			return statusOf(response)
		} else if err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(header[1:])
		if size > maxPage {
			return errTooLarge
		}
		data := make([]byte, size)
		if _, err := io.ReadFull(response.Body, data); err != nil {
			return err
		}
		reply, err := decode(data)
		if err == nil {
			err = visit(reply)
		}
		if err != nil {
			return err
		}
	}
}

// ask has one of the endpoints answer, and puts that one first for the next call.
func (a *api) ask(ctx context.Context, endpoints []string, method string, payload []byte) (reply message, err error) {
	err = errNoMember
	for i, endpoint := range endpoints {
		limited, cancel := context.WithTimeout(ctx, pageTime)
		err = a.stream(limited, endpoint, method, payload, func(m message) error { reply = m; return nil })
		if cancel(); err == nil || isFinal(err) || errors.Is(err, errTooLarge) {
			endpoints[0], endpoints[i] = endpoint, endpoints[0]
			break
		}
	}
	return reply, err
}

func encodeRange(from, to string, limit, revision uint64) []byte {
	const end, limitField, revisionField = 2, 3, 4
	payload := protowire.AppendString(protowire.AppendTag(encodeText(from), end, protowire.BytesType), to)
	payload = protowire.AppendVarint(protowire.AppendTag(payload, limitField, protowire.VarintType), limit)
	return protowire.AppendVarint(protowire.AppendTag(payload, revisionField, protowire.VarintType), revision)
}

func revisionOf(reply message) uint64 {
	const header, revision = 1, 3
	from, _ := decode(bytes.Join(reply.bytes[header], nil))
	return from.numbers[revision]
}

// Walk visits the values below a directory, whose name ends in a slash, and holds a few megabytes of them at a time.
// With atOnce they are all from one revision. visit may return a directory whose other values it does not need.
func (c Client) Walk(ctx context.Context, dir string, atOnce bool, visit func(path, value []byte) (skip string, err error)) error {
	const values, more, keyField, valueField, fewest, most = 2, 3, 1, 5, 16, 2000
	a, endpoints := c.connect(), append([]string(nil), c.Endpoints...)
	defer a.clients.CloseIdleConnections()
	after := func(dir string) string { return dir[:len(dir)-1] + "0" }
	for from, limit, revision := dir, uint64(fewest), uint64(0); ; {
		page, err := a.ask(ctx, endpoints, "KV/Range", encodeRange(from, after(dir), limit, revision))
		if errors.Is(err, errTooLarge) && limit > 1 {
			limit = max(1, limit/8)
			continue
		} else if err != nil {
			return err
		}
		if atOnce && revision == 0 {
			revision = revisionOf(page)
		}
		size, skip := 1, ""
		for _, encoded := range page.bytes[values] {
			pair, err := decode(encoded)
			if err != nil || len(pair.bytes[keyField]) != 1 {
				return errMalformed
			}
			if skip, err = visit(pair.bytes[keyField][0], append(pair.bytes[valueField], nil)[0]); err != nil {
				return err
			}
			from, size = string(pair.bytes[keyField][0])+"\x00", size+len(encoded)
		}
		if page.numbers[more] == 0 {
			return nil
		}
		if limit = max(1, min(most, 4*limit, limit*pageBytes/uint64(size))); skip != "" { //nolint:gosec // A length.
			from, limit = max(from, after(skip)), fewest
		}
	}
}
