package formscan

// Find returns the place of the field that counts for a name. Both ends are zero if there is none.
func Find(body []byte, boundary, name string) (start, end int, err error) {
	f, err := Parse(body, boundary)
	if err != nil || f.find(name) == nil {
		return 0, 0, err
	}
	return f.find(name).start, f.find(name).end, nil
}
