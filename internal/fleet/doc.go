// Package fleet holds the nouns that the parts of launcherd share. It imports
// nothing of ours and does no I/O. They pass between the parts like this:
//
//	configuration  →  launcher   [Model], with its [Runtime]
//	gpu, tpu       →  launcher   [Inventory], of [Device]s, any of which may have a [Hold]
//	launcher       →  everyone   [State], in which each [WorkerID] has a [Placement] and an [Attempt]; and [Event]s
//	launcher       →  admission  [Routes]
//	gateway        →  admission  [Request]
//	monitor        →  admission  [Sample]
//	admission      →  launcher   [Usage]
//	admission      →  tuning     [Tally], for which it gets [Knobs], and the launcher an [Overlay]
package fleet
