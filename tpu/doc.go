// Package tpu turns a host's Google TPUs into plain values: an inventory that is
// read from sysfs, and the environment that confines a worker to some of its chips.
//
// It never opens a chip, which would take it from a worker that is starting, and
// never asks the cloud's metadata service.
package tpu
