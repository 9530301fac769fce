// The data that the page carries, as `timelines.rs` and `trials.rs` write it, and the state that is made of it.
// This file has only types, and is not part of the page.

/**
 * An action of a schedule that has a timeline.
 * @typedef {object} Action
 * @property {string} text What it does, in words.
 * @property {string | null} op Its op's name, which is the same in every schedule. A sync has none.
 */

/**
 * A bar as it is stored: its action, its lane, its role, its start and end in nanoseconds, and 1 if it is critical.
 * @typedef {[number, number, number, number, number, number]} StoredBar
 */

/**
 * @typedef {object} StoredTimeline
 * @property {string} name
 * @property {Action[]} actions
 * @property {[number, number][]} syncs The device op that each sync waits for, and the action that it holds back.
 * @property {boolean} runsAhead Whether the host goes on to the next step without waiting for the streams.
 * @property {number} lanes
 * @property {StoredBar[][]} ranks The bars of each rank. A modelled timeline has one list for all.
 */

/**
 * A stretch of time on one lane of one timeline. Lane 0 is the host, and the streams follow. Times are seconds.
 * @typedef {object} Bar
 * @property {number} timeline
 * @property {number} action
 * @property {number} lane
 * @property {string} role
 * @property {number} start
 * @property {number} end
 * @property {boolean} isCritical
 */

/**
 * The trials, with an entry for each in every list but `steps` and `choiceNames`. Times are seconds.
 * @typedef {object} Trials
 * @property {(number | null)[]} seconds The time that it is ranked by, or null if it failed.
 * @property {(number[] | null)[]} percentiles The 1st, 50th and 99th, corrected for drift as `seconds` is.
 * @property {number[]} samples
 * @property {number[]} classes The class that its time is in.
 * @property {(number | null)[][]} choices For each choice, the index of its value.
 * @property {number[][]} actions Indices into `steps`.
 * @property {[string, string, string | null][]} steps Each distinct action: who acts, what it does, and its op's name.
 * @property {[string, string[]][]} choiceNames Each choice's name and values.
 * @property {Record<number, string>} failures
 * @property {Record<number, string>} remarks
 * @property {Record<number, number>} raced The time in the race, of those that ran in it.
 * @property {number | null} baseline
 * @property {number | null} best
 * @property {string} bestName What the best trial is called, which depends on whether a race has confirmed it.
 * @property {string} source Where the times are from: "search" or "recording".
 */

export {};
