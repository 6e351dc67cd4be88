package report_test

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/surety-tx/surety/bench/internal/report"
)

var row = report.Row{Title: "Drain <all>", Unit: "Messages a second", Contenders: []report.Contender{
	{Name: "Surety", Base: []string{"slow", "fast"}, Samples: []report.Sample{{Value: 1234567}, {Value: 10}, {Value: 6000, Commits: 0.00123}}},
	{Name: "slow", Samples: []report.Sample{{Value: 1000}}},
	{Name: "fast", Samples: []report.Sample{{Value: 1000}, {Value: 3000}}},
}}

func TestTableComparesMediansWithTheFastestBase(t *testing.T) {
	if got, want := row.Table(), "| Surety | 6,000 | 10–1,230,000 | 3.00 × fast |"; !strings.Contains(got, want) {
		t.Errorf("got\n%swant %s", got, want)
	}
}

func TestChartHasABarForEachContender(t *testing.T) {
	var svg struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(report.Chart([]report.Row{row})), &svg); err != nil || len(svg.Rects) != 4 || svg.Rects[1].Width != "2.0" {
		t.Errorf("got %+v, %v", svg, err)
	}
}
