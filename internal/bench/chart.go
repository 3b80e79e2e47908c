package main

import (
	"bytes"
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

var roleColors = map[role]color.Color{
	ours:   color.RGBA{0x1f, 0x6f, 0xd0, 0xff},
	router: color.Gray{0x90},
	proxy:  color.Gray{0xc8},
}

// chart is a PNG with a panel of bars for each scenario.
func (c *comparison) chart() ([]byte, error) {
	const columns = 2
	rows := (len(c.scenarios) + columns - 1) / columns
	image := vgimg.NewWith(vgimg.UseWH(columns*320, vg.Length(rows)*150), vgimg.UseDPI(144))
	tiles := draw.Tiles{Rows: rows, Cols: columns, PadX: 16, PadY: 16, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 8}
	for i, s := range c.scenarios {
		p, err := c.panel(s)
		if err != nil {
			return nil, err
		}
		p.Draw(tiles.At(draw.New(image), i%columns, i/columns))
	}
	var png bytes.Buffer
	_, err := vgimg.PngCanvas{Canvas: image}.WriteTo(&png)
	return png.Bytes(), err
}

func (c *comparison) panel(s scenario) (*plot.Plot, error) {
	sans := font.Font{Typeface: "Liberation", Variant: "Sans", Size: 10}
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font, p.Title.Padding = s.measure+", "+s.unit, font.From(sans, 11), 6
	p.Y.Tick.Label.Font = sans

	gateways := c.withRole(ours, router, proxy)
	slices.Reverse(gateways) // the axis runs upwards
	var names []string
	for i, g := range gateways {
		cost := c.cost(g.name, s).median()
		bar, err := plotter.NewBarChart(plotter.Values{cost}, 15)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, float64(i), roleColors[g.role], 0
		label, err := plotter.NewLabels(plotter.XYLabels{XYs: plotter.XYs{{X: cost, Y: float64(i)}}, Labels: []string{" " + figure(cost)}})
		if err != nil {
			return nil, err
		}
		label.TextStyle[0].Font, label.TextStyle[0].YAlign = sans, -0.35
		p.Add(bar, label)
		names = append(names, g.name)
	}
	p.NominalY(names...)
	p.HideX()
	return p, nil
}
