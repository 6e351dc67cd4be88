package report

import (
	"fmt"
	"html"
	"strings"
)

const (
	chartWidth, barsFrom, barsWidth = 720, 230, 410
	lineHeight                      = 22
)

// Chart draws the rows as SVG: a bar for each median, with a line for the range.
// Each row has its own scale, from zero.
func Chart(rows []Row) string {
	var body strings.Builder
	y := 0
	for _, r := range rows {
		y += lineHeight + 10
		fmt.Fprintf(&body, `<text x="16" y="%d"><tspan font-weight="600">%s</tspan><tspan fill="#59636e"> · %s</tspan></text>`+"\n",
			y, html.EscapeString(r.Title), html.EscapeString(strings.ToLower(r.Unit)))
		var most float64
		for _, c := range r.Contenders {
			most = max(most, c.sorted(value)[len(c.Samples)-1])
		}
		for _, c := range r.Contenders {
			y += lineHeight
			drawBar(&body, c, y, barsWidth/most)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Surety beside its peers</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, chartWidth, y+lineHeight, body.String())
}

func drawBar(b *strings.Builder, c Contender, y int, scale float64) {
	colour := "#b6bec8"
	if strings.HasPrefix(c.Name, "Surety") {
		colour = "#3b82d6"
	}
	values := c.sorted(value)
	low, high := barsFrom+values[0]*scale, barsFrom+values[len(values)-1]*scale
	fmt.Fprintf(b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barsFrom-8, y, html.EscapeString(c.Name))
	fmt.Fprintf(b, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, barsFrom, y-12, c.median(value)*scale, colour)
	fmt.Fprintf(b, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, low, y-4, high)
	fmt.Fprintf(b, `<text x="%.1f" y="%d">%s</text>`+"\n", high+6, y, number(c.median(value)))
}
