package slurm

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const maxIncludes = 8 // files within files

// A Conf is one of Slurm's configuration files, with those that it includes.
type Conf struct {
	Dir    string              // where relative paths start, in an included file too
	values map[string][]string // by key in lower case
}

// FindConf returns the slurm.conf that Slurm's commands would read, given
// $SLURM_CONF, on the host whose files are under root. It is "" if there is none.
func FindConf(root, named string) string {
	if named != "" {
		return named
	}
	for _, path := range []string{"etc/slurm/slurm.conf", "run/slurm/conf/slurm.conf"} { // a configless slurmd keeps the second
		if _, err := os.Stat(filepath.Join(root, path)); !errors.Is(err, os.ErrNotExist) {
			return filepath.Join(root, path)
		}
	}
	return ""
}

// ReadConf reads a file as Slurm does. Even with an error, the Conf has what could be read.
func ReadConf(path string) (Conf, error) {
	c := Conf{filepath.Dir(path), map[string][]string{}}
	return c, c.read(path, 0)
}

var (
	comment      = regexp.MustCompile(`(?m)(^|[^\\\n])#.*`)
	continuation = regexp.MustCompile(`\\[ \t\r]*\n`)
	include      = regexp.MustCompile(`(?i)^\s*include\s+(\S+)`)
	assignment   = regexp.MustCompile(`(\w+)\s*=\s*(?:"([^"]*)"|(\S*))`)
)

func (c Conf) read(path string, depth int) error {
	text, err := os.ReadFile(path)
	text = continuation.ReplaceAll(comment.ReplaceAll(text, []byte("$1")), nil)
	for line := range strings.Lines(strings.ReplaceAll(string(text), `\#`, "#")) {
		// Slurm skips an include that has a wildcard.
		if m := include.FindStringSubmatch(line); m != nil && depth < maxIncludes && !strings.Contains(m[1], "*") {
			cluster := cmp.Or(c.Value("ClusterName"), os.Getenv("SLURM_CLUSTER_NAME"))
			err = cmp.Or(err, c.read(c.Path(strings.ReplaceAll(m[1], "%c", cluster)), depth+1))
		}
		for _, m := range assignment.FindAllStringSubmatch(line, -1) {
			key := strings.ToLower(m[1])
			c.values[key] = append(c.values[key], m[2]+m[3])
		}
	}
	return err
}

// Values returns every value of a key that may be repeated, as Prolog may.
func (c Conf) Values(key string) []string { return c.values[strings.ToLower(key)] }

// Value returns the last value of a key, or "".
func (c Conf) Value(key string) string {
	if values := c.Values(key); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// Path resolves a path that the file names.
func (c Conf) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir, path)
}
