// Package fleet holds the nouns that the parts of launcherd share: devices,
// models, workers, routes and usage. It imports nothing of ours and does no I/O.
package fleet
