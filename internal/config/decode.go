package config

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/surety-tx/surety/internal/suggest"
)

// ReadFile decodes a YAML file over the struct that into points to.
//
// A field has a yaml tag with its key, or ",inline". It is a string, bool,
// number, duration or [encoding.TextUnmarshaler], has a method Set(string)
// error, or is a struct, pointer, slice or map of those.
func ReadFile(path string, into any) error {
	data, err := readBounded(path)
	if err == nil {
		err = decode(data, filepath.Dir(path), into)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func decode(data []byte, folder string, into any) error {
	var document, next yaml.Node
	parser := yaml.NewDecoder(bytes.NewReader(data))
	if err := parser.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := parser.Decode(&next); !errors.Is(err, io.EOF) {
		return errors.New("it holds a second document")
	}
	return (&decoder{folder: folder}).value(document.Content[0], reflect.ValueOf(into).Elem(), "the file")
}

type decoder struct{ folder string }

func (d *decoder) value(node *yaml.Node, v reflect.Value, key string) error {
	if node.Alias != nil {
		node = node.Alias
	}
	if node.Tag == "!!null" {
		return nil
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case !isText && v.Kind() == reflect.Slice:
		items := node.Content
		if node.Kind != yaml.SequenceNode {
			items = []*yaml.Node{node}
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			if err := d.value(item, v.Index(i), key); err != nil {
				return err
			}
		}
		return nil
	case !isText && (v.Kind() == reflect.Struct || v.Kind() == reflect.Map):
		if node.Kind != yaml.MappingNode {
			return fmt.Errorf("line %d: %s must hold keys", node.Line, key)
		}
		if v.Kind() == reflect.Map {
			v.Set(reflect.MakeMap(v.Type()))
		}
		for pair := range slices.Chunk(node.Content, 2) {
			name := pair[0].Value
			if v.Kind() == reflect.Map {
				item := reflect.New(v.Type().Elem()).Elem()
				if err := d.value(pair[1], item, name); err != nil {
					return err
				}
				v.SetMapIndex(reflect.ValueOf(name), item)
				continue
			}
			known := fields(v)
			field, ok := known[name]
			if !ok {
				return fmt.Errorf("line %d: unknown key %q: %s", pair[0].Line, name, suggest.Hint(name, slices.Sorted(maps.Keys(known))))
			}
			if err := d.value(pair[1], field, name); err != nil {
				return err
			}
		}
		return nil
	case node.Kind != yaml.ScalarNode:
		return fmt.Errorf("line %d: %s must be one value", node.Line, key)
	}
	text, err := expand(node.Value, d.folder)
	if err == nil {
		err = setScalar(v, text)
	}
	if err != nil {
		return fmt.Errorf("line %d: %s: %w", node.Line, key, err)
	}
	return nil
}

func fields(v reflect.Value) map[string]reflect.Value {
	known := map[string]reflect.Value{}
	for i := range v.NumField() {
		switch name, option, _ := strings.Cut(v.Type().Field(i).Tag.Get("yaml"), ","); {
		case option == "inline":
			maps.Copy(known, fields(v.Field(i)))
		case name != "" && name != "-":
			known[name] = v.Field(i)
		}
	}
	return known
}

func setScalar(v reflect.Value, text string) (err error) {
	switch p := v.Addr().Interface().(type) {
	case interface{ Set(string) error }:
		return p.Set(text)
	case encoding.TextUnmarshaler:
		return p.UnmarshalText([]byte(text))
	case *time.Duration:
		if *p, err = parseDuration(text); err != nil {
			return errDuration
		}
		return nil
	}
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		b, err := strconv.ParseBool(text)
		v.SetBool(b)
		return err
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		v.SetInt(n)
		return err
	case v.CanFloat():
		n, err := strconv.ParseFloat(text, 64)
		if math.IsNaN(n) {
			return errCount
		}
		v.SetFloat(n)
		return err
	}
	return nil
}
