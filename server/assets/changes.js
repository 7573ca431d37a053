// Says in words what revisions changed.

import { html, signed } from "./page.js";

/**
 * @typedef {{ rank: number, videoId: string, count: number, title?: string | null }} Entry
 * @typedef {object} Revision
 * @property {string} window
 * @property {string | null} region
 * @property {string | null} category
 * @property {string} windowStart
 * @property {string} windowEnd
 * @property {number} revision
 * @property {string} completeness
 * @property {string} asOf
 * @property {Entry[]} entries
 * @typedef {{ mark: string, tone: string, entry: Entry, text: string, weight: number }} Change
 */

const TICKS_SHOWN = 30;
const CHANGES_SHOWN = 3;

/** @param {Entry} entry */
export const nameOf = (entry) => entry.title || entry.videoId;

/**
 * The differences among the first `rows`, the largest first.
 * @param {Entry[]} before
 * @param {Entry[]} after
 * @param {number} rows
 * @returns {Change[]}
 */
function differences(before, after, rows) {
  const [old, now] = [before, after].map((entries) => new Map(entries.map((entry) => [entry.videoId, entry])));
  const shown = new Map([...before.slice(0, rows), ...after.slice(0, rows)].map((entry) => [entry.videoId, entry]));
  const changes = [...shown.values()].flatMap((entry) => {
    const [was, is] = [old.get(entry.videoId), now.get(entry.videoId)];
    const views = was && is ? is.count - was.count : 0;
    const by = views ? `, ${signed(views)}` : "";
    /** @type {(mark: string, tone: string, text: string, places: number) => Change[]} */
    const change = (mark, tone, text, places) => [
      { mark, tone, entry, text, weight: places + Math.abs(views) / entry.count },
    ];
    if (!is || is.rank > rows) return change("▼", "down", `leaves the top ${rows}${by}`, 1 + rows - (was?.rank ?? 0));
    if (!was || was.rank > rows) return change("★", "new", `enters at ${is.rank}${by}`, 1 + rows - is.rank);
    if (is.rank < was.rank) return change("▲", "up", `${was.rank} → ${is.rank}${by}`, was.rank - is.rank);
    if (is.rank > was.rank) return change("▼", "down", `${was.rank} → ${is.rank}${by}`, (is.rank - was.rank) / 2);
    return views ? change("•", "", signed(views), 0) : [];
  });
  return changes.sort((a, b) => b.weight - a.weight);
}

/** @param {Change[]} changes */
function lines(changes) {
  const line = (/** @type {Change} */ { mark, tone, entry, text }) =>
    html("p", "change", html("span", tone, mark), html("bdi", "", nameOf(entry)), html("span", "quiet", text));
  return changes.slice(0, CHANGES_SHOWN).map(line);
}

/**
 * An item for each of the last ticks, newest first. A window's first revision is compared with the window before.
 * @param {Revision[]} revisions in the order of their publication
 * @param {number} rows
 * @param {(time: string, parts?: { zone: boolean }) => string} clock
 */
export function describeTicks(revisions, rows, clock) {
  /** @type {Map<string, Revision>} */
  const standing = new Map();
  /** @type {Revision | undefined} */
  let newest;
  const pairs = revisions.map((revision) => {
    const isNewest = !newest || Date.parse(revision.windowEnd) >= Date.parse(newest.windowEnd);
    const before = standing.get(revision.windowEnd) ?? (isNewest ? newest : undefined);
    standing.set(revision.windowEnd, revision);
    if (isNewest) newest = revision;
    return { revision, before, isNewest };
  });
  const ticks = [...Map.groupBy(pairs, ({ revision }) => revision.asOf)].slice(-TICKS_SHOWN).reverse();
  return ticks.map(([asOf, all]) => {
    const item = html("li", "");
    const changesOf = (/** @type {(typeof pairs)[0]} */ { before, revision }) =>
      before || revision.revision === 1 ? differences(before?.entries ?? [], revision.entries, rows) : [];
    const head = (/** @type {string} */ kind, /** @type {string} */ text) =>
      html("p", "tick", html("time", "", clock(asOf, { zone: true })), html("span", kind, text));
    const earlier = all
      .filter(({ isNewest, before }) => !isNewest && before)
      .map(changesOf)
      .filter((changes) => changes.length);
    const last = all.findLast(({ isNewest }) => isNewest);
    const closed = all.find(({ revision }) => revision.completeness !== "provisional")?.revision;
    if (last)
      item.append(
        head("", `revision ${last.revision.revision} of the window to ${clock(last.revision.windowEnd)}`),
        ...lines(changesOf(last)),
      );
    if (earlier.length) {
      const windows = earlier.length === 1 ? "an earlier window" : `${earlier.length} earlier windows`;
      item.append(head("provisional", `late data revised ${windows}`), ...lines(earlier[earlier.length - 1]));
      item.className = "revised";
    }
    if (closed)
      item.append(
        html("p", `tick ${closed.completeness}`, `The window to ${clock(closed.windowEnd)} is ${closed.completeness}.`),
      );
    return item;
  });
}
