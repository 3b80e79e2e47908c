package record

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"launcherd/internal/stored"
)

// LogLimit is the size at which a log is set aside and begun anew. One older
// part is kept, so an attempt's output takes at most twice this.
const LogLimit = 16 << 20

// LogPath returns the file that the engine's output goes to.
func (r Record) LogPath() string { return r.path("output.log") }

func (r Record) olderLogPath() string { return r.LogPath() + ".1" }

// A LogWriter appends to a record's log.
type LogWriter struct {
	record      Record
	file        *os.File
	size, limit int
}

// OpenLog returns a writer that keeps each part of the log within limit bytes.
func (r Record) OpenLog(limit int) *LogWriter { return &LogWriter{record: r, limit: limit} }

// Write never fails. On a full disk it is better to lose lines than to block
// the engine on its pipe, and a later write may find room again.
func (w *LogWriter) Write(p []byte) (int, error) {
	if w.size > 0 && w.size+len(p) > w.limit {
		w.Close()
		_ = os.Rename(w.record.LogPath(), w.record.olderLogPath()) // if it fails, the log is cut instead
	}
	if w.file == nil {
		w.file, _ = os.OpenFile(w.record.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, stored.Mode)
	}
	n, _ := w.file.Write(p) // a nil file writes nothing
	w.size += n
	return len(p), nil
}

// Close closes the log's file.
func (w *LogWriter) Close() error {
	file := w.file
	w.file, w.size = nil, 0
	return file.Close()
}

// Tail returns the log's last limit bytes, and the offset at which to follow it.
func (r Record) Tail(limit int64) (text []byte, next int64, err error) {
	text, next, err = readEnd(r.LogPath(), 0, limit)
	if err != nil {
		return nil, 0, err
	}
	older, _, err := readEnd(r.olderLogPath(), 0, limit-int64(len(text)))
	return append(older, text...), next, err
}

// Follow returns what the log has gained since an offset that it or Tail gave.
func (r Record) Follow(offset int64) (text []byte, next int64, err error) {
	text, next, err = readEnd(r.LogPath(), offset, LogLimit)
	if err != nil || next >= offset {
		return text, next, err
	}
	// The file is shorter than it was, so the one that we were reading has been set aside.
	older, _, err := readEnd(r.olderLogPath(), offset, LogLimit)
	if err != nil {
		return nil, offset, err
	}
	text, next, err = readEnd(r.LogPath(), 0, LogLimit)
	return append(older, text...), next, err
}

// readEnd reads at most the last limit bytes of what lies after offset. A missing file is empty.
func readEnd(path string, offset, limit int64) (text []byte, size int64, err error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	if size, err = f.Seek(0, io.SeekEnd); err != nil {
		return nil, 0, err
	}
	start := min(size, max(offset, size-limit))
	text = make([]byte, size-start)
	_, err = f.ReadAt(text, start)
	return text, size, err
}
