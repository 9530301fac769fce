// Draws one timeline, and finds what lies at a point of the drawing.

import { svg } from "./dom.js";
import { clamp, formatSeconds, least, timeTicks } from "./numbers.js";

/** @import { TimelineState } from "./timeline-state.js" */
/** @import { Bar } from "./types.js" */

// Sizes are in pixels.
const LANE_NAMES = 62;
const LANE = 36;
const BAR = 26;
const AXIS = 20;
const TICK_GAP = 20;
/** The mean width of a letter in a bar's label. */
const LETTER = 6.8;
/** How far from a thin bar the pointer may be, and still point at it. */
const REACH = 6;
/** With more syncs than this, only those of the selected bar are drawn. */
const MOST_ARROWS = 12;

/**
 * @param {number} lane
 * @returns {string}
 */
export function laneName(lane) {
  return lane === 0 ? "host" : `stream ${lane - 1}`;
}

export class TimelineDrawing {
  /**
   * @param {SVGSVGElement} canvas
   * @param {TimelineState} state
   * @param {number} index Which of the state's timelines it shows.
   */
  constructor(canvas, state, index) {
    this.canvas = canvas;
    this.state = state;
    this.index = index;
    this.timeline = state.timelines[index];
    this.height = LANE * this.timeline.lanes;
    /** The width of the lanes, without their names. */
    this.width = 1;
    canvas.setAttribute("height", String(this.height + AXIS));
  }

  /**
   * @param {number} seconds
   * @returns {number} Its place, which is kept just outside the lanes if it is far beyond them.
   */
  x(seconds) {
    return clamp((this.width * (seconds - this.state.start)) / this.state.width, -REACH, this.width + REACH);
  }

  /**
   * @param {number} lane
   * @returns {number} The top of its bars.
   */
  y(lane) {
    return LANE * lane + 3;
  }

  /**
   * @param {MouseEvent} event
   * @returns {number}
   */
  secondsAt(event) {
    const x = event.clientX - this.canvas.getBoundingClientRect().left - LANE_NAMES;
    return this.state.start + this.state.width * clamp(x / this.width, 0, 1);
  }

  /**
   * The bar that the pointer means. A thin bar counts as wider than it is, and goes before a wide one beside it.
   * @param {MouseEvent} event
   * @returns {Bar | undefined}
   */
  barAt(event) {
    const lane = Math.floor((event.clientY - this.canvas.getBoundingClientRect().top) / LANE);
    const x = this.x(this.secondsAt(event));
    const distance = (/** @type {Bar} */ bar) => {
      const [left, right] = [this.x(bar.start), this.x(bar.end)];
      if (right - left >= REACH) return left <= x && x <= right ? REACH / 2 : Infinity;
      const fromMiddle = Math.abs(x - (left + right) / 2);
      return fromMiddle <= REACH ? fromMiddle : Infinity;
    };
    return least(this.state.lane(this.index, lane), distance);
  }

  /** @param {Bar[]} highlighted */
  draw(highlighted) {
    const { state } = this;
    this.width = Math.max(1, this.canvas.clientWidth - LANE_NAMES);
    const bars = state.bars[this.index].filter((bar) => bar.end >= state.start && bar.start <= state.end);
    const lanes = Array.from({ length: this.timeline.lanes }, (_, lane) => lane);
    const labelWidth = LETTER * formatSeconds(state.end, state.width / 10).length;
    const ticks = timeTicks(state.start, state.end, this.width / (labelWidth + TICK_GAP));
    // An inner `svg` cuts off what lies outside the window.
    const inside = svg("svg", { x: LANE_NAMES, width: this.width, height: this.height }, [
      ...lanes.map((lane) => svg("rect", { class: "track", y: this.y(lane), width: this.width, height: BAR })),
      ...ticks.map(({ seconds }) => svg("path", { class: "grid", d: `M${this.x(seconds)} 0V${this.height}` })),
      ...bars.map((bar) => this.box(bar, `bar ${bar.role}`)),
      ...bars.flatMap((bar) => this.label(bar)),
      ...bars.filter((bar) => bar.isCritical).map((bar) => this.box(bar, "critical", BAR + 1, 3)),
      ...this.nextStep(),
      ...this.arrows(highlighted),
      ...highlighted.map((bar) => this.box(bar, "highlight")),
    ]);
    const name = (/** @type {number} */ lane) => svg("text", { class: "soft", y: this.y(lane) + 17 }, [laneName(lane)]);
    this.canvas.replaceChildren(inside, ...lanes.map(name), ...ticks.flatMap((tick) => this.tickLabel(tick)));
  }

  /**
   * @param {Bar} bar
   * @param {string} classes
   * @returns {SVGElement} A rectangle as long as the bar, and at least a pixel.
   */
  box(bar, classes, offset = 0, height = BAR) {
    const x = this.x(bar.start);
    const width = Math.max(1, this.x(bar.end) - x);
    return svg("rect", {
      class: width < 3 ? `${classes} thin` : classes,
      x,
      y: this.y(bar.lane) + offset,
      width,
      height,
    });
  }

  /**
   * @param {Bar} bar
   * @returns {SVGElement[]} As much of its name as fits, if that is enough to read.
   */
  label(bar) {
    const [left, right] = [Math.max(0, this.x(bar.start)), Math.min(this.width, this.x(bar.end))];
    const { text, op } = this.timeline.actions[bar.action];
    const verb = bar.role === "helping" ? "runs " : bar.role === "launch" && op !== null ? "launch " : "";
    const letters = [...`${verb}${text}`];
    const room = Math.floor((right - left - 4) / LETTER);
    // The start of a launch's or a sync's label is the same for all, and tells nothing.
    if (letters.length > room && (room < 4 || bar.role === "launch")) return [];
    const shown = letters.length > room ? [...letters.slice(0, room - 1), "…"] : letters;
    return [svg("text", { class: "middle", x: (left + right) / 2, y: this.y(bar.lane) + 17 }, [shown.join("")])];
  }

  /**
   * @param {{seconds: number, label: string}} tick
   * @returns {SVGElement[]} Its label, unless that would stick out of the drawing.
   */
  tickLabel({ seconds, label }) {
    const x = this.x(seconds);
    if (x + (LETTER * label.length) / 2 > this.width) return [];
    return [svg("text", { class: "soft middle tick", x: LANE_NAMES + x, y: this.height + 13 }, [label])];
  }

  /** @returns {SVGElement[]} If steps run ahead, a line where the host starts on the next. */
  nextStep() {
    if (!this.timeline.runsAhead) return [];
    const x = this.x(this.state.lane(this.index, 0).at(-1)?.end ?? 0);
    const line = svg("path", { class: "next-step", d: `M${x} 0V${this.height}` });
    const words = "next step →";
    if (x + REACH + LETTER * words.length > this.width) return [line];
    return [line, svg("text", { class: "soft", x: x + REACH, y: this.y(0) + 17 }, [words])];
  }

  /**
   * An arrow for each sync, from the end of the op that is awaited to the action that could then go on.
   * @param {Bar[]} highlighted
   * @returns {SVGElement[]}
   */
  arrows(highlighted) {
    const { syncs } = this.timeline;
    const isWanted = (/** @type {number[]} */ sync) => highlighted.some((bar) => sync.includes(bar.action));
    const bars = this.state.bars[this.index];
    return (syncs.length > MOST_ARROWS ? syncs.filter(isWanted) : syncs).flatMap(([awaited, held]) => {
      const from = bars.find((bar) => bar.action === awaited && bar.role === "device");
      const to = bars.findLast((bar) => bar.action === held && (bar.role === "device" || bar.role === "stream-wait"));
      if (!from || !to) return [];
      const arrival = to.role === "device" ? to.start : to.end;
      if (from.end < this.state.start || arrival > this.state.end) return [];
      const [leaves, arrives] = to.lane > from.lane ? [BAR, 0] : [0, BAR];
      const d = `M${this.x(from.end)} ${this.y(from.lane) + leaves}L${this.x(arrival)} ${this.y(to.lane) + arrives}`;
      return [svg("path", { class: "arrow", d })];
    });
  }
}
