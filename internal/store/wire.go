package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/surety-tx/surety/transport"
)

// Wire returns a stored row as the message that goes out. source is the
// installation's. An error means that the row can never be sent.
func Wire(row *Row, body Body, source string) (transport.Message, error) {
	if len(body.Envelope) > 0 {
		return openEnvelope(body.Envelope, body.Payload)
	}
	m := transport.Message{
		Source: cmp.Or(row.Source, source), ID: row.ID, Topic: row.Topic, Type: cmp.Or(row.Type, row.Topic),
		Key: row.Key, CorrelationID: row.CorrelationID, Time: Time(row.EnqueuedAt),
		ContentType: "application/json", Payload: body.Payload, SendID: sendID(row, source),
	}
	if row.Binary {
		m.ContentType = "application/octet-stream"
	}
	if row.DataRef != "" {
		if err := json.Unmarshal([]byte(row.DataRef), &m.Blob); err != nil {
			return m, fmt.Errorf("the column dataref is Surety's own, and this row's is not valid (%w): discard the message and write it again without", err)
		}
	}
	if body.Headers == "" {
		return m, nil
	}
	var headers map[string]*string
	if err := json.Unmarshal([]byte(body.Headers), &headers); err != nil || !utf8.ValidString(body.Headers) {
		return m, errBadHeaders
	}
	m.Headers = make(map[string]string, len(headers))
	for name, value := range headers {
		switch {
		case value == nil:
			return m, errBadHeaders
		case strings.EqualFold(name, "content-type"):
			m.ContentType = cmp.Or(*value, m.ContentType)
		default:
			m.Headers[name] = *value
		}
	}
	return m, nil
}

// sendID has the time, to tell two rows apart whose sequence was restored or reset.
func sendID(row *Row, source string) string {
	id := append(make([]byte, 0, 128), source...)
	id = strconv.AppendInt(append(id, '/'), row.Seq, 36)
	return string(strconv.AppendInt(append(id, '/'), row.EnqueuedAt, 36))
}

var errBadHeaders = errors.New(`headers must be a JSON object in UTF-8 whose values are all strings, such as {"count":"3"}: discard the message and write it again`)

// envelope is the stored form of a received message, less its payload. Others'
// attributes obey none of our limits and need not be text, so they are bytes.
type envelope struct {
	Source, ID, Topic, Type, Key, CorrelationID, ContentType []byte

	Seconds, Nanos int64
	Headers        [][2][]byte
	Blob           *transport.BlobRef
	// Garbled says that the message could not be decoded, or had no id.
	Garbled bool `json:",omitempty"`
	// Fault is why an adopted table's row made no message, and so is never sent.
	Fault string `json:",omitempty"`
}

func garbled(sealed []byte) bool {
	var e envelope
	return json.Unmarshal(sealed, &e) != nil || e.Garbled
}

func sealEnvelope(m *transport.Message, garbled bool) ([]byte, error) {
	e := envelope{
		Source: []byte(m.Source), ID: []byte(m.ID), Topic: []byte(m.Topic), Type: []byte(m.Type), Key: []byte(m.Key),
		CorrelationID: []byte(m.CorrelationID), ContentType: []byte(m.ContentType),
		Seconds: m.Time.Unix(), Nanos: int64(m.Time.Nanosecond()), Blob: m.Blob, Garbled: garbled,
	}
	for name, value := range m.Headers {
		e.Headers = append(e.Headers, [2][]byte{[]byte(name), []byte(value)})
	}
	return json.Marshal(e)
}

func openEnvelope(sealed, payload []byte) (transport.Message, error) {
	var e envelope
	err := json.Unmarshal(sealed, &e)
	m := transport.Message{
		Source: string(e.Source), ID: string(e.ID), Topic: string(e.Topic), Type: string(e.Type), Key: string(e.Key),
		CorrelationID: string(e.CorrelationID), ContentType: string(e.ContentType),
		Time: time.Unix(e.Seconds, e.Nanos).UTC(), Blob: e.Blob, Payload: payload,
	}
	if len(e.Headers) > 0 {
		m.Headers = make(map[string]string, len(e.Headers))
	}
	for _, header := range e.Headers {
		m.Headers[string(header[0])] = string(header[1])
	}
	if e.Fault != "" {
		return m, errors.New(e.Fault)
	}
	return m, err
}
