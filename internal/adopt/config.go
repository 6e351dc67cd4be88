// Package adopt takes over an outbox table that an application already writes.
//
// config.go is what the user says of the table, and bind.go checks it against
// the catalogue. message.go makes a message of a row. worker.go moves rows into
// Surety's outbox, from where the relay sends them. guess.go and inspect.go
// propose a config.
package adopt

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Config maps one table to messages. In a template, <Name> stands for a column.
type Config struct {
	// Table may start with a schema and a dot.
	Table string `yaml:"table"`
	// Source defaults to the installation's, a slash, and Table.
	Source string `yaml:"source,omitempty"`
	// ID defaults to the primary key. Several columns are joined with a slash.
	ID Names `yaml:"id,omitempty"`
	// UUIDBytes is the layout of a UUID in 16 bytes: standard, swapped or dotnet.
	UUIDBytes string `yaml:"uuid_bytes,omitempty"`

	// These are templates.
	Topic         string            `yaml:"topic"`
	Key           string            `yaml:"key,omitempty"`
	Type          string            `yaml:"type,omitempty"`
	CorrelationID string            `yaml:"correlation_id,omitempty"`
	ContentType   string            `yaml:"content_type,omitempty"`
	Headers       map[string]string `yaml:"headers,omitempty"`

	// HeadersColumn holds a JSON object of further headers.
	HeadersColumn string `yaml:"headers_column,omitempty"`
	Payload       string `yaml:"payload"`
	Order         Names  `yaml:"order,omitempty"`

	// A row is taken if each column of Pending has one of its values, each of
	// Below is less than its value, and each of Start is at least its value.
	Pending map[string]Values `yaml:"pending,omitempty"`
	Below   map[string]Value  `yaml:"below,omitempty"`
	Start   map[string]Value  `yaml:"start,omitempty"`

	// A row that was taken gets the values of Done, or is deleted. One that
	// became a dead letter gets those of Failed instead, if there are any.
	Done   map[string]*Value `yaml:"done,omitempty"`
	Delete bool              `yaml:"delete,omitempty"`
	Failed map[string]*Value `yaml:"failed,omitempty"`
}

// Names are columns.
type Names []string

// Value is a constant, which its column's type gives meaning. A nil one is NULL.
type Value string

// Values are alternatives. Nil is NULL alone.
type Values []*Value

// ErrConfig marks a config that does not fit its table. Waiting will not cure it.
var ErrConfig = errors.New("the config does not fit the table")

type configError struct{ error }

func (configError) Is(target error) bool { return target == ErrConfig }

func misfit(format string, args ...any) error { return configError{fmt.Errorf(format, args...)} }

// check finds what is wrong whatever the database holds.
func (c *Config) check() error {
	switch {
	case c.Table == "":
		return misfit("it names no table: add the key table")
	case c.Topic == "":
		return misfit("it has no topic: add one, such as topic: orders.<Type>")
	case c.Payload == "":
		return misfit("it has no payload: name the column that holds the message's body")
	case c.Delete && len(c.Done) > 0:
		return misfit("it has both done and delete: keep one")
	case !c.Delete && len(c.Done) == 0:
		return misfit("nothing marks a row as taken: add done, with the columns to set, or delete: true")
	case uuidLayouts[c.UUIDBytes] == nil:
		return misfit("uuid_bytes is %q: use standard, swapped or dotnet", c.UUIDBytes)
	}
	return nil
}

// YAML returns the config as a whole file for "surety run".
func (c *Config) YAML() (string, error) {
	var root yaml.Node
	if err := root.Encode(map[string][]*Config{"adopt": {c}}); err != nil {
		return "", err
	}
	tidy(&root, false)
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&root), encoder.Close())
	return text.String(), err
}

// tidy writes a node as a person would: short lists in one line, and numbers
// and booleans bare. It also keeps a $ from starting a variable.
func tidy(n *yaml.Node, isKey bool) {
	for i, child := range n.Content {
		tidy(child, n.Kind == yaml.MappingNode && i%2 == 0)
	}
	switch {
	case n.Kind == yaml.SequenceNode && len(n.Content) == 0:
		*n = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Value: "null"}
	case n.Kind == yaml.SequenceNode && n.Content[0].Kind == yaml.ScalarNode:
		if n.Style = yaml.FlowStyle; len(n.Content) == 1 {
			*n = *n.Content[0]
		}
	case n.Kind != yaml.ScalarNode || isKey:
	case n.Value == "true" || n.Value == "false" || (n.Value != "" && strings.Trim(n.Value, "0123456789") == ""):
		n.Tag, n.Style = "", 0
	default:
		n.Value = strings.ReplaceAll(n.Value, "${", "$${")
	}
}
