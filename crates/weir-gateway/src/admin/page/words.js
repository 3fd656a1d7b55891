// Numbers, times and clients as people read them.

import { element, having } from "./dom.js";

/** @typedef {{limit: string, digest: string, name?: string, typed?: string}} Subject */

/** @type {(value: number) => string} */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

/**
 * Tokens or money, with every digit that it has.
 * @type {(value: number | string) => string}
 */
export const amount = (value) => String(value).replace(/^\d+/, (whole) => BigInt(whole).toLocaleString("en"));

/** @type {(seconds: number) => string} */
export function span(seconds) {
  const whole = Math.round(seconds);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "min"], [whole % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  const shown = parts.slice(first, first + 2).filter(([count]) => count >= 1);
  return shown.map(([count, unit]) => `${Math.floor(count)} ${unit}`).join(" ") || "0 s";
}

/** @type {(time: Date) => string} */
export function moment(time) {
  const date = time.toDateString() === new Date().toDateString() ? {} : { day: "numeric", month: "short" };
  return time.toLocaleString(undefined, { ...date, hour: "2-digit", minute: "2-digit", timeZoneName: "short" });
}

/** @type {(seconds: number) => string} */
export const endsIn = (seconds) => `${moment(new Date(Date.now() + seconds * 1000))} (in ${span(seconds)})`;

/** @type {(digest: string) => HTMLElement} */
export const digestOf = (digest) => element("div.digest", digest);

/**
 * `deed` is `find`, or one of the API's changes.
 * @type {(label: string, deed: string, subject: Subject) => HTMLElement}
 */
export function button(label, deed, subject) {
  return having(element("button", label), {
    type: "button",
    "aria-label": `${label}: ${subject.name ?? subject.digest}, under ${subject.limit}`,
    "data-deed": deed,
    "data-subject": JSON.stringify(subject),
  });
}

/**
 * A client under a limit, with the buttons to look it up and to change it.
 * @type {(subject: Subject, deed: string, ...facts: import("./dom.js").Child[]) => HTMLElement}
 */
export function clientRow(subject, deed, ...facts) {
  const who = element("div", element("strong", subject.name && `${subject.name} `), element("small", `under ${subject.limit}`));
  const buttons = element("span.buttons", button("Look up", "find", subject), button("Change", deed, subject));
  const row = element("div.row", element("div", who, digestOf(subject.digest), element("div.facts", ...facts)), buttons);
  return having(row, { "data-key": `${subject.limit} ${subject.digest} ${deed}` });
}

/** @type {(changes: object[], names: Record<string, string>) => HTMLElement[]} */
export function changeRows(changes, names) {
  const deeds = {
    override: "gave another quota to",
    block: "blocked",
    clear: "cleared",
    reset: "reset",
    unconfirmed_clear: "may have cleared",
    unconfirmed_reset: "may have reset",
  };
  return changes.map((change) => {
    const terms = [change.quota, change.for && `for ${change.for}`].filter(Boolean).join(" ");
    const what = ` ${deeds[change.action]} ${names[change.digest] ?? change.digest} under ${change.limit}${terms && `: ${terms}`}`;
    const why = element("small", [moment(new Date(change.at)), change.reason].filter(Boolean).join(" · "));
    const row = element("div.row", element("div", element("div", element("strong", change.who), what), why));
    return having(row, { "data-key": `${change.at} ${change.digest} ${change.action}` });
  });
}
