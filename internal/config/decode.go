package config

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/surety-tx/surety/internal/suggest"
)

// Aliases let a small file stand for a huge or endless one.
const (
	maxValues = 100_000
	maxMerges = 16
)

// decoder walks the parsed file beside the struct. Unlike the library's, it
// reads a value by its field's type and not by its quotes, and names the line
// and the remedy without showing the value.
type decoder struct {
	// folder is where relative paths start.
	folder string
	// needed reports whether a top-level key's value will be used.
	needed func(key string) bool
	// idle is true within one that will not, whose secrets may be absent.
	idle          bool
	depth, values int
}

func errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", node.Line, fmt.Errorf(format, args...))
}

func (d *decoder) visit(node *yaml.Node) (*yaml.Node, error) {
	if d.values++; d.values > maxValues {
		return nil, errorAt(node, "the file has over %d values, counting its aliases: make it smaller", maxValues)
	}
	if node.Alias != nil {
		return node.Alias, nil
	}
	return node, nil
}

func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return isScalar(t.Elem())
	case reflect.Struct, reflect.Map, reflect.Slice:
		t = reflect.PointerTo(t)
		return t.Implements(reflect.TypeFor[setter]()) || t.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	default:
		return true
	}
}

func (d *decoder) value(node *yaml.Node, v reflect.Value, key string) error {
	node, err := d.visit(node)
	if err != nil {
		return err
	}
	if v.Kind() == reflect.Pointer {
		// Only where it is spelt out: a value that is missing may have been lost.
		if node.Tag == "!!null" && node.Value != "" {
			v.SetZero()
			return nil
		}
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case isScalar(v.Type()):
		return d.scalar(node, v, key)
	case v.Kind() == reflect.Slice:
		return d.list(node, v, key)
	case node.Tag == "!!null":
		return nil // a block whose lines are all comments
	}
	entries, err := d.entries(node, key, 0)
	if err != nil {
		return err
	}
	if v.Kind() == reflect.Map {
		return d.mapping(entries, v)
	}
	return d.structure(entries, v)
}

// list also takes one item without a list around it.
func (d *decoder) list(node *yaml.Node, v reflect.Value, key string) error {
	items, ofScalars := node.Content, isScalar(v.Type().Elem())
	switch {
	case node.Tag == "!!null" && !ofScalars:
		return nil
	case node.Kind == yaml.ScalarNode && strings.Contains(node.Value, ","):
		return errorAt(node, "%s has commas but is not a list: put [ and ] around its items", key)
	case node.Kind != yaml.SequenceNode:
		items = []*yaml.Node{node}
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		if isPlain(item) && strings.ContainsAny(item.Value, "，、") {
			return errorAt(item, "%s has a full-width comma: separate items with a plain one, or put the item in quotes", key)
		}
		if err := d.value(item, v.Index(i), key); err != nil {
			return err
		}
	}
	return nil
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, then those that << merges into it.
func (d *decoder) entries(node *yaml.Node, key string, merges int) ([]entry, error) {
	if node.Kind != yaml.MappingNode {
		return nil, errorAt(node, `%s must hold lines of "key: value", each with a plain colon and a space after it`, key)
	}
	if merges > maxMerges {
		return nil, errorAt(node, "a block is merged into itself, or over %d deep: remove a <<", maxMerges)
	}
	var entries []entry
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0], pair[1]
		if _, err := d.visit(name); err != nil {
			return nil, err
		}
		switch first, repeated := lines[name.Value]; {
		case name.Kind != yaml.ScalarNode:
			return nil, errorAt(name, "a key must be a plain name: put quotes around a value that starts with { or [")
		case repeated:
			return nil, errorAt(name, "%q is already on line %d: keep one of the two", shownKey(name), first)
		case name.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case name.Tag == "!!merge":
			merged = []*yaml.Node{value}
		default:
			entries = append(entries, entry{name, value})
		}
		lines[name.Value] = name.Line
	}
	for _, source := range merged {
		source, err := d.visit(source)
		if err != nil {
			return nil, err
		}
		more, err := d.entries(source, "what << merges", merges+1)
		if err != nil {
			return nil, err
		}
		for _, e := range more {
			if _, set := lines[e.key.Value]; !set {
				entries, lines[e.key.Value] = append(entries, e), e.key.Line
			}
		}
	}
	return entries, nil
}

// shownKey stops where a value may have run into its key, for want of a space.
func shownKey(key *yaml.Node) string {
	if i := strings.IndexAny(key.Value, ":：= "); i >= 0 {
		return fmt.Sprintf("%.60s…", key.Value[:i])
	}
	return fmt.Sprintf("%.60s", key.Value)
}

func (d *decoder) mapping(entries []entry, v reflect.Value) error {
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range entries {
		item := reflect.New(v.Type().Elem()).Elem()
		if err := d.value(e.value, item, fmt.Sprintf("%q", shownKey(e.key))); err != nil {
			return err
		}
		v.SetMapIndex(reflect.ValueOf(e.key.Value).Convert(v.Type().Key()), item)
	}
	return nil
}

func (d *decoder) structure(entries []entry, v reflect.Value) error {
	fields, synonyms := map[string]reflect.Value{}, map[string]string{}
	collectFields(v, fields, synonyms)
	d.depth++
	defer func() { d.depth-- }()
	for _, e := range entries {
		name := e.key.Value
		if d.depth == 1 {
			if strings.HasPrefix(name, "x-") {
				continue // a place for anchors
			}
			d.idle = !d.needed(name)
		}
		field, known := fields[name]
		switch {
		case !known && synonyms[name] != "":
			return errorAt(e.key, "unknown key %q: did you mean %q?", name, synonyms[name])
		case !known:
			return errorAt(e.key, "unknown key %q: %s", shownKey(e.key), suggest.Hint(shownKey(e.key), slices.Sorted(maps.Keys(fields))))
		}
		if err := d.value(e.value, field, name); err != nil {
			return err
		}
	}
	return nil
}

func collectFields(v reflect.Value, fields map[string]reflect.Value, synonyms map[string]string) {
	for field, value := range v.Fields() {
		switch name, option, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
		case option == "inline":
			collectFields(value, fields, synonyms)
		case name != "" && name != "-":
			fields[name] = value
			for synonym := range strings.FieldsSeq(field.Tag.Get("mistaken")) {
				synonyms[synonym] = name
			}
		}
	}
}
