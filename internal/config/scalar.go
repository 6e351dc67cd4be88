package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

type setter interface{ Set(string) error }

var (
	curlyQuote = regexp.MustCompile(`^[“”„‘’‚«»「＂]`)
	// Joiners may stand within a word of some scripts, but nothing unseen belongs at an end.
	unseenEnd = regexp.MustCompile(`^[\pZ\p{Cf}]|[\pZ\p{Cf}]$`)
)

func isPlain(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Style == 0 }

func (d *decoder) scalar(node *yaml.Node, v reflect.Value, key string) error {
	text := node.Value
	switch {
	case node.Kind != yaml.ScalarNode:
		return errorAt(node, "%s must be one value: check the indentation, and put quotes around text that has [, { or a colon", key)
	case !strings.HasPrefix(node.Tag, "!!") || node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str":
		return errorAt(node, "%s starts with !, which makes it a YAML tag: put it in quotes", key)
	case node.Tag == "!!null":
		// Taking it as unset would turn a lost secret into none, and lost topics into all.
		return errorAt(node, "%s has no value: give it one (in quotes if it starts with # or &), or remove the line", key)
	case isPlain(node) && curlyQuote.MatchString(text):
		return errorAt(node, `%s starts with a typographic quote: use " or '`, key)
	case isPlain(node) && unseenEnd.MatchString(text):
		return errorAt(node, "%s starts or ends with the invisible character %+q: remove it", key, unseenEnd.FindString(text))
	case node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		text = strings.TrimSpace(text)
	}
	text, err := expand(text, d.folder)
	if err != nil && d.idle {
		return nil
	}
	if err == nil {
		err = setScalar(v, text)
	}
	if err != nil {
		return errorAt(node, "%s: %w", key, err)
	}
	return nil
}

func setScalar(v reflect.Value, text string) (err error) {
	switch p := v.Addr().Interface().(type) {
	case setter:
		return p.Set(text)
	case encoding.TextUnmarshaler:
		return p.UnmarshalText([]byte(text))
	case *time.Duration:
		if *p, err = parseDuration(text); err != nil {
			return errDuration
		}
		return nil
	}
	switch trimmed := strings.TrimSpace(text); {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		b, ok := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(trimmed)]
		if !ok {
			return errors.New("it must be true or false")
		}
		v.SetBool(b)
	case v.CanInt():
		n, err := strconv.ParseInt(trimmed, 10, v.Type().Bits())
		if err != nil {
			return errors.New("it must be a whole number with no separators, such as 1000")
		}
		v.SetInt(n)
	case v.CanFloat():
		n, err := strconv.ParseFloat(trimmed, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return errors.New("it must be a number with no unit or comma, such as 1000 or 0.5")
		}
		v.SetFloat(n)
	default:
		return fmt.Errorf("a setting cannot have the type %s", v.Type())
	}
	return nil
}
