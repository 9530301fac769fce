// Two trials side by side: their times, their choices and their actions.

import { align } from "./align.js";
import { html } from "./dom.js";
import { formatSeconds } from "./numbers.js";

/** @import { Trials } from "./types.js" */

/**
 * @param {Trials} trials
 * @param {number} trial
 * @returns {string} Such as "Trial 0, baseline".
 */
export function trialName(trials, trial) {
  const parts = [`Trial ${trial}`];
  if (trial === trials.baseline) parts.push("baseline");
  if (trial === trials.best) parts.push(trial === trials.baseline ? "kept" : trials.bestName);
  if (parts.length === 1 && trial in trials.raced) parts.push("finalist");
  if (trial in trials.failures) parts.push("failed");
  return parts.join(", ");
}

/**
 * @param {string} source
 * @returns {HTMLElement}
 */
function sourceTag(source) {
  return html("span", { class: `source ${source}` }, [source]);
}

/**
 * The rows of times. One that says nothing about either trial is left out.
 * @param {Trials} trials
 * @param {number[]} pair
 * @returns {HTMLElement[]}
 */
function timeRows(trials, pair) {
  /** @type {(heading: (Node | string)[], cell: (trial: number) => string | undefined) => HTMLElement[]} */
  const row = (heading, cell) => {
    const cells = pair.map(cell);
    if (!cells.some(Boolean)) return [];
    return [html("tr", {}, [html("th", {}, heading), ...cells.map((text) => html("td", {}, [text || "–"]))])];
  };
  /** @type {(times: Record<number, number | null>) => (trial: number) => string | undefined} */
  const time = (times) => (trial) => {
    const [own, other] = [times[trial], times[pair[1]]];
    if (!own) return undefined;
    if (!other || trial === pair[1]) return formatSeconds(own);
    return `${formatSeconds(own)} (${own < other ? "−" : "+"}${(100 * Math.abs(own / other - 1)).toFixed(1)}%)`;
  };
  const spread = (/** @type {number} */ trial) => {
    const [low, median, high] = trials.percentiles[trial]?.map((seconds) => formatSeconds(seconds)) ?? [];
    const samples = trials.samples[trial] > 1 ? `, ${trials.samples[trial]} samples` : "";
    return median && `${low} to ${high}, median ${median}${samples}`;
  };
  return [
    ...row(["failure"], (trial) => trials.failures[trial]),
    ...row(["time ", sourceTag("race")], time(trials.raced)),
    ...row(["time ", sourceTag(trials.source)], time(trials.seconds)),
    ...row(["spread ", sourceTag(trials.source)], spread),
    ...row(["remarks"], (trial) => trials.remarks[trial]),
  ];
}

/**
 * @param {Trials} trials
 * @param {number[]} pair
 * @returns {HTMLElement[]}
 */
function choiceRows(trials, pair) {
  return trials.choiceNames.flatMap(([name, values], choice) => {
    const made = pair.map((trial) => trials.choices[trial][choice]);
    if (made.every((value) => value === null)) return [];
    const cells = made.map((value) => html("td", {}, [value === null ? "–" : values[value]]));
    return [html("tr", { class: made[0] === made[1] ? "" : "differs" }, [html("th", {}, [name]), ...cells])];
  });
}

/**
 * @param {Trials} trials
 * @param {number[]} pair
 * @returns {HTMLElement[]}
 */
function actionRows(trials, pair) {
  const [left, right] = pair.map((trial) => trials.actions[trial]);
  // An op lines up with itself, even if it is on another stream or has another implementation.
  const identity = (/** @type {number} */ step) => trials.steps[step][2] ?? trials.steps[step][1];
  const rows = align(left.map(identity), right.map(identity)).map(([i, j]) => [left[i], right[j]]);
  const cell = (/** @type {number | undefined} */ step) => {
    if (step === undefined) return html("td", { class: "absent" });
    const [lane, text] = trials.steps[step];
    return html("td", {}, [html("span", { class: "lane" }, [lane]), " ", text]);
  };
  return rows.map((steps) => html("tr", { class: steps[0] === steps[1] ? "" : "differs" }, steps.map(cell)));
}

/**
 * @param {Trials} trials
 * @param {number[]} pair The trial that is inspected, and the one that it is compared with.
 * @returns {HTMLElement[]}
 */
export function compareTrials(trials, pair) {
  const names = () => pair.map((trial) => html("th", { scope: "col" }, [trialName(trials, trial)]));
  const figures = html("table", { class: "figures" }, [
    html("thead", {}, [html("tr", {}, [html("td"), ...names()])]),
    html("tbody", {}, [...timeRows(trials, pair), ...choiceRows(trials, pair)]),
  ]);
  const rows = actionRows(trials, pair);
  const isSame = rows.every((row) => !row.classList.contains("differs"));
  const caption = isSame ? "Their actions are the same." : "Their actions in order, with the differences marked.";
  const actions = html("table", { class: "actions" }, [
    html("thead", {}, [html("tr", {}, names())]),
    html("tbody", {}, rows),
  ]);
  return [figures, html("p", { class: "note" }, [caption]), html("div", { class: "scroll", tabindex: 0 }, [actions])];
}
