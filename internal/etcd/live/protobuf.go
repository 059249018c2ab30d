package live

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("etcd's reply is malformed")

// message is a protobuf message by field number. The few replies needed hold only numbers and bytes.
type message struct {
	numbers map[protowire.Number]uint64
	bytes   map[protowire.Number][][]byte
}

// encodeNumbers makes a request with these numbers as fields 1, 2 and so on.
func encodeNumbers(numbers ...uint64) (payload []byte) {
	for i, number := range numbers {
		payload = protowire.AppendTag(payload, protowire.Number(i+1), protowire.VarintType)
		payload = protowire.AppendVarint(payload, number)
	}
	return payload
}

// encodeText makes a request with the text as field 1.
func encodeText(text string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), text)
}

func decode(data []byte) (message, error) {
	decoded := message{numbers: map[protowire.Number]uint64{}, bytes: map[protowire.Number][][]byte{}}
	for len(data) > 0 {
		field, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return message{}, errMalformed
		}
		_, _, tag := protowire.ConsumeTag(data)
		switch value := data[tag:size]; kind {
		case protowire.VarintType:
			decoded.numbers[field], _ = protowire.ConsumeVarint(value)
		case protowire.BytesType:
			content, _ := protowire.ConsumeBytes(value)
			decoded.bytes[field] = append(decoded.bytes[field], content)
		}
		data = data[size:]
	}
	return decoded, nil
}
