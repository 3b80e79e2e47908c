// Package gpu turns a node's NVIDIA GPUs into plain values: an inventory that is
// probed from the driver or read from a saved file, and the environment that
// confines a worker to some of its devices.
//
// It needs no cgo. The driver's library can hang or kill its caller, so only the
// child process that a [Prober] runs ever loads it.
package gpu
