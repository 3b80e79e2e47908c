// The document that the daemon sends, as view.go makes it. Times are Unix milliseconds, and what is zero or empty is absent.

/**
 * @typedef {object} View
 * @property {number} now
 * @property {string} version
 * @property {boolean} [limited] the key may use only some models
 * @property {string[]} [notices]
 * @property {Hardware} hardware
 * @property {Model[]} [models]
 * @property {NodeEvent[]} [events] the newest first
 */

/**
 * @typedef {object} Hardware
 * @property {"gpu" | "tpu" | "cpu"} [kind]
 * @property {boolean} [saved]
 * @property {string} [driver]
 * @property {string} [cuda]
 * @property {Group[]} [groups]
 */

/**
 * @typedef {object} Group
 * @property {string[]} [links] the grades among its devices, the best first
 * @property {Device[]} devices
 */

/**
 * @typedef {object} Device
 * @property {number} index
 * @property {string} [name]
 * @property {number} numa negative if not known
 * @property {number} [memory]
 * @property {number} [used]
 * @property {number} [busy] from 0 to 1
 * @property {number} [celsius]
 * @property {number} [watts]
 * @property {Record<number, string>} [links]
 * @property {"cordon" | "lease" | "quarantine" | "held"} [hold]
 * @property {string} [reason] completes "GPU 3 is"
 * @property {string[]} [warnings] each completes "GPU 3"
 */

/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string} [source]
 * @property {string[]} [aliases]
 * @property {string} state
 * @property {Point} gauges as of now
 * @property {string[]} [warnings]
 * @property {Replica[]} [workers]
 * @property {Point[]} [points]
 */

/**
 * @typedef {object} Replica
 * @property {string} id
 * @property {string} [pool]
 * @property {string} state
 * @property {number} [since]
 * @property {number[]} [devices]
 * @property {number} in_flight
 * @property {number} restarts
 * @property {string} [detail]
 * @property {boolean} [blocked]
 * @property {string} [failure]
 * @property {number} [retry_at]
 */

/**
 * @typedef {object} Point
 * @property {number} at
 * @property {number} [window]
 * @property {number} [in_flight]
 * @property {number} [queued]
 * @property {number} [admitted]
 * @property {number} [refused]
 * @property {number} [generated]
 * @property {number} [read]
 * @property {boolean} [blind]
 * @property {number} [streams]
 * @property {number} [first_token]
 * @property {number} [in_engine]
 */

/**
 * @typedef {object} NodeEvent
 * @property {number} at
 * @property {string} kind
 * @property {string} [model]
 * @property {string} text
 * @property {boolean} [trouble]
 */

/**
 * The stretch of time that the charts show.
 * @typedef {object} Frame
 * @property {number} now
 * @property {number} span
 * @property {number} [cursor] where the pointer is over a chart, from 0 to 1
 */

export {};
