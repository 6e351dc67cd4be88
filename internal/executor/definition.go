package executor

import (
	"bytes"
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
)

// This is what the kinds that are defined in Go have in common.

// A name stands in topics, headers and metrics.
var plainName = regexp.MustCompile(`^[\pL\pN_]([\pL\pN_ .:/-]*[\pL\pN_])?$`)

// MaxPlainName bounds the name of a definition or of its step.
const MaxPlainName = 100

// CheckName refuses a name that is not fit for a definition or its step.
func CheckName(name string) error {
	if len(name) > MaxPlainName || !plainName.MatchString(name) {
		return fmt.Errorf("its name is not a plain one: use 1 to %d bytes of letters, digits and _, with any of .:/- or spaces between", MaxPlainName)
	}
	return nil
}

// IdempotencyKey takes in the row's number and birth, so that neither an id used
// again nor another installation repeats a key. Services store it: it is fixed.
func (t *Txn) IdempotencyKey(step string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s\x00%d\x00%d", t.Name, t.ID, step, t.Seq, t.CreatedAt))
	return hex.EncodeToString(sum[:16])
}

// CheckData refuses a type of which JSON would silently keep nothing.
func CheckData[S any]() error {
	t := reflect.TypeFor[S]()
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch reflect.New(t).Interface().(type) {
	case json.Marshaler, encoding.TextMarshaler:
		return nil
	}
	if t.Kind() != reflect.Struct || t.NumField() == 0 || slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported) {
		return nil
	}
	return fmt.Errorf("%s has no exported field, so nothing of it would be stored: begin its fields with capitals", t)
}

// EncodeData turns a user's value into a row's Data.
func EncodeData(value any) (text []byte, err error) {
	defer recovered(&err)
	if text, err = json.Marshal(value); err != nil {
		return nil, fmt.Errorf("it cannot be stored as JSON: %w", err)
	}
	if len(text) > MaxData {
		return nil, fmt.Errorf("it is %d bytes as JSON and the limit is %d: keep a reference to the data instead", len(text), MaxData)
	}
	return text, nil
}

// DecodeData keeps a number exact even where the type does not say that it is one.
func DecodeData(text []byte, into any) (err error) {
	defer recovered(&err)
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(into); err != nil {
		return err
	}
	if len(bytes.TrimSpace(text[d.InputOffset():])) > 0 {
		return errors.New("more follows the JSON value")
	}
	return nil
}

// recovered turns the panic of a user's MarshalJSON or UnmarshalJSON into an error.
func recovered(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("panic: %v", p)
	}
}
