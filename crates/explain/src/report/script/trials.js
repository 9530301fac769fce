// Connects the chart of trials and their comparison to the pointer, the keyboard and their controls.

import { drawAtEveryWidth, find, onKeys } from "./dom.js";
import { clamp, formatSeconds } from "./numbers.js";
import { TrialChart } from "./trial-chart.js";
import { compareTrials, trialName } from "./trial-comparison.js";

/** @import { Trials } from "./types.js" */

/** How many trials Page Up and Page Down move by. */
const PAGE_OF_TRIALS = 20;

/** @param {Trials} trials */
export function exploreTrials(trials) {
  const area = find("#trial-chart", HTMLElement);
  const chart = new TrialChart(find("#trial-chart svg", SVGSVGElement), trials);
  const fields = [find("#inspected", HTMLInputElement), find("#compared", HTMLInputElement)];
  /** The trial that is inspected, and the one that it is compared with. */
  const pair = fields.map((field) => Number(field.value));

  /** @param {number} [pointedAt] */
  const point = (pointedAt) => {
    chart.ring({ compared: pair[1], inspected: pair[0], pointed: pointedAt });
    const trial = pointedAt ?? pair[0];
    const seconds = trials.seconds[trial];
    const outcome =
      seconds === null
        ? trials.failures[trial]
        : `${formatSeconds(seconds)}, place ${chart.times.indexOf(seconds) + 1} in the ${trials.source}`;
    find("#trial-readout", HTMLElement).textContent = `${trialName(trials, trial)}: ${outcome}`;
  };
  const compare = () => {
    find("#comparison", HTMLElement).replaceChildren(...compareTrials(trials, pair));
    point();
  };
  /** @type {(side: number, trial: number | undefined) => void} */
  const choose = (side, trial) => {
    if (trial === undefined) return;
    pair[side] = trial;
    fields[side].value = String(trial);
    compare();
  };
  const redraw = () => {
    chart.draw();
    point();
  };

  /** @type {(side: number, trial: number | undefined) => void} */
  const chooseInChart = (side, trial) => {
    choose(side, trial);
    if (trial !== undefined) find("#comparison tbody tr", HTMLElement).scrollIntoView({ block: "nearest" });
  };

  area.addEventListener("pointermove", (event) => point(chart.trialAt(event)));
  area.addEventListener("pointerleave", () => point());
  area.addEventListener("click", (event) => chooseInChart(event.shiftKey ? 1 : 0, chart.trialAt(event)));
  const step = (/** @type {number} */ by) => () => {
    const place = chart.marks.findIndex((mark) => mark.trial === pair[0]);
    chooseInChart(0, chart.marks[clamp(place + by, 0, chart.marks.length - 1)].trial);
  };
  onKeys(area, {
    ArrowLeft: step(-1),
    ArrowRight: step(1),
    PageUp: step(-PAGE_OF_TRIALS),
    PageDown: step(PAGE_OF_TRIALS),
    Home: step(-Infinity),
    End: step(Infinity),
    Enter: () => chooseInChart(1, pair[0]),
  });
  fields.forEach((field, side) => {
    field.addEventListener("input", () => {
      if (field.validity.valid) choose(side, field.valueAsNumber);
    });
  });
  for (const button of document.querySelectorAll("button[data-compare]")) {
    button.addEventListener("click", () => choose(1, Number(button.getAttribute("data-compare"))));
  }
  // The tables of the race and of the failures link to their trials.
  for (const link of document.querySelectorAll("a[data-trial]")) {
    link.addEventListener("click", () => choose(0, Number(link.getAttribute("data-trial"))));
  }

  const [sorted, showsAll] = [find("#sorted", HTMLInputElement), find("#whole-range", HTMLInputElement)];
  showsAll.parentElement?.toggleAttribute("hidden", !chart.hasOutliers);
  for (const box of [sorted, showsAll]) {
    box.addEventListener("change", () => {
      chart.isSorted = sorted.checked;
      chart.showsAll = showsAll.checked;
      redraw();
    });
  }
  drawAtEveryWidth(area, redraw);
  compare();
}
