// What the timelines show: a rank, a window of time, and a selected bar. All timelines share the three.

import { clamp, least } from "./numbers.js";

/** @import { Bar, StoredTimeline } from "./types.js" */

/** In the order of `Role` in `timeline/bars.rs`. Each is also a class of the style sheet. */
const ROLES = ["device", "helping", "host", "post", "message-wait", "launch", "stream-wait"];
/** Times are stored in nanoseconds, so a narrower window would show nothing more. */
const NARROWEST_WINDOW = 2e-8;

/**
 * @param {Bar} bar
 * @returns {number}
 */
function middleOf(bar) {
  return (bar.start + bar.end) / 2;
}

export class TimelineState {
  /**
   * @param {StoredTimeline[]} timelines
   * @param {number} rank
   */
  constructor(timelines, rank) {
    this.timelines = timelines;
    this.ranks = Math.max(...timelines.map((timeline) => timeline.ranks.length));
    const ends = timelines.flatMap((timeline) => timeline.ranks.flat()).map((bar) => bar[4] * 1e-9);
    /** The end of the longest step on any rank, so that the axis stays as it is when the rank changes. */
    this.extent = 1.01 * ends.reduce((a, b) => Math.max(a, b), NARROWEST_WINDOW);
    this.start = 0;
    this.end = this.extent;
    this.rank = rank;
    /** @type {Bar[][]} For each timeline, the bars of the rank. */
    this.bars = [];
    /** @type {Bar | undefined} */
    this.selected = undefined;
    /** @type {Bar | undefined} The bar under the pointer. */
    this.pointedAt = undefined;
    /** Whether the window was made to fit the selected bar, and has not been moved since. */
    this.fitsSelected = false;
    this.showRank(rank);
  }

  /**
   * The selected action stays selected, and the window follows it to when the new rank ran it.
   * @param {number} rank
   */
  showRank(rank) {
    this.rank = clamp(rank, 0, this.ranks - 1);
    this.bars = this.timelines.map(({ ranks }, timeline) =>
      (ranks[this.rank] ?? ranks[0]).map(([action, lane, role, start, end, critical]) => {
        return {
          timeline,
          action,
          lane,
          role: ROLES[role],
          start: start * 1e-9,
          end: end * 1e-9,
          isCritical: !!critical,
        };
      }),
    );
    const old = this.selected;
    this.pointedAt = undefined;
    if (!old) return;
    // The host need not have run the same device ops itself on this rank.
    const own = this.bars[old.timeline].filter((bar) => bar.action === old.action);
    const alike = own.filter((bar) => bar.role === old.role);
    this.selected = least(alike, (bar) => bar.start - bar.end) ?? own.at(-1);
    if (this.fitsSelected) this.zoomToSelected();
    else if (this.selected) this.showWindow(this.start + middleOf(this.selected) - middleOf(old), this.width);
  }

  /**
   * Shows `width` seconds from `start`, or the nearest window that lies within the step.
   * @param {number} start
   * @param {number} width
   */
  showWindow(start, width) {
    const possible = clamp(width, NARROWEST_WINDOW, this.extent);
    this.start = clamp(start, 0, this.extent - possible);
    this.end = this.start + possible;
    this.fitsSelected = false;
  }

  get width() {
    return this.end - this.start;
  }

  /**
   * Magnifies by `factor`. The time `fixed` stays where it is: by default, the selected bar or else the middle.
   * @param {number} factor
   * @param {number} [fixed]
   */
  zoom(factor, fixed) {
    const middle = this.selected ? middleOf(this.selected) : -1;
    const around = fixed ?? (this.start <= middle && middle <= this.end ? middle : this.start + this.width / 2);
    const width = clamp(this.width / factor, NARROWEST_WINDOW, this.extent);
    this.showWindow(around - ((around - this.start) * width) / this.width, width);
  }

  /** @param {number} share How far to move, in widths of the window. */
  pan(share) {
    this.showWindow(this.start + share * this.width, this.width);
  }

  /** Gives the selected bar the middle half of the window. */
  zoomToSelected() {
    if (!this.selected) return;
    const { start, end } = this.selected;
    const width = Math.max(2 * (end - start), NARROWEST_WINDOW);
    this.showWindow((start + end - width) / 2, width);
    this.fitsSelected = true;
  }

  /**
   * Selects a bar, and moves the window to it if it is out of sight.
   * @param {Bar | undefined} bar
   */
  select(bar) {
    if (!bar) return;
    this.selected = bar;
    this.fitsSelected = false;
    this.pointedAt = undefined;
    if (bar.end < this.start || bar.start > this.end) this.showWindow(bar.start - this.width / 4, this.width);
  }

  /**
   * Selects an op and zooms to it. If this rank lacks the op, the next rank that has it is shown.
   * @param {string} op
   */
  goTo(op) {
    this.selected = undefined;
    for (let tried = 0; op && tried < this.ranks; tried++) {
      const found = this.timelines.map((_, timeline) => this.barsOfOp(timeline, op)).findLast((bars) => bars.length);
      if (found) {
        this.select(least(found, (bar) => bar.start - bar.end));
        return this.zoomToSelected();
      }
      this.showRank((this.rank + 1) % this.ranks);
    }
  }

  /**
   * @param {number} timeline
   * @param {number} lane
   * @returns {Bar[]} In order of time.
   */
  lane(timeline, lane) {
    return this.bars[timeline].filter((bar) => bar.lane === lane);
  }

  /** @param {number} by How many bars later in its lane the new selection is. */
  stepAlong(by) {
    const bars = this.lane(this.selected?.timeline ?? 0, this.selected?.lane ?? 0);
    const place = this.selected ? bars.indexOf(this.selected) + by : bars.findIndex((bar) => bar.end >= this.start);
    this.select(bars[clamp(place, 0, bars.length - 1)]);
  }

  /** @param {number} by How many lanes further down the new selection is. The timelines' lanes count as one list. */
  stepAcross(by) {
    const from = this.selected;
    if (!from) return this.stepAlong(0);
    const lanes = this.timelines
      .flatMap(({ lanes }, timeline) => Array.from({ length: lanes }, (_, lane) => this.lane(timeline, lane)))
      .filter((bars) => bars.length > 0);
    const bars = lanes[lanes.findIndex((bars) => bars.includes(from)) + by] ?? [];
    const middle = middleOf(from);
    this.select(least(bars, (bar) => Math.max(bar.start - middle, middle - bar.end)));
  }

  /**
   * The bars in which an op does its work: on its stream if it has one, and otherwise on the host.
   * @param {number} timeline
   * @param {string} op
   * @returns {Bar[]}
   */
  barsOfOp(timeline, op) {
    const { actions } = this.timelines[timeline];
    const isWork = (/** @type {Bar} */ bar) => bar.role !== "launch" && bar.role !== "helping";
    return this.bars[timeline].filter((bar) => actions[bar.action].op === op && isWork(bar));
  }

  /**
   * For each timeline, the bars that show the same thing as `bar`. The host's action has several if the host ran
   * device ops in the middle of it.
   * @param {Bar} bar
   * @returns {Bar[][]}
   */
  counterparts(bar) {
    const { op } = this.timelines[bar.timeline].actions[bar.action];
    return this.timelines.map(({ actions }, timeline) => {
      if (op !== null && bar.role !== "launch") return this.barsOfOp(timeline, op);
      const isSame = (/** @type {Bar} */ other) =>
        op === null ? timeline === bar.timeline && other.action === bar.action : actions[other.action].op === op;
      return this.bars[timeline].filter((other) => other.role === bar.role && isSame(other));
    });
  }
}
