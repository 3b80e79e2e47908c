package doctor

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	goruntime "runtime"
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/systemd"
	"launcherd/internal/version"
)

const (
	bundleVersion = 1

	// With six files and maxStarts logs, these keep a bundle under 32 MiB before it is compressed.
	maxFile = 4 << 20
	maxLog  = 256 << 10
)

// neverShared is what every bundle says that it lacks.
var neverShared = []string{
	"the configuration's own text, keys, certificates, stages' fields, and the values of variables",
	"the values in command lines, but for numbers and those of flags such as --dtype",
	"the log of any engine that has served, and each line quoted from one, since requests can be printed there",
	"the journal, what plugins have said, and the messages of events that may quote a file or a plugin",
	"requests' ids and tenants, and the names of other programs on the devices",
}

// A bundle is an archive in the making.
type bundle struct {
	redactor
	files   map[string][]byte
	logs    map[string]string // whose each is, by its file
	leftOut []string
}

// WriteBundle writes a support archive, as a gzipped tar, that holds no secret and no prompt.
func (f *Facts) WriteBundle(w io.Writer, now time.Time) error {
	b := &bundle{redactor: redactor{values: map[string]bool{}}, files: map[string][]byte{}, logs: map[string]string{}, leftOut: slices.Clone(neverShared)}

	// The redactor learns every value before it is given any text.
	configuration := sharedConfig(f.setup.config, &b.redactor)
	for _, value := range environOf(fleet.Model{}) {
		if value.Secret {
			b.hide(value.Text)
		}
	}
	for _, value := range systemd.ParseEnvironment(string(f.setup.environment)) {
		b.hide(value)
	}
	for _, s := range f.history.starts { // which may have had other settings than today's
		b.args(s.argv[max(0, slices.IndexFunc(s.argv, flagName.MatchString)):])
	}
	for _, m := range f.setup.config.Models { // an engine's command line has its name, which is no secret
		delete(b.values, m.Name)
	}

	hw := f.hardware
	b.add("findings.json", each(f.Findings(), sharedFinding), nil)
	b.add("versions.json", object{
		"launcherctl": version.Number, "launcherd": f.daemon.status.Version, "go": goruntime.Version(), "arch": goruntime.GOARCH, "kernel": hw.kernel, "os": hw.system,
		"driver": hw.inventory.Driver, "driver_module": hw.module, "driver_library": hw.library, "cuda": hw.inventory.CUDA, "runtimes": each(f.runtimes, sharedRuntime),
	}, nil)
	b.add("devices.json", object{"kind": hw.inventory.Kind, "devices": each(hw.inventory.Devices, sharedDevice)}, hw.err)
	b.add("status.json", sharedStatus(f.daemon.status), f.daemon.err)
	b.add("events.json", each(f.history.events, sharedEvent), f.history.err)
	if f.setup.read() {
		b.add("configuration.json", configuration, nil)
		b.addLogs(f.history.starts)
	} else {
		b.leftOut = append(b.leftOut, "configuration.json and all logs: the configuration cannot be read, so its secrets are not known")
	}
	b.add("manifest.json", object{"version": bundleVersion, "made": now.UTC(), "files": slices.Sorted(maps.Keys(b.files)), "logs": b.logs, "left_out": b.leftOut}, nil)
	return b.write(w, now)
}

// add makes v a file, unless there is a reason why it is not known.
func (b *bundle) add(name string, v any, unknown error) {
	text, err := b.json(v)
	if len(text) > maxFile {
		err = fmt.Errorf("it is over %d MiB", maxFile>>20)
	}
	if err = errors.Join(unknown, err); err != nil {
		b.leftOut = append(b.leftOut, name+": "+err.Error())
		return
	}
	b.files[name] = text
}

func (b *bundle) addLogs(starts []start) {
	for _, s := range starts {
		if s.err != nil {
			b.leftOut = append(b.leftOut, "the log of "+s.name+": "+s.err.Error())
			continue
		}
		log := []byte(b.log(s.log))
		if len(log) > maxLog {
			_, log, _ = bytes.Cut(log[len(log)-maxLog:], []byte("\n"))
			b.leftOut = append(b.leftOut, "the beginning of the log of "+s.name)
		}
		name := fmt.Sprintf("failed-starts/%02d.log", len(b.logs)+1)
		b.files[name], b.logs[name] = log, s.name
	}
}

// BundleName returns the name of a bundle's file, which less its ending is that of the folder inside.
func BundleName(now time.Time) string {
	return "launcherd-bundle-" + now.UTC().Format("20060102T150405Z") + ".tar.gz"
}

func (b *bundle) write(w io.Writer, now time.Time) error {
	zipped := gzip.NewWriter(w)
	archive, dir := tar.NewWriter(zipped), strings.TrimSuffix(BundleName(now), ".tar.gz")
	for _, name := range slices.Sorted(maps.Keys(b.files)) {
		err := archive.WriteHeader(&tar.Header{Name: dir + "/" + name, Mode: 0o600, Size: int64(len(b.files[name])), ModTime: now.Truncate(time.Second)})
		if err == nil {
			_, err = archive.Write(b.files[name])
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}
