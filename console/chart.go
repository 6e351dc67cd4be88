package console

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/surety-tx/surety"
)

// A chart is drawn in units of its own, and stretched to fit: a column for each
// interval, columnWidth wide and chartHeight high.
const (
	columnWidth = 10
	chartHeight = 100
)

type chart struct {
	Title, Caption, Tone string
	// Figure is the number that sums it up, and Top the value at its top.
	Figure, Top, From string
	// Line is a path through the values, if they are a level and not a count.
	Line    string
	Columns []column
}

type column struct {
	X int
	// Y is the top of its bar, and PartY that of the part that is marked.
	Y, PartY float64
	Tip      string
}

func charts(a surety.Activity) []chart {
	var waiting, oldest, delivered, failed, died []float64
	for _, in := range a.Intervals {
		waiting, oldest = append(waiting, float64(in.Waiting)), append(oldest, in.OldestDeliveredSeconds)
		delivered, failed, died = append(delivered, float64(in.Delivered)), append(failed, float64(in.Failed)), append(died, float64(in.Died))
	}
	count := func(n float64) string { return number(int(n)) }
	each := "per " + age(a.Intervals[1].At.Sub(a.Intervals[0].At).Seconds())
	all := []chart{
		{Title: "Backlog", Caption: "pending, delayed or dead", Tone: "busy", Figure: count(waiting[len(waiting)-1]) + " now"},
		{Title: "Age at delivery", Caption: "oldest " + each, Tone: "undo", Figure: age(slices.Max(oldest)) + " at most"},
		{Title: "Delivered", Caption: each, Tone: "good", Figure: count(sum(delivered)) + " in all"},
		{Title: "Failed attempts", Caption: each + "; red if it died", Tone: "warn", Figure: count(sum(failed)) + " in all"},
	}
	all[0].plot(a, waiting, nil, count)
	all[0].join()
	all[1].plot(a, oldest, nil, age)
	all[2].plot(a, delivered, nil, count)
	all[3].plot(a, failed, died, count)
	return all
}

func (c *chart) plot(a surety.Activity, values, died []float64, format func(float64) string) {
	top := roundUp(slices.Max(values))
	y := func(value float64) float64 {
		if value == 0 {
			return chartHeight
		}
		return math.Round(chartHeight - max(value/top*chartHeight, 2)) // what is not zero must show
	}
	c.Top, c.From = format(top), age(float64(len(values))*a.Intervals[1].At.Sub(a.Intervals[0].At).Seconds())+" ago"
	for i, value := range values {
		col := column{X: i * columnWidth, Y: y(value), PartY: chartHeight, Tip: a.Intervals[i].At.UTC().Format(time.TimeOnly) + " UTC: " + format(value)}
		if died != nil && died[i] > 0 {
			col.PartY, col.Tip = y(died[i]), col.Tip+", of which "+format(died[i])+" died"
		}
		c.Columns = append(c.Columns, col)
	}
}

func (c *chart) join() {
	var path strings.Builder
	fmt.Fprintf(&path, "M0 %g", c.Columns[0].Y)
	for _, col := range c.Columns {
		fmt.Fprintf(&path, "L%d %g", col.X+columnWidth, col.Y)
	}
	c.Line = path.String()
}

// roundUp returns the least round number that is no less than value.
func roundUp(value float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range []float64{1, 2, 3, 4, 5, 6, 8} {
			if digit*power >= value {
				return digit * power
			}
		}
	}
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}
