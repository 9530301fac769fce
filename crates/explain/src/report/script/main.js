// Brings a report to life. All that it says in words and tables is in the page already.

import { exploreTimelines } from "./timelines.js";
import { exploreTrials } from "./trials.js";

/**
 * Calls `explore` with the data of a section, if the page has that section.
 * @template T
 * @param {string} id
 * @param {(data: T) => void} explore
 */
function withData(id, explore) {
  const text = document.getElementById(id)?.textContent;
  if (text) explore(JSON.parse(text));
}

/** In a notebook's frame, a link to a place in this page would load the notebook itself. */
function keepLinksInFrame() {
  for (const link of document.querySelectorAll("a[href^='#']")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      document.getElementById(link.getAttribute("href")?.slice(1) ?? "")?.scrollIntoView();
    });
  }
}

document.documentElement.classList.add("scripted");
withData("timeline-data", exploreTimelines);
withData("trial-data", exploreTrials);
if (location.href === "about:srcdoc") keepLinksInFrame();
