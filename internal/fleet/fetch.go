package fleet

// A Step is what a check or a download is doing now.
type Step struct {
	Text        string
	Done, Total uint64 // bytes; zero unless it is a download
}

// A Fetched is a repository whose files are in a cache.
type Fetched struct {
	Source   string `json:"source"`
	Revision string `json:"revision"`
	Folder   string `json:"folder"`     // that has the weights
	Bytes    uint64 `json:"downloaded"` // zero if they were all there
}
