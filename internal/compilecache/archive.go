package compilecache

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// Triton lists the files of each kernel by absolute path, and compiles it again
// if they are not there. So such a list records the folder that it was made in.
const (
	tritonList = "__grp__"
	originKey  = "LAUNCHERD.origin"
)

func pack(dir, archive string) error {
	if err := os.MkdirAll(filepath.Dir(archive), 0o700); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(archive, renameio.WithTempDir(filepath.Dir(archive)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it does nothing after a success
	buffer := bufio.NewWriterSize(file, 1<<20)
	w := tar.NewWriter(buffer)
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !worthKeeping(entry) {
			return err
		}
		return add(w, dir, name)
	})
	if err := cmp.Or(err, w.Close(), buffer.Flush()); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func add(w *tar.Writer, dir, name string) error {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if strings.HasPrefix(path.Base(name), tritonList) {
		header.PAXRecords = map[string]string{originKey: dir}
	}
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return err
}

func unpack(archive, dir string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for r := tar.NewReader(bufio.NewReaderSize(file, 1<<20)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := extract(root, header, r); err != nil {
			return err
		}
	}
}

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	if origin := header.PAXRecords[originKey]; origin != "" {
		list, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		content = bytes.NewReader(bytes.ReplaceAll(list, []byte(origin), []byte(root.Name())))
	}
	if err := root.MkdirAll(path.Dir(header.Name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, header.FileInfo().Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close(), root.Chtimes(header.Name, time.Time{}, header.ModTime))
}
