// Draws every trial's time. Trials that failed, or are too slow for the scale, get rows of their own above it, so
// that no mark stands at a time that is not its own.

import { svg } from "./dom.js";
import { formatSeconds, least, roundValues, timeTicks } from "./numbers.js";

/** @import { Trials } from "./types.js" */
/** @typedef {{trial: number, x: number, y: number, kind: "timed" | "off-scale" | "failed"}} Mark */

// Sizes are in pixels.
const TIME_LABELS = 68;
const PLOT_HEIGHT = 250;
const EXTRA_ROW = 22;
const BELOW_PLOT = 40;
const EDGE = 12;
/** How far from a mark the pointer may be, and still point at it. */
const MARK_REACH = 24;
/** With more trials than this, the dots are smaller. */
const MANY_TRIALS = 500;
/** A trial that takes at most this many times as long as the fastest is no outlier. */
const ALWAYS_ON_SCALE = 1.5;

export class TrialChart {
  /**
   * @param {SVGSVGElement} canvas
   * @param {Trials} trials
   */
  constructor(canvas, trials) {
    this.canvas = canvas;
    this.trials = trials;
    this.isSorted = false;
    /** Whether the scale is logarithmic, and reaches the slowest trial. */
    this.showsAll = false;
    this.times = trials.seconds.filter((seconds) => seconds !== null).sort((a, b) => a - b);
    this.usualLimit = this.limitWithoutOutliers();
    /** @type {Mark[]} From left to right. */
    this.marks = [];
    /** Holds the rings around the chosen trials, which change more often than the rest. */
    this.rings = svg("g");
  }

  /** @returns {number} The slowest time that is not far above nine tenths of the trials, or the baseline's. */
  limitWithoutOutliers() {
    const { times, trials } = this;
    const most = times[Math.floor(0.9 * (times.length - 1))];
    const fence = Math.max(most + (most - times[0]), ALWAYS_ON_SCALE * times[0]);
    const baseline = trials.baseline === null ? 0 : (trials.seconds[trials.baseline] ?? 0);
    return times.findLast((seconds) => seconds <= Math.max(fence, baseline)) ?? 0;
  }

  get hasOutliers() {
    return this.times[this.times.length - 1] > this.usualLimit;
  }

  /**
   * @param {MouseEvent} event
   * @returns {number | undefined}
   */
  trialAt(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const distance = (/** @type {Mark} */ mark) =>
      Math.hypot(event.clientX - left - mark.x, event.clientY - top - mark.y);
    const nearest = least(this.marks, distance);
    return nearest && distance(nearest) <= MARK_REACH ? nearest.trial : undefined;
  }

  draw() {
    const { trials, times } = this;
    const right = this.canvas.clientWidth - EDGE;
    const limit = this.showsAll ? times[times.length - 1] : this.usualLimit;
    const extraRows = [
      ...(times.length < trials.seconds.length ? ["failed"] : []),
      ...(this.hasOutliers && !this.showsAll ? ["off scale"] : []),
    ];
    const rowY = (/** @type {string} */ name) => EXTRA_ROW * (extraRows.indexOf(name) + 0.5);
    const top = EXTRA_ROW * extraRows.length + EDGE;
    const bottom = top + (times.length > 0 ? PLOT_HEIGHT : 0);
    const { y, ticks } = this.timeScale(limit, top, bottom);
    const last = Math.max(1, trials.seconds.length - 1);
    const x = (/** @type {number} */ place) => TIME_LABELS + EDGE + ((right - TIME_LABELS - EDGE) * place) / last;

    const order = trials.seconds.map((_, trial) => trial);
    const rankedBy = (/** @type {number} */ trial) => trials.seconds[trial] ?? Number.MAX_VALUE;
    if (this.isSorted) order.sort((a, b) => rankedBy(a) - rankedBy(b));
    this.marks = order.map((trial, place) => {
      const seconds = trials.seconds[trial];
      if (seconds === null) return { trial, x: x(place), y: rowY("failed"), kind: "failed" };
      if (seconds > limit) return { trial, x: x(place), y: rowY("off scale"), kind: "off-scale" };
      return { trial, x: x(place), y: y(seconds), kind: "timed" };
    });

    /** @type {(label: string, y: number, classes: string) => SVGElement[]} */
    const rule = (label, y, classes) => [
      svg("path", { class: classes, d: `M${TIME_LABELS} ${y}H${right + EDGE}` }),
      svg("text", { class: "soft end", x: TIME_LABELS - 6, y: y + 4 }, [label]),
    ];
    // Trials are numbered from 0, as in the run folder, and places from 1.
    const first = this.isSorted ? 1 : 0;
    const round = roundValues(0, last + first, Math.min(last, (right - TIME_LABELS) / 70));
    const numbers = [first, ...round.filter((number) => number > first)];
    const axisLabel = (/** @type {number} */ number) =>
      svg("text", { class: "soft middle place", x: x(number - first), y: bottom + 18 }, [String(number)]);
    const axisName = this.isSorted ? "place, from the fastest" : "trial";
    this.canvas.setAttribute("height", String(bottom + BELOW_PLOT));
    this.canvas.replaceChildren(
      ...extraRows.flatMap((name) => rule(name, rowY(name), "extra-row")),
      ...ticks.flatMap(({ seconds, label }) => rule(label, y(seconds), "grid")),
      ...numbers.map(axisLabel),
      svg("text", { class: "soft middle", x: x(last / 2), y: bottom + 35 }, [axisName]),
      ...this.plainMarks(),
      ...this.namedMarks(right),
      this.rings,
    );
  }

  /**
   * @param {number} limit The slowest time on the scale.
   * @param {number} top
   * @param {number} bottom
   * @returns {{y: (seconds: number) => number, ticks: {seconds: number, label: string}[]}}
   */
  timeScale(limit, top, bottom) {
    const fastest = this.times[0];
    if (fastest === undefined) return { y: () => bottom, ticks: [] };
    if (this.showsAll) {
      const [low, high] = [fastest / 1.2, limit * 1.2];
      const y = (/** @type {number} */ seconds) =>
        bottom - ((bottom - top) * Math.log(seconds / low)) / Math.log(high / low);
      const ticks = [0, 1, 2, 3, 4].map((quarter) => fastest * (limit / fastest) ** (quarter / 4));
      return { y, ticks: ticks.map((seconds) => ({ seconds, label: formatSeconds(seconds) })) };
    }
    const margin = Math.max(0.1 * (limit - fastest), 0.01 * fastest);
    const [low, high] = [Math.max(0, fastest - margin), limit + margin];
    return {
      y: (seconds) => bottom - ((bottom - top) * (seconds - low)) / (high - low),
      ticks: timeTicks(low, high, 7),
    };
  }

  /** @returns {SVGElement[]} One path for all the marks that look alike, as there may be many thousands. */
  plainMarks() {
    const shapes = { timed: "h0", "off-scale": "m0 -4l4 8h-8z", failed: "m-3.5 -3.5l7 7m0 -7l-7 7" };
    const size = this.marks.length > MANY_TRIALS ? "small" : "";
    /** @type {Map<string, string>} */
    const paths = new Map();
    for (const { trial, x, y, kind } of this.marks) {
      const classes = `mark ${kind} ${size} c${this.trials.classes[trial]}`;
      paths.set(classes, `${paths.get(classes) ?? ""}M${x} ${y}${shapes[kind]}`);
    }
    return [...paths].map(([classes, d]) => svg("path", { class: classes, d }));
  }

  /**
   * @param {number} right
   * @returns {SVGElement[]} The marks of the finalists, the baseline and the best trial.
   */
  namedMarks(right) {
    const { baseline, best, bestName, raced } = this.trials;
    /** @type {(mark: Mark, name: string, dy: number) => SVGElement} */
    const label = ({ x, y }, name, dy) => {
      const isNearRight = x > right - 80;
      const attributes = { class: `name ${isNearRight ? "end" : ""}`, x: x + (isNearRight ? -9 : 9), y: y + dy };
      return svg("text", attributes, [name]);
    };
    return this.marks.flatMap((mark) => {
      const { trial, x, y } = mark;
      if (trial === baseline) {
        return [
          svg("path", { class: "baseline-level", d: `M${TIME_LABELS} ${y}H${right + EDGE}` }),
          svg("path", { class: "baseline", d: `M${x} ${y - 7}l7 7l-7 7l-7 -7z` }),
          label(mark, trial === best ? "baseline, kept" : "baseline", -8),
        ];
      }
      if (trial === best) return [svg("circle", { class: "best", cx: x, cy: y, r: 6 }), label(mark, bestName, 17)];
      return trial in raced ? [svg("circle", { class: "finalist", cx: x, cy: y, r: 5.5 })] : [];
    });
  }

  /** @param {Record<string, number | undefined>} chosen The trial to ring, for each class of ring. */
  ring(chosen) {
    const rings = Object.entries(chosen).flatMap(([name, trial]) => {
      const mark = this.marks.find((mark) => mark.trial === trial);
      return mark
        ? [svg("rect", { class: `ring ${name}`, x: mark.x - 10, y: mark.y - 10, width: 20, height: 20, rx: 5 })]
        : [];
    });
    this.rings.replaceChildren(...rings);
  }
}
