package batch

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/tidwall/gjson"

	"launcherd/internal/batch/rows"
)

// notes is a file with a line of JSON about each of some rows. It exists only once there is one.
type notes struct {
	path  string
	file  *os.File
	count int
}

func (n *notes) add(t task, more rows.Object) (err error) {
	if n.file == nil {
		if n.file, err = os.OpenFile(n.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
			return err
		}
	}
	note := fmt.Sprintf(`{"version":%d,"file":%s,"line":%d,"row":%d}`, formatVersion, rows.Quote(t.File), t.Line, t.number+1)
	if _, err := n.file.WriteString(append(rows.Members(note), more...).String() + "\n"); err != nil {
		return err
	}
	n.count++
	return nil
}

// keep drops the notes on rows that are not answered. A note is written ahead of
// its answer, so the two agree afterwards wherever the last run was cut off.
func (n *notes) keep(answered *set) error {
	old, err := os.Open(n.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer old.Close()
	file, err := renameio.NewPendingFile(n.path, renameio.WithTempDir(filepath.Dir(n.path)), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it has nothing to do after a success
	lines, kept := wholeLines(old), bufio.NewWriter(file)
	for lines.Scan() {
		if row := gjson.GetBytes(lines.Bytes(), "row").Int(); row > 0 && answered.has(int(row-1)) {
			_, _ = kept.Write(lines.Bytes()) // Flush reports it
			n.count++
		}
	}
	if err := errors.Join(lines.Err(), kept.Flush()); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func (n *notes) close() error {
	if n.file == nil {
		return nil
	}
	return n.file.Close()
}
