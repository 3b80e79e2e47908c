package batch

// hopeless is how many rows have to fail, beyond those that are tolerated, for a run to give up.
const hopeless = 100

// A breaker tells a run in which everything fails from one that has met bad rows.
//
// Refusals come back at once and answers slowly, and a resumed run begins with
// all that failed before. So refusals count only while no row has ever been
// answered, and only those of the first rows that were sent. Faults of the
// service count whenever they follow each other, but one crash fails every outstanding row.
type breaker struct {
	tolerated int
	proven    bool // some row has been answered

	first, last int // how many rows are the first that were sent, and the number of their last
	refused     int // of those
	faults      int // since the last answer
}

func (b *breaker) sent(row int) {
	if b.first-b.tolerated < hopeless {
		b.first, b.last = b.first+1, max(b.last, row)
	}
}

func (b *breaker) succeeded() { b.proven, b.faults = true, 0 }

// failed reports whether the run should stop.
func (b *breaker) failed(row int, refused bool, outstanding int) bool {
	if !refused {
		b.faults++
	} else if row <= b.last {
		b.refused++
	}
	return !b.proven && b.refused-b.tolerated >= hopeless || b.faults-b.tolerated >= hopeless+3*outstanding
}
