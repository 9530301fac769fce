// The figures of one bar, beside those of the same op in the other timeline.

import { html } from "./dom.js";
import { formatSeconds } from "./numbers.js";
import { laneName } from "./timeline-drawing.js";

/** @import { TimelineState } from "./timeline-state.js" */
/** @import { Bar } from "./types.js" */

/** @type {Record<string, string>} */
const MEANINGS = {
  device: "device op",
  helping: "device op, which the host ran itself",
  host: "host op",
  post: "post",
  "message-wait": "wait for messages",
  launch: "the host's call that queues it",
  "stream-wait": "wait for a stream",
};

/**
 * @param {TimelineState} state
 * @param {number} timeline
 * @param {Bar[]} bars The parts of one action, in order of time.
 * @param {string} title What the table's title calls it.
 * @returns {HTMLElement}
 */
function detailsRow(state, timeline, bars, title) {
  const name = html("th", {}, [state.timelines[timeline].name]);
  if (bars.length === 0) return html("tr", {}, [name, html("td", { class: "soft", colspan: 4 }, ["no counterpart"])]);
  const { start, lane } = bars[0];
  const seconds = bars.reduce((sum, bar) => sum + bar.end - bar.start, 0);
  const helping = bars[bars.length - 1].end - start - seconds;
  const { text } = state.timelines[timeline].actions[bars[0].action];
  const hostEnd = state.lane(timeline, 0).at(-1)?.end ?? 0;
  const isCarriedOver = state.timelines[timeline].runsAhead && bars.some((bar) => bar.end > hostEnd);
  const remarks = [
    ...(text === title ? [] : [`as ${text}`]),
    ...(bars.some((bar) => bar.isCritical) ? ["on the critical path"] : []),
    ...(isCarriedOver ? ["ends during the next step"] : []),
    ...(bars.length > 1 ? [`not counting ${formatSeconds(helping)} in which the host ran device ops`] : []),
  ];
  return html("tr", {}, [
    name,
    html("td", { class: "lane" }, [laneName(lane)]),
    html("td", { class: "number start" }, [formatSeconds(start, seconds / 2)]),
    html("td", { class: "number duration" }, [formatSeconds(seconds)]),
    html("td", { class: "soft" }, [remarks.join("; ")]),
  ]);
}

/**
 * @param {TimelineState} state
 * @param {Bar} bar
 * @returns {HTMLElement[]}
 */
export function barDetails(state, bar) {
  const { text } = state.timelines[bar.timeline].actions[bar.action];
  const title = html("p", {}, [
    html("span", { class: `key ${bar.role}` }),
    html("b", {}, [text]),
    html("span", { class: "soft" }, [` · ${MEANINGS[bar.role]}`]),
  ]);
  const head = html("tr", {}, [
    html("td"),
    html("th", {}, ["lane"]),
    html("th", { class: "number" }, ["start"]),
    html("th", { class: "number" }, ["duration"]),
    html("td"),
  ]);
  const rows = state.counterparts(bar).map((bars, timeline) => detailsRow(state, timeline, bars, text));
  return [title, html("table", {}, [head, ...rows])];
}
