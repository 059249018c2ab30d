package etcd

import (
	"encoding/binary"
	"errors"
)

var errMalformed = errors.New("etcd's reply is malformed")

// message is a protobuf message by field number. The few replies needed hold only numbers and bytes.
type message struct {
	numbers map[uint64]uint64
	bytes   map[uint64][][]byte
}

// encodeNumbers makes a request with these numbers as fields 1, 2 and so on.
func encodeNumbers(numbers ...uint64) (payload []byte) {
	for i, number := range numbers {
		payload = binary.AppendUvarint(binary.AppendUvarint(payload, uint64(i+1)<<3), number)
	}
	return payload
}

// encodeText makes a request with the text as field 1.
func encodeText(text string) []byte {
	const field1Delimited = 1<<3 | 2
	return append(binary.AppendUvarint([]byte{field1Delimited}, uint64(len(text))), text...)
}

func decode(data []byte) (message, error) {
	const varint, fixed64, delimited, fixed32 = 0, 1, 2, 5
	decoded := message{numbers: map[uint64]uint64{}, bytes: map[uint64][][]byte{}}
	for len(data) > 0 {
		key, size := binary.Uvarint(data)
		if size <= 0 {
			return message{}, errMalformed
		}
		field, wire := key>>3, key&7
		data = data[size:]
		var value uint64
		switch wire {
		case varint, delimited:
			if value, size = binary.Uvarint(data); size <= 0 {
				return message{}, errMalformed
			}
			data = data[size:]
		case fixed64:
			value = 8
		case fixed32:
			value = 4
		default:
			return message{}, errMalformed
		}
		if wire == varint {
			decoded.numbers[field] = value
			continue
		}
		if value > uint64(len(data)) {
			return message{}, errMalformed
		}
		decoded.bytes[field], data = append(decoded.bytes[field], data[:value]), data[value:]
	}
	return decoded, nil
}
