package gpu

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

var (
	// Colour codes, whose escape byte pasting often drops or mangles, and Markdown's bars.
	decoration = regexp.MustCompile(`(\x1b|\^\[|\x{FFFD})?\[[0-9;]*m|\|`)

	headerLine = regexp.MustCompile(`^GPU\d+( GPU\d+\b|.* CPU AFFINITY)`)
	gpuLabel   = regexp.MustCompile(`^GPU(\d{1,4})$`)
	numberList = regexp.MustCompile(`^(\d+)[\d,-]*$`)
)

// A matrix is the table of "nvidia-smi topo -m", less its network cards.
type matrix struct {
	line    int   // of the header; zero until that is found
	columns []int // the GPUs that the header names
	hasID   bool  // the last column is "GPU NUMA ID"
	rows    []row // in the order of columns
}

type row struct {
	line   int
	device fleet.Device
	cpus   string // the CPU affinity as written; empty if unknown
}

// parseMatrix goes by words and never by columns, since pasting turns tabs into
// spaces and glues the network cards' cells together.
func parseMatrix(text string) (fleet.Inventory, error) {
	var m matrix
	for i, line := range strings.Split(text, "\n") {
		words := strings.Fields(strings.ToUpper(decoration.ReplaceAllString(line, " ")))
		if len(words) == 0 {
			continue
		}
		if err := m.readLine(i+1, words); err != nil {
			return fleet.Inventory{}, fmt.Errorf("line %d: %w; %s", i+1, err, howToSave)
		}
	}
	if err := m.check(); err != nil {
		return fleet.Inventory{}, fmt.Errorf("%w; %s", err, howToSave)
	}
	return fleet.Inventory{Version: fleet.InventoryVersion, Kind: fleet.GPU, Devices: m.devices()}, nil
}

func (m *matrix) readLine(line int, words []string) error {
	isHeader := headerLine.MatchString(strings.Join(words, " "))
	index, isLabelled := gpuIndex(words[0])
	isRow := isLabelled && slices.Contains(words, "X")
	underway := len(m.rows) > 0 && len(m.rows) < len(m.columns)

	switch {
	case isHeader && m.line > 0:
		return fmt.Errorf("a second table begins here, after the one on line %d", m.line)
	case isHeader:
		return m.readHeader(line, words)
	case isRow && m.line == 0:
		return errors.New("the table is incomplete: there is no header above this row")
	case isRow, isLabelled && underway:
		return m.readRow(line, index, words[1:])
	case underway:
		return fmt.Errorf("the table is incomplete or its lines are wrapped: expected the row of GPU%d", m.columns[len(m.rows)])
	}
	return nil // a prompt, a title, a network card or the legend
}

func (m *matrix) readHeader(line int, words []string) error {
	m.line = line
	m.hasID = words[len(words)-1] == "ID"
	for _, word := range words {
		index, ok := gpuIndex(word)
		if !ok {
			break
		}
		if n := len(m.columns); n > 0 && index <= m.columns[n-1] {
			return fmt.Errorf("the header names GPU%d after GPU%d", index, m.columns[n-1])
		}
		m.columns = append(m.columns, index)
	}
	if len(m.columns) > maxDevices {
		return fmt.Errorf("the header names %d GPUs, and the limit is %d", len(m.columns), maxDevices)
	}
	return nil
}

func (m *matrix) readRow(line, index int, cells []string) error {
	switch {
	case len(m.rows) == len(m.columns):
		return fmt.Errorf("the row of GPU%d is one too many for the header on line %d", index, m.line)
	case index != m.columns[len(m.rows)]:
		return fmt.Errorf("the table is incomplete: expected the row of GPU%d, not of GPU%d", m.columns[len(m.rows)], index)
	case len(cells) < len(m.columns):
		return fmt.Errorf("the table is incomplete: the row of GPU%d has %d of its %d links", index, len(cells), len(m.columns))
	}

	r := row{line: line, device: fleet.Device{Index: index, Links: map[int]fleet.Link{}}}
	for i, peer := range m.columns {
		if peer == index {
			if cells[i] != "X" {
				return fmt.Errorf("the row of GPU%d has %.20q in its own column, where X belongs", index, cells[i])
			}
			continue
		}
		var link fleet.Link
		if err := link.UnmarshalText([]byte(cells[i])); err != nil {
			return fmt.Errorf("between GPU%d and GPU%d, %w", index, peer, err)
		}
		r.device.Links[peer] = link
	}
	r.cpus, r.device.NUMA = m.affinity(cells[len(m.columns):])
	m.rows = append(m.rows, r)
	return nil
}

// affinity finds the CPU list and the NUMA node among the cells that follow a
// row's links. Of a list of nodes, the first is the one with the CPUs.
func (m *matrix) affinity(cells []string) (cpus string, node int) {
	cells = slices.DeleteFunc(cells, func(cell string) bool { return cell != "N/A" && !numberList.MatchString(cell) })
	if len(cells) == 0 || len(cells) == 1 && m.hasID { // the affinity cells are blank
		return "", fleet.UnknownNUMA
	}
	cpus = numberList.FindString(cells[0])
	if len(cells) > 1 {
		if node, ok := number(numberList, cells[1]); ok {
			return cpus, node
		}
	}
	return cpus, fleet.UnknownNUMA
}

// check refuses a table that is missing, cut short or at odds with itself.
func (m *matrix) check() error {
	if len(m.columns) == 0 {
		return errors.New("it holds no table of GPUs")
	}
	if len(m.rows) < len(m.columns) {
		return fmt.Errorf("line %d: the table is incomplete: its header names %d GPUs, and the row of GPU%d is missing",
			m.line, len(m.columns), m.columns[len(m.rows)])
	}
	for i, r := range m.rows {
		for _, above := range m.rows[:i] {
			a, b := r.device, above.device
			if a.Links[b.Index] != b.Links[a.Index] {
				return fmt.Errorf("line %d: the link between GPU%d and GPU%d is %s here, but %s on line %d",
					r.line, b.Index, a.Index, a.Links[b.Index], b.Links[a.Index], above.line)
			}
		}
	}
	return nil
}

// devices lists the rows. Where none names a NUMA node, equal CPU lists make one.
func (m *matrix) devices() []fleet.Device {
	named := slices.ContainsFunc(m.rows, func(r row) bool { return r.device.NUMA != fleet.UnknownNUMA })
	var nodes []string
	devices := make([]fleet.Device, len(m.rows))
	for i, r := range m.rows {
		devices[i] = r.device
		if named || r.cpus == "" {
			continue
		}
		if !slices.Contains(nodes, r.cpus) {
			nodes = append(nodes, r.cpus)
		}
		devices[i].NUMA = slices.Index(nodes, r.cpus)
	}
	return devices
}

func gpuIndex(word string) (int, bool) { return number(gpuLabel, word) }

// number returns what the pattern's first group finds in word.
func number(pattern *regexp.Regexp, word string) (int, bool) {
	match := pattern.FindStringSubmatch(word)
	if match == nil {
		return 0, false
	}
	n, err := strconv.Atoi(match[1])
	return n, err == nil
}
