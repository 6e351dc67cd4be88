package console

import (
	"fmt"

	"github.com/surety-tx/surety"
)

// The measures of a diagram, in pixels.
const (
	boxWidth, boxHeight = 168, 68
	gapX, gapY          = 44, 16
	margin              = 4
)

// diagram is a transaction's steps from left to right. Those that can run
// together share a column.
type diagram struct {
	Width, Height, BoxWidth, BoxHeight int
	Boxes                              []box
	// Arrows are paths.
	Arrows []string
}

type box struct {
	surety.TxnStep
	X, Y int
}

// draw relies on each step being listed after those that come before it.
func draw(steps []surety.TxnStep) diagram {
	d := diagram{BoxWidth: boxWidth, BoxHeight: boxHeight}
	index, columns, rows, heights := map[string]int{}, make([]int, len(steps)), make([]int, len(steps)), map[int]int{}
	tallest := 0
	for i, step := range steps {
		for _, name := range step.After {
			columns[i] = max(columns[i], columns[index[name]]+1)
		}
		index[step.Name], rows[i] = i, heights[columns[i]]
		heights[columns[i]]++
		tallest = max(tallest, heights[columns[i]])
	}
	for i, step := range steps {
		centring := (tallest - heights[columns[i]]) * (boxHeight + gapY) / 2
		b := box{step, margin + columns[i]*(boxWidth+gapX), margin + centring + rows[i]*(boxHeight+gapY)}
		d.Boxes = append(d.Boxes, b)
		d.Width, d.Height = max(d.Width, b.X+boxWidth+margin), max(d.Height, b.Y+boxHeight+margin)
		for _, name := range step.After {
			from := d.Boxes[index[name]]
			y1, y2 := from.Y+boxHeight/2, b.Y+boxHeight/2
			d.Arrows = append(d.Arrows, fmt.Sprintf("M%d %dH%dC%d %d %[4]d %[6]d %d %[6]dh6m-5 -4l5 4l-5 4", from.X+boxWidth, y1, b.X-gapX, b.X-gapX/2, y1, y2, b.X-8))
		}
	}
	return d
}
