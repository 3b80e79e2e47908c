// Package version holds the release's number.
package version

// Number is the release. A build from a tagged commit sets it with the linker's -X.
var Number = "0.1.0"
