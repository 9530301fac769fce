// Connects the timelines to the pointer, the keyboard and their controls.

import { drawAtEveryWidth, find, onKeys } from "./dom.js";
import { formatSeconds } from "./numbers.js";
import { barDetails } from "./timeline-details.js";
import { TimelineDrawing } from "./timeline-drawing.js";
import { TimelineState } from "./timeline-state.js";

/** @import { StoredTimeline } from "./types.js" */

/** A press that moves fewer pixels than this is a click. */
const SHORTEST_DRAG = 4;
/** How much a key or a button zooms, and how far it pans, in widths of the window. */
const ZOOM_STEP = 2;
const PAN_STEP = 0.25;
/** Turning the wheel by this many pixels zooms by a factor of two. */
const WHEEL_PER_DOUBLING = 200;

/**
 * A press of the pointer that has not been released.
 * @typedef {{x: number, windowStart: number, isDrag: boolean}} Press
 */

/**
 * @param {TimelineDrawing} drawing
 * @param {() => void} redraw
 */
function followPointer(drawing, redraw) {
  const { canvas, state } = drawing;
  /** @type {Press | undefined} */
  let press;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    press = { x: event.clientX, windowStart: state.start, isDrag: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (press) {
      const moved = event.clientX - press.x;
      press.isDrag ||= Math.abs(moved) >= SHORTEST_DRAG;
      if (!press.isDrag) return;
      state.showWindow(press.windowStart - (state.width * moved) / drawing.width, state.width);
    } else {
      const bar = drawing.barAt(event);
      if (bar === state.pointedAt) return;
      state.pointedAt = bar;
    }
    redraw();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.isDrag) {
      state.selected = undefined;
      state.select(drawing.barAt(event));
    }
    press = undefined;
    redraw();
  });
  canvas.addEventListener("pointercancel", () => {
    press = undefined;
  });
  canvas.addEventListener("pointerleave", () => {
    state.pointedAt = undefined;
    redraw();
  });
  canvas.addEventListener("dblclick", (event) => {
    if (state.selected) state.zoomToSelected();
    else state.zoom(ZOOM_STEP, drawing.secondsAt(event));
    redraw();
  });
  // The wheel alone always scrolls the page. A pinch on a touchpad arrives with Ctrl held.
  const turnWheel = (/** @type {WheelEvent} */ event) => {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) state.zoom(2 ** (-event.deltaY / WHEEL_PER_DOUBLING), drawing.secondsAt(event));
    else if (isSideways && state.width < state.extent) state.pan(event.deltaX / drawing.width);
    else return;
    event.preventDefault();
    redraw();
  };
  canvas.addEventListener("wheel", turnWheel, { passive: false });
}

/**
 * What each key does. The buttons do the same, and name their key in `data-key`.
 * @param {TimelineState} state
 * @returns {Record<string, (event: {shiftKey: boolean}) => void>}
 */
function timelineCommands(state) {
  const zoomIn = () => state.zoom(ZOOM_STEP);
  const zoomOut = () => state.zoom(1 / ZOOM_STEP);
  return {
    ArrowLeft: (event) => (event.shiftKey ? state.pan(-PAN_STEP) : state.stepAlong(-1)),
    ArrowRight: (event) => (event.shiftKey ? state.pan(PAN_STEP) : state.stepAlong(1)),
    ArrowUp: () => state.stepAcross(-1),
    ArrowDown: () => state.stepAcross(1),
    Enter: () => state.zoomToSelected(),
    Escape: () => {
      state.selected = undefined;
    },
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    // These four are as in Perfetto.
    w: zoomIn,
    s: zoomOut,
    a: () => state.pan(-PAN_STEP),
    d: () => state.pan(PAN_STEP),
    0: () => state.showWindow(0, state.extent),
    "[": () => state.showRank(state.rank - 1),
    "]": () => state.showRank(state.rank + 1),
  };
}

/**
 * Gives the tables of each action the times of the rank that is shown, as `actions` in timelines.rs does at first.
 * @param {TimelineState} state
 */
function listActions(state) {
  document.querySelectorAll(".each-action").forEach((table, timeline) => {
    const [starts, durations] = [".start", ".duration"].map((column) => table.querySelectorAll(column));
    starts.forEach((start, action) => {
      const own = state.bars[timeline].filter((bar) => bar.action === action && bar.role !== "helping");
      const bars = own.some((bar) => bar.role === "device") ? own.filter((bar) => bar.role === "device") : own;
      start.textContent = formatSeconds(bars[0].start);
      durations[action].textContent = formatSeconds(bars.reduce((sum, bar) => sum + bar.end - bar.start, 0));
    });
  });
}

/**
 * Brings all that surrounds the drawings up to date: the rank, the op, the steps' lengths and the window.
 * @param {TimelineState} state
 */
function describeView(state) {
  find("#rank", HTMLSelectElement).value = String(state.rank);
  for (const rank of document.querySelectorAll("#timelines .rank")) rank.textContent = String(state.rank);
  const { selected } = state;
  const op = selected && state.timelines[selected.timeline].actions[selected.action].op;
  find("#find-op", HTMLSelectElement).value = op ?? "";
  const showsAllRanks = find("#all-ranks", HTMLInputElement).checked;
  for (const rows of document.querySelectorAll("#shares tbody")) {
    rows.toggleAttribute("hidden", !showsAllRanks && rows.getAttribute("data-rank") !== String(state.rank));
  }
  document.querySelectorAll("#lanes .length").forEach((length, timeline) => {
    length.textContent = formatSeconds(state.bars[timeline].reduce((end, bar) => Math.max(end, bar.end), 0));
  });
  const [start, end] = [state.start, state.end].map((seconds) => formatSeconds(seconds, state.width / 10));
  find("#window", HTMLElement).textContent = state.width < state.extent ? `${start} to ${end}` : "the whole step";
  const thumb = find("#overview span", HTMLElement).style;
  thumb.left = `${(100 * state.start) / state.extent}%`;
  thumb.width = `${(100 * state.width) / state.extent}%`;
}

/** @param {StoredTimeline[]} timelines */
export function exploreTimelines(timelines) {
  const area = find("#lanes", HTMLElement);
  const rank = find("#rank", HTMLSelectElement);
  const state = new TimelineState(timelines, Number(rank.value));
  const canvases = [...area.querySelectorAll("svg")];
  const drawings = canvases.map((canvas, index) => new TimelineDrawing(canvas, state, index));
  const details = find("#bar-details", HTMLElement);
  const invitation = [...details.childNodes];

  let listedRank = state.rank;
  const redraw = () => {
    if (listedRank !== state.rank) listActions(state);
    listedRank = state.rank;
    const bar = state.pointedAt ?? state.selected;
    const counterparts = bar && state.counterparts(bar);
    for (const drawing of drawings) {
      const own = bar?.timeline === drawing.index ? [bar] : [];
      drawing.draw([...new Set([...own, ...(counterparts?.[drawing.index] ?? [])])]);
    }
    details.replaceChildren(...(bar ? barDetails(state, bar) : invitation));
    describeView(state);
  };

  const commands = timelineCommands(state);
  onKeys(area, commands);
  area.addEventListener("keydown", (event) => {
    redraw();
    const canvas = state.selected && canvases[state.selected.timeline];
    if (event.key.startsWith("Arrow")) canvas?.querySelector(".highlight")?.scrollIntoView({ block: "nearest" });
  });
  for (const drawing of drawings) followPointer(drawing, redraw);
  for (const button of document.querySelectorAll("#timelines [data-key]")) {
    button.addEventListener("click", () => {
      commands[button.getAttribute("data-key") ?? ""]({ shiftKey: false });
      redraw();
    });
  }
  rank.addEventListener("change", () => {
    state.showRank(Number(rank.value));
    redraw();
  });
  find("#all-ranks", HTMLInputElement).addEventListener("change", redraw);
  const op = find("#find-op", HTMLSelectElement);
  op.addEventListener("change", () => {
    state.goTo(op.value);
    redraw();
  });
  drawAtEveryWidth(area, redraw);
}
