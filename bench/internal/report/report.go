// Package report turns measurements into tables and a chart.
package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Row is one comparison.
type Row struct {
	Title, Unit string
	Contenders  []Contender
}

// Contender is what one contender did in each round.
type Contender struct {
	Name string
	// Base names the contenders that it is compared with. The highest counts.
	Base    []string
	Samples []Sample
}

// Sample is one run. Its costs are for each message, transaction or saga, and
// are 0 where they were not measured.
type Sample struct {
	// Value is in the row's unit.
	Value                         float64
	RoundTrips, Commits, WALBytes float64
	// ClientCPU and ServerCPU are in microseconds. The server is the database's.
	ClientCPU, ServerCPU float64
	// PeakMB is the process's largest resident size.
	PeakMB float64
}

func value(s Sample) float64 { return s.Value }

func (c Contender) sorted(field func(Sample) float64) []float64 {
	values := make([]float64, len(c.Samples))
	for i, s := range c.Samples {
		values[i] = field(s)
	}
	slices.Sort(values)
	return values
}

func (c Contender) median(field func(Sample) float64) float64 {
	values := c.sorted(field)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// ratio compares medians, and is empty for a contender with no base.
func (r Row) ratio(c Contender) string {
	var name string
	var base float64
	for _, other := range r.Contenders {
		if slices.Contains(c.Base, other.Name) && other.median(value) > base {
			name, base = other.Name, other.median(value)
		}
	}
	if base == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f × %s", c.median(value)/base, name)
}

// Table returns the row in Markdown: medians, and the range of the rounds.
func (r Row) Table() string {
	var b strings.Builder
	fmt.Fprintf(&b, "| | %s | Range | Ratio | Round trips | Commits | WAL bytes | Client µs | Server µs | Peak MB |\n", r.Unit)
	b.WriteString("|---|--:|--:|---|--:|--:|--:|--:|--:|--:|\n")
	for _, c := range r.Contenders {
		values := c.sorted(value)
		fmt.Fprintf(&b, "| %s | %s | %s–%s | %s |", c.Name, number(c.median(value)), number(values[0]), number(values[len(values)-1]), r.ratio(c))
		for _, cost := range []func(Sample) float64{
			func(s Sample) float64 { return s.RoundTrips }, func(s Sample) float64 { return s.Commits },
			func(s Sample) float64 { return s.WALBytes }, func(s Sample) float64 { return s.ClientCPU },
			func(s Sample) float64 { return s.ServerCPU }, func(s Sample) float64 { return s.PeakMB },
		} {
			fmt.Fprintf(&b, " %s |", number(c.median(cost)))
		}
		b.WriteString("\n")
	}
	return b.String()
}

// number rounds to three digits, or two below 10, and is empty for 0.
func number(v float64) string {
	if v == 0 {
		return ""
	}
	digits := 3
	if v < 10 {
		digits = 2
	}
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', digits, 64), 64)
	text := strconv.FormatFloat(v, 'f', -1, 64)
	for i := len(text) - 3; i > 0 && v >= 1000; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
