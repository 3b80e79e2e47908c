package fleet

// Readings are a GPU's gauges at one probe. They are only shown, and decide nothing.
// One that the card or its driver cannot give is nil.
type Readings struct {
	Utilization *float64 `json:"utilization,omitempty"` // 0 to 1
	Celsius     *float64 `json:"temperature_celsius,omitempty"`
	Watts       *float64 `json:"power_watts,omitempty"`
	WattsLimit  *float64 `json:"power_limit_watts,omitempty"`

	// ECC errors since the last reset.
	Corrected   *float64 `json:"corrected_errors,omitempty"`
	Uncorrected *float64 `json:"uncorrected_errors,omitempty"`

	Throttled map[string]bool `json:"throttled,omitempty"` // by each reason that may hold the clocks down
}

// An XidCount is how often a GPU has reported one Xid.
type XidCount struct {
	Xid
	Index, Count int
}
